/* A model for each kernel with sizes or attributes of its own, all written out, so that changing a number
 * gives that kernel another case. */
#include "tests/fuzz/targets.h"

static const struct {
    const char *shape, *nodes;
} layers[] = {
    {"3, 6, 5", "{op: conv2d, out_channels: 4, kernel_size: [3, 2], stride: [1, 2], padding: [1, 0], "
                "dilation: [1, 1], groups: 1}"},
    {"8, 6, 5",
     "{op: conv2d, out_channels: 8, kernel_size: 3, stride: 1, padding: 1, dilation: 1, groups: 8}"},
    {"16, 7, 5", "{op: conv2d, out_channels: 17, kernel_size: 3, padding: [1, 2]}"},
    {"16, 4, 5", "{op: conv2d, out_channels: 32, kernel_size: 1, stride: 2, padding: 0}"},
    {"3, 6, 5", "{op: max_pool2d, kernel_size: [3, 2], stride: [1, 2], padding: [1, 0]}"},
    {"3, 6, 5", "{op: avg_pool2d, kernel_size: [3, 2], stride: [1, 2], padding: [1, 0]}"},
    {"9, 6, 4", "batch_norm, relu, {op: max_pool2d, kernel_size: 2, stride: 2, padding: 0}"},
    {"9, 5", "batch_norm, {op: layer_norm, eps: 1}, rms_norm, {op: softmax, dim: 1}"},
    {"5, 12", "{op: attention, in: [x, x, x], num_heads: 3, causal: true}"},
    {"5, 7",
     "{op: transpose, name: t, dims: [1, 2]}, {op: matmul, in: [x, t]}, {op: linear, out_features: 9}, relu"},
    {"4, 5, 6",
     "{op: transpose, dims: [1, 3]}, {op: slice, dim: 2, start: 1, end: 3}, {op: mean, dim: [1, 2]}"},
    {"4, 6", "{op: concat, in: [x, x], dim: 2}, {op: reshape, shape: [2, -1]}, {op: dropout, p: 0.5}"},
    {"4, 3, 5", "{op: conv_transpose2d, out_channels: 6, kernel_size: [3, 2], stride: [2, 1], padding: [1, "
                "0], output_padding: [1, 0], dilation: [1, 2], groups: 2}, {op: group_norm, num_groups: 3}"},
    {"3, 4, 5", "{op: upsample, scale_factor: 1.5}, {op: pad, pad: [1, -1, 0, 2], value: 1}, {op: upsample, "
                "size: [3, 9], mode: bilinear}"},
    {"4, 9", "{op: conv1d, out_channels: 4, kernel_size: 3, stride: 2, padding: 1, dilation: 1, groups: 2}, "
             "{op: max_pool1d, kernel_size: 2, stride: 1, padding: 1}, {op: logsumexp, dim: 1}"},
    {"5, 16", "{op: rope, head_dim: 4, theta: 100}, {op: attention, num_heads: 4, num_kv_heads: 2}"},
    {"5, 3", "{op: lstm, hidden_size: 4, num_layers: 2, bidirectional: true}, {op: gru, hidden_size: 3}"},
};

InputVec make_model_seeds(Arena *arena)
{
    InputVec seeds = {0};
    for (int k = 0; k < 2 * COUNT_OF(layers); k++)
        vec_push(arena, &seeds,
                 text_input(arena_printf(
                     arena,
                     "inputs: {a: {shape: [%s]}, y: {classes: 10}}\n"
                     "net: [{op: parameter, name: p, shape: [1]}, {op: mul, name: x, in: [a, p]}, %s,\n"
                     "  flatten, {op: linear, name: l, out_features: $y.classes}, {op: cross_entropy, in: "
                     "[l, y]}]\n"
                     "train: {batch_size: 2%s}\n",
                     layers[k / 2].shape, layers[k / 2].nodes, k % 2 ? ", precision: bf16" : "")));
    return seeds;
}
