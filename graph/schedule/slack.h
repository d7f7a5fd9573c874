/* Tight reuse of memory would make computation and transfers wait for each other. So the operands of a
 * transfer stay reserved for a fixed number of their device's actions around it. */
#pragma once

#include "graph/ops/collectives.h"
#include "graph/ops/ops.h"

enum {
    /* After a gradient's reduce-scatter or all-gather, which the backward pass is meant to hide. */
    EXCHANGE_SLACK = 48,
    /* Before a recv, so that it can be posted while the device is still at work, and after a send, so that
     * the device need not wait for the link. On both sides of a move to or from an accelerator. */
    TRANSFER_SLACK = 16,
};

typedef struct {
    int before, after;
} Slack;

static inline Slack slack_of(const Node *node, bool is_moved)
{
    /* A collective starts where it stands, and the kernels go on beside it only if it is a bucket's. */
    if (op_is_collective(node->op))
        return (Slack){0, node->op == &op_reduce_scatter && node->bucket != NONE ? EXCHANGE_SLACK : 0};
    Slack slack = {node->op == &op_recv || is_moved ? TRANSFER_SLACK : 0,
                   node->op == &op_send || is_moved ? TRANSFER_SLACK : 0};
    if (node->bucket != NONE)
        slack.after = EXCHANGE_SLACK;
    return slack;
}
