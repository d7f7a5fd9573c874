/* `placed`: a node takes its layer's devices. One that works on a state tensor, such as an update, takes the
 * owners of that tensor's shards, or else its first holder. */
#include "rewrite/passes.h"

static ShareVec owners_of(const Blueprint *blueprint, int state)
{
    const StatePlacement *placed = &blueprint->state_placements[state];
    ShareVec shares = {0};
    vec_each (const StateShard, shard, placed->shards)
        vec_push(blueprint->arena, &shares, (Share){shard->owner, .weight = 1});
    if (!shares.count)
        vec_push(blueprint->arena, &shares, (Share){placed->holders.items[0], .weight = 1});
    return shares;
}

bool place_nodes(Rewrite *rewrite)
{
    const Blueprint *blueprint = rewrite->blueprint;
    vec_each (Node, node, rewrite->plan->block.nodes) {
        if (node->state != NONE)
            node->shares = owners_of(blueprint, node->state);
        else if (node->layer != NONE)
            node->shares = blueprint->shares[node->layer];
    }
    rewrite->plan->reasons = blueprint->reasons;
    return true;
}
