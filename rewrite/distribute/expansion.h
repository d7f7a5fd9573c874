/* Shared by the files of the `expanded` pass. Values of the placed block are called logical here;
 * the block being made is physical. A physical node may still read a value on another device. */
#pragma once

#include "rewrite/distribute/physical.h"
#include "rewrite/passes.h"

/* Rows of a logical value that `place` has, or has already been promised a copy of. */
typedef struct {
    ValueId value;
    RowRange rows;
    PlaceId place;
} Shard;
typedef VEC(Shard) ShardVec;

/* One microbatch of a logical value. */
typedef struct {
    ShardVec made;    /* by the node that writes it, in the order of their rows */
    ShardVec brought; /* fed, copied or joined for its readers */
} Shards;

/* What is known of one logical value. */
typedef struct {
    const Node *feed;    /* the `input` node that gives it, or NULL */
    Shards *shards;      /* with rows: by microbatch */
    ValueId *nearest;    /* without: by place, what a reader there gets; NULL until one asks */
    IntVec contributors; /* a sum: the places that have added to it */
    ValueId *terms;      /* a sum: by place, its running term; NULL while there is none */
    ValueId whole_sum;   /* a sum: the logical sum that it is part of, maybe itself */
    bool is_read;
} Trace;

typedef struct {
    const Blueprint *blueprint;
    Block logical;
    Physical physical;
    Trace *traces;     /* by logical value */
    IntVec *gradients; /* by state tensor, then by piece: the summed gradient */
    int turn;          /* devices take turns, so that none does all the summing */
    NodeVec *waiting;  /* by bucket: its nodes, held back until all of them can run */
} Expansion;

/* In all of these, `reader` is the physical node that is about to be added, with its place, microbatch
 * and phase set. They add whatever must come before it. */

/* expand_rows.c */
ValueId fetch_rows(Expansion *expansion, const Node *reader, ValueId logical, RowRange rows);
/* A new physical value for what `rows` make of a logical value: those rows, or their term of a sum. */
ValueId add_part(Expansion *expansion, ValueId logical, RowRange rows, PlaceId place);
/* Adds an `input` node that writes `value` on the reader's device. */
void feed_value(Expansion *expansion, const Node *reader, ValueId logical, ValueId value, int64_t first_row);

/* expand_sums.c */
/* Any operand without rows: state, a step's scalar, or a finished sum. */
ValueId fetch_whole(Expansion *expansion, const Node *reader, ValueId logical);
/* Counts `term`, which `writer` has just written, towards a logical sum. */
void add_term(Expansion *expansion, const Node *writer, ValueId logical, ValueId term);
/* NONE if the place has added nothing to the sum. */
ValueId term_on(const Expansion *expansion, ValueId logical, PlaceId place);
/* Begins a sum afresh, for the next microbatch. */
void forget_terms(Expansion *expansion, ValueId logical);
/* Hands each device's term to the host, which adds them up. */
void output_terms(Expansion *expansion, Node output);

/* sharded_update.c */
/* Runs the nodes of one phase that are about the parameters of one bucket, on the owners of its pieces. */
void expand_on_owners(Expansion *expansion, NodeVec nodes);
