/* Reading the nodes of a collective; ops.h says what they mean. */
#pragma once

#include "graph/ops/ops.h"

typedef struct {
    Setting members, sizes, bounds;
    int member; /* the node's own position among the members, or NONE */
} Collective;

Collective collective_of(const Node *node);

static inline PlaceId collective_place(Collective collective, int member)
{
    return (PlaceId)collective.members.numbers[member];
}

/* How many nodes stand side by side from this one on, as one: a collective's members if it is their first,
 * else 1. */
int nodes_in_unison(const Node *node);

/* A device runs its collectives one after another. If node `id` is one, this adds the device's last one to
 * `after`, and takes its place in `last`, which is by place and starts as NONE. */
void follow_last_collective(Arena *arena, NodeId *last, const Block *block, NodeId id, IntVec *after);

/* Where one tensor and one member's shard overlap. */
typedef struct {
    int tensor, member;
    int64_t offset, count; /* within the tensor */
    int64_t position;      /* of its first element, with the tensors laid end to end */
} CollectivePiece;

/* Steps through the pieces of a sound reduce-scatter or all-gather in order, from a zeroed one on. */
bool next_piece(Collective collective, CollectivePiece *piece);

/* The operands that are whole tensors, one for each of the `sizes`, and those that are its shard. An
 * all-reduce's results count as the latter. */
IntVec whole_operands(const Node *node);
IntVec shard_operands(const Node *node);

/* What the node's device sends, and also receives, in a ring of its members. */
double collective_traffic(const Block *block, const Node *node);
/* The size of its whole tensors together. */
double collective_bytes(const Block *block, const Node *node);
