#include "rewrite/auto/cost_model.h"

#include <math.h>

#include "graph/ops/ops.h"

/* About this much of an op's operands is still in a cache from the op before it. */
static const double CACHE_BYTES = 2 << 20;
/* Its products are narrow, and a softmax lies between them. */
static const double ATTENTION_PENALTY = 2.5;
enum { FEWEST_FAST_CHANNELS = 16 };

static bool has_few_channels(const Block *block, IntVec operands)
{
    vec_each (const int, id, operands) {
        const Value *value = &block->values.items[*id];
        if (value->kind == VALUE_ROWS && value->shape.dims[1] < FEWEST_FAST_CHANNELS)
            return true;
    }
    return false;
}

static WorkKind arithmetic_of(const Block *block, const Node *node)
{
    if (node->op != &op_conv2d && node->op != &op_conv2d_grad_input && node->op != &op_conv2d_grad_weight)
        return WORK_GEMM;
    bool is_small = node_int(node, "groups") == 1 && !has_few_channels(block, node->in) &&
                    !has_few_channels(block, node->out);
    for (int axis = 0; axis < 2; axis++)
        is_small &= node_size(node, "kernel_size", axis) == 3 && node_size(node, "stride", axis) == 1;
    return is_small ? WORK_SMALL_FILTERS : WORK_CONVOLUTIONS;
}

static double total_bytes(const Block *block, IntVec operands)
{
    double bytes = 0;
    vec_each (const int, id, operands)
        bytes += (double)value_bytes(&block->values.items[*id]);
    return bytes;
}

OpCost node_cost(const Block *block, const Node *node)
{
    OpCost work = {0};
    if (node->op->role == ROLE_ENGINE || node->op->keeps_bytes)
        return work;
    /* An op with an operation or so for each element waits for memory, not for arithmetic. */
    if (node->op->flops)
        work.amounts[arithmetic_of(block, node)] = node_flops(block, node);
    if (node->op == &op_attention || node->op == &op_attention_grad)
        work.amounts[WORK_GEMM] *= ATTENTION_PENALTY;
    double bytes = total_bytes(block, node->in) + total_bytes(block, node->out);
    work.amounts[WORK_CACHED_BYTES] = fmin(bytes, CACHE_BYTES);
    work.amounts[WORK_MEMORY_BYTES] = bytes - work.amounts[WORK_CACHED_BYTES];
    work.amounts[WORK_LAUNCHES] = 1;
    return work;
}

void op_cost_add(OpCost *sum, OpCost term)
{
    for (int kind = 0; kind < WORK_KIND_COUNT; kind++)
        sum->amounts[kind] += term.amounts[kind];
}

double op_cost_seconds(OpCost work, Speed speed)
{
    double seconds = 0;
    for (int kind = 0; kind < WORK_KIND_COUNT; kind++)
        seconds += work.amounts[kind] / speed.per_second[kind];
    return seconds;
}
