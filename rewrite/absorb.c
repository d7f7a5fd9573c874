/* The end of `pruned`: a node whose op has an `absorb` rule may take over the work of the one before it. */
#include "devices/program.h"
#include "graph/builder.h"
#include "graph/elementwise.h"
#include "rewrite/passes.h"

static Absorption absorption_on(const Rewrite *rewrite, ShareVec shares)
{
    const Blueprint *blueprint = rewrite->blueprint;
    const RowRange *parts = divide_rows(rewrite->scratch, shares, microbatch_rows(blueprint->recipe, 0));
    Absorption where = {.is_on_cpu = true};
    for (int k = 0; k < shares.count; k++) {
        where.rows = max_i64(where.rows, parts[k].end - parts[k].begin);
        DeviceKind kind = blueprint->places.items[shares.items[k].place].kind;
        where.is_on_cpu &= kind == DEVICE_CPU;
        where.is_on_plugin |= !kind_is_shipped(kind);
    }
    return where;
}

void absorb_producers(Rewrite *rewrite)
{
    if (!fusion_is_allowed())
        return;
    Block *block = &rewrite->plan->block;
    const ShareVec *shares = rewrite->blueprint->shares;
    NodeVec nodes = take_nodes(rewrite);
    NodeId *writers = arena_indices(rewrite->scratch, block->values.count);
    int *readers = arena_new(rewrite->scratch, int, block->values.count);
    bool *is_absorbed = arena_new(rewrite->scratch, bool, nodes.count);
    for (NodeId id = 0; id < nodes.count; id++) {
        vec_each (const int, input, nodes.items[id].in)
            readers[*input]++;
        vec_each (const int, output, nodes.items[id].out)
            writers[*output] = id;
    }
    Builder builder = builder_make(block, rewrite->blueprint->recipe);
    vec_each (Node, node, nodes) {
        if (!node->op->absorb || readers[node->in.items[0]] > 1 || writers[node->in.items[0]] == NONE)
            continue;
        NodeId writer = writers[node->in.items[0]];
        const Node *producer = &nodes.items[writer];
        /* A set splits its weights by the ops that the blueprint saw. */
        is_absorbed[writer] =
            (share_size(shares[node->layer].items) == 1 || node_is_elementwise(producer)) &&
            shares_equal(shares[producer->layer], shares[node->layer]) &&
            node->op->absorb(&builder, producer, node, absorption_on(rewrite, shares[node->layer]));
        /* The cost model looks for a layer's work where its parameters are. */
        if (is_absorbed[writer])
            node->layer = producer->layer;
    }
    for (NodeId id = 0; id < nodes.count; id++)
        if (!is_absorbed[id])
            block_add_node(block, nodes.items[id]);
}
