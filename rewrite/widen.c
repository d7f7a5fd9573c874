/* The first half of `rounded`. A weight that is stored in 16 bits is read so wherever the kernel can. Any
 * other reader gets a copy of its own, which is made just before it and dies with it. */
#include "graph/builder.h"
#include "graph/operands.h"
#include "rewrite/distribute/physical.h"
#include "rewrite/passes.h"

/* The type in which the node's device wants the weight that is its input `index`. A GPU's products want both
 * factors in one type, and plugins know only floats. */
static ElementType wanted_type(const Physical *physical, const Node *node, Roundings roundings, int index)
{
    ElementType own = node_input(physical->block, node, index)->type;
    DeviceKind kind = physical->blueprint->places.items[node->place].kind;
    if (kind == DEVICE_CPU)
        return roundings.takes_stored[index] ? own : TYPE_F32;
    if (!kind_is_shipped_gpu(kind))
        return TYPE_F32;
    if (roundings.in[index] == ROUNDING_FACTOR)
        return physical->blueprint->recipe->precision == PRECISION_BF16 ? TYPE_BF16 : TYPE_F32;
    return roundings.takes_stored[index] && own == TYPE_BF16 ? own : TYPE_F32;
}

static void convert_inputs(Physical *physical, const Node *node)
{
    Roundings roundings = {0};
    for (int k = 0; k < node->in.count; k++) {
        Value weight = physical_value(physical, node->in.items[k]);
        if (!is_16_bit(weight.type))
            continue;
        if (!roundings.in)
            roundings = node_roundings(physical->scratch, physical->block, node);
        ElementType wanted = wanted_type(physical, node, roundings, k);
        if (wanted == weight.type)
            continue;
        weight.type = wanted;
        const char *name = arena_printf(physical->block->arena, "%s.%s", weight.name, type_name(wanted));
        ValueId copy = new_transient(physical, weight, name, node->place);
        emit_like(physical, node, &op_assign, node->place, VALUES(node->in.items[k]), VALUES(copy))->name =
            node->name;
        node->in.items[k] = copy;
    }
}

void widen_weights(Rewrite *rewrite)
{
    Physical physical = physical_make(rewrite->blueprint, &rewrite->plan->block, rewrite->scratch);
    NodeVec nodes = take_nodes(rewrite);
    vec_each (const Node, node, nodes) {
        if (node->op->role != ROLE_ENGINE && node->op != &op_assign)
            convert_inputs(&physical, node);
        block_add_node(physical.block, *node);
    }
}
