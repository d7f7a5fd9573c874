/* Whether a node's attributes and operands are what its op's kernels expect. Nothing is taken on trust but
 * that its ValueIds name values of a real type, with sizes above 0 and at most MAX_ELEMENTS elements. */
#pragma once

#include "graph/op.h"

/* If not, `fault` completes a sentence about the node: "has a bad 'stride'". */
bool node_is_sound(const Block *block, const Node *node, Label *fault);

/* What `precision: bf16` does to an operand, by its word in the signature. */
typedef enum {
    ROUNDING_NEVER,
    ROUNDING_FOLLOWS, /* `float`, `any`, `same`: it may be bf16, and as a result is so if an input is */
    ROUNDING_STARTS,  /* `rounded`: a `float` result that is bf16 whatever the inputs are */
    ROUNDING_FACTOR,  /* `factor`, `filter`: a `float` input, or a weight, whose rounded copy is read */
    ROUNDING_TERM,    /* `term`: `any` input of a loss, which stays f32 from the last `rounded` result on */
    ROUNDING_NARROW,  /* `rounded`, of a product with a narrow weight: it is bf16 only if an input is */
} Rounding;

typedef struct {
    Rounding *in, *out; /* by operand */
    bool *takes_stored; /* by input: `factor`, `stored` or `bytes`, which may be a weight in its 16 bits */
} Roundings;

/* Whether one side of the weight, as a matrix, is under the 8 elements that tensor cores take at once. bf16
 * would make its products no faster, and their few terms would not average its errors out. It gets no rounded
 * copy. */
bool weight_is_narrow(Shape weight);

/* ROUNDING_NEVER throughout, if the node has none of its op's signatures. */
Roundings node_roundings(Arena *arena, const Block *block, const Node *node);

enum { MAX_FIXED_OPERANDS = 7 };

/* What an op's `fits` rule works with. The attributes and the signature have been checked by then. */
struct Operands {
    const Block *block;
    const Node *node;
    Shape in[MAX_FIXED_OPERANDS], out[MAX_FIXED_OPERANDS]; /* of the first few; zeroed where left out */
};

/* The rule of an op whose operands all have one shape. */
bool fits_one_shape(const Operands *operands);
/* The rule of an op whose signature says it all. */
bool fits_any_shapes(const Operands *operands);

/* Whether `shape` can be repeated to `whole`. */
bool shape_broadcasts_to(Shape shape, Shape whole);
/* Whether every number of the attribute is a dimension of `shape` other than the batch. */
bool names_dims_of(const Node *node, const char *attribute, Shape shape);

/* The shapes of a layer with a weight, wherever its forward or gradient node has them among its operands. */
typedef struct {
    Shape x, weight, y;
    const Shape *bias; /* NULL if left out */
} LayerShapes;

typedef enum { FORM_FORWARD, FORM_GRAD_INPUT, FORM_GRAD_WEIGHT } LayerForm;

/* Which of a layer's three ops the node has. */
LayerForm layer_form(const Node *node, const Op *forward, const Op *grad_input);
LayerShapes layer_shapes(const Operands *operands, LayerForm form);
