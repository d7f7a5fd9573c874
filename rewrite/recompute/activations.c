#include "rewrite/recompute/activations.h"

#include "graph/elementwise.h"
#include "graph/operands.h"
#include "graph/sharding/dimensions.h"

/* Of a storage. */
typedef struct {
    bool from_state, from_trained;
    bool is_gradient;    /* a loss has made it in the forward pass */
    bool changes;        /* state that the forward pass writes */
    bool crosses;        /* other devices read it */
    bool is_all_reduced; /* itself, or a value that it comes from with none saved between */
    bool feeds_loss, is_unrounded;
    IntVec readers; /* of the value itself, in its writer's phase */
    NodeId writer;  /* in any phase */
} Origin;

typedef struct {
    Arena *arena;
    const Plan *plan;
    Activations *activations;
    Origin *origins; /* by value */
    NodeId *parents; /* by node: union-find over the members of kernels */
} Analysis;

static Origin *origin_of(const Analysis *analysis, ValueId id)
{
    return &analysis->origins[analysis->activations->values[id].storage];
}

static void note_read(Analysis *analysis, NodeId id, ValueId input)
{
    const Node *nodes = analysis->plan->block.nodes.items, *node = &nodes[id];
    Activation *values = analysis->activations->values, *storage = &values[values[input].storage];
    NodeId writer = analysis->origins[input].writer;
    values[input].last_reader = id;
    if (node->phase == PHASE_FORWARD)
        storage->last_forward_reader = id;
    storage->is_saved |= node->phase == PHASE_BACKWARD && storage->writer != NONE;
    if (writer == NONE)
        return;
    origin_of(analysis, input)->crosses |= !shares_equal(node->shares, nodes[writer].shares);
    if (nodes[writer].phase == node->phase)
        vec_push(analysis->arena, &analysis->origins[input].readers, id);
}

static void note_node(Analysis *analysis, NodeId id)
{
    const Block *block = &analysis->plan->block;
    const Node *node = &block->nodes.items[id];
    Activations *activations = analysis->activations;
    Origin made = {.writer = id};
    vec_each (const int, input, node->in) {
        note_read(analysis, id, *input);
        const Origin *origin = origin_of(analysis, *input);
        made.from_state |= origin->from_state;
        made.from_trained |= origin->from_trained;
        made.is_gradient |= origin->is_gradient || block->values.items[*input].kind == VALUE_STEP_SUM;
    }
    if (node->phase == PHASE_FORWARD)
        activations->forward_end = id + 1;
    vec_each (const int, output, node->out) {
        if (block->values.items[*output].state != NONE) {
            analysis->origins[*output].changes |= node->phase == PHASE_FORWARD;
            continue;
        }
        analysis->origins[*output] = made;
        activations->values[*output].writer = node->phase == PHASE_FORWARD ? id : NONE;
        if (node->op->kept_floats &&
            analysis->plan->places.items[node->shares.items->place].kind == DEVICE_CPU)
            activations->values[*output].kept_floats = node->op->kept_floats;
        if (node->op->keeps_bytes)
            activations->values[*output].storage = activations->values[node->in.items[0]].storage;
    }
}

/* Sums stay: they are small, and making them again would take another all-reduce. */
static bool may_copy(const Analysis *analysis, const Node *node)
{
    const Block *block = &analysis->plan->block;
    if (node->phase != PHASE_FORWARD || node->op->role == ROLE_ENGINE)
        return false;
    vec_each (const int, input, node->in)
        if (origin_of(analysis, *input)->changes)
            return false;
    vec_each (const int, output, node->out)
        if (block->values.items[*output].kind != VALUE_ROWS || origin_of(analysis, *output)->is_gradient)
            return false;
    return true;
}

/* `rounded` keeps f32 what lies between a loss's terms and the last product. It would round a copy. */
static void find_unrounded(const Analysis *analysis, const Node *node)
{
    Roundings roundings = node_roundings(analysis->arena, &analysis->plan->block, node);
    bool passes_on = false;
    for (int k = 0; k < node->out.count; k++)
        passes_on |= roundings.out[k] != ROUNDING_STARTS && roundings.out[k] != ROUNDING_NARROW &&
                     origin_of(analysis, node->out.items[k])->is_unrounded;
    for (int k = 0; k < node->in.count; k++)
        origin_of(analysis, node->in.items[k])->is_unrounded |= passes_on || roundings.in[k] == ROUNDING_TERM;
}

/* What a loss reads, its gradient reads next. */
static void find_loss_inputs(const Analysis *analysis)
{
    const Block *block = &analysis->plan->block;
    for (NodeId id = analysis->activations->forward_end - 1; id >= 0; id--) {
        const Node *node = &block->nodes.items[id];
        if (node->out.count && node_output(block, node, 0)->kind == VALUE_STEP_SUM)
            vec_each (const int, input, node->in)
                origin_of(analysis, *input)->feeds_loss = true;
        if (analysis->activations->blueprint->recipe->precision == PRECISION_BF16)
            find_unrounded(analysis, node);
    }
}

static NodeId root_of(const Analysis *analysis, NodeId id)
{
    NodeId *parents = analysis->parents;
    for (; parents[id] != id; id = parents[id])
        parents[id] = parents[parents[id]];
    return id;
}

/* Follows the dataflow from `from`, forwards or backwards, through the nodes that back ends join to the
 * anchor. */
static void join_neighbours(Analysis *analysis, NodeId anchor, NodeId from, bool is_after, int reach)
{
    const Node *nodes = analysis->plan->block.nodes.items;
    IntVec operands = is_after ? nodes[from].out : nodes[from].in;
    if (!operands.count || !reach)
        return;
    Origin *origin = &analysis->origins[operands.items[0]];
    IntVec neighbours = is_after ? origin->readers : (IntVec){&origin->writer, origin->writer != NONE, 0};
    if (from != anchor && neighbours.count > 1)
        return;
    vec_each (const int, id, neighbours) {
        const Node *node = &nodes[*id];
        if (node->op == nodes[from].op || node->phase != nodes[anchor].phase ||
            !shares_equal(node->shares, nodes[anchor].shares) ||
            !devices_join(analysis->plan, &nodes[anchor], node->op, is_after))
            continue;
        analysis->parents[root_of(analysis, *id)] = root_of(analysis, anchor);
        join_neighbours(analysis, anchor, *id, is_after, reach - 1);
    }
}

/* A forward kernel that takes in the node before its anchor works on that node's result as it is stored. So
 * its bits are those of the two apart, and a checkpoint may lie between them. */
static void find_kernels(Analysis *analysis)
{
    enum { MOST_AFTER = 3, MOST_BEFORE = 2 };
    const Block *block = &analysis->plan->block;
    IntVec *kernels = analysis->activations->kernels;
    for (NodeId id = 0; id < block->nodes.count; id++)
        analysis->parents[id] = id;
    for (NodeId id = 0; id < block->nodes.count; id++) {
        const Node *node = &block->nodes.items[id];
        if (node_is_elementwise(node))
            continue;
        join_neighbours(analysis, id, id, true, MOST_AFTER);
        if (node->phase == PHASE_BACKWARD)
            join_neighbours(analysis, id, id, false, MOST_BEFORE);
    }
    for (NodeId id = 0; id < block->nodes.count; id++)
        vec_push(analysis->arena, &kernels[root_of(analysis, id)], id);
    for (NodeId id = 0; id < block->nodes.count; id++)
        kernels[id] = kernels[root_of(analysis, id)];
}

/* Under tensor parallelism the first saved value after an all-reduce is kept, so that no copy needs another.
 */
static void follow_divisions(const Analysis *analysis)
{
    Activation *values = analysis->activations->values;
    for (NodeId id = 0; id < analysis->activations->forward_end; id++) {
        const Node *node = &analysis->plan->block.nodes.items[id];
        bool follows = false;
        vec_each (const int, input, node->in)
            follows |=
                origin_of(analysis, *input)->is_all_reduced && !values[values[*input].storage].is_saved;
        for (int k = 0; node->division && k < node->out.count; k++) {
            Sharding sharding = node->division->out[k];
            if (node_output(&analysis->plan->block, node, k)->kind != VALUE_ROWS)
                continue;
            analysis->origins[node->out.items[k]].is_all_reduced =
                follows || sharding.spread == SPREAD_PARTIAL;
            if (sharding.spread == SPREAD_SPLIT)
                values[node->out.items[k]].bytes /= sharding.members;
        }
    }
}

/* What frozen layers hand to the first trained one is kept, since all of them would have to run again for it.
 */
static void find_what_may_drop(Analysis *analysis)
{
    Activations *activations = analysis->activations;
    const Node *nodes = analysis->plan->block.nodes.items;
    for (NodeId id = 0; id < activations->forward_end; id++) {
        activations->may_copy[id] = true;
        vec_each (const int, member, activations->kernels[id])
            activations->may_copy[id] &= may_copy(analysis, &nodes[*member]);
        vec_each (const int, output, nodes[id].out) {
            const Origin *origin = &analysis->origins[*output];
            Activation *value = &activations->values[*output];
            value->may_drop = activations->may_copy[id] && !origin->crosses &&
                              !(origin->is_all_reduced && value->is_saved) && !origin->feeds_loss &&
                              !origin->is_unrounded && (origin->from_trained || !origin->from_state);
        }
    }
}

Activations find_activations(Arena *arena, const Blueprint *blueprint, const Plan *plan)
{
    const Block *block = &plan->block;
    Activations activations = {blueprint, block, .values = arena_new(arena, Activation, block->values.count),
                               .may_copy = arena_new(arena, bool, block->nodes.count),
                               .kernels = arena_new(arena, IntVec, block->nodes.count)};
    Analysis analysis = {arena, plan, &activations, arena_new(arena, Origin, block->values.count),
                         arena_new(arena, NodeId, block->nodes.count)};
    for (ValueId id = 0; id < block->values.count; id++) {
        int state = block->values.items[id].state;
        activations.values[id] = (Activation){NONE, NONE, id, (double)value_bytes(&block->values.items[id]),
                                              .last_forward_reader = NONE};
        analysis.origins[id] =
            (Origin){state != NONE, state != NONE && is_trained(blueprint, state), .writer = NONE};
    }
    for (NodeId id = 0; id < block->nodes.count; id++)
        note_node(&analysis, id);
    find_loss_inputs(&analysis);
    follow_divisions(&analysis);
    find_kernels(&analysis);
    find_what_may_drop(&analysis);
    return activations;
}

double bytes_saved(const Activations *activations, ValueId id, Fate fate)
{
    const Activation *value = &activations->values[id];
    if (fate == FATE_KEPT || !value->is_saved)
        return 0;
    return value->bytes * (value->kept_floats + (fate == FATE_DROPPED));
}

/* A value's last reader is its writer's gradient, if that reads it. */
bool reads_copy(const Activations *activations, const Fate *fates, NodeId reader, ValueId id)
{
    return fates[id] == FATE_DROPPED ||
           (fates[id] == FATE_RERUN && activations->values[id].last_reader == reader);
}

/* Marks the writer of `id`, and what that needs. Another saved value is a cause of its own. */
static void mark_copied(Arena *arena, const Activations *activations, const Fate *fates, ValueId id,
                        ValueId *causes)
{
    ValueId cause = activations->values[id].storage;
    for (IntVec pending = ints_copy(arena, &id, 1); pending.count;) {
        NodeId writer = activations->values[pending.items[--pending.count]].writer;
        vec_each (const int, member, activations->kernels[writer]) {
            if (causes[*member] != NONE)
                continue;
            causes[*member] = cause;
            vec_each (const int, input, activations->block->nodes.items[*member].in) {
                ValueId storage = activations->values[*input].storage;
                if (fates[*input] == FATE_DROPPED &&
                    (storage == cause || !activations->values[storage].is_saved))
                    vec_push(arena, &pending, *input);
            }
        }
    }
}

ValueId *find_copied_nodes(Arena *arena, const Activations *activations, const Fate *fates)
{
    const Block *block = activations->block;
    ValueId *causes = arena_indices(arena, activations->forward_end);
    for (NodeId id = activations->forward_end; id < block->nodes.count; id++)
        vec_each (const int, input, block->nodes.items[id].in)
            if (reads_copy(activations, fates, id, *input))
                mark_copied(arena, activations, fates, *input, causes);
    return causes;
}
