/* Making the values of a block whose nodes each have one device: views, state in its slots, and names. */
#pragma once

#include "base/map.h"
#include "graph/builder.h"
#include "rewrite/blueprint.h"

typedef struct {
    const Blueprint *blueprint;
    Block *block;
    Arena *scratch;
    ValueId *slot_values; /* by slot; NONE until asked for */
    Map views;
    Map group_index;
    VEC(const Group *) groups;
    int collective_count;
} Physical;

Physical physical_make(const Blueprint *blueprint, Block *block, Arena *scratch);

static inline Value physical_value(const Physical *physical, ValueId id)
{
    return physical->block->values.items[id];
}

/* A value with memory of its own, of the type and shape of `like`. */
ValueId new_transient(Physical *physical, Value like, const char *name, PlaceId place);

/* The elements of `of` from `offset` on, in `shape`; `of` itself if that is all of it. Made once. */
ValueId view_of(Physical *physical, ValueId of, int64_t offset, Shape shape, const char *name);
/* A shard of a value is flat and named NAME#BEGIN:END, unless it is all of it. */
Value cut_to_shard(const Physical *physical, Value value, StateShard shard);
ValueId view_of_shard(Physical *physical, ValueId of, StateShard shard);

/* The name, type and shape of a part of a state tensor. */
Value value_of_part(const Physical *physical, const StatePart *part);
/* The replica on `place` if there is one, else the first. */
ValueId replica_on(Physical *physical, const StatePart *part, PlaceId place);
/* Shard `index` of a part, on its owner. */
ValueId state_shard(Physical *physical, const StatePart *part, int index);
/* The same; or all of a part that has no shards, on its first holder. */
ValueId owned_shard(Physical *physical, const StatePart *part, int index);
/* The moving average of a part, with a shard for each owned_shard of that; or NULL. */
const StatePart *average_of_part(const Blueprint *blueprint, const StatePart *part);
/* The rounded copy of a replica or a shard that has a slot of its own. It must have one. */
ValueId rounded_copy_of(Physical *physical, ValueId master);

/* Made once for the same places in the same order. */
const Group *group_among(Physical *physical, IntVec places);

/* "C[0:64]", unless those are all rows or none; "C@1" */
const char *name_of_rows(const Physical *physical, const char *name, RowRange rows);
const char *name_of_member(const Physical *physical, const char *name, int member);
/* "C-cuda0" */
const char *name_on(const Physical *physical, const char *name, PlaceId place);

/* Adds a node with the op's default settings, and with the layer, phase, microbatch, bucket and collective of
 * `like`, which may be NULL. */
Node *emit_like(Physical *physical, const Node *like, const Op *op, PlaceId place, IntVec in, IntVec out);
/* The same with these settings. */
Node *emit_with(Physical *physical, const Node *like, const Op *op, const Setting *settings, PlaceId place,
                IntVec in, IntVec out);
/* A new value on `place` for the sum of the terms, from the left. */
ValueId emit_accumulate(Physical *physical, const Node *like, IntVec terms, const char *name, PlaceId place);

/* Lets an op's rules add physical nodes: whatever the builder emits until the end runs where `like` does. */
typedef struct {
    Builder builder;
    NodeId first_node;
    ValueId first_value;
} Emission;

Emission begin_emission(Physical *physical, const Node *like);
void end_emission(const Emission *emission);

/* Dead-code elimination, for the work that several members do alike and only some need. A collective goes
 * only with all its members. */
void drop_unread_nodes(Physical *physical);
