/* Greedy fusion from a table of rules. A group starts as its anchor, and each rule for that op may add a
 * node. Products and norms then take any element-wise neighbour that is left. */
#include "devices/cpu/compiler/fusion.h"

#include "graph/elementwise.h"

static NodeId id_of(const Compiler *compiler, const Node *node)
{
    return (NodeId)(node - compiler->block->nodes.items);
}

const Node *group_member(const Compiler *compiler, const FusionGroup *group, const Op *op)
{
    for (int k = 0; k < group->count; k++) {
        const Node *node = node_at(compiler, group->nodes[k]);
        if (node->op == op && node != group->prologue && node != group->epilogue)
            return node;
    }
    return NULL;
}

FusionGroup split_off(const Compiler *compiler, FusionGroup *group, const Node *member)
{
    NodeId id = id_of(compiler, member);
    int at = ints_find((IntVec){group->nodes, group->count, 0}, id);
    group->nodes[at] = group->nodes[--group->count];
    *(member == group->prologue ? &group->prologue : &group->epilogue) = NULL;
    return (FusionGroup){.count = 1, .nodes = {id}, .runs_at = group->runs_at};
}

bool is_read_only_by(const Compiler *compiler, ValueId value, const Node *node)
{
    vec_each (const int, reader, compiler->uses[value].readers)
        if (node_at(compiler, *reader) != node)
            return false;
    const Buffer *buffer = &compiler->program->buffers.items[value];
    return !buffer->must_be_plain && !buffer->state;
}

const Node *fused_with_writer(const Compiler *compiler, ValueId value, const Op *op)
{
    NodeId writer = compiler->uses[value].writer;
    return writer == NONE ? NULL : group_member(compiler, compiler->groups[writer], op);
}

bool is_done_by_pooling(const Compiler *compiler, const Node *node)
{
    if (node->op != &op_relu_grad)
        return false;
    const Node *pool = fused_with_writer(compiler, node->in.items[1], &op_max_pool2d);
    return pool && pool->in.items[0] == node->in.items[1];
}

/* A value that must be plain may be read through a view, or by the engine. */
bool is_needed_elsewhere(const Compiler *compiler, const FusionGroup *group, ValueId value)
{
    ValueId x = node_at(compiler, group->nodes[0])->in.items[1];
    vec_each (const int, id, compiler->uses[value].readers) {
        const Node *reader = node_at(compiler, *id);
        bool can_recompute = reader->op == &op_batch_norm_grad_input && reader->in.items[1] == x;
        if (compiler->groups[*id] != group && !can_recompute)
            return true;
    }
    return compiler->program->buffers.items[value].must_be_plain;
}

int addend_index(const Node *add, const Node *node)
{
    return add->in.items[0] == node->out.items[0] ? 1 : 0;
}

/* A group that the rules are being applied to. */
typedef struct {
    const Compiler *compiler;
    const FusionGroup *group;
    const Node *anchor;
    ValueId head, tail; /* the input of its first op and the result of its last */
} GrowingGroup;

static bool has(const GrowingGroup *growing, const Op *op)
{
    return group_member(growing->compiler, growing->group, op) != NULL;
}

static bool has_readers(const Compiler *compiler, ValueId value, int count)
{
    return compiler->uses[value].readers.count == count &&
           !compiler->program->buffers.items[value].must_be_plain;
}

static const Node *only_reader(const Compiler *compiler, ValueId value, const Op *op)
{
    return has_readers(compiler, value, 1) ? find_reader(compiler, value, op) : NULL;
}

static const Node *writer_of(const Compiler *compiler, ValueId value, const Op *op)
{
    NodeId writer = compiler->uses[value].writer;
    return writer != NONE && node_at(compiler, writer)->op == op ? node_at(compiler, writer) : NULL;
}

static bool has_no_broadcast(const Compiler *compiler, const Node *node)
{
    for (int k = 0; k < node->in.count; k++)
        if (!shape_equal(node_input(compiler->block, node, k)->shape,
                         node_output(compiler->block, node, 0)->shape))
            return false;
    return true;
}

static const Node *if_elementwise_pair(const Compiler *compiler, const Node *add)
{
    return add && add->in.count == 2 && has_no_broadcast(compiler, add) ? add : NULL;
}

/* The rules. Each returns the node with `op` that may be fused, or NULL. */

static const Node *sole_consumer(const GrowingGroup *growing, const Op *op)
{
    const Node *next = only_reader(growing->compiler, growing->tail, op);
    return next && next->in.items[0] == growing->tail ? next : NULL;
}

/* Sums that are all-reduced between devices have another writer, and are not fused. */
static const Node *own_sums(const GrowingGroup *growing, const Op *op)
{
    const Node *sums = writer_of(growing->compiler, growing->anchor->in.items[1], op);
    return sums && sums->in.items[0] == growing->head ? sums : NULL;
}

static const Node *running_statistics(const GrowingGroup *growing, const Op *op)
{
    return has(growing, &op_batch_norm_sums)
               ? find_reader(growing->compiler, growing->anchor->in.items[1], op)
               : NULL;
}

static const Node *residual_add(const GrowingGroup *growing, const Op *op)
{
    return if_elementwise_pair(growing->compiler, only_reader(growing->compiler, growing->tail, op));
}

/* Not a collective's sum, whose other term may be long in coming. And only as the later term: the first
 * microbatch must not take the second one's sum, since a loop needs that to be compiled like all after it. */
static const Node *sum_of_gradients(const GrowingGroup *growing, const Op *op)
{
    const Node *sum = residual_add(growing, op);
    if (!sum || sum->within)
        return NULL;
    const Compiler *compiler = growing->compiler;
    ValueId other = value_root(compiler->block, sum->in.items[addend_index(sum, growing->anchor)]);
    IntVec writers = compiler->uses[other].writers;
    return !writers.count || vec_last(writers) < id_of(compiler, growing->anchor) ? sum : NULL;
}

/* The ReLU's result is then never stored. So its only other readers may be max_pool2d_grad and the relu_grad
 * straight after it, which the argmax and the ReLU mask can serve. */
static const Node *pool_after_relu(const GrowingGroup *growing, const Op *op)
{
    const Compiler *compiler = growing->compiler;
    const Node *pool = find_reader(compiler, growing->tail, op);
    if (!pool || !has(growing, &op_relu) || has(growing, &op_add))
        return NULL;
    if (has_readers(compiler, growing->tail, 1))
        return pool;
    const Node *pool_grad = find_reader(compiler, growing->tail, &op_max_pool2d_grad);
    if (!pool_grad || !has_readers(compiler, growing->tail, 3) || !same_pooling(pool, pool_grad))
        return NULL;
    const Node *relu_grad = only_reader(compiler, pool_grad->out.items[0], &op_relu_grad);
    if (!relu_grad)
        return NULL;
    bool both_read_the_result =
        relu_grad->in.items[1] == growing->tail && pool_grad->in.items[1] == growing->tail;
    return both_read_the_result ? pool : NULL;
}

static const Node *own_input_gradient(const GrowingGroup *growing, const Op *op)
{
    const Node *next = find_reader(growing->compiler, growing->anchor->out.items[0], op);
    if (!next)
        return NULL;
    IntVec anchor_inputs = growing->anchor->in, first_inputs = {next->in.items, anchor_inputs.count, 0};
    return ints_equal(first_inputs, anchor_inputs) ? next : NULL;
}

/* Only a ReLU that was fused to batch norm has saved a mask. */
static const Node *relu_grad_with_mask(const GrowingGroup *growing, const Op *op)
{
    const Compiler *compiler = growing->compiler;
    const Node *relu_grad = writer_of(compiler, growing->head, op);
    if (!relu_grad)
        return NULL;
    ValueId y = relu_grad->in.items[1];
    bool has_mask = writer_of(compiler, y, &op_relu) && fused_with_writer(compiler, y, &op_batch_norm_apply);
    return has_mask ? relu_grad : NULL;
}

static const Node *pool_grad_with_argmax(const GrowingGroup *growing, const Op *op)
{
    const Compiler *compiler = growing->compiler;
    const Node *relu_grad = group_member(compiler, growing->group, &op_relu_grad);
    if (!relu_grad || is_needed_elsewhere(compiler, growing->group, relu_grad->out.items[0]))
        return NULL;
    ValueId y = relu_grad->in.items[1];
    const Node *apply = fused_with_writer(compiler, y, &op_batch_norm_apply);
    bool has_x_at_argmax =
        fused_with_writer(compiler, y, &op_max_pool2d) && apply->in.items[0] == growing->anchor->in.items[1];
    return has_x_at_argmax ? writer_of(compiler, growing->head, op) : NULL;
}

static const Node *gradient_add(const GrowingGroup *growing, const Op *op)
{
    const Compiler *compiler = growing->compiler;
    if (!has(growing, &op_relu_grad) || has(growing, &op_max_pool2d_grad) ||
        !has_readers(compiler, growing->head, 1))
        return NULL;
    return if_elementwise_pair(compiler, writer_of(compiler, growing->head, op));
}

/* Where a fused node lies in the dataflow: off the path from head to tail, before the head, or after the
 * tail. */
typedef enum { BESIDE, BEFORE, AFTER } Side;

static const struct {
    const Op *anchor, *candidate;
    Side side;
    const Node *(*find)(const GrowingGroup *growing, const Op *op);
} rules[] = {
    {&op_batch_norm_apply, &op_batch_norm_sums, BESIDE, own_sums},
    {&op_batch_norm_apply, &op_batch_norm_track, BESIDE, running_statistics},
    {&op_batch_norm_apply, &op_add, AFTER, residual_add},
    {&op_batch_norm_apply, &op_relu, AFTER, sole_consumer},
    {&op_batch_norm_apply, &op_max_pool2d, AFTER, pool_after_relu},
    {&op_batch_norm, &op_add, AFTER, residual_add},
    {&op_batch_norm, &op_relu, AFTER, sole_consumer},
    {&op_batch_norm, &op_max_pool2d, AFTER, pool_after_relu},
    {&op_batch_norm_grad_sums, &op_batch_norm_grad_input, BESIDE, own_input_gradient},
    {&op_batch_norm_grad_sums, &op_relu_grad, BEFORE, relu_grad_with_mask},
    {&op_batch_norm_grad_sums, &op_max_pool2d_grad, BEFORE, pool_grad_with_argmax},
    {&op_batch_norm_grad_sums, &op_add, BEFORE, gradient_add},
    {&op_layer_norm_grad, &op_add, AFTER, residual_add},
    {&op_rms_norm_grad, &op_add, AFTER, residual_add},
    {&op_embedding_grad, &op_accumulate, AFTER, sum_of_gradients},
    {&op_linear, &op_relu, AFTER, sole_consumer},
    {&op_linear_grad_input, &op_relu_grad, AFTER, sole_consumer},
};

static bool writes_root(const Compiler *compiler, NodeId id, ValueId root)
{
    vec_each (const int, value, node_at(compiler, id)->out)
        if (value_root(compiler->block, *value) == root)
            return true;
    return false;
}

/* Binary search in a sorted list: how many come before `id`. */
static int count_before(IntVec ids, NodeId id)
{
    int low = 0;
    for (int high = ids.count; low < high;) {
        int middle = low + (high - low) / 2;
        if (ids.items[middle] < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Whether moving node `id` of the group to `runs_at` keeps its read and write hazards on this root in order.
 * Earlier fusions have kept every writer in order with all else that touches the root, so the search ends at
 * the nearest writer on each side. */
static bool keeps_order_on(const Compiler *compiler, const FusionGroup *group, NodeId id, ValueId root,
                           NodeId runs_at)
{
    IntVec members = {(int *)group->nodes, group->count, 0};
    const ValueUses *facts = &compiler->uses[root];
    IntVec conflicts = writes_root(compiler, id, root) ? facts->accessors : facts->writers;
    int next = count_before(conflicts, id);
    for (int step = -1; step <= 1; step += 2) {
        for (int k = step < 0 ? next - 1 : next; k >= 0 && k < conflicts.count; k += step) {
            NodeId other = conflicts.items[k];
            if (ints_find(members, other) != NONE)
                continue;
            bool was_before = other < id, will_be_before = compiler->groups[other]->runs_at < runs_at;
            if (was_before != will_be_before)
                return false;
            if (writes_root(compiler, other, root))
                break;
        }
    }
    return true;
}

static bool keeps_order(const Compiler *compiler, const FusionGroup *group, NodeId id, IntVec operands,
                        NodeId runs_at)
{
    vec_each (const int, operand, operands)
        if (!keeps_order_on(compiler, group, id, value_root(compiler->block, *operand), runs_at))
            return false;
    return true;
}

static bool may_run_at(const Compiler *compiler, const FusionGroup *group, NodeId runs_at)
{
    for (int k = 0; k < group->count; k++) {
        const Node *node = node_at(compiler, group->nodes[k]);
        if (!keeps_order(compiler, group, group->nodes[k], node->in, runs_at) ||
            !keeps_order(compiler, group, group->nodes[k], node->out, runs_at))
            return false;
    }
    return true;
}

/* The kernel stays where the group runs, or else moves to the new node; if neither is legal, nothing
 * changes. */
static bool try_fuse(Compiler *compiler, FusionGroup *group, NodeId id)
{
    if (compiler->groups[id]->count > 1)
        return false;
    FusionGroup larger = *group;
    larger.nodes[larger.count++] = id;
    if (!may_run_at(compiler, &larger, larger.runs_at)) {
        larger.runs_at = id;
        if (!may_run_at(compiler, &larger, id))
            return false;
    }
    *group = larger;
    compiler->groups[id] = group;
    return true;
}

static void grow_group(Compiler *compiler, FusionGroup *group)
{
    const Node *anchor = node_at(compiler, group->nodes[0]);
    GrowingGroup growing = {compiler, group, anchor, anchor->in.items[0], anchor->out.items[0]};
    for (int k = 0; k < COUNT_OF(rules); k++) {
        if (rules[k].anchor != anchor->op)
            continue;
        const Node *node = rules[k].find(&growing, rules[k].candidate);
        if (!node)
            continue;
        bool is_fused = try_fuse(compiler, group, id_of(compiler, node));
        if (!is_fused)
            continue;
        if (rules[k].side == BEFORE)
            growing.head = node->in.items[0];
        if (rules[k].side == AFTER)
            growing.tail = node->out.items[0];
    }
}

/* The members take turns on each tile. So one may touch what another writes only by reading that very value,
 * later, and at the positions that it works on. */
static bool may_share_tiles(const Compiler *compiler, const Node *writer, const Node *other)
{
    const Block *block = compiler->block;
    vec_each (const int, result, writer->out) {
        ValueId root = value_root(block, *result);
        if (other != writer && writes_root(compiler, id_of(compiler, other), root))
            return false;
        for (int k = 0; k < other->in.count; k++) {
            bool follows =
                other->in.items[k] == *result && other > writer && (k == 0 || node_is_elementwise(other));
            if (value_root(block, other->in.items[k]) == root && !follows)
                return false;
        }
    }
    return true;
}

/* Fuses a node that reads or writes `value`, if it is element-wise over that value's positions. */
static bool try_fuse_formula(Compiler *compiler, FusionGroup *group, NodeId id, ValueId value)
{
    const Block *block = compiler->block;
    const Node *node = node_at(compiler, id);
    if (!node_is_elementwise(node) || node->phase != node_at(compiler, group->nodes[0])->phase ||
        !shape_equal(node_output(block, node, 0)->shape, block->values.items[value].shape) ||
        is_done_by_pooling(compiler, node) || !may_share_tiles(compiler, node, node))
        return false;
    for (int k = 0; k < group->count; k++) {
        const Node *member = node_at(compiler, group->nodes[k]);
        if (!may_share_tiles(compiler, member, node) || !may_share_tiles(compiler, node, member))
            return false;
    }
    return try_fuse(compiler, group, id);
}

static void add_epilogue(Compiler *compiler, FusionGroup *group)
{
    ValueId result = node_at(compiler, group->nodes[group->count - 1])->out.items[0];
    vec_each (const int, reader, compiler->uses[result].readers)
        if (!group->epilogue && try_fuse_formula(compiler, group, *reader, result))
            group->epilogue = node_at(compiler, *reader);
}

static void add_prologue(Compiler *compiler, FusionGroup *group)
{
    ValueId x = node_at(compiler, group->nodes[0])->in.items[0];
    NodeId writer = compiler->uses[x].writer;
    if (writer != NONE && try_fuse_formula(compiler, group, writer, x))
        group->prologue = node_at(compiler, writer);
}

/* In the order in which they choose. */
static const struct {
    const Op *anchors[3];
    void (*add)(Compiler *compiler, FusionGroup *group);
} formula_rules[] = {
    {{&op_linear, &op_linear_grad_input, &op_matmul}, add_epilogue},
    {{&op_layer_norm, &op_rms_norm}, add_epilogue},
    {{&op_layer_norm, &op_rms_norm}, add_prologue},
};

/* From the last node to the first, so that a node that reads two products joins the one that ends later, and
 * neither has to wait. */
static void fuse_formulas(Compiler *compiler)
{
    IntVec nodes = compiler->program->nodes;
    for (int rule = 0; rule < COUNT_OF(formula_rules); rule++)
        for (int at = nodes.count - 1; at >= 0; at--)
            for (int k = 0; k < COUNT_OF(formula_rules[rule].anchors); k++)
                if (formula_rules[rule].anchors[k] == node_at(compiler, nodes.items[at])->op)
                    formula_rules[rule].add(compiler, compiler->groups[nodes.items[at]]);
}

void find_fusion_groups(Compiler *compiler)
{
    compiler->groups = arena_new(compiler->arena, FusionGroup *, compiler->block->nodes.count);
    vec_each (const int, id, compiler->program->nodes) {
        compiler->groups[*id] = arena_new(compiler->arena, FusionGroup, 1);
        *compiler->groups[*id] = (FusionGroup){.count = 1, .nodes = {*id}, .runs_at = *id};
    }
    vec_each (const int, id, compiler->program->nodes) {
        const Node *node = node_at(compiler, *id);
        bool may_anchor = compiler->groups[*id]->count == 1 && node->in.count > 0 && node->out.count > 0;
        if (compiler->context->may_fuse && may_anchor)
            grow_group(compiler, compiler->groups[*id]);
    }
    if (compiler->context->may_fuse)
        fuse_formulas(compiler);
}

bool cpu_joins(const Op *anchor, const Op *op, bool is_after)
{
    for (int k = 0; k < COUNT_OF(rules); k++)
        if (rules[k].anchor == anchor && rules[k].candidate == op &&
            rules[k].side == (is_after ? AFTER : BEFORE))
            return true;
    return false;
}
