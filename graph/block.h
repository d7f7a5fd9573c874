/* A Block is a straight-line program: nodes in an order in which they may run, and the values that they
 * read and write. It is only data. The parser makes one, and every pass makes another from it. */
#pragma once

#include "base/vec.h"
#include "graph/placement.h"
#include "graph/shape.h"

typedef int ValueId; /* an index into Block.values */
typedef int NodeId;  /* an index into Block.nodes */
typedef struct Op Op;
typedef struct Division Division;

/* How a value relates to the batch. This is all that expansion needs to know about an op. */
typedef enum {
    VALUE_ROWS,           /* dimension 0 runs over samples, and each row depends on its own sample */
    VALUE_WHOLE,          /* has no batch dimension: state, a step's scalars */
    VALUE_MICROBATCH_SUM, /* a sum over the rows of one microbatch */
    VALUE_STEP_SUM,       /* a sum over everything that a step sees */
} ValueKind;

typedef struct {
    const char *name;
    ElementType type;
    ValueKind kind;
    Shape shape;
    int64_t classes; /* of an I32 value that comes from an input */
    int input;       /* which input that is, or NONE */
    int state;       /* the entry of the state table that this is, or NONE */

    /* From expansion on: */
    PlaceId place;
    int slot;       /* the memory that keeps this state between steps, or NONE */
    ValueId base;   /* NONE, or the value that this is a view into; a base is never a view */
    int64_t offset; /* of a view, in elements */
} Value;

/* The value of one attribute on one node, as numbers; see AttributeType. With none, it is absent. */
typedef struct {
    int count;
    const double *numbers;
} Setting;

typedef enum {
    PHASE_PRELUDE, /* sums that every microbatch needs, such as a mean's divisor */
    PHASE_FORWARD,
    PHASE_BACKWARD,
    PHASE_UPDATE,
} Phase;

typedef struct {
    const Op *op;
    const Setting *settings; /* one for each of the op's attributes */
    IntVec in, out;          /* ValueIds. State that is changed in place is in both */
    const char *name;        /* of the net's node that this came from, or NULL */
    int layer;               /* that node's index in the parsed net, or NONE */
    int state;               /* the state tensor that this node is about, as an update is; or NONE */
    Phase phase;
    bool is_recomputed; /* a forward op that the backward pass runs again */

    /* From `placed` until expansion: */
    ShareVec shares;          /* the devices that split its rows */
    const Division *division; /* from `divided` on, if those are sets */

    /* From expansion on: */
    PlaceId place;
    int64_t first_row; /* where its rows start in the global batch */
    int microbatch;    /* or NONE */
    int bucket;        /* the gradient bucket that it helps to exchange, or NONE */
    const Op *within;  /* the collective whose tree it is part of, or NULL */
    int channel, peer; /* of a send or recv: its number, and the other rank. A collective has a number too */
    IntVec after;      /* `final` only: the NodeIds of the same rank that it waits for */
} Node;

typedef struct {
    Arena *arena; /* borrowed; holds everything below */
    VEC(Value) values;
    VEC(Node) nodes;
} Block;

/* With NONE in every index. */
Value value_make(const char *name, ElementType type, ValueKind kind, Shape shape);
Node node_make(const Op *op, const Setting *settings);

/* Both may move the array that they add to. */
ValueId block_add_value(Block *block, Value value);
NodeId block_add_node(Block *block, Node node);

/* The node as it would stand alone in an empty block, to which this adds its operands in order, each once.
 * They keep their names, types, kinds and shapes. */
Node node_copied_to(Block *empty, const Block *from, const Node *node);

static inline const Value *node_input(const Block *block, const Node *node, int index)
{
    return &block->values.items[node->in.items[index]];
}

static inline const Value *node_output(const Block *block, const Node *node, int index)
{
    return &block->values.items[node->out.items[index]];
}

size_t value_bytes(const Value *value);
double total_bytes(const Block *block, IntVec values);
/* The value that holds this one's elements: its base, or itself. */
ValueId value_root(const Block *block, ValueId id);
bool value_is_sum(const Value *value);
/* Whether it reads or writes a value with rows. */
bool node_has_rows(const Block *block, const Node *node);

/* Whether any of the values has its flag set. `flags` is by ValueId. */
bool any_flagged(const bool *flags, IntVec values);
/* What all of the values broadcast to. */
Shape common_shape(const Block *block, IntVec values);

/* Attributes by name, for use while planning and binding. The op must have the attribute. */
Setting node_setting(const Node *node, const char *name);
double node_number(const Node *node, const char *name);
int64_t node_int(const Node *node, const char *name);
bool node_flag(const Node *node, const char *name);
/* One of a size's numbers. With two, axis 0 is the height and 1 the width. */
int64_t node_size(const Node *node, const char *name, int axis);
