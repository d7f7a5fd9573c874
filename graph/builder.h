/* What an op's `decompose`, `train` and `gradient` rules use to emit nodes. */
#pragma once

#include "graph/ops/ops.h"
#include "graph/recipe.h"

struct Builder {
    Block *block;
    const Recipe *recipe;
    const bool *is_frozen; /* by state tensor; NULL: none is */
    Node source;           /* new nodes take its name, layer and phase */
    bool is_training;      /* in `decompose` */
    const bool *wanted;    /* in `gradient`: for each input, whether its gradient is needed */
    ValueId kept;          /* what `train` saves for `gradient` of the same node, or NONE */
    const char *problem;   /* set by a rule that finds the node unfit for this recipe */
    ValueId scalars[FEED_COUNT];
};

Builder builder_make(Block *block, const Recipe *recipe);

/* A list of values for one call. */
#define VALUES(...) ((IntVec){(int[]){__VA_ARGS__}, COUNT_OF(((int[]){__VA_ARGS__})), 0})
#define NO_VALUES ((IntVec){0})

/* A copy, which later additions to the block leave alone. */
Value builder_value(const Builder *builder, ValueId id);

/* A new value, named after the source node and `role`. */
ValueId new_value(Builder *builder, const char *role, ElementType type, ValueKind kind, Shape shape);
/* A new value for the gradient of `of`: rows for rows, a sum over the step for a parameter. */
ValueId new_gradient(Builder *builder, ValueId of);

/* Copies both lists. `settings` NULL: the op's defaults. The pointer is good until the next node. */
Node *emit(Builder *builder, const Op *op, const Setting *settings, IntVec in, IntVec out);
/* Emits a node with one output, new_gradient(of), and returns that. */
ValueId emit_gradient(Builder *builder, const Op *op, const Setting *settings, IntVec in, ValueId of);
/* The gradient of `of`, given that in the shape that `of` was broadcast to. */
ValueId emit_unbroadcast(Builder *builder, ValueId gradient, ValueId of);

/* The op's defaults, with one attribute set. */
Setting *settings_with(Builder *builder, const Op *op, const char *name, double number);

/* The op's defaults, but for the attributes that the source node has under the same name and type. */
Setting *settings_like_source(Builder *builder, const Op *op);
/* The `key` attribute of the source node's random numbers. `stream` tells several apart. */
double source_random_key(const Builder *builder, int stream);

/* The step's number, learning rate or valid rows, fed once. */
ValueId emit_scalar(Builder *builder, Feed feed);

/* The gradient rule of an op whose output is its input. */
void pass_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx);
/* The gradient rule of x, weight, [bias] → y, given the ops for its two halves. */
void emit_weighted_gradients(Builder *builder, const Node *node, const Setting *settings,
                             const Op *grad_input, const Op *grad_weight, ValueId dy, ValueId *dx);
