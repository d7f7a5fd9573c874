/* Which of a logical training block's activations the backward pass reads, and which it could make again with
 * the same bits. */
#pragma once

#include "rewrite/passes.h"

typedef struct {
    NodeId writer;      /* NONE unless the forward pass writes it */
    NodeId last_reader; /* or NONE */
    ValueId storage;    /* the first value with these bytes: itself, unless an op only reshapes that one */

    /* Of a storage, with all its reshapings: */
    double bytes;               /* of the global batch, in f32, on one member of a set */
    int kept_floats;            /* see Op; only the CPU keeps any */
    NodeId last_forward_reader; /* or NONE */
    bool is_saved;              /* the backward pass reads it */
    bool may_drop;              /* a copy of its writer could stand in for it */
} Activation;

typedef struct {
    const Blueprint *blueprint;
    const Block *block;
    NodeId forward_end; /* no forward node comes from here on */
    Activation *values;
    /* By node: */
    bool *may_copy;
    /* The nodes that a back end may make one kernel of, itself among them, in order. Such a kernel rounds and
     * adds in a way of its own, so they are copied together, and nothing comes between them. */
    IntVec *kernels;
} Activations;

/* Of a plan whose nodes are fused and divided, and none recomputed. */
Activations find_activations(Arena *arena, const Blueprint *blueprint, const Plan *plan);

typedef enum {
    FATE_KEPT,
    FATE_DROPPED, /* the backward pass, with the copies in it, reads a copy */
    FATE_RERUN,   /* only its writer's gradient does, so that the writer need keep nothing else for that */
} Fate;

/* checkpoints.c. By value. `layers` says of each layer whether to recompute it; NULL: all. Even then,
 * checkpoints are kept. */
Fate *choose_fates(Arena *arena, const Activations *activations, const bool *layers);

/* With what a back end would keep beside it. */
double bytes_saved(const Activations *activations, ValueId id, Fate fate);
/* Whether a node of the backward pass reads a copy of the value. */
bool reads_copy(const Activations *activations, const Fate *fates, NodeId reader, ValueId id);
/* By forward node: NONE, or a value that the backward pass reads, and for whose sake the node is copied. */
ValueId *find_copied_nodes(Arena *arena, const Activations *activations, const Fate *fates);
