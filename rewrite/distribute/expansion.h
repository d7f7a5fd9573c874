/* Shared by the files of the `expanded` pass. Values of the divided block are called logical here; the block
 * being made is physical. A physical node may still read a value on another device.
 *
 * A node's devices are a grid: its shares split the rows, and each share's members split one more label.
 * Along the shares a value with rows is split, a sum is partial, and state is whole or in shards. */
#pragma once

#include "graph/builder.h"
#include "graph/sharding/dimensions.h"
#include "rewrite/distribute/redistribute.h"
#include "rewrite/passes.h"

/* Rows of a logical value that `place` has, or that will be copied to it. */
typedef struct {
    ValueId value;
    RowRange rows;
    PlaceId place;
} RowShard;
typedef VEC(RowShard) RowShardVec;

/* What one member of each share has of one microbatch. */
typedef struct {
    RowShardVec produced; /* in the order of their rows */
    RowShardVec fetched;  /* fed, copied or joined for its readers */
} MemberRows;

/* A sum over the grid; or over one member of each share, if the sum is split. */
typedef struct {
    IntVec contributors; /* the places that have added to it */
    ValueId *partials;   /* by place, its running partial sum; NULL while there is none */
    ValueId *totals;     /* by place, after the all-reduce; NULL before */
} Sum;

/* What is known of one logical value. */
typedef struct {
    const Node *writer; /* NULL for state */
    Sharding sharding;
    int members;
    bool is_read;
    /* With rows; by microbatch, then by member: */
    MemberRows *as_written;
    MemberRows *as_whole; /* the same list, unless it is split or partial */
    /* Without: */
    ValueId enclosing_sum; /* the logical sum that a sum is part of, maybe itself */
    Sum *sums;             /* by member */
    ValueId *scalars;      /* by place, where it is fed; NULL until one asks */
} ValueInfo;

/* Work on one part of a trained tensor. */
typedef struct {
    Node node;
    const StatePart *part;
} PartWork;
typedef VEC(PartWork) PartWorkVec;

typedef struct {
    PartWorkVec waiting;     /* held back until all of the bucket's nodes can run */
    const IntVec *gradients; /* by holder: its shards' sums so far; or NULL */
    /* Of sharded weights: */
    const IntVec *gathered; /* by holder, each part whole; or NULL */
    const Node *last_reader;
    int microbatch, last_use;
} BucketProgress;

typedef struct {
    const Blueprint *blueprint;
    Block logical;
    Physical physical;
    const RowRange *microbatches; /* by Node.microbatch */
    int microbatch_count;
    ValueInfo *infos;        /* by logical value */
    BucketProgress *buckets; /* by bucket */
    int uses;                /* counts the nodes that have read sharded weights */
    bool is_fed_on_rank_0;
} Expansion;

/* The physical node that is about to be added, with its place, microbatch and phase set, and where it stands
 * in the grid. The functions that take one add whatever must come before it. */
typedef struct {
    Node node;
    PlaceId first_member; /* of its set */
    int member, members;
    RowRange rows;
} Reader;

static inline const Value *logical_value(const Expansion *expansion, ValueId id)
{
    return &expansion->logical.values.items[id];
}

static inline bool is_fed(const ValueInfo *info)
{
    return info->writer && info->writer->op == &op_input;
}

/* expand.c */
/* A new physical value for the reader's share of a logical one. */
ValueId new_physical_value(Expansion *expansion, const Reader *reader, ValueId logical, Sharding sharding);
/* Adds an `input` node for the reader, on its device if that may be, and returns its value. */
ValueId feed_value(Expansion *expansion, const Reader *reader, ValueId logical);

/* expand_rows.c */
/* Adds the collectives that the node's inputs with rows need. It is logical, but has its microbatch. */
void make_inputs_whole(Expansion *expansion, const Node *node);
ValueId fetch_rows(Expansion *expansion, const Reader *reader, ValueId logical, Sharding wanted);

/* expand_sums.c */
/* Any operand without rows: state, a step's scalar, or a finished sum. */
ValueId fetch_whole(Expansion *expansion, const Reader *reader, ValueId logical);
Sum *sum_of(Expansion *expansion, ValueId logical, int member);
/* Adds `partial`, which `writer` has just written, to its device's part of a logical sum. */
void add_partial(Expansion *expansion, const Reader *writer, ValueId logical, ValueId partial);
/* Hands each device's partial sum to the host, which adds them up. The sum then begins afresh. */
void output_partials(Expansion *expansion, Node output);

/* expand_state.c */
/* Gathers the sharded weights of a logical node, and those of the next node that has others. */
void gather_weights(Expansion *expansion, NodeId id, int microbatch);
ValueId fetch_state(Expansion *expansion, const Reader *reader, int state);
/* For one phase's nodes on the parts of one bucket: sums the gradients on the owners of their shards. In the
 * last microbatch, it also runs the nodes there, and gathers the replicas if they changed. */
void expand_on_owners(Expansion *expansion, PartWorkVec work);

/* averages.c */
/* For the end of a training step. */
void update_averages(Expansion *expansion);
