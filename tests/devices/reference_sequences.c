/* The references of embeddings, layer norms and attention. */
#include <math.h>

#include "graph/ops/ops.h"
#include "tests/devices/reference.h"

void reference_embedding(const Call *call)
{
    bool is_gradient = call->node->op == &op_embedding_grad;
    Tensor ids = call->in[is_gradient ? 1 : 0], from = call->in[is_gradient ? 0 : 1], to = call->out[0];
    int64_t width = from.shape.dims[from.shape.rank - 1];
    for (int64_t k = 0; k < ids.count * width; k++) {
        int64_t entry = (int64_t)ids.at[k / width] * width + k % width;
        if (entry < 0 || entry >= (is_gradient ? to : from).count)
            continue;
        if (is_gradient)
            to.at[entry] += from.at[k];
        else
            to.at[k] = from.at[entry];
    }
}

void reference_positional_embedding(const Call *call)
{
    Tensor x = call->in[0], table = call->in[1], out = call->out[0];
    int64_t length = x.count / x.shape.dims[0];
    for (int64_t k = 0; k < x.count; k++) {
        if (call->node->op == &op_positional_embedding_grad)
            out.at[k % length] += x.at[k];
        else
            out.at[k] = x.at[k] + table.at[k % length];
    }
}

typedef struct {
    double mean, deviation;
} RowStatistics;

static bool subtracts_mean(const Node *node)
{
    return node->op == &op_layer_norm || node->op == &op_layer_norm_grad;
}

static RowStatistics row_statistics(const Node *node, const double *x, int64_t width)
{
    double mean = 0, variance = 0;
    for (int64_t k = 0; subtracts_mean(node) && k < width; k++)
        mean += x[k] / (double)width;
    for (int64_t k = 0; k < width; k++)
        variance += (x[k] - mean) * (x[k] - mean) / (double)width;
    return (RowStatistics){mean, sqrt(variance + node_number(node, "eps"))};
}

void reference_layer_norm(const Call *call)
{
    Tensor x = call->in[0], weight = call->in[1], bias = call->in[2];
    for (int64_t start = 0; start < x.count; start += weight.count) {
        RowStatistics statistics = row_statistics(call->node, x.at + start, weight.count);
        for (int64_t k = 0; k < weight.count; k++)
            call->out[0].at[start + k] =
                (x.at[start + k] - statistics.mean) / statistics.deviation * weight.at[k] +
                (bias.at ? bias.at[k] : 0);
    }
}

void reference_layer_norm_grad(const Call *call)
{
    const double *weight = call->in[2].at;
    int64_t width = call->in[2].count;
    for (int64_t start = 0; start < call->in[0].count; start += width) {
        const double *dy = call->in[0].at + start, *x = call->in[1].at + start;
        RowStatistics statistics = row_statistics(call->node, x, width);
        double g_mean = 0, g_x_hat_mean = 0;
        for (int64_t k = 0; k < width; k++) {
            double normalised = (x[k] - statistics.mean) / statistics.deviation;
            call->out[1].at[k] += dy[k] * normalised;
            if (call->out[2].at)
                call->out[2].at[k] += dy[k];
            if (subtracts_mean(call->node))
                g_mean += dy[k] * weight[k] / (double)width;
            g_x_hat_mean += dy[k] * weight[k] * normalised / (double)width;
        }
        for (int64_t k = 0; k < width; k++)
            call->out[0].at[start + k] = (dy[k] * weight[k] - g_mean -
                                          g_x_hat_mean * (x[k] - statistics.mean) / statistics.deviation) /
                                         statistics.deviation;
    }
}

/* One query of one head, which sees keys first_key … end_key-1. */
typedef struct {
    int64_t row, head, position, first_key, end_key;
    int64_t heads, kv_heads, depth;
    bool is_packed;
} Query;

/* The head's part of q, k or v (`which` 0, 1 or 2) at a position; `tensors` are all three, or one. */
static double *part_of(const Tensor *tensors, int which, Query query, int64_t position)
{
    Tensor tensor = tensors[query.is_packed ? 0 : which];
    int64_t head = which ? query.head / (query.heads / query.kv_heads) : query.head;
    if (query.is_packed && which)
        head += query.heads + (which - 1) * query.kv_heads;
    return tensor.at + (query.row * tensor.shape.dims[1] + position) * tensor.shape.dims[2] +
           head * query.depth;
}

static double dot(const double *a, const double *b, int64_t count)
{
    double sum = 0;
    for (int64_t k = 0; k < count; k++)
        sum += a[k] * b[k];
    return sum;
}

static void add_scaled(double *to, double factor, const double *from, int64_t count)
{
    for (int64_t k = 0; k < count; k++)
        to[k] += factor * from[k];
}

static double score(const Tensor *inputs, Query query, int64_t key)
{
    return dot(part_of(inputs, 0, query, query.position), part_of(inputs, 1, query, key), query.depth) /
           sqrt((double)query.depth);
}

static void attention_forward(const Call *call, Query query, int64_t at, int64_t index)
{
    double max = -INFINITY, sum = 0;
    for (int64_t key = query.first_key; key < query.end_key; key++)
        max = fmax(max, score(call->in, query, key));
    for (int64_t key = query.first_key; key < query.end_key; key++)
        sum += exp(score(call->in, query, key) - max);
    for (int64_t key = query.first_key; key < query.end_key; key++)
        add_scaled(call->out[0].at + at, exp(score(call->in, query, key) - max) / sum,
                   part_of(call->in, 2, query, key), query.depth);
    if (call->out[1].at)
        call->out[1].at[index] = max + log(sum);
}

static void attention_backward(const Call *call, Query query, int64_t at, int64_t index)
{
    const Tensor *inputs = call->in + 3;
    const double *dy = call->in[0].at + at, *y = call->in[1].at + at;
    int64_t depth = query.depth;
    for (int64_t key = query.first_key; key < query.end_key; key++) {
        double p = exp(score(inputs, query, key) - call->in[2].at[index]);
        double dscore =
            p * (dot(dy, part_of(inputs, 2, query, key), depth) - dot(dy, y, depth)) / sqrt((double)depth);
        add_scaled(part_of(call->out, 0, query, query.position), dscore, part_of(inputs, 1, query, key),
                   depth);
        add_scaled(part_of(call->out, 1, query, key), dscore, part_of(inputs, 0, query, query.position),
                   depth);
        add_scaled(part_of(call->out, 2, query, key), p, dy, depth);
    }
}

/* Keeps the keys of the query's own run of ids. */
static void keep_to_segment(Query *query, const double *ids)
{
    int64_t at = query->position;
    for (int64_t key = 0; key < query->end_key; key++) {
        if (ids[key] != ids[at] && key < at)
            query->first_key = key + 1;
        else if (ids[key] != ids[at])
            query->end_key = key;
    }
}

void reference_attention(const Call *call)
{
    const Node *node = call->node;
    bool is_gradient = node->op == &op_attention_grad || node->op == &op_grouped_attention_grad;
    int count = node->in.count - (is_gradient ? 3 : 0);
    const Tensor *inputs = call->in + node->in.count - count;
    const double *segments = count % 2 ? NULL : inputs[count - 1].at;
    Shape y = is_gradient ? call->in[0].shape : call->out[0].shape;
    int64_t heads = node_int(node, "num_heads"), length = y.dims[1];
    int64_t kv_heads = node_setting(node, "num_kv_heads").count ? node_int(node, "num_kv_heads") : heads;
    for (int64_t index = 0; index < y.dims[0] * heads * length; index++) {
        Query query = {.row = index / length / heads,
                       .head = index / length % heads,
                       .position = index % length,
                       .end_key = inputs[count < 3 ? 0 : 1].shape.dims[1],
                       .heads = heads,
                       .kv_heads = kv_heads,
                       .depth = y.dims[2] / heads,
                       .is_packed = count < 3};
        if (node_flag(node, "causal"))
            query.end_key = min_i64(query.end_key, query.position + 1);
        if (segments && segments[query.row * length + query.position] == 0)
            continue;
        if (segments)
            keep_to_segment(&query, segments + query.row * length);
        int64_t at = (query.row * length + query.position) * y.dims[2] + query.head * query.depth;
        if (is_gradient)
            attention_backward(call, query, at, index);
        else
            attention_forward(call, query, at, index);
    }
}
