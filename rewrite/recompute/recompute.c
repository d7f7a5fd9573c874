/* `recomputed`: copies forward nodes into the backward pass, each just before the first that needs it there,
 * so that their results need not be kept. A copy has the same attributes, random key and rows as its
 * original, and so the same bits. */
#include "rewrite/recompute/activations.h"

typedef struct {
    Arena *scratch;
    Block *block;
    const Activations *activations; /* of the block as it was */
    const Fate *fates;
    ValueId *copies;       /* by value, or NONE */
    bool *is_copied;       /* by node */
    IntVec *state_readers; /* by value of state: the nodes that read it, and will be copied */
} Copying;

static bool in_one_kernel(const Activations *activations, NodeId a, NodeId b)
{
    return b != NONE && activations->kernels[a].items == activations->kernels[b].items;
}

static void emit_copy(Copying *copying, NodeId id)
{
    const Activations *activations = copying->activations;
    Block *block = copying->block;
    Node node = activations->block->nodes.items[id];
    node.phase = PHASE_BACKWARD;
    node.is_recomputed = true;
    node.in = ints_copy(block->arena, node.in.items, node.in.count);
    node.out = ints_copy(block->arena, node.out.items, node.out.count);
    vec_each (int, input, node.in)
        if (copying->fates[*input] == FATE_DROPPED ||
            in_one_kernel(activations, id, activations->values[*input].writer))
            *input = copying->copies[*input];
    vec_each (int, output, node.out) {
        Value value = block->values.items[*output];
        value.name = arena_printf(block->arena, "%s.again", value.name);
        copying->copies[*output] = block_add_value(block, value);
        *output = copying->copies[*output];
    }
    block_add_node(block, node);
}

static void add_kernel(Copying *copying, NodeId id, IntVec *due)
{
    vec_each (const int, member, copying->activations->kernels[id]) {
        if (!copying->is_copied[*member])
            vec_push(copying->scratch, due, *member);
        copying->is_copied[*member] = true;
    }
}

/* With all that they need, and in their first order, by which back ends choose what to fuse. */
static void emit_copies(Copying *copying, IntVec due)
{
    const Activations *activations = copying->activations;
    for (int k = 0; k < due.count; k++)
        vec_each (const int, input, activations->block->nodes.items[due.items[k]].in)
            if (copying->fates[*input] == FATE_DROPPED)
                add_kernel(copying, activations->values[*input].writer, &due);
    ints_sort_unique(&due);
    vec_each (const int, id, due)
        emit_copy(copying, *id);
}

/* An update may come before the last use of a layer's result, but not before the copy that reads its weight.
 */
static void emit_reader(Copying *copying, NodeId id)
{
    const Activations *activations = copying->activations;
    const Node *nodes = activations->block->nodes.items;
    IntVec due = {0};
    vec_each (const int, member, activations->kernels[id])
        vec_each (const int, input, nodes[*member].in)
            if (reads_copy(activations, copying->fates, *member, *input))
                add_kernel(copying, activations->values[*input].writer, &due);
    vec_each (const int, output, nodes[id].out)
        vec_each (const int, reader, copying->state_readers[*output])
            add_kernel(copying, *reader, &due);
    emit_copies(copying, due);

    Node node = nodes[id];
    node.in = ints_copy(copying->block->arena, node.in.items, node.in.count);
    vec_each (int, input, node.in)
        if (reads_copy(activations, copying->fates, id, *input))
            *input = copying->copies[*input];
    block_add_node(copying->block, node);
}

static IntVec *find_state_readers(Arena *arena, const Activations *activations, const Fate *fates)
{
    const Block *block = activations->block;
    const ValueId *causes = find_copied_nodes(arena, activations, fates);
    IntVec *readers = arena_new(arena, IntVec, block->values.count);
    for (NodeId id = 0; id < activations->forward_end; id++) {
        vec_each (const int, input, block->nodes.items[id].in) {
            ValueId storage = activations->values[*input].storage;
            if (causes[id] != NONE && block->values.items[storage].state != NONE)
                vec_push(arena, &readers[storage], id);
        }
    }
    return readers;
}

/* A node that has absorbed another has that one's layer, and its own name. */
static const bool *matching_layers(Arena *arena, const Net *net, const Block *block, PatternVec patterns)
{
    bool *matches = arena_new(arena, bool, net->layers.count);
    vec_each (const Node, node, block->nodes)
        if (node->phase == PHASE_FORWARD && node->layer != NONE)
            matches[node->layer] |= any_pattern_matches(patterns, net->block.nodes.items[node->layer].name) ||
                                    (node->name && any_pattern_matches(patterns, node->name));
    return matches;
}

bool recompute_activations(Rewrite *rewrite)
{
    const Blueprint *blueprint = rewrite->blueprint;
    Arena *scratch = rewrite->scratch;
    RecomputeMode mode = blueprint->recompute.mode;
    const bool *layers = mode == RECOMPUTE_AUTO ? blueprint->recomputed_layers : NULL;
    if (rewrite->request.kind != PLAN_TRAIN || mode == RECOMPUTE_NONE || (mode == RECOMPUTE_AUTO && !layers))
        return true;
    if (mode == RECOMPUTE_PATTERNS)
        layers =
            matching_layers(scratch, blueprint->net, &rewrite->plan->block, blueprint->recompute.patterns);
    if (!divide_nodes(rewrite))
        return false;

    Block *block = &rewrite->plan->block;
    Plan before = *rewrite->plan;
    before.block.nodes.items = take_nodes(rewrite).items;
    Activations activations = find_activations(scratch, blueprint, &before);
    const Fate *fates = choose_fates(scratch, &activations, layers);
    Copying copying = {scratch,
                       block,
                       &activations,
                       fates,
                       arena_indices(scratch, block->values.count),
                       arena_new(scratch, bool, activations.forward_end),
                       find_state_readers(scratch, &activations, fates)};
    for (NodeId id = 0; id < before.block.nodes.count; id++) {
        if (id < activations.forward_end)
            block_add_node(block, before.block.nodes.items[id]);
        else
            emit_reader(&copying, id);
    }
    return true;
}
