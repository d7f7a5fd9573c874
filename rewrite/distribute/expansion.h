/* Shared by the files of the `expanded` pass. Values of the placed block are called logical here;
 * the block being made is physical. A physical node may still read a value on another device. */
#pragma once

#include "rewrite/distribute/physical.h"
#include "rewrite/passes.h"

/* Rows of a logical value that `place` has, or that will be copied to it. */
typedef struct {
    ValueId value;
    RowRange rows;
    PlaceId place;
} RowShard;
typedef VEC(RowShard) RowShardVec;

/* One microbatch of a logical value. */
typedef struct {
    RowShardVec produced; /* by the node that writes it, in the order of their rows */
    RowShardVec fetched;  /* fed, copied or joined for its readers */
} MicrobatchShards;

/* What is known of one logical value. */
typedef struct {
    const Node *feed;         /* the `input` node that gives it, or NULL */
    ValueId reshaped;         /* the state whose elements it has in another shape, or NONE */
    MicrobatchShards *shards; /* with rows: by microbatch */
    ValueId *nearest;         /* without: by place, what a reader there gets; NULL until one asks */
    IntVec contributors;      /* a sum: the places that have added to it */
    ValueId *partials;        /* a sum: by place, its running partial sum; NULL while there is none */
    ValueId enclosing_sum;    /* a sum: the logical sum that it is part of, maybe itself */
    bool is_read;
} ValueInfo;

typedef struct {
    const Blueprint *blueprint;
    Block logical;
    Physical physical;
    ValueInfo *infos;  /* by logical value */
    IntVec *gradients; /* by state tensor, then by shard: the summed gradient */
    int rotation;      /* counts all-reduces, so that their roots rotate among the devices */
    NodeVec *waiting;  /* by bucket: its nodes, held back until all of them can run */
} Expansion;

/* In all of these, `reader` is the physical node that is about to be added, with its place, microbatch
 * and phase set. They add whatever must come before it. */

/* expand_rows.c */
ValueId fetch_rows(Expansion *expansion, const Node *reader, ValueId logical, RowRange rows);
/* A new physical value for `rows` of a logical value: those rows, or their partial sum. */
ValueId new_physical_value(Expansion *expansion, ValueId logical, RowRange rows, PlaceId place);
/* Adds an `input` node that writes `value` on the reader's device. */
void feed_value(Expansion *expansion, const Node *reader, ValueId logical, ValueId value, int64_t first_row);

/* expand_sums.c */
/* Any operand without rows: state, a step's scalar, or a finished sum. */
ValueId fetch_whole(Expansion *expansion, const Node *reader, ValueId logical);
/* Adds `partial`, which `writer` has just written, to its device's part of a logical sum. */
void add_partial(Expansion *expansion, const Node *writer, ValueId logical, ValueId partial);
/* NONE if the place has added nothing to the sum. */
ValueId partial_on(const Expansion *expansion, ValueId logical, PlaceId place);
/* Begins a sum afresh, for the next microbatch. */
void reset_partials(Expansion *expansion, ValueId logical);
/* Hands each device's partial sum to the host, which adds them up. */
void output_partials(Expansion *expansion, Node output);

/* sharded_update.c */
/* Expands one phase's nodes for the parameters of one bucket: reduce-scatters the gradients, runs the nodes
 * on the owners of the shards, and all-gathers the weights if they changed. */
void expand_on_owners(Expansion *expansion, NodeVec nodes);
