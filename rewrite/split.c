/* `split`: a copy between ranks becomes a send and a recv with a channel of their own. */
#include "graph/ops/ops.h"
#include "rewrite/passes.h"

bool split_by_rank(Rewrite *rewrite)
{
    Plan *plan = rewrite->plan;
    if (plan->ranks == 1)
        return true;
    NodeVec nodes = take_nodes(rewrite);
    int channels = 0;
    vec_each (const Node, node, nodes) {
        Node send = *node, recv = *node;
        if (node->op == &op_copy)
            send.place = node_input(&plan->block, node, 0)->place;
        if (node_rank(plan, &send) == node_rank(plan, &recv)) {
            block_add_node(&plan->block, *node);
            continue;
        }
        send.op = &op_send;
        recv.op = &op_recv;
        send.out = recv.in = (IntVec){0};
        send.channel = recv.channel = channels++;
        send.peer = node_rank(plan, &recv);
        recv.peer = node_rank(plan, &send);
        block_add_node(&plan->block, send);
        block_add_node(&plan->block, recv);
    }
    return true;
}
