/* Tight reuse of memory would make computation and transfers wait for each other. So the operands of a
 * transfer stay reserved for a fixed number of their device's actions around it. */
#pragma once

#include "graph/ops/ops.h"
#include "graph/plan.h"
#include "graph/schedule/lifetimes.h"

enum {
    /* After a gradient's reduce-scatter or all-gather, which the backward pass is meant to hide. */
    EXCHANGE_SLACK = 48,
    /* Before a recv, so that it can be posted while the device is still at work, and after a send, so that
     * the device need not wait for the link. On both sides of a move to or from an accelerator. */
    TRANSFER_SLACK = 16,
    /* A bucket's buffer of this size gets less: the few kernels that make another like it take long enough.
     */
    LARGE_BUCKET_BYTES = 32 << 20,
};

typedef struct {
    int before, after;
} Slack;

static inline Slack slack_of(const Plan *plan, const Node *node, bool is_moved, size_t bytes)
{
    /* Loading and saving have no kernels to hide behind, and would pin many pieces at once. */
    if (only_moves_state(plan->kind))
        return (Slack){0};
    /* A tree takes several actions where a collective takes one. */
    int exchange =
        bytes < LARGE_BUCKET_BYTES ? EXCHANGE_SLACK : EXCHANGE_SLACK / (op_is_collective(node->op) ? 4 : 2);
    /* A collective starts where it stands, and the kernels go on beside it only if it is a bucket's. */
    if (op_is_collective(node->op))
        return (Slack){0, node->op == &op_reduce_scatter && node->bucket != NONE ? exchange : 0};
    Slack slack = {node->op == &op_recv || is_moved ? TRANSFER_SLACK : 0,
                   node->op == &op_send || is_moved ? TRANSFER_SLACK : 0};
    if (node->bucket != NONE)
        slack.after = exchange;
    return slack;
}

/* For an operand that a node of a loop's body reserves from `first` to `last`. The body is begin … end-1.
 * Slack that passes one end of it goes on at the other, but for a bucket's, which would cost too much memory.
 */
static inline void wrap_slack(Lifetime *lifetime, const Node *node, int first, int last, int begin, int end)
{
    if (node->bucket == NONE && first < begin)
        lifetime_touch(lifetime, end - 1);
    if (node->bucket == NONE && last >= end)
        lifetime_touch(lifetime, begin);
}
