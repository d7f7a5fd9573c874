/* `split`: a copy between ranks becomes a send and a recv with a channel of their own. */
#include "graph/ops/collectives.h"
#include "rewrite/passes.h"

/* Theirs come last, since the links keep a table of the others. */
static void number_collectives(Block *block, int channel)
{
    for (NodeId id = 0; id < block->nodes.count; id++) {
        Node *first = &block->nodes.items[id];
        if (!op_is_collective(first->op))
            continue;
        for (int k = 0; k < nodes_in_unison(first); k++)
            first[k].channel = channel;
        channel++;
        id += nodes_in_unison(first) - 1;
    }
}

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
    number_collectives(&plan->block, channels);
    return true;
}
