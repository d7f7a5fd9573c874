/* The verifier's first step, which trusts no number in a plan. The later ones may then follow its indices. */
#include "graph/operands.h"
#include "graph/ops/ops.h"
#include "rewrite/verify/verifier.h"

static bool is_below(int64_t number, int64_t end)
{
    return number >= 0 && number < end;
}

static int64_t place_key(Place place)
{
    return ((int64_t)place.rank * DEVICE_KIND_COUNT + place.kind) * (MAX_DEVICE_INDEX + 1) + place.index;
}

static bool places_are_devices(const Verifier *verifier)
{
    const Plan *plan = verifier->plan;
    for (PlaceId id = 0; id < plan->places.count; id++) {
        Place place = plan->places.items[id];
        if (!is_below(place.rank, plan->ranks) || !is_below(place.kind, DEVICE_KIND_COUNT) ||
            !is_below(place.index, MAX_DEVICE_INDEX + 1))
            return refuse(verifier, NONE, "place %d is no device of the run", id);
        if (id > 0 && place_key(place) <= place_key(plan->places.items[id - 1]))
            return refuse(verifier, NONE, "place %d is out of order, or listed twice", id);
    }
    return true;
}

static bool is_own_place(const Verifier *verifier, PlaceId place)
{
    PlaceVec places = verifier->plan->places;
    return is_below(place, places.count) && verifier_covers(verifier, places.items[place].rank);
}

static bool is_real_shape(Shape shape)
{
    if (!is_below(shape.rank, MAX_RANK + 1))
        return false;
    for (int d = 0; d < shape.rank; d++)
        if (shape.dims[d] < 1)
            return false;
    return shape_elements(shape) <= MAX_ELEMENTS;
}

static const char *fault_of_value(const Verifier *verifier, const Value *value)
{
    if (!is_below(value->type, TYPE_COUNT) || !is_below(value->kind, VALUE_STEP_SUM + 1))
        return "is of no known type or kind";
    if (!is_real_shape(value->shape))
        return "has an impossible shape";
    if (!is_own_place(verifier, value->place))
        return "is on none of the devices";
    bool is_rounded = value->type == TYPE_BF16 && value->kind == VALUE_ROWS && value->slot == NONE;
    if (is_rounded && !is_shipped_gpu(verifier->plan->places, value->place))
        return "is bf16 on a device that does not know that type";
    if (is_16_bit(value->type) && !is_rounded && value->kind != VALUE_WHOLE)
        return "has 16 bits, but is neither a bf16 activation nor a weight";
    if (value->slot < NONE || (value->slot != NONE && value->type != TYPE_F32 && !is_16_bit(value->type)))
        return "cannot be kept in its slot";
    bool is_view = value->base != NONE || value->offset != 0;
    if (is_view && !is_below(value->base, verifier->plan->block.values.count))
        return "is a view of nothing";
    return NULL;
}

static bool lies_within(const Value *view, const Value *root)
{
    return root->base == NONE && root->place == view->place && root->type == view->type &&
           root->slot == view->slot &&
           is_below(view->offset, shape_elements(root->shape) - shape_elements(view->shape) + 1);
}

static bool values_are_sound(const Verifier *verifier)
{
    const Block *block = &verifier->plan->block;
    vec_each (const Value, value, block->values) {
        const char *fault = fault_of_value(verifier, value);
        if (fault)
            return refuse(verifier, NONE, "'%.100s' %s", value->name, fault);
    }
    vec_each (const Value, value, block->values)
        if (value->base != NONE && !lies_within(value, &block->values.items[value->base]))
            return refuse(verifier, NONE, "the view '%.100s' does not lie within '%.100s'", value->name,
                          block->values.items[value->base].name);
    return true;
}

static bool are_values(const Block *block, IntVec ids)
{
    vec_each (const int, id, ids)
        if (!is_below(*id, block->values.count))
            return false;
    return true;
}

/* Kernels work out where their first element stands in the global batch. */
static bool has_real_first_row(const Block *block, const Node *node)
{
    Shape x = node->in.count ? node_input(block, node, 0)->shape : (Shape){0};
    Shape y = node->out.count && node_output(block, node, 0)->kind == VALUE_ROWS
                  ? node_output(block, node, 0)->shape
                  : (Shape){0};
    int64_t row_size = max_i64(shape_product(x, 1, x.rank), shape_product(y, 1, y.rank));
    return is_below(node->first_row, MAX_ELEMENTS / row_size + 1);
}

/* Every device copies and widens. Only a GPU rounds, and only to bf16. */
static bool can_assign(DeviceKind kind, ElementType from, ElementType to)
{
    return to == from || to == TYPE_F32 || (to == TYPE_BF16 && kind_is_shipped_gpu(kind));
}

/* Of a sound node: whether its device can read its inputs of 16 bits, which its signature allows. */
static bool device_knows_types(const Verifier *verifier, const Node *node)
{
    const Block *block = &verifier->plan->block;
    DeviceKind kind = verifier->plan->places.items[node->place].kind;
    if (node->op == &op_assign)
        return can_assign(kind, node_input(block, node, 0)->type, node_output(block, node, 0)->type);
    for (int k = 0; k < node->in.count && node->op->role != ROLE_ENGINE; k++) {
        ElementType type = node_input(block, node, k)->type;
        if (!is_16_bit(type) || (type == TYPE_BF16 && kind_is_shipped_gpu(kind)))
            continue;
        if (kind != DEVICE_CPU || !node_roundings(verifier->scratch, block, node).takes_stored[k])
            return false;
    }
    return true;
}

static bool node_is_well_formed(const Verifier *verifier, NodeId id)
{
    const Block *block = &verifier->plan->block;
    const Node *node = &verifier->nodes[id];
    if (!is_own_place(verifier, node->place))
        return refuse(verifier, NONE, "op %d, %s, is on none of the devices", id, node->op->name);
    if (node->op == &op_join_rows || node->op->role == ROLE_PARAMETER)
        return refuse(verifier, id, "has no place in a final plan");
    if (!are_values(block, node->in) || !are_values(block, node->out))
        return refuse(verifier, id, "uses a value that does not exist");
    if (!is_below(node->phase, PHASE_UPDATE + 1) || node->microbatch < NONE || node->bucket < NONE ||
        !has_real_first_row(block, node))
        return refuse(verifier, id, "has an impossible phase, microbatch, bucket or first row");
    Label fault;
    if (!node_is_sound(block, node, &fault))
        return refuse(verifier, id, "%s", fault.text);
    return device_knows_types(verifier, node) ||
           refuse(verifier, id, "has an operand of 16 bits that its device cannot take there");
}

bool plan_is_well_formed(const Verifier *verifier)
{
    if (!places_are_devices(verifier) || !values_are_sound(verifier))
        return false;
    for (NodeId id = 0; id < verifier->count; id++)
        if (!node_is_well_formed(verifier, id))
            return false;
    return true;
}
