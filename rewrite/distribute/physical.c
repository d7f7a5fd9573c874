#include "rewrite/distribute/physical.h"

#include <assert.h>
#include <inttypes.h>

#include "graph/builder.h"

Physical physical_make(const Blueprint *blueprint, Block *block, Arena *scratch)
{
    return (Physical){blueprint, block, scratch,
                      .slot_values = arena_indices(scratch, blueprint->slot_count)};
}

ValueId new_transient(Physical *physical, Value like, const char *name, PlaceId place)
{
    Value value = value_make(name, like.type, like.kind, like.shape);
    value.classes = like.classes;
    value.place = place;
    return block_add_value(physical->block, value);
}

ValueId view_of(Physical *physical, ValueId of, int64_t offset, Shape shape, const char *name)
{
    Value view = physical_value(physical, of);
    if (shape_equal(shape, view.shape))
        return of;
    view.name = name;
    view.shape = shape;
    view.base = value_root(physical->block, of);
    view.offset += offset;
    int64_t key[2 + MAX_RANK] = {view.base, view.offset};
    for (int d = 0; d < shape.rank; d++)
        key[2 + d] = shape.dims[d];
    ValueId id = map_get_bytes(&physical->views, key, sizeof key);
    if (id == NONE) {
        id = block_add_value(physical->block, view);
        map_put_bytes(physical->scratch, &physical->views, key, sizeof key, id);
    }
    return id;
}

Value cut_to_shard(const Physical *physical, Value value, StateShard shard)
{
    if (shard.count < shape_elements(value.shape)) {
        value.name = arena_printf(physical->block->arena, "%s#%" PRId64 ":%" PRId64, value.name, shard.offset,
                                  shard.offset + shard.count);
        value.shape = SHAPE(shard.count);
    }
    return value;
}

ValueId view_of_shard(Physical *physical, ValueId of, StateShard shard)
{
    Value view = cut_to_shard(physical, physical_value(physical, of), shard);
    return view_of(physical, of, shard.offset, view.shape, view.name);
}

static Value whole_tensor(const Physical *physical, int state)
{
    const StateTensor *tensor = &physical->blueprint->state.items[state];
    Value value = value_make(tensor->name, tensor->stored_type, VALUE_WHOLE, tensor->shape);
    value.state = state;
    return value;
}

static ValueId put_in_slot(Physical *physical, Value value, int slot, PlaceId place)
{
    value.slot = slot;
    value.place = place;
    return physical->slot_values[slot] = block_add_value(physical->block, value);
}

ValueId state_on(Physical *physical, int state, PlaceId place)
{
    const StatePlacement *placed = &physical->blueprint->state_placements[state];
    int holder = (int)max_i64(placed->holder_at[place], 0), slot = placed->first_slot + holder;
    if (physical->slot_values[slot] != NONE)
        return physical->slot_values[slot];
    Value value = whole_tensor(physical, state);
    value.name = holder ? name_on(physical, value.name, place) : value.name;
    return put_in_slot(physical, value, slot, placed->holders.items[holder]);
}

ValueId rounded_copy_of(Physical *physical, ValueId replica)
{
    Value value = physical_value(physical, replica);
    int slot = rounded_slot(physical->blueprint, value.state, value.place);
    if (physical->slot_values[slot] != NONE)
        return physical->slot_values[slot];
    value.name = arena_printf(physical->block->arena, "%s.rounded", value.name);
    value.type = TYPE_BF16;
    return put_in_slot(physical, value, slot, value.place);
}

ValueId state_shard(Physical *physical, int state, int index)
{
    const StatePlacement *placed = &physical->blueprint->state_placements[state];
    StateShard shard = placed->shards.items[index];
    if (placed->holders.count)
        return view_of_shard(physical, state_on(physical, state, shard.owner), shard);
    int slot = placed->first_slot + index;
    if (physical->slot_values[slot] != NONE)
        return physical->slot_values[slot];
    return put_in_slot(physical, cut_to_shard(physical, whole_tensor(physical, state), shard), slot,
                       shard.owner);
}

const char *name_on(const Physical *physical, const char *name, PlaceId place)
{
    Place device = physical->blueprint->places.items[place];
    return arena_printf(physical->block->arena, "%s-%s%d", name, device_kind_name(device.kind), device.index);
}

Node *emit_like(Physical *physical, const Node *like, const Op *op, PlaceId place, IntVec in, IntVec out)
{
    Block *block = physical->block;
    Node node = node_make(op, op->attribute_count ? op_default_settings(block->arena, op) : NULL);
    node.in = ints_copy(block->arena, in.items, in.count);
    node.out = ints_copy(block->arena, out.items, out.count);
    node.place = place;
    if (like) {
        node.layer = like->layer;
        node.phase = like->phase;
        node.microbatch = like->microbatch;
        node.bucket = like->bucket;
    }
    NodeId id = block_add_node(block, node);
    return &block->nodes.items[id];
}

ValueId emit_accumulate(Physical *physical, const Node *like, IntVec terms, const char *name, PlaceId place)
{
    assert(terms.count > 0);
    ValueId total = new_transient(physical, physical_value(physical, terms.items[0]), name, place);
    emit_like(physical, like, &op_accumulate, place, terms, VALUES(total));
    return total;
}
