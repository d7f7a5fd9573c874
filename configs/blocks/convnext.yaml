# The units of Liu et al.'s ConvNeXt, for `include`, with the names of timm's modules. They take [C, H, W].
#
#   - {op: convnext_stage, name: stages, repeat: 4, channels: 96 * 2 ** $i, depth: 9 if $i == 2 else 3,
#      downsamples: $i > 0}                                                  the body of ConvNeXt-T

include: stochastic_depth

# Layer norm and linear layers work on the last dimension, so the channels go there and back.
x-swap: &swap {op: transpose, dims: [1, 3]}
x-start: &start {init: {normal: 0.02}}

blocks:
  convnext_block:
    args: {channels: null, kernel_size: 7, hidden: 4 * $channels, drop_path: 0}
    net:
      - <<: *start
        op: conv2d
        name: conv_dw
        out_channels: $channels
        groups: $channels
        kernel_size: $kernel_size
        padding: $kernel_size // 2
      - *swap
      - {op: layer_norm, name: norm, eps: 1e-6}
      - {<<: *start, op: linear, name: mlp.fc1, out_features: $hidden}
      - gelu
      - {<<: *start, op: linear, name: mlp.fc2, out_features: $channels}
      - {op: parameter, name: gamma, shape: $channels, init: {constant: 1e-6}} # the layer scale
      - {op: mul, in: [mlp.fc2, gamma]}
      - *swap
      - {op: stochastic_depth, name: branch, p: $drop_path}
      - {op: add, in: [branch, x]}

  # Halves the height and the width, unless it is the first, and then has `depth` blocks.
  convnext_stage:
    args: {channels: null, depth: null, downsamples: true, drop_path: 0}
    net:
      - {<<: *swap, if: $downsamples}
      - {op: layer_norm, name: downsample.0, if: $downsamples, eps: 1e-6}
      - {<<: *swap, if: $downsamples}
      - {<<: *start, op: conv2d, name: downsample.1, if: $downsamples, out_channels: $channels,
         kernel_size: 2, stride: 2}
      - {op: convnext_block, name: blocks, repeat: $depth, channels: $channels, drop_path: $drop_path}
