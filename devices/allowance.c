#include "devices/allowance.h"

#include <math.h>

#include "base/map.h"
#include "graph/ops/attention.h"
#include "graph/ops/collectives.h"

#define MIB 1048576.0

double device_allowance(DeviceKind kind)
{
    if (kind == DEVICE_CUDA)
        return 512 * MIB;
    return kind == DEVICE_OPENCL ? 64 * MIB : 0;
}

static bool is_convolution(const Node *node)
{
    return node->op == &op_conv2d || node->op == &op_conv2d_grad_input || node->op == &op_conv2d_grad_weight;
}

static bool is_recurrent_gradient(const Node *node)
{
    return node->op == &op_lstm_layer_grad || node->op == &op_gru_layer_grad;
}

/* The CPU's kernel makes the logits of this many targets at a time. */
static double piece_of_logits(const Block *block, const Node *node)
{
    enum { PIECE_ROWS = 256, TARGET = 1, WEIGHT };
    Shape weight = node_input(block, node, WEIGHT)->shape;
    int64_t rows = min_i64(shape_elements(node_input(block, node, TARGET)->shape), PIECE_ROWS);
    return sizeof(float) * (double)rows * (double)(weight.dims[0] + weight.dims[1]);
}

/* A convolution may need an operand in another layout, or in Winograd's domain. Products pack panels. */
static double cpu_scratch(const Block *block, const Node *node)
{
    if (node->op == &op_linear_cross_entropy || node->op == &op_linear_cross_entropy_grad)
        return piece_of_logits(block, node);
    if (is_recurrent_gradient(node))
        return 4 * (double)value_bytes(node_input(block, node, 0));
    double operands = total_bytes(block, node->in) + total_bytes(block, node->out);
    return is_convolution(node) ? fmin(operands, 32 * MIB) : fmin(operands, 2 * MIB);
}

/* cuDNN's deterministic gradient keeps a bf16 for each score of one call. */
static double scores_workspace(const Block *block, const Node *node)
{
    AttentionSizes sizes = attention_sizes(block, node);
    double scores = (double)sizes.rows * (double)sizes.heads * (double)sizes.queries * (double)sizes.keys;
    return 2 * fmin(scores, 0x1p29);
}

static double gpu_scratch(const Block *block, const Node *node, DeviceKind kind)
{
    double operands = total_bytes(block, node->in) + total_bytes(block, node->out);
    bool is_attention_gradient = node->op == &op_attention_grad || node->op == &op_grouped_attention_grad;
    if (is_attention_gradient && kind == DEVICE_CUDA && node_input(block, node, 0)->type == TYPE_BF16)
        return scores_workspace(block, node);
    if (is_recurrent_gradient(node))
        return 12 * (double)value_bytes(node_input(block, node, 0));
    if (is_convolution(node))
        return fmin(8 * operands, 128 * MIB); /* im2col's columns, or about what cuDNN asks for */
    return kind == DEVICE_CUDA ? fmin(operands, 32 * MIB) : 0;
}

double scratch_allowance(const Block *block, const Node *node, DeviceKind kind)
{
    /* Memory-bound ops need next to none. */
    if (node->op->role == ROLE_ENGINE || !node->op->flops)
        return 0;
    if (node->op->kept_floats)
        return node->op->kept_floats * (double)value_bytes(node_output(block, node, 0));
    return kind == DEVICE_CPU ? cpu_scratch(block, node) : gpu_scratch(block, node, kind);
}

double *communicator_allowances(Arena *arena, const Plan *plan)
{
    double *bytes = arena_new(arena, double, plan->places.count);
    Map groups = {0};
    vec_each (const Node, node, plan->block.nodes) {
        if (nodes_in_unison(node) == 1)
            continue;
        Collective collective = collective_of(node);
        size_t size = (size_t)collective.members.count * sizeof *collective.members.numbers;
        if (map_get_bytes(&groups, collective.members.numbers, size) != NONE)
            continue;
        map_put_bytes(arena, &groups, collective.members.numbers, size, 0);
        for (int member = 0; member < collective.members.count; member++)
            bytes[collective_place(collective, member)] += COMMUNICATOR_BYTES;
    }
    return bytes;
}

Leftover leftover_for(const Block *block, const Node *const *writers, const Node *node, int input,
                      DeviceKind kind)
{
    const Node *writer = writers[node->in.items[input]];
    if (input != 1 || !writer || !kind_is_shipped(kind))
        return (Leftover){0};
    double bytes = (double)value_bytes(node_input(block, node, 0));
    if (is_recurrent_gradient(node) && kind == DEVICE_CPU)
        return (Leftover){writer->op->kept_floats * bytes, false};
    if (node->op == &op_max_pool2d_grad)
        return (Leftover){1.25 * bytes, true};
    const Node *before = writer->op->mask_reader == node->op ? writers[writer->in.items[0]] : NULL;
    return before && before->op == &op_batch_norm_apply ? (Leftover){bytes / 16, true} : (Leftover){0};
}

bool is_added_in_place(const Node *const *writers, const Node *node, int input, DeviceKind kind)
{
    const Node *writer = writers[node->in.items[input]];
    return node->op == &op_accumulate && node->in.count == 2 && input == 1 && kind_is_shipped(kind) &&
           writer && writer->op == &op_embedding_grad;
}

bool writes_blocked_image(const Block *block, const Node *node, bool reads_one)
{
    static const Op *const ops[] = {&op_conv2d,
                                    &op_conv2d_grad_input,
                                    &op_batch_norm,
                                    &op_batch_norm_apply,
                                    &op_max_pool2d,
                                    &op_max_pool2d_grad,
                                    &op_avg_pool2d,
                                    &op_avg_pool2d_grad,
                                    &op_global_avg_pool_grad,
                                    &op_batch_norm_grad_input};
    Shape shape = node_output(block, node, 0)->shape;
    for (int k = 0; shape.rank == 4 && k < COUNT_OF(ops); k++)
        if (node->op == ops[k])
            return true;
    return reads_one && node->op->role != ROLE_ENGINE &&
           shape_equal(shape, node_input(block, node, 0)->shape);
}

/* With the widest vectors. */
size_t blocked_image_bytes(const Value *value)
{
    enum { LANES = 16 };
    int64_t channels = value->shape.dims[1];
    return value_bytes(value) / (size_t)channels * (size_t)round_up(channels, LANES);
}

/* A large message goes from buffer to buffer. Both ends keep copies of small ones, a few for each channel. */
double *message_allowances(Arena *arena, const Plan *plan)
{
    enum { LARGEST_COPIED = 64 << 10, COPIES = 4, LINKS_BYTES = 8 << 20 };
    double *bytes = arena_new(arena, double, plan->ranks);
    for (int rank = 0; plan->ranks > 1 && rank < plan->ranks; rank++)
        bytes[rank] = LINKS_BYTES;
    vec_each (const Node, node, plan->block.nodes) {
        if (node->op != &op_send && node->op != &op_recv)
            continue;
        double size = total_bytes(&plan->block, node->op == &op_send ? node->in : node->out);
        if (size <= LARGEST_COPIED)
            bytes[node_rank(plan, node)] += COPIES * size;
    }
    return bytes;
}
