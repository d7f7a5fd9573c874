/* The references of linear layers, matmul, convolutions, pooling, upsampling and batch norm. */
#include <math.h>

#include "graph/ops/ops.h"
#include "tests/devices/reference.h"

/* The tensors of y = x · weight + bias. In a gradient op, some stand for their gradients. */
typedef struct {
    enum { FORWARD, TO_INPUT, TO_WEIGHT } pass;
    Tensor x, weight, bias, y;
} LayerTensors;

static LayerTensors layer_tensors(const Call *call, const Op *forward, const Op *to_input)
{
    const Tensor *in = call->in, *out = call->out;
    if (call->node->op == forward)
        return (LayerTensors){FORWARD, .x = in[0], .weight = in[1], .bias = in[2], .y = out[0]};
    if (call->node->op == to_input)
        return (LayerTensors){TO_INPUT, .x = out[0], .weight = in[1], .bias = in[2], .y = in[0]};
    return (LayerTensors){TO_WEIGHT, .x = in[1], .weight = out[0], .bias = out[1], .y = in[0]};
}

/* The elements first, first + step, … of a tensor. */
typedef struct {
    int64_t first, step;
} Stride;

/* Element `at` of y has the dot product of `count` elements of x and of the weight. */
static void add_products(const LayerTensors *layer, Stride in_x, Stride in_weight, int64_t count, int64_t at)
{
    double *x = layer->x.at + in_x.first, *weight = layer->weight.at + in_weight.first, y = layer->y.at[at];
    if (layer->pass == FORWARD) {
        for (int64_t k = 0; k < count; k++)
            y += x[k * in_x.step] * weight[k * in_weight.step];
        layer->y.at[at] = y;
    } else if (layer->pass == TO_INPUT) {
        for (int64_t k = 0; k < count; k++)
            x[k * in_x.step] += y * weight[k * in_weight.step];
    } else {
        for (int64_t k = 0; k < count; k++)
            weight[k * in_weight.step] += y * x[k * in_x.step];
    }
}

static void add_bias(const LayerTensors *layer, int64_t bias, int64_t y)
{
    if (layer->bias.at && layer->pass == FORWARD)
        layer->y.at[y] += layer->bias.at[bias];
    else if (layer->bias.at)
        layer->bias.at[bias] += layer->y.at[y];
}

static int64_t from_end(Shape shape, int back)
{
    return shape.dims[shape.rank - back];
}

void reference_linear(const Call *call)
{
    LayerTensors layer = layer_tensors(call, &op_linear, &op_linear_grad_input);
    int64_t in = from_end(layer.x.shape, 1), out = from_end(layer.y.shape, 1);
    bool is_transposed = node_flag(call->node, "transposed");
    for (int64_t y = 0; y < layer.y.count; y++) {
        Stride in_weight = is_transposed ? (Stride){y % out, out} : (Stride){y % out * in, 1};
        add_products(&layer, (Stride){y / out * in, 1}, in_weight, in, y);
        add_bias(&layer, y % out, y);
    }
}

/* The matrix of `factor` that goes into matrix number `index` of y. */
static const double *matrix_of(Tensor factor, Shape y, int64_t index)
{
    int64_t size = from_end(factor.shape, 1) * from_end(factor.shape, 2);
    y.rank -= 2;
    factor.shape.rank -= 2;
    return factor.at + broadcast_index(y, index, factor.shape) * size;
}

void reference_matmul(const Call *call)
{
    Tensor y = call->out[0];
    bool swaps_a = node_flag(call->node, "transpose_a"), swaps_b = node_flag(call->node, "transpose_b");
    int64_t rows = from_end(y.shape, 2), columns = from_end(y.shape, 1);
    int64_t depth = from_end(call->in[0].shape, swaps_a ? 2 : 1);
    for (int64_t at = 0; at < y.count; at++) {
        const double *a = matrix_of(call->in[0], y.shape, at / columns / rows);
        const double *b = matrix_of(call->in[1], y.shape, at / columns / rows);
        int64_t row = at / columns % rows, column = at % columns;
        for (int64_t k = 0; k < depth; k++)
            y.at[at] += a[swaps_a ? k * rows + row : row * depth + k] *
                        b[swaps_b ? column * depth + k : k * columns + column];
    }
}

typedef struct {
    Shape x, y;
    int64_t size[2], stride[2], padding[2], dilation[2];
} Window;

static Window window_of(const Node *node, Shape x, Shape y)
{
    Window window = {.x = x, .y = y};
    for (int axis = 0; axis < 2; axis++) {
        window.size[axis] = node_size(node, "kernel_size", axis);
        window.stride[axis] = node_size(node, "stride", axis);
        window.padding[axis] = node_size(node, "padding", axis);
        window.dilation[axis] =
            op_attribute_index(node->op, "dilation") == NONE ? 1 : node_size(node, "dilation", axis);
    }
    return window;
}

/* The position in a plane of x of one tap in the window of element `y`; NONE in the padding. */
static int64_t position_of(const Window *window, int64_t y, int64_t tap)
{
    int64_t y_row = y / window->y.dims[3] % window->y.dims[2], y_column = y % window->y.dims[3];
    int64_t tap_row = tap / window->size[1], tap_column = tap % window->size[1];
    int64_t row = y_row * window->stride[0] - window->padding[0] + tap_row * window->dilation[0];
    int64_t column = y_column * window->stride[1] - window->padding[1] + tap_column * window->dilation[1];
    bool is_inside = row >= 0 && row < window->x.dims[2] && column >= 0 && column < window->x.dims[3];
    return is_inside ? row * window->x.dims[3] + column : NONE;
}

void reference_convolution(const Call *call)
{
    LayerTensors layer = layer_tensors(call, &op_conv2d, &op_conv2d_grad_input);
    Window window = window_of(call->node, layer.x.shape, layer.y.shape);
    int64_t taps = window.size[0] * window.size[1], depth = layer.weight.shape.dims[1];
    int64_t x_area = shape_product(window.x, 2, 4), y_area = shape_product(window.y, 2, 4);
    int64_t group_size = window.y.dims[1] / node_int(call->node, "groups");
    for (int64_t y = 0; y < layer.y.count; y++) {
        int64_t channel = y / y_area % window.y.dims[1];
        int64_t first_plane = y / y_area / window.y.dims[1] * window.x.dims[1] + channel / group_size * depth;
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t position = position_of(&window, y, tap);
            if (position != NONE)
                add_products(&layer, (Stride){first_plane * x_area + position, x_area},
                             (Stride){channel * depth * taps + tap, taps}, depth, y);
        }
        add_bias(&layer, channel, y);
    }
}

void reference_pool(const Call *call)
{
    const Op *op = call->node->op;
    bool is_gradient = op == &op_max_pool2d_grad || op == &op_avg_pool2d_grad;
    bool is_maximum = op == &op_max_pool2d || op == &op_max_pool2d_grad;
    Tensor x = is_gradient ? call->out[0] : call->in[0], y = is_gradient ? call->in[0] : call->out[0];
    const double *compared = call->in[is_gradient ? 1 : 0].at;
    Window window = window_of(call->node, x.shape, y.shape);
    int64_t taps = window.size[0] * window.size[1];
    for (int64_t at = 0; at < y.count; at++) {
        int64_t plane = at / shape_product(y.shape, 2, 4) * shape_product(x.shape, 2, 4), best = NONE;
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t position = position_of(&window, at, tap), from = plane + position;
            if (position == NONE)
                continue;
            if (is_maximum)
                best = best == NONE || compared[from] > compared[best] || isnan(compared[from]) ? from : best;
            else if (is_gradient)
                x.at[from] += y.at[at] / (double)taps;
            else
                y.at[at] += x.at[from] / (double)taps;
        }
        if (is_maximum && is_gradient)
            x.at[best] += y.at[at];
        else if (is_maximum)
            y.at[at] = x.at[best];
    }
}

void reference_global_pool(const Call *call)
{
    Tensor from = call->in[0], to = call->out[0];
    bool is_gradient = call->node->op == &op_global_avg_pool_grad;
    int64_t area = is_gradient ? to.count / from.count : from.count / to.count;
    for (int64_t k = 0; k < max_i64(from.count, to.count); k++) {
        if (is_gradient)
            to.at[k] += from.at[k / area] / (double)area;
        else
            to.at[k / area] += from.at[k] / (double)area;
    }
}

/* Along one axis, the two positions of x that a result reads, and the second one's share. */
typedef struct {
    int64_t at[2];
    double share;
} Taps;

static Taps taps_of(const Node *node, int axis, int64_t position, int64_t size)
{
    double ratio = node_setting(node, "ratio").numbers[axis];
    double source = node_int(node, "mode") ? fmax(((double)position + 0.5) / ratio - 0.5, 0)
                                           : floor((double)position / ratio + 1e-9);
    int64_t first = (int64_t)source;
    return (Taps){{min_i64(first, size - 1), min_i64(first + 1, size - 1)}, source - floor(source)};
}

void reference_upsample(const Call *call)
{
    bool is_gradient = call->node->op == &op_upsample_grad;
    Tensor x = is_gradient ? call->out[0] : call->in[0], y = is_gradient ? call->in[0] : call->out[0];
    const int64_t *from = x.shape.dims, *to = y.shape.dims;
    int taps = node_int(call->node, "mode") ? 4 : 1;
    for (int64_t at = 0; at < y.count; at++) {
        Taps row = taps_of(call->node, 0, at / to[3] % to[2], from[2]);
        Taps column = taps_of(call->node, 1, at % to[3], from[3]);
        for (int tap = 0; tap < taps; tap++) {
            int64_t source = (at / to[3] / to[2] * from[2] + row.at[tap / 2]) * from[3] + column.at[tap % 2];
            double share =
                (tap / 2 ? row.share : 1 - row.share) * (tap % 2 ? column.share : 1 - column.share);
            if (is_gradient)
                x.at[source] += share * y.at[at];
            else
                y.at[at] += share * x.at[source];
        }
    }
}

static int64_t channel_of(Tensor x, int64_t index)
{
    return index / shape_product(x.shape, 2, x.shape.rank) % x.shape.dims[1];
}

typedef struct {
    double mean, variance, count;
} Moments;

static Moments moments_of(Tensor sums, int64_t channel)
{
    double count = sums.at[sums.count - 1], mean = sums.at[channel] / count;
    return (Moments){mean, sums.at[sums.count / 2 + channel] / count - mean * mean, count};
}

static double deviation_of(const Call *call, Moments moments)
{
    return sqrt(moments.variance + node_number(call->node, "eps"));
}

void reference_batch_norm_sums(const Call *call)
{
    Tensor x = call->in[0];
    double *sums = call->out[0].at;
    int64_t channels = x.shape.dims[1];
    for (int64_t k = 0; k < x.count; k++) {
        sums[channel_of(x, k)] += x.at[k];
        sums[channels + channel_of(x, k)] += x.at[k] * x.at[k];
    }
    sums[2 * channels] = (double)x.count / (double)channels;
}

void reference_batch_norm(const Call *call)
{
    const Tensor *in = call->in;
    const Op *op = call->node->op;
    int weight = op == &op_batch_norm_apply ? 2 : 1;
    for (int64_t k = 0; k < in[0].count; k++) {
        int64_t channel = channel_of(in[0], k);
        Moments moments;
        if (op == &op_batch_norm_apply)
            moments = moments_of(in[1], channel);
        else if (op == &op_batch_norm)
            moments = (Moments){.mean = in[3].at[channel], .variance = in[4].at[channel]};
        else
            moments = (Moments){.variance = in[2].at[channel]};
        double bias = op == &op_batch_norm_grad_frozen ? 0 : in[weight + 1].at[channel];
        call->out[0].at[k] =
            (in[0].at[k] - moments.mean) / deviation_of(call, moments) * in[weight].at[channel] + bias;
    }
}

void reference_batch_norm_track(const Call *call)
{
    double momentum = node_number(call->node, "momentum"), *mean = call->out[0].at,
           *variance = call->out[1].at;
    for (int64_t k = 0; k < call->out[0].count; k++) {
        Moments moments = moments_of(call->in[0], k);
        mean[k] += momentum * (moments.mean - mean[k]);
        variance[k] +=
            momentum * (moments.variance * moments.count / fmax(moments.count - 1, 1) - variance[k]);
    }
}

static double normalised(const Call *call, int64_t index)
{
    Moments moments = moments_of(call->in[2], channel_of(call->in[1], index));
    return (call->in[1].at[index] - moments.mean) / deviation_of(call, moments);
}

void reference_batch_norm_grad_sums(const Call *call)
{
    Tensor dy = call->in[0];
    double *sums = call->out[0].at, *dweight = call->out[1].at, *dbias = call->out[2].at;
    for (int64_t k = 0; k < dy.count; k++) {
        int64_t channel = channel_of(dy, k);
        dbias[channel] += dy.at[k];
        dweight[channel] += dy.at[k] * normalised(call, k);
        sums[channel] = dbias[channel];
        sums[dy.shape.dims[1] + channel] = dweight[channel];
    }
}

void reference_batch_norm_grad(const Call *call)
{
    Tensor dy = call->in[0];
    const double *sums = call->in[3].at, *weight = call->in[4].at;
    for (int64_t k = 0; k < dy.count; k++) {
        int64_t channel = channel_of(dy, k);
        Moments moments = moments_of(call->in[2], channel);
        double shared =
            (sums[channel] + normalised(call, k) * sums[dy.shape.dims[1] + channel]) / moments.count;
        call->out[0].at[k] = (dy.at[k] - shared) * weight[channel] / deviation_of(call, moments);
    }
}
