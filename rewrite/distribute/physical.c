#include "rewrite/distribute/physical.h"

#include <assert.h>
#include <inttypes.h>

#include "graph/builder.h"

Physical physical_make(const Blueprint *blueprint, Block *block, Arena *scratch)
{
    return (Physical){blueprint, block, scratch,
                      .slot_values = arena_indices(scratch, blueprint->slot_count)};
}

ValueId add_transient(Physical *physical, Value like, const char *name, PlaceId place)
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
    int64_t key[] = {view.base, view.offset, shape_elements(shape), shape.rank};
    ValueId id = map_get_bytes(&physical->views, key, sizeof key);
    if (id == NONE) {
        id = block_add_value(physical->block, view);
        map_put_bytes(physical->scratch, &physical->views, key, sizeof key, id);
    }
    return id;
}

Value cut_to_piece(const Physical *physical, Value value, Piece piece)
{
    if (piece.count < shape_elements(value.shape)) {
        value.name = arena_printf(physical->block->arena, "%s#%" PRId64 ":%" PRId64, value.name, piece.offset,
                                  piece.offset + piece.count);
        value.shape = SHAPE(piece.count);
    }
    return value;
}

ValueId view_of_piece(Physical *physical, ValueId of, Piece piece)
{
    Value part = cut_to_piece(physical, physical_value(physical, of), piece);
    return view_of(physical, of, piece.offset, part.shape, part.name);
}

static Value whole_tensor(const Physical *physical, int state)
{
    const StateTensor *tensor = &physical->blueprint->state.items[state];
    Value value = value_make(tensor->name, TYPE_F32, VALUE_WHOLE, tensor->shape);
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

ValueId state_piece(Physical *physical, int state, int piece)
{
    const StatePlacement *placed = &physical->blueprint->state_placements[state];
    Piece part = placed->pieces.items[piece];
    if (placed->holders.count)
        return view_of_piece(physical, state_on(physical, state, part.owner), part);
    int slot = placed->first_slot + piece;
    if (physical->slot_values[slot] != NONE)
        return physical->slot_values[slot];
    return put_in_slot(physical, cut_to_piece(physical, whole_tensor(physical, state), part), slot,
                       part.owner);
}

const char *name_on(const Physical *physical, const char *name, PlaceId place)
{
    Place device = physical->blueprint->places.items[place];
    return arena_printf(physical->block->arena, "%s-%s%d", name, device_kind_name(device.kind), device.index);
}

Node *add_beside(Physical *physical, const Node *beside, const Op *op, PlaceId place, IntVec in, IntVec out)
{
    Block *block = physical->block;
    Node node = node_make(op, op->attribute_count ? op_default_settings(block->arena, op) : NULL);
    node.in = ints_copy(block->arena, in.items, in.count);
    node.out = ints_copy(block->arena, out.items, out.count);
    node.place = place;
    if (beside) {
        node.layer = beside->layer;
        node.phase = beside->phase;
        node.microbatch = beside->microbatch;
        node.bucket = beside->bucket;
    }
    NodeId id = block_add_node(block, node);
    return &block->nodes.items[id];
}

ValueId add_up(Physical *physical, const Node *beside, IntVec terms, const char *name, PlaceId place)
{
    assert(terms.count > 0);
    ValueId total = add_transient(physical, physical_value(physical, terms.items[0]), name, place);
    add_beside(physical, beside, &op_accumulate, place, terms, VALUES(total));
    return total;
}
