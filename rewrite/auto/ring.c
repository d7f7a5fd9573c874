#include "rewrite/auto/ring.h"

#include <math.h>

#include "graph/ops/collectives.h"

/* In a ring, each link carries all but one participant's part. For small messages NCCL has algorithms of
 * logarithmic depth. */
static double pass_around(int participants, double bytes, LinkSpeed link, double *latency)
{
    *latency += ceil(log2(participants)) * link.latency;
    return bytes * (participants - 1) / participants / link.rate;
}

RingCost ring_cost(const Plan *plan, const Node *first, const Cluster *cluster, const ClusterDevice *devices,
                   const Node **leaders)
{
    LinkSpeed within = devices[first->place].link,
              between = cluster->ranks.items[node_rank(plan, first)].link;
    int members = nodes_in_unison(first), ranks = 0;
    for (const Node *node = first; node < first + members; node++)
        leaders[node_rank(plan, node)] = node;
    for (const Node *node = first; node < first + members; node++) {
        ranks += leaders[node_rank(plan, node)] == node;
        within = slower_link(within, devices[node->place].link);
        between = slower_link(between, cluster->ranks.items[node_rank(plan, node)].link);
    }
    double rounds = first->op == &op_all_reduce ? 2 : 1,
           bytes = rounds * collective_bytes(&plan->block, first);
    RingCost cost = {0};
    cost.device_seconds = pass_around((int)ceil((double)members / ranks), bytes, within, &cost.latency);
    cost.rank_seconds = pass_around(ranks, bytes, between, &cost.latency);
    cost.latency *= rounds;
    return cost;
}
