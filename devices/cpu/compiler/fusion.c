/* Gathers nodes into chains. A chain starts as its leader, and each rule for that op may add one node. */
#include "devices/cpu/compiler/compiler.h"

static const Node *node_at(const Compiler *compiler, NodeId id)
{
    return &compiler->block->nodes.items[id];
}

const Node *chain_member(const Compiler *compiler, const Chain *chain, const Op *op)
{
    for (int k = 0; k < chain->count; k++)
        if (node_at(compiler, chain->nodes[k])->op == op)
            return node_at(compiler, chain->nodes[k]);
    return NULL;
}

const Node *find_reader(const Compiler *compiler, ValueId value, const Op *op)
{
    vec_each (const int, reader, compiler->values[value].readers)
        if (node_at(compiler, *reader)->op == op)
            return node_at(compiler, *reader);
    return NULL;
}

const Node *made_with(const Compiler *compiler, ValueId value, const Op *op)
{
    NodeId writer = compiler->values[value].writer;
    return writer == NONE ? NULL : chain_member(compiler, compiler->chains[writer], op);
}

/* A value that must be plain may be read through a view, or by the engine. */
bool is_needed_elsewhere(const Compiler *compiler, const Chain *chain, ValueId value)
{
    ValueId x = node_at(compiler, chain->nodes[0])->in.items[1];
    vec_each (const int, id, compiler->values[value].readers) {
        const Node *reader = node_at(compiler, *id);
        if (compiler->chains[*id] != chain &&
            (reader->op != &op_batch_norm_grad_input || reader->in.items[1] != x))
            return true;
    }
    return compiler->program->buffers.items[value].must_be_plain;
}

/* A chain as it grows. */
typedef struct {
    const Compiler *compiler;
    const Chain *chain;
    const Node *leader;
    ValueId head, tail; /* the values that go in and come out along its main line */
} Growth;

static bool has(const Growth *growth, const Op *op)
{
    return chain_member(growth->compiler, growth->chain, op) != NULL;
}

static bool has_readers(const Compiler *compiler, ValueId value, int count)
{
    return compiler->values[value].readers.count == count &&
           !compiler->program->buffers.items[value].must_be_plain;
}

static const Node *only_reader(const Compiler *compiler, ValueId value, const Op *op)
{
    return has_readers(compiler, value, 1) ? find_reader(compiler, value, op) : NULL;
}

static const Node *writer_of(const Compiler *compiler, ValueId value, const Op *op)
{
    NodeId writer = compiler->values[value].writer;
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

static const Node *if_plain_pair(const Compiler *compiler, const Node *add)
{
    return add && add->in.count == 2 && has_no_broadcast(compiler, add) ? add : NULL;
}

/* The rules. Each gives the node with `op` that may join, or NULL. */

static const Node *next_in_line(const Growth *growth, const Op *op)
{
    const Node *next = only_reader(growth->compiler, growth->tail, op);
    return next && next->in.items[0] == growth->tail ? next : NULL;
}

static const Node *after_plain_sum(const Growth *growth, const Op *op)
{
    return has_no_broadcast(growth->compiler, growth->leader) ? next_in_line(growth, op) : NULL;
}

/* Sums that are exchanged between devices have another writer, and do not join. */
static const Node *own_sums(const Growth *growth, const Op *op)
{
    const Node *sums = writer_of(growth->compiler, growth->leader->in.items[1], op);
    return sums && sums->in.items[0] == growth->head ? sums : NULL;
}

static const Node *tracker(const Growth *growth, const Op *op)
{
    return has(growth, &op_batch_norm_sums) ? find_reader(growth->compiler, growth->leader->in.items[1], op)
                                            : NULL;
}

static const Node *residual(const Growth *growth, const Op *op)
{
    return if_plain_pair(growth->compiler, only_reader(growth->compiler, growth->tail, op));
}

/* The ReLU's result is then never stored, so its only other readers may be the two gradients, one
 * straight after the other, which masks can serve. */
static const Node *pool_after_relu(const Growth *growth, const Op *op)
{
    const Compiler *compiler = growth->compiler;
    const Node *pool = find_reader(compiler, growth->tail, op);
    if (!pool || !has(growth, &op_relu) || has(growth, &op_add))
        return NULL;
    if (has_readers(compiler, growth->tail, 1))
        return pool;
    const Node *pool_grad = find_reader(compiler, growth->tail, &op_max_pool2d_grad);
    if (!pool_grad || !has_readers(compiler, growth->tail, 3) || !same_pooling(pool, pool_grad))
        return NULL;
    const Node *relu_grad = only_reader(compiler, pool_grad->out.items[0], &op_relu_grad);
    return relu_grad && relu_grad->in.items[1] == growth->tail && pool_grad->in.items[1] == growth->tail
               ? pool
               : NULL;
}

static const Node *own_input_gradient(const Growth *growth, const Op *op)
{
    const Node *next = find_reader(growth->compiler, growth->leader->out.items[0], op);
    IntVec own = growth->leader->in;
    return next && ints_equal((IntVec){next->in.items, own.count, 0}, own) ? next : NULL;
}

/* Only a ReLU that was fused to batch norm has left its signs. */
static const Node *masked_relu(const Growth *growth, const Op *op)
{
    const Compiler *compiler = growth->compiler;
    const Node *relu_grad = writer_of(compiler, growth->head, op);
    if (!relu_grad)
        return NULL;
    ValueId y = relu_grad->in.items[1];
    return writer_of(compiler, y, &op_relu) && made_with(compiler, y, &op_batch_norm_apply) ? relu_grad
                                                                                            : NULL;
}

static const Node *masked_pool(const Growth *growth, const Op *op)
{
    const Compiler *compiler = growth->compiler;
    const Node *relu_grad = chain_member(compiler, growth->chain, &op_relu_grad);
    if (!relu_grad || is_needed_elsewhere(compiler, growth->chain, relu_grad->out.items[0]))
        return NULL;
    ValueId y = relu_grad->in.items[1];
    const Node *apply = made_with(compiler, y, &op_batch_norm_apply);
    bool has_peaks =
        made_with(compiler, y, &op_max_pool2d) && apply->in.items[0] == growth->leader->in.items[1];
    return has_peaks ? writer_of(compiler, growth->head, op) : NULL;
}

static const Node *summed_gradient(const Growth *growth, const Op *op)
{
    const Compiler *compiler = growth->compiler;
    if (!has(growth, &op_relu_grad) || has(growth, &op_max_pool2d_grad) ||
        !has_readers(compiler, growth->head, 1))
        return NULL;
    return if_plain_pair(compiler, writer_of(compiler, growth->head, op));
}

typedef enum { BESIDE, BEFORE, AFTER } Side;

static const struct {
    const Op *leader, *joiner;
    Side side;
    const Node *(*find)(const Growth *growth, const Op *op);
} rules[] = {
    {&op_batch_norm_apply, &op_batch_norm_sums, BESIDE, own_sums},
    {&op_batch_norm_apply, &op_batch_norm_track, BESIDE, tracker},
    {&op_batch_norm_apply, &op_add, AFTER, residual},
    {&op_batch_norm_apply, &op_relu, AFTER, next_in_line},
    {&op_batch_norm_apply, &op_max_pool2d, AFTER, pool_after_relu},
    {&op_batch_norm, &op_add, AFTER, residual},
    {&op_batch_norm, &op_relu, AFTER, next_in_line},
    {&op_batch_norm, &op_max_pool2d, AFTER, pool_after_relu},
    {&op_batch_norm_grad_sums, &op_batch_norm_grad_input, BESIDE, own_input_gradient},
    {&op_batch_norm_grad_sums, &op_relu_grad, BEFORE, masked_relu},
    {&op_batch_norm_grad_sums, &op_max_pool2d_grad, BEFORE, masked_pool},
    {&op_batch_norm_grad_sums, &op_add, BEFORE, summed_gradient},
    {&op_layer_norm_grad, &op_add, AFTER, residual},
    {&op_rms_norm_grad, &op_add, AFTER, residual},
    {&op_linear, &op_relu, AFTER, next_in_line},
    {&op_linear_grad_input, &op_relu_grad, AFTER, next_in_line},
    {&op_add, &op_relu, AFTER, after_plain_sum},
};

static bool writes_root(const Compiler *compiler, NodeId id, ValueId root)
{
    vec_each (const int, value, node_at(compiler, id)->out)
        if (value_root(compiler->block, *value) == root)
            return true;
    return false;
}

/* Of a sorted list: how many come before `id`. */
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

/* Whether node `id` of the chain may run at `stand`, as far as this root goes. Earlier joins have kept every
 * writer in order with all else that touches the root, so nothing past the nearest writers can be passed. */
static bool keeps_order_on(const Compiler *compiler, const Chain *chain, NodeId id, ValueId root,
                           NodeId stand)
{
    IntVec members = {(int *)chain->nodes, chain->count, 0};
    const ValueFacts *facts = &compiler->values[root];
    IntVec rivals = writes_root(compiler, id, root) ? facts->touchers : facts->writers;
    int next = count_before(rivals, id);
    for (int step = -1; step <= 1; step += 2) {
        for (int k = step < 0 ? next - 1 : next; k >= 0 && k < rivals.count; k += step) {
            NodeId other = rivals.items[k];
            if (ints_find(members, other) != NONE)
                continue;
            if ((other < id) != (compiler->chains[other]->stand < stand))
                return false;
            if (writes_root(compiler, other, root))
                break;
        }
    }
    return true;
}

static bool keeps_order(const Compiler *compiler, const Chain *chain, NodeId id, IntVec operands,
                        NodeId stand)
{
    vec_each (const int, operand, operands)
        if (!keeps_order_on(compiler, chain, id, value_root(compiler->block, *operand), stand))
            return false;
    return true;
}

static bool may_stand_at(const Compiler *compiler, const Chain *chain, NodeId stand)
{
    for (int k = 0; k < chain->count; k++) {
        const Node *node = node_at(compiler, chain->nodes[k]);
        if (!keeps_order(compiler, chain, chain->nodes[k], node->in, stand) ||
            !keeps_order(compiler, chain, chain->nodes[k], node->out, stand))
            return false;
    }
    return true;
}

/* The kernel stands where the chain does, or else where the newcomer does. */
static bool join(Compiler *compiler, Chain *chain, NodeId id)
{
    if (compiler->chains[id]->count > 1)
        return false;
    Chain longer = *chain;
    longer.nodes[longer.count++] = id;
    if (!may_stand_at(compiler, &longer, longer.stand)) {
        longer.stand = id;
        if (!may_stand_at(compiler, &longer, id))
            return false;
    }
    *chain = longer;
    compiler->chains[id] = chain;
    return true;
}

static void grow_chain(Compiler *compiler, Chain *chain)
{
    const Node *leader = node_at(compiler, chain->nodes[0]);
    Growth growth = {compiler, chain, leader, leader->in.items[0], leader->out.items[0]};
    for (int k = 0; k < COUNT_OF(rules); k++) {
        const Node *node = rules[k].leader == leader->op ? rules[k].find(&growth, rules[k].joiner) : NULL;
        if (!node || !join(compiler, chain, (NodeId)(node - compiler->block->nodes.items)))
            continue;
        if (rules[k].side == BEFORE)
            growth.head = node->in.items[0];
        if (rules[k].side == AFTER)
            growth.tail = node->out.items[0];
    }
}

void find_chains(Compiler *compiler)
{
    compiler->chains = arena_new(compiler->arena, Chain *, compiler->block->nodes.count);
    vec_each (const int, id, compiler->program->nodes) {
        compiler->chains[*id] = arena_new(compiler->arena, Chain, 1);
        *compiler->chains[*id] = (Chain){.count = 1, .nodes = {*id}, .stand = *id};
    }
    vec_each (const int, id, compiler->program->nodes) {
        const Node *node = node_at(compiler, *id);
        bool may_lead = compiler->chains[*id]->count == 1 && node->in.count > 0 && node->out.count > 0;
        if (compiler->context->may_fuse && may_lead)
            grow_chain(compiler, compiler->chains[*id]);
    }
}
