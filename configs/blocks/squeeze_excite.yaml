# Hu et al.'s squeeze-and-excite, for `include`: the means of the channels of [C, H, W] decide how much of each
# passes. Names are those of torchvision's SqueezeExcitation and timm's SEModule.
#
#   - {op: squeeze_excite, name: se, channels: 64, squeezed: 16}

blocks:
  squeeze_excite:
    args:
      channels: null # of the input
      squeezed: max($channels // 16, 1)
      activation: relu
      gate: sigmoid
      names: [fc1, fc2] # of its two layers
    net:
      - {op: mean, dim: [2, 3], keepdim: true}
      - {op: conv2d, name: "$names[0]", out_channels: $squeezed, kernel_size: 1}
      - $activation
      - {op: conv2d, name: "$names[1]", out_channels: $channels, kernel_size: 1}
      - {op: $gate, name: share}
      - {op: mul, in: [x, share]}
