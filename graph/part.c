#include "graph/part.h"

static void mark_used(const Block *block, IntVec operands, bool *is_used)
{
    vec_each (const int, id, operands)
        is_used[*id] = is_used[value_root(block, *id)] = true;
}

/* Returns each value's new id. */
static ValueId *keep_values(Arena *scratch, const Plan *plan, int rank, Block *part)
{
    const Block *block = &plan->block;
    bool *is_used = arena_new(scratch, bool, block->values.count);
    vec_each (const Node, node, block->nodes) {
        if (node_rank(plan, node) == rank) {
            mark_used(block, node->in, is_used);
            mark_used(block, node->out, is_used);
        }
    }
    ValueId *new_ids = arena_indices(scratch, block->values.count);
    for (ValueId id = 0; id < block->values.count; id++)
        if (is_used[id])
            new_ids[id] = block_add_value(part, block->values.items[id]);
    vec_each (Value, value, part->values)
        if (value->base != NONE)
            value->base = new_ids[value->base];
    return new_ids;
}

static IntVec renumbered(Arena *arena, IntVec ids, const int *new_ids)
{
    IntVec copy = ints_copy(arena, ids.items, ids.count);
    vec_each (int, id, copy)
        *id = new_ids[*id];
    return copy;
}

static int count_kept_before(const NodeId *new_ids, NodeId end)
{
    while (end > 0 && new_ids[end - 1] == NONE)
        end--;
    return end > 0 ? new_ids[end - 1] + 1 : 0;
}

Plan *plan_part(Arena *arena, const Plan *plan, int rank)
{
    Arena scratch = {0};
    Plan *part = arena_new(arena, Plan, 1);
    *part = *plan;
    part->block = (Block){.arena = arena};
    part->reasons = NULL;
    const ValueId *new_values = keep_values(&scratch, plan, rank, &part->block);
    NodeId *new_nodes = arena_indices(&scratch, plan->block.nodes.count);
    for (NodeId id = 0; id < plan->block.nodes.count; id++) {
        Node node = plan->block.nodes.items[id];
        if (node_rank(plan, &node) != rank)
            continue;
        node.in = renumbered(arena, node.in, new_values);
        node.out = renumbered(arena, node.out, new_values);
        node.after = renumbered(arena, node.after, new_nodes);
        new_nodes[id] = block_add_node(&part->block, node);
    }
    for (PlanLoop *loop = part->loops; loop < part->loops + part->loop_count; loop++) {
        loop->begin = count_kept_before(new_nodes, loop->begin);
        loop->end = count_kept_before(new_nodes, loop->end);
    }
    arena_free(&scratch);
    return part;
}
