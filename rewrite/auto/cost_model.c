#include "rewrite/auto/cost_model.h"

#include <math.h>

/* About this much of an op's operands is still in a cache from the op before it. */
static const double CACHE_BYTES = 2 << 20;

OpCost node_cost(const Block *block, const Node *node)
{
    const Op *op = node->op;
    OpCost cost = {0};
    if (op->role == ROLE_ENGINE || op->keeps_bytes)
        return cost;
    /* An op without a `flops` rule is memory-bound: only its bytes count. */
    if (op->flops) {
        WorkKind kind = op->work_kind ? op->work_kind(block, node) : WORK_GEMM;
        cost.amounts[kind] = node_flops(block, node);
        if (op->slowdown > 0)
            cost.amounts[kind] *= op->slowdown;
    }
    cost.amounts[WORK_MEMORY_BYTES] = total_bytes(block, node->in) + total_bytes(block, node->out);
    cost.amounts[WORK_LAUNCHES] = 1;
    return with_cached_bytes(cost);
}

OpCost with_cached_bytes(OpCost cost)
{
    double cached = fmin(cost.amounts[WORK_MEMORY_BYTES], CACHE_BYTES * cost.amounts[WORK_LAUNCHES]);
    cost.amounts[WORK_CACHED_BYTES] += cached;
    cost.amounts[WORK_MEMORY_BYTES] -= cached;
    return cost;
}

void op_cost_add(OpCost *sum, OpCost term)
{
    op_cost_add_times(sum, term, 1);
}

void op_cost_add_times(OpCost *sum, OpCost term, double factor)
{
    for (int kind = 0; kind < WORK_KIND_COUNT; kind++)
        sum->amounts[kind] += factor * term.amounts[kind];
}

double op_cost_seconds(OpCost cost, Speed speed)
{
    double seconds = 0;
    for (int kind = 0; kind < WORK_KIND_COUNT; kind++)
        seconds += cost.amounts[kind] / speed.per_second[kind];
    return seconds;
}
