/* `placed`: a node takes its layer's devices. One that works on a state tensor, such as an update, takes the
 * owners of that tensor's shards, or else its first holder. `divided` then says how a set's members share it.
 */
#include "rewrite/partition/propagate.h"
#include "rewrite/passes.h"

static ShareVec owners_of(const Blueprint *blueprint, int state)
{
    ShareVec shares = {0};
    vec_each (const StatePart, part, blueprint->state_placements[state].parts) {
        vec_each (const StateShard, shard, part->shards)
            vec_push(blueprint->arena, &shares, (Share){shard->owner, .weight = 1});
        if (!part->shards.count)
            vec_push(blueprint->arena, &shares, (Share){part->holders.items[0], .weight = 1});
    }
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
    localize_work(rewrite);
    rewrite->plan->reasons = blueprint->reasons;
    return true;
}

/* `recomputed` divides the nodes before it copies any, so that the copies change no node's division. */
bool divide_nodes(Rewrite *rewrite)
{
    Block *block = &rewrite->plan->block;
    bool is_due = rewrite->blueprint->is_shared;
    vec_each (const Node, node, block->nodes)
        is_due &= !node->division;
    const Node *misfit = is_due ? divide_block(rewrite->blueprint, block) : NULL;
    return !misfit || fail(rewrite->error, STATUS_USAGE,
                           "%s cannot take its parameters as they are split; pin it to one device with "
                           "--place, and please report this",
                           plan_describe_node(rewrite->plan, misfit).text);
}
