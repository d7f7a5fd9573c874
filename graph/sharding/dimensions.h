/* A node's dimensions, named as in (i, k), (k, j) → (i, j). This is all that the passes know of how an op
 * may be divided. Along each axis of a grid of devices a node is split on one label, or on none. An operand
 * with that label is split there, any other input is whole, and any other result is partial. */
#pragma once

#include "graph/op.h"
#include "graph/sharding/sharding.h"

/* Dimension 0 of every operand with rows has this label, and no other dimension has. */
enum { ROWS_LABEL, MAX_LABELS = 40 };

/* Zeroed: the node can be split on it anywhere. */
typedef struct {
    /* NULL, or why it cannot be split, after the op's name: "normalises over it". */
    const char *obstacle;
    /* 0: the label has one size in all operands, and any cut will do, with sections too. Else a cut's units
     * must divide this, and each operand has just the sections that it declares. */
    int64_t units;
    bool starts_split; /* a layer whose inputs are whole is split here, as on a product's output features */
    int operation;     /* the DfrunReduction that joins partial results */
} LabelFacts;

typedef struct {
    /* By dimension, each label at most once. NONE: it is never split, as where it broadcasts. */
    int labels[MAX_RANK];
    int sectioned_dim; /* NONE, or the dimension that has the sections and tail of: */
    Cut layout;
    /* It takes no part in the sum over a label that it lacks, as a bias does not. Such an input, which is
     * the node's last, goes only to the first member; such a result is whole. */
    bool is_addend;
} OperandDimensions;

struct Dimensions {
    const Block *block;
    const Node *node;
    OperandDimensions *in, *out; /* by operand */
    LabelFacts labels[MAX_LABELS];
    bool adds_inputs; /* so if all of them are partial sums, it may add these */
};

/* Without a `dimensions` rule, only the rows have a label. */
Dimensions node_dimensions(Arena *arena, const Block *block, const Node *node);

/* What `narrow` is told: the member takes `own` of the `units` into which the label is cut. */
struct Narrowing {
    int label;
    int64_t units;
    IndexRange own;
};

/* How the members of a set share a node. */
struct Division {
    int label;          /* or NONE: each does all of it */
    int64_t units;      /* of that label */
    Sharding *in, *out; /* by operand, as the node takes and gives them */
    bool has_addend;    /* only the first member gets the last input */
    const char *reason; /* NULL, or why a split input is gathered */
};
