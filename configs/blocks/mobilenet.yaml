# The units of MobileNet and EfficientNet, for `include`, with the names of timm's modules. Each takes
# [in_channels, H, W], and by default adds its input to its result if the two have one shape.
#
#   - {op: inverted_residual, in_channels: 24, channels: 32, stride: 2}                    MobileNetV2
#   - {op: inverted_residual, in_channels: 40, channels: 40, expanded: 240, kernel_size: 5,
#      activation: hardswish, squeezed: 64}                                                MobileNetV3
#   - {op: inverted_residual, in_channels: 40, channels: 40, kernel_size: 5, activation: silu,
#      squeezed: 10, squeeze_activation: silu, gate: sigmoid}                              EfficientNet

include: [squeeze_excite, stochastic_depth]

x-arguments: &arguments
  in_channels: null
  channels: null
  kernel_size: 3
  stride: 1
  activation: relu6
  squeezed: 0 # the channels inside squeeze-and-excite; 0 for none
  squeeze_activation: relu
  gate: hardsigmoid
  residual: $stride == 1 and $channels == $in_channels
  drop_path: 0 # the probability of stochastic depth

x-pointwise: &pointwise {op: conv2d, kernel_size: 1, bias: false, init: kaiming_normal}
x-depthwise: &depthwise
  {<<: *pointwise, name: conv_dw, kernel_size: $kernel_size, stride: $stride, padding: $kernel_size // 2}
x-excite: &excite
  op: squeeze_excite
  name: se
  if: $squeezed > 0
  squeezed: $squeezed
  activation: $squeeze_activation
  gate: $gate
  names: [conv_reduce, conv_expand]

blocks:
  # Widens, filters each channel by itself, and narrows without an activation: timm's InvertedResidual.
  inverted_residual:
    args: {<<: *arguments, expanded: 6 * $in_channels}
    net:
      - {<<: *pointwise, name: conv_pw, out_channels: $expanded}
      - {op: batch_norm, name: bn1}
      - $activation
      - {<<: *depthwise, out_channels: $expanded, groups: $expanded}
      - {op: batch_norm, name: bn2}
      - $activation
      - {<<: *excite, channels: $expanded}
      - {<<: *pointwise, name: conv_pwl, out_channels: $channels}
      - {op: batch_norm, name: bn3}
      - {op: stochastic_depth, name: branch, if: $residual, p: $drop_path}
      - {op: add, in: [branch, x], if: $residual}

  # The same without the widening: timm's DepthwiseSeparableConv, the first unit of those nets. All of
  # MobileNetV1's are this with `last_activation: relu6, residual: false`.
  depthwise_separable:
    args: {<<: *arguments, last_activation: identity}
    net:
      - {<<: *depthwise, out_channels: $in_channels, groups: $in_channels}
      - {op: batch_norm, name: bn1}
      - $activation
      - {<<: *excite, channels: $in_channels}
      - {<<: *pointwise, name: conv_pw, out_channels: $channels}
      - {op: batch_norm, name: bn2}
      - $last_activation
      - {op: stochastic_depth, name: branch, if: $residual, p: $drop_path}
      - {op: add, in: [branch, x], if: $residual}
