/* `fused`: decomposes the ops that a node's devices have no kernel for, and then fuses element-wise work.
 * Fusion is greedy, from producers into their consumers, which may be element-wise or a `reduce`. The fused
 * node stands where the consumer did, and also writes whatever later nodes read. */
#include "devices/program.h"
#include "graph/decompose.h"
#include "rewrite/passes.h"

/* Beyond these, a kernel would gain little and run out of registers. */
enum { MOST_INSTRUCTIONS = 256, MOST_OPERANDS = 16 };

/* A node stands for its group: itself, and all that has been fused into it. */
typedef struct {
    bool may_fuse;
    bool has_grown;
    IntVec in, out;     /* of the group's formula */
    int size;           /* its instructions at most; 0 until that is needed */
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
    bool on_cpu = cpu_has_kernel(node);
    if ((on_cpu && !node->op->has_cpu_kernel_only) || node_is_elementwise(node))
        return false;
    vec_each (const Share, share, node->shares) {
        DeviceKind kind = kind_of(plan, share);
        bool has_it =
            kind == DEVICE_CPU ? on_cpu : !kind_is_shipped(kind) && kind_runs_layer(kind, node->op->name);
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

static IntVec formula_inputs(const Node *node)
{
    return node->op == &op_reduce ? reduce_terms(node) : node->in;
}

static void analyse(Fusion *fusion)
{
    int changes = 0;
    for (NodeId id = 0; id < fusion->block->nodes.count; id++) {
        const Node *node = &fusion->block->nodes.items[id];
        bool has_formula = node_is_elementwise(node) || node->op == &op_reduce;
        fusion->facts[id] =
            (NodeFacts){has_formula && devices_run_formulas(fusion->plan, node), .in = formula_inputs(node),
                        .out = node->out, .fused_into = NONE, .changes_before = changes};
        changes += op_changes_state(node->op);
        vec_each (const int, input, node->in)
            vec_push(fusion->scratch, &fusion->readers[*input], id);
        vec_each (const int, output, node->out)
            fusion->writers[*output] = id;
    }
}

bool devices_join(const Plan *plan, const Node *anchor, const Op *op, bool is_after)
{
    vec_each (const Share, share, anchor->shares) {
        DeviceKind kind = kind_of(plan, share);
        if (kind_is_shipped(kind) && (kind == DEVICE_CPU ? cpu_joins : gpu_joins)(anchor->op, op, is_after))
            return true;
    }
    return false;
}

/* Keeps out of chains the neighbours that a back end joins to a norm or a product, which gains more. It
 * follows the dataflow from `from`, forwards or backwards, for as long as there are such. */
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
        if (node->phase != anchor->phase || !devices_join(fusion->plan, anchor, node->op, is_forward))
            continue;
        fusion->facts[*id].may_fuse = false;
        reserve_for_anchor(fusion, anchor, node, is_forward, reach - 1);
    }
}

static void reserve_for_anchors(Fusion *fusion)
{
    enum { LONGEST_JOIN = 2 };
    vec_each (const Node, node, fusion->block->nodes) {
        if (node_is_elementwise(node))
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

static int size_of(Fusion *fusion, NodeId id)
{
    NodeFacts *facts = &fusion->facts[id];
    if (!facts->size) {
        Arena arena = {0};
        facts->size = node_formula(&arena, &fusion->block->nodes.items[id]).code.count;
        arena_free(&arena);
    }
    return facts->size;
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

/* A producer that is broadcast stays apart, or its work would be repeated. */
static bool may_move(const Fusion *fusion, NodeId from, NodeId to)
{
    const Block *block = fusion->block;
    const Node *producer = &block->nodes.items[from], *consumer = &block->nodes.items[to];
    bool passes_update = fusion->facts[from].changes_before != fusion->facts[to].changes_before;
    return fusion->facts[from].may_fuse && producer->op != &op_reduce && producer->phase == consumer->phase &&
           shares_equal(producer->shares, consumer->shares) &&
           shape_equal(domain_of(block, producer), domain_of(block, consumer)) &&
           !(passes_update && has_kind(block, fusion->facts[from].in, VALUE_WHOLE));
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

/* A reduction knows its terms only by its inputs' shapes. */
static bool spans_domain(const Block *block, const Node *node, IntVec in)
{
    return node->op != &op_reduce ||
           (has_kind(block, in, VALUE_ROWS) && shape_equal(common_shape(block, in), domain_of(block, node)));
}

static bool try_fusing(Fusion *fusion, NodeId from, NodeId to)
{
    Arena *scratch = fusion->scratch;
    const Node *node = &fusion->block->nodes.items[to];
    NodeFacts *producer = &fusion->facts[from], *consumer = &fusion->facts[to];
    if (!may_move(fusion, from, to) || size_of(fusion, from) + size_of(fusion, to) > MOST_INSTRUCTIONS)
        return false;
    IntVec in = {0}, out = ints_copy(scratch, consumer->out.items, consumer->out.count);
    vec_each (const int, output, producer->out) {
        OtherUse use = other_use(fusion, *output, from, to);
        if (use == READ_BETWEEN || (use == READ_LATER && node->op == &op_reduce))
            return false;
        if (use == READ_LATER)
            vec_push(scratch, &out, *output);
    }
    vec_each (const int, input, producer->in)
        ints_add_once(scratch, &in, *input);
    vec_each (const int, input, consumer->in)
        if (ints_find(producer->out, *input) == NONE)
            ints_add_once(scratch, &in, *input);
    if (in.count + out.count > MOST_OPERANDS || !spans_domain(fusion->block, node, in))
        return false;
    consumer->in = in;
    consumer->out = out;
    consumer->size += producer->size;
    consumer->has_grown = true;
    producer->fused_into = to;
    return true;
}

static void fuse_producers(Fusion *fusion, NodeId id)
{
    const NodeFacts *facts = &fusion->facts[id];
    for (int k = 0; k < facts->in.count; k++) {
        NodeId writer = fusion->writers[facts->in.items[k]];
        if (writer != NONE && try_fusing(fusion, position_of(fusion, writer), id))
            k = -1; /* its inputs are now others */
    }
}

/* Inlines a group's members in their order. `computed` is scratch, by value. */
static Formula group_formula(Arena *arena, const NodeFacts *group, NodeVec nodes, IntVec members,
                             InstructionId *computed)
{
    Formula formula = {.arena = arena, .folds_in_floats = true};
    for (int k = 0; k < group->in.count; k++)
        computed[group->in.items[k]] = formula_input(&formula, k);
    vec_each (const int, id, members) {
        const Node *member = &nodes.items[*id];
        Formula part = node_formula(arena, member);
        IntVec inputs = ints_copy(arena, member->in.items, formula_inputs(member).count);
        vec_each (int, input, inputs)
            *input = computed[*input];
        const InstructionId *copies = formula_inline(&formula, &part, inputs.items);
        for (int k = 0; k < part.results.count; k++) {
            if (member->op == &op_reduce)
                formula_add_result(&formula, copies[part.results.items[k]]);
            else
                computed[member->out.items[k]] = copies[part.results.items[k]];
        }
    }
    if (!formula.results.count)
        vec_each (const int, output, group->out)
            formula_add_result(&formula, computed[*output]);
    return formula;
}

/* The group's last node, changed to do the work of all. It drops the inputs that folding has left unread. */
static Node group_node(Block *block, Node node, const NodeFacts *group, Formula formula)
{
    IntVec in = group->in;
    Formula trimmed = formula_trimmed(&formula, &in, 0);
    if (spans_domain(block, &node, in))
        formula = trimmed;
    else
        in = group->in;
    in = ints_copy(block->arena, in.items, in.count);
    if (formula_inputs(&node).count < node.in.count)
        vec_push(block->arena, &in, vec_last(node.in));
    node.in = in;
    node.out = ints_copy(block->arena, group->out.items, group->out.count);
    Setting *settings = op_default_settings(block->arena, &op_map);
    if (node.op == &op_reduce)
        settings =
            arena_copy(block->arena, node.settings, (size_t)node.op->attribute_count * sizeof(Setting));
    else
        node.op = &op_map;
    settings[op_attribute_index(node.op, "program")] = formula_encode(block->arena, &formula);
    node.settings = settings;
    return node;
}

static void emit_groups(const Fusion *fusion, NodeVec nodes)
{
    IntVec *members = arena_new(fusion->scratch, IntVec, nodes.count);
    InstructionId *computed = arena_indices(fusion->scratch, fusion->block->values.count);
    for (NodeId id = 0; id < nodes.count; id++) {
        const NodeFacts *facts = &fusion->facts[id];
        Node node = nodes.items[id];
        if (facts->fused_into != NONE || facts->has_grown)
            vec_push(fusion->scratch, &members[position_of(fusion, id)], id);
        if (facts->fused_into != NONE)
            continue;
        if (facts->has_grown) {
            Arena arena = {0};
            node = group_node(fusion->block, node, facts,
                              group_formula(&arena, facts, nodes, members[id], computed));
            arena_free(&arena);
        }
        block_add_node(fusion->block, node);
    }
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
    emit_groups(&fusion, take_nodes(rewrite));
    return true;
}
