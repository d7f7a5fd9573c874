/* Shared by the three files of the `expanded` pass. Values of the placed block are called logical here;
 * the block being made is physical. A physical node may still read a value on another device. */
#pragma once

#include "rewrite/passes.h"
#include "rewrite/physical.h"

/* Rows of a logical value that `place` has, or has already been promised a copy of. */
typedef struct {
    ValueId value;
    RowRange rows;
    PlaceId place;
} Shard;
typedef VEC(Shard) ShardVec;

/* What is known of one logical value. */
typedef struct {
    const Node *feed;  /* the `input` node that gives it, or NULL */
    ShardVec *shards;  /* with rows: by microbatch */
    IntVec terms;      /* a sum: one physical term for each device that has added to it */
    ValueId whole_sum; /* a sum: the logical sum that it is part of, maybe itself */
    bool is_read;
} Trace;

typedef struct {
    const Blueprint *blueprint;
    Block logical;
    Physical physical;
    Trace *traces;    /* by logical value */
    Map made;         /* totals and scalars, so that each is made once for a device */
    int next_root;    /* takes turns, so that no device does all the summing */
    NodeVec *waiting; /* by bucket: its nodes, held back until all of them can run */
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
/* Hands each device's term to the host, which adds them up. */
void output_terms(Expansion *expansion, Node output);
/* Runs nodes that are each about one trained parameter, on the owners of its pieces. */
void expand_on_owners(Expansion *expansion, NodeVec nodes);
