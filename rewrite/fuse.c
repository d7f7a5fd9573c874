/* `fused`: decomposes the ops that a node's devices have no kernel for, and then fuses element-wise work.
 * Fusion is greedy, from producers into their consumers, which may be element-wise or a `reduce`. The fused
 * node stands where the consumer did, and also writes whatever later nodes read. */
#include "devices/program.h"
#include "graph/decompose.h"
#include "rewrite/passes.h"

/* Beyond these, a kernel would gain little and run out of registers. */
enum { MOST_INSTRUCTIONS = 256, MOST_OPERANDS = 16 };

typedef struct {
    bool may_fuse;
    bool has_grown;     /* `formula` then holds what it has become */
    Formula formula;    /* without an arena until it is needed */
    NodeId fused_into;  /* or NONE */
    int changes_before; /* how many earlier nodes change state */
} NodeFacts;

typedef struct {
    Arena *scratch;
    const Plan *plan;
    Block *block;
    NodeFacts *facts; /* by node */
    NodeId *writers;  /* by value, or NONE; as before fusion */
    IntVec *readers;  /* by value, in order; likewise */
} Fusion;

static DeviceKind kind_of(const Plan *plan, const Share *share)
{
    return plan->places.items[share->place].kind;
}

/* What the CPU can stand in for is settled when a plugin declines it. */
static bool lacks_kernel(const Block *block, const Node *node, const void *plan)
{
    (void)block;
    if (!node->op->signature)
        return true;
    if (cpu_has_kernel(node) || node_is_elementwise(node))
        return false;
    vec_each (const Share, share, node->shares) {
        DeviceKind kind = kind_of(plan, share);
        bool has_it = !kind_is_shipped(kind) && kind_runs_layer(kind, node->op->name);
        if (!has_it)
            return true;
    }
    return false;
}

static void decompose_missing(Rewrite *rewrite)
{
    NodeVec nodes = take_nodes(rewrite);
    Builder builder = builder_make(&rewrite->plan->block, rewrite->blueprint->recipe);
    builder.is_training = rewrite->request.kind == PLAN_TRAIN;
    vec_each (const Node, node, nodes)
        emit_or_decompose(&builder, *node, lacks_kernel, rewrite->plan);
}

/* A plugin that knows ops only by name would lose them. */
static bool devices_run_formulas(const Plan *plan, const Node *node)
{
    vec_each (const Share, share, node->shares) {
        DeviceKind kind = kind_of(plan, share);
        if (!kind_is_shipped(kind) && (kind_runs_every_layer(kind) || !kind_runs_layer(kind, op_map.name)))
            return false;
    }
    return true;
}

static void analyse(Fusion *fusion)
{
    int changes = 0;
    for (NodeId id = 0; id < fusion->block->nodes.count; id++) {
        const Node *node = &fusion->block->nodes.items[id];
        bool has_formula = node_is_elementwise(node) || node->op == &op_reduce;
        fusion->facts[id] = (NodeFacts){has_formula && devices_run_formulas(fusion->plan, node),
                                        .fused_into = NONE, .changes_before = changes};
        changes += op_changes_state(node->op);
        vec_each (const int, input, node->in)
            vec_push(fusion->scratch, &fusion->readers[*input], id);
        vec_each (const int, output, node->out)
            fusion->writers[*output] = id;
    }
}

static bool runs_on_cpu(const Plan *plan, const Node *node)
{
    vec_each (const Share, share, node->shares)
        if (kind_of(plan, share) == DEVICE_CPU)
            return true;
    return false;
}

/* Keeps out of chains the neighbours that the CPU joins to a norm or a product, which gains more. It follows
 * the dataflow from `from`, forwards or backwards, for as long as there are such. */
static void reserve_for_anchor(Fusion *fusion, const Node *anchor, const Node *from, bool is_forward,
                               int reach)
{
    IntVec values = is_forward ? from->out : from->in;
    if (!values.count || !reach)
        return;
    NodeId *writer = &fusion->writers[values.items[0]];
    IntVec neighbours = is_forward ? fusion->readers[values.items[0]] : (IntVec){writer, *writer != NONE, 0};
    vec_each (const int, id, neighbours) {
        const Node *node = &fusion->block->nodes.items[*id];
        if (node->phase != anchor->phase || !cpu_joins(anchor->op, node->op, is_forward))
            continue;
        fusion->facts[*id].may_fuse = false;
        reserve_for_anchor(fusion, anchor, node, is_forward, reach - 1);
    }
}

static void reserve_for_anchors(Fusion *fusion)
{
    enum { LONGEST_JOIN = 2 };
    vec_each (const Node, node, fusion->block->nodes) {
        if (node_is_elementwise(node) || !runs_on_cpu(fusion->plan, node))
            continue;
        reserve_for_anchor(fusion, node, node, true, LONGEST_JOIN);
        reserve_for_anchor(fusion, node, node, false, LONGEST_JOIN);
    }
}

/* Where a node's work stands now. */
static NodeId position_of(const Fusion *fusion, NodeId id)
{
    while (fusion->facts[id].fused_into != NONE)
        id = fusion->facts[id].fused_into;
    return id;
}

static const Formula *formula_at(Fusion *fusion, NodeId id)
{
    NodeFacts *facts = &fusion->facts[id];
    if (!facts->formula.arena)
        facts->formula = node_formula(fusion->scratch, &fusion->block->nodes.items[id]);
    return &facts->formula;
}

static IntVec formula_inputs(const Node *node)
{
    return node->op == &op_reduce ? reduce_terms(node) : node->in;
}

/* The positions that its formula runs over. */
static Shape domain_of(const Block *block, const Node *node)
{
    return node->op == &op_reduce ? common_shape(block, reduce_terms(node))
                                  : node_output(block, node, 0)->shape;
}

static bool has_kind(const Block *block, IntVec values, ValueKind kind)
{
    vec_each (const int, id, values)
        if (block->values.items[*id].kind == kind)
            return true;
    return false;
}

static bool same_devices(ShareVec a, ShareVec b)
{
    for (int k = 0; k < a.count && a.count == b.count; k++)
        if (a.items[k].place != b.items[k].place || a.items[k].weight != b.items[k].weight)
            return false;
    return a.count == b.count;
}

/* A producer that is broadcast stays apart, or its work would be repeated. */
static bool may_move(const Fusion *fusion, NodeId from, NodeId to)
{
    const Block *block = fusion->block;
    const Node *producer = &block->nodes.items[from], *consumer = &block->nodes.items[to];
    bool passes_update = fusion->facts[from].changes_before != fusion->facts[to].changes_before;
    return fusion->facts[from].may_fuse && producer->op != &op_reduce && producer->phase == consumer->phase &&
           same_devices(producer->shares, consumer->shares) &&
           shape_equal(domain_of(block, producer), domain_of(block, consumer)) &&
           !(passes_update && has_kind(block, producer->in, VALUE_WHOLE));
}

typedef enum { UNREAD, READ_BETWEEN, READ_LATER } OtherUse;

/* How nodes other than these two use a result of the producer. */
static OtherUse other_use(const Fusion *fusion, ValueId value, NodeId producer, NodeId consumer)
{
    vec_each (const int, reader, fusion->readers[value]) {
        NodeId position = position_of(fusion, *reader);
        if (position != producer && position != consumer)
            return position < consumer ? READ_BETWEEN : READ_LATER;
    }
    return UNREAD;
}

/* A node's operands and formula while it is being put together. */
typedef struct {
    Formula formula;
    IntVec in, out;
} Fused;

/* `known` has values that are not inputs, since the formula computes them, and `computed` where it does. */
static InstructionId *add_formula(Fused *fused, const Formula *part, IntVec in, IntVec known, IntVec computed)
{
    Arena *arena = fused->formula.arena;
    InstructionId *inputs = arena_indices(arena, in.count);
    for (int k = 0; k < in.count; k++) {
        int result = ints_find(known, in.items[k]);
        if (result == NONE)
            ints_add_once(arena, &fused->in, in.items[k]);
        inputs[k] = result == NONE ? formula_input(&fused->formula, ints_find(fused->in, in.items[k]))
                                   : computed.items[result];
    }
    const InstructionId *copies = formula_inline(&fused->formula, part, inputs);
    InstructionId *results = arena_indices(arena, part->results.count);
    for (int k = 0; k < part->results.count; k++)
        results[k] = copies[part->results.items[k]];
    return results;
}

static Fused compose(Fusion *fusion, NodeId from, NodeId to)
{
    const Node *producer = &fusion->block->nodes.items[from], *consumer = &fusion->block->nodes.items[to];
    Fused fused = {{.arena = fusion->scratch},
                   .out = ints_copy(fusion->scratch, consumer->out.items, consumer->out.count)};
    IntVec first = {add_formula(&fused, formula_at(fusion, from), producer->in, NO_VALUES, NO_VALUES),
                    producer->out.count, 0};
    const InstructionId *second =
        add_formula(&fused, formula_at(fusion, to), formula_inputs(consumer), producer->out, first);
    for (int k = 0; k < formula_at(fusion, to)->results.count; k++)
        formula_add_result(&fused.formula, second[k]);
    for (int k = 0; k < producer->out.count; k++) {
        if (other_use(fusion, producer->out.items[k], from, to) == READ_LATER) {
            formula_add_result(&fused.formula, first.items[k]);
            vec_push(fusion->scratch, &fused.out, producer->out.items[k]);
        }
    }
    fused.formula = formula_trimmed(&fused.formula, &fused.in, 0);
    return fused;
}

static bool try_fusing(Fusion *fusion, NodeId from, NodeId to)
{
    Block *block = fusion->block;
    Node *consumer = &block->nodes.items[to];
    bool reduces = consumer->op == &op_reduce;
    if (!may_move(fusion, from, to))
        return false;
    vec_each (const int, output, block->nodes.items[from].out) {
        OtherUse use = other_use(fusion, *output, from, to);
        if (use == READ_BETWEEN || (use == READ_LATER && reduces))
            return false;
    }
    if (formula_at(fusion, from)->code.count + formula_at(fusion, to)->code.count > MOST_INSTRUCTIONS)
        return false;
    Fused fused = compose(fusion, from, to);
    /* A reduction knows its terms only by its inputs' shapes. */
    bool keeps_domain = !reduces || (has_kind(block, fused.in, VALUE_ROWS) &&
                                     shape_equal(common_shape(block, fused.in), domain_of(block, consumer)));
    if (!keeps_domain || fused.in.count + fused.out.count > MOST_OPERANDS)
        return false;
    if (formula_inputs(consumer).count < consumer->in.count)
        vec_push(fusion->scratch, &fused.in, vec_last(consumer->in));
    consumer->in = ints_copy(block->arena, fused.in.items, fused.in.count);
    consumer->out = ints_copy(block->arena, fused.out.items, fused.out.count);
    fusion->facts[to].formula = fused.formula;
    fusion->facts[to].has_grown = true;
    fusion->facts[from].fused_into = to;
    return true;
}

static void fuse_producers(Fusion *fusion, NodeId id)
{
    const Node *node = &fusion->block->nodes.items[id];
    for (int k = 0; k < node->in.count; k++) {
        NodeId writer = fusion->writers[node->in.items[k]];
        if (writer != NONE && try_fusing(fusion, position_of(fusion, writer), id))
            k = -1; /* its inputs are now others */
    }
}

static Node with_formula(Arena *arena, Node node, const Formula *formula)
{
    if (node.op != &op_reduce) {
        node.op = &op_map;
        node.settings = formula_settings(arena, &op_map, formula);
        return node;
    }
    Setting *settings = arena_copy(arena, node.settings, (size_t)node.op->attribute_count * sizeof(Setting));
    settings[op_attribute_index(node.op, "program")] = formula_encode(arena, formula);
    node.settings = settings;
    return node;
}

bool fuse_nodes(Rewrite *rewrite)
{
    decompose_missing(rewrite);
    if (!fusion_is_allowed())
        return true;
    Arena *scratch = rewrite->scratch;
    Block *block = &rewrite->plan->block;
    Fusion fusion = {scratch,
                     rewrite->plan,
                     block,
                     arena_new(scratch, NodeFacts, block->nodes.count),
                     arena_indices(scratch, block->values.count),
                     arena_new(scratch, IntVec, block->values.count)};
    analyse(&fusion);
    reserve_for_anchors(&fusion);
    for (NodeId id = 0; id < block->nodes.count; id++)
        if (fusion.facts[id].may_fuse)
            fuse_producers(&fusion, id);

    NodeVec nodes = take_nodes(rewrite);
    for (NodeId id = 0; id < nodes.count; id++) {
        const NodeFacts *facts = &fusion.facts[id];
        if (facts->fused_into == NONE)
            block_add_node(block, facts->has_grown
                                      ? with_formula(block->arena, nodes.items[id], &facts->formula)
                                      : nodes.items[id]);
    }
    return true;
}
