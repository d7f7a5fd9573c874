#include "rewrite/distribute/physical.h"

#include <assert.h>
#include <inttypes.h>

Physical physical_make(const Blueprint *blueprint, Block *block, Arena *scratch)
{
    Physical physical = {blueprint, block, scratch,
                         .slot_values = arena_indices(scratch, blueprint->slot_count)};
    for (ValueId id = 0; id < block->values.count; id++)
        if (block->values.items[id].slot != NONE && block->values.items[id].base == NONE)
            physical.slot_values[block->values.items[id].slot] = id;
    return physical;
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

Value value_of_part(const Physical *physical, const StatePart *part)
{
    const StateTensor *tensor = &physical->blueprint->state.items[part->state];
    Value value = value_make(tensor->name, tensor->stored_type, VALUE_WHOLE, part->shape);
    if (physical->blueprint->state_placements[part->state].sharding.spread == SPREAD_SPLIT)
        value.name = name_of_member(physical, value.name, part->member);
    value.state = part->state;
    return value;
}

static ValueId put_in_slot(Physical *physical, Value value, int slot, PlaceId place)
{
    value.slot = slot;
    value.place = place;
    return physical->slot_values[slot] = block_add_value(physical->block, value);
}

ValueId replica_on(Physical *physical, const StatePart *part, PlaceId place)
{
    int holder = (int)max_i64(part->holder_at[place], 0), slot = part->first_slot + holder;
    if (physical->slot_values[slot] != NONE)
        return physical->slot_values[slot];
    Value value = value_of_part(physical, part);
    value.name = holder ? name_on(physical, value.name, place) : value.name;
    return put_in_slot(physical, value, slot, part->holders.items[holder]);
}

ValueId state_shard(Physical *physical, const StatePart *part, int index)
{
    StateShard shard = part->shards.items[index];
    if (part->is_replicated)
        return view_of_shard(physical, replica_on(physical, part, shard.owner), shard);
    int slot = part->first_slot + index;
    if (physical->slot_values[slot] != NONE)
        return physical->slot_values[slot];
    return put_in_slot(physical, cut_to_shard(physical, value_of_part(physical, part), shard), slot,
                       shard.owner);
}

ValueId owned_shard(Physical *physical, const StatePart *part, int index)
{
    return part->shards.count ? state_shard(physical, part, index)
                              : replica_on(physical, part, part->holders.items[0]);
}

const StatePart *average_of_part(const Blueprint *blueprint, const StatePart *part)
{
    int average = blueprint->state_placements[part->state].average;
    return average == NONE ? NULL : &blueprint->state_placements[average].parts.items[part->member];
}

ValueId rounded_copy_of(Physical *physical, ValueId master)
{
    Value value = physical_value(physical, master);
    int slot = rounded_slot(physical->blueprint, value.slot);
    if (physical->slot_values[slot] != NONE)
        return physical->slot_values[slot];
    value.name = arena_printf(physical->block->arena, "%s.rounded", value.name);
    value.type = TYPE_BF16;
    return put_in_slot(physical, value, slot, value.place);
}

const Group *group_among(Physical *physical, IntVec places)
{
    size_t bytes = (size_t)places.count * sizeof(PlaceId);
    int index = map_get_bytes(&physical->group_index, places.items, bytes);
    if (index != NONE)
        return physical->groups.items[index];
    Group group = group_of(physical->blueprint, physical->scratch, places);
    map_put_bytes(physical->scratch, &physical->group_index, places.items, bytes, physical->groups.count);
    vec_push(physical->scratch, &physical->groups, arena_copy(physical->scratch, &group, sizeof group));
    return vec_last(physical->groups);
}

const char *name_of_rows(const Physical *physical, const char *name, RowRange rows)
{
    if (rows.end == rows.begin || rows.end - rows.begin == physical->blueprint->recipe->batch_size)
        return name;
    return arena_printf(physical->block->arena, "%s[%" PRId64 ":%" PRId64 "]", name, rows.begin, rows.end);
}

const char *name_of_member(const Physical *physical, const char *name, int member)
{
    return arena_printf(physical->block->arena, "%s@%d", name, member);
}

const char *name_on(const Physical *physical, const char *name, PlaceId place)
{
    Place device = physical->blueprint->places.items[place];
    return arena_printf(physical->block->arena, "%s-%s%d", name, device_kind_name(device.kind), device.index);
}

Node *emit_with(Physical *physical, const Node *like, const Op *op, const Setting *settings, PlaceId place,
                IntVec in, IntVec out)
{
    Block *block = physical->block;
    Node node = node_make(op, settings);
    node.in = ints_copy(block->arena, in.items, in.count);
    node.out = ints_copy(block->arena, out.items, out.count);
    node.place = place;
    if (like) {
        node.layer = like->layer;
        node.phase = like->phase;
        node.microbatch = like->microbatch;
        node.bucket = like->bucket;
        node.within = like->within;
    }
    NodeId id = block_add_node(block, node);
    return &block->nodes.items[id];
}

Node *emit_like(Physical *physical, const Node *like, const Op *op, PlaceId place, IntVec in, IntVec out)
{
    const Setting *settings = op->attribute_count ? op_default_settings(physical->block->arena, op) : NULL;
    return emit_with(physical, like, op, settings, place, in, out);
}

ValueId emit_accumulate(Physical *physical, const Node *like, IntVec terms, const char *name, PlaceId place)
{
    assert(terms.count > 0);
    ValueId total = new_transient(physical, physical_value(physical, terms.items[0]), name, place);
    emit_like(physical, like, &op_accumulate, place, terms, VALUES(total));
    return total;
}

Emission begin_emission(Physical *physical, const Node *like)
{
    Block *block = physical->block;
    Emission emission = {builder_make(block, physical->blueprint->recipe), block->nodes.count,
                         block->values.count};
    emission.builder.source = *like;
    return emission;
}

void end_emission(const Emission *emission)
{
    Block *block = emission->builder.block;
    const Node *like = &emission->builder.source;
    for (ValueId id = emission->first_value; id < block->values.count; id++)
        block->values.items[id].place = like->place;
    for (Node *node = block->nodes.items + emission->first_node;
         node < block->nodes.items + block->nodes.count; node++) {
        node->place = like->place;
        node->microbatch = like->microbatch;
        node->first_row = like->first_row;
    }
}

static bool has_effect(const Block *block, const Node *node, const bool *is_read)
{
    vec_each (const int, output, node->out)
        if (is_read[value_root(block, *output)] || block->values.items[*output].slot != NONE)
            return true;
    /* An unread copy is there so that its kernel is the same as its original's. */
    return node->op == &op_output || node->is_recomputed;
}

void drop_unread_nodes(Physical *physical)
{
    Block *block = physical->block;
    Node *nodes = block->nodes.items;
    bool *is_read = arena_new(physical->scratch, bool, block->values.count);
    bool *is_kept = arena_new(physical->scratch, bool, block->nodes.count);
    for (NodeId end = block->nodes.count, begin; end > 0; end = begin) {
        begin =
            end - (op_is_collective(nodes[end - 1].op) ? node_setting(&nodes[end - 1], "members").count : 1);
        bool is_needed = false;
        for (NodeId id = begin; id < end; id++)
            is_needed |= has_effect(block, &nodes[id], is_read);
        for (NodeId id = begin; is_needed && id < end; id++) {
            is_kept[id] = true;
            vec_each (const int, input, nodes[id].in)
                is_read[value_root(block, *input)] = true;
        }
    }
    int kept = 0;
    for (NodeId id = 0; id < block->nodes.count; id++)
        if (is_kept[id])
            nodes[kept++] = nodes[id];
    block->nodes.count = kept;
}
