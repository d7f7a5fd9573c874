/* Fusion only ever hoists: a kernel stands where its first node did. */
#include "devices/gpu/compiler/compiler.h"

static NodeId id_of(const GpuLowering *lowering, const Node *node)
{
    return (NodeId)(node - lowering->block->nodes.items);
}

static const ValueUses *uses_of_root(const GpuLowering *lowering, ValueId value)
{
    return &lowering->compiler->uses[value_root(lowering->block, value)];
}

static bool are_done_before(const GpuLowering *lowering, IntVec nodes, NodeId end)
{
    vec_each (const int, id, nodes)
        if (*id < end && !lowering->compiler->is_done[*id])
            return false;
    return true;
}

bool absorb(GpuLowering *lowering, const Node *node)
{
    if (!node || !fusion_is_allowed())
        return false;
    NodeId id = id_of(lowering, node);
    if (lowering->compiler->is_done[id] || node->op->role == ROLE_ENGINE)
        return false;
    vec_each (const int, input, node->in)
        if (!are_done_before(lowering, uses_of_root(lowering, *input)->writers, id))
            return false;
    vec_each (const int, output, node->out)
        if (!are_done_before(lowering, uses_of_root(lowering, *output)->accessors, id))
            return false;
    lowering->compiler->is_done[id] = true;
    vec_push(lowering->arena, &lowering->members, id);
    return true;
}

const Node *later_reader(const GpuLowering *lowering, ValueId value, const Op *op)
{
    vec_each (const int, id, lowering->compiler->uses[value].readers)
        if (!lowering->compiler->is_done[*id] && lowering->block->nodes.items[*id].op == op)
            return &lowering->block->nodes.items[*id];
    return NULL;
}

const Node *only_reader(const GpuLowering *lowering, ValueId value)
{
    IntVec readers = lowering->compiler->uses[value].readers;
    const ValueUses *all = uses_of_root(lowering, value);
    bool is_private =
        lowering->block->values.items[value].slot == NONE && all->accessors.count == all->writers.count + 1;
    return readers.count == 1 && is_private ? &lowering->block->nodes.items[readers.items[0]] : NULL;
}

bool is_plain_addition(const GpuLowering *lowering, const Node *node)
{
    return node && node->op == &op_add && node->in.count == 2 &&
           shape_equal(node_input(lowering->block, node, 0)->shape,
                       node_input(lowering->block, node, 1)->shape);
}

const Node *next_node(const GpuLowering *lowering, const Node *node)
{
    PlaceId place = lowering->node->place;
    for (NodeId id = id_of(lowering, node) + 1; id < lowering->block->nodes.count; id++)
        if (!lowering->compiler->is_done[id] && lowering->block->nodes.items[id].place == place)
            return &lowering->block->nodes.items[id];
    return NULL;
}

bool is_needed_later(const GpuLowering *lowering, ValueId value)
{
    return lowering->block->values.items[value].slot != NONE ||
           !are_done_before(lowering, uses_of_root(lowering, value)->accessors, lowering->block->nodes.count);
}

bool is_training(const GpuLowering *lowering)
{
    return lowering->compiler->is_training;
}
