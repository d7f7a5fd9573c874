#include "graph/schedule/loops.h"

#include "graph/elementwise.h"
#include "graph/ops/ops.h"

bool feeds_scalar(const Node *node)
{
    return node->op == &op_input && node_int(node, "from") != FEED_DATA &&
           node_int(node, "from") != FEED_STATE;
}

bool is_in_series(const PlanLoop *loop, const Node *node)
{
    return node->microbatch >= loop->first_microbatch && node->phase != PHASE_UPDATE &&
           (node->phase == PHASE_PRELUDE) == loop->is_prelude && !feeds_scalar(node);
}

const NodeId *find_twins(Arena *arena, const Plan *plan, const PlanLoop *loop)
{
    Arena scratch = {0};
    int period = loop->microbatches, span = 2 * period + 1;
    IntVec *nodes = arena_new(&scratch, IntVec, span); /* by microbatch, from the loop's first */
    for (NodeId id = 0; id < loop->end; id++) {
        const Node *node = &plan->block.nodes.items[id];
        if (is_in_series(loop, node) && node->microbatch - loop->first_microbatch < span)
            vec_push(&scratch, &nodes[node->microbatch - loop->first_microbatch], id);
    }
    NodeId *twins = arena_indices(arena, loop->begin);
    for (int microbatch = 0; microbatch + period < span; microbatch++) {
        IntVec own = nodes[microbatch], later = nodes[microbatch + period];
        for (int k = 0; k < own.count && k < later.count && own.items[k] < loop->begin; k++)
            twins[own.items[k]] = later.items[k];
    }
    arena_free(&scratch);
    return twins;
}

bool reads_row_index(Arena *scratch, const Node *node)
{
    if (node->op != &op_map && node->op != &op_reduce)
        return false;
    Formula formula = node_formula(scratch, node);
    vec_each (const Instruction, instruction, formula.code)
        if (instruction->opcode == DFRUN_INDEX && instruction->number == 0)
            return true;
    return false;
}
