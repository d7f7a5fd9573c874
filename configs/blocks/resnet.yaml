# The residual units of He et al.'s ResNets, for `include`. Nodes are named as torchvision and timm name
# their modules, so those libraries' weights load as they are, and weights trained here load there.

x-conv: &conv {op: conv2d, bias: false, init: kaiming_normal} # batch norm supplies the offset

blocks:
  # Two 3×3 convolutions: ResNet-18 and ResNet-34.
  basic:
    args: {channels: null, stride: 1}
    net:
      - {<<: *conv, name: conv1, out_channels: $channels, kernel_size: 3, padding: 1, stride: $stride}
      - {op: batch_norm, name: bn1}
      - relu
      - {<<: *conv, name: conv2, out_channels: $channels, kernel_size: 3, padding: 1}
      - {op: batch_norm, name: bn2}
      - {op: shortcut, name: downsample, in: x, if: $stride > 1, channels: $channels, stride: $stride}
      - {op: add, in: [bn2, downsample]}
      - relu

  # A 3×3 convolution at a quarter of the unit's channels, between two 1×1: ResNet-50 and deeper. Wide
  # ResNets have more `inner` channels, and ResNeXt also has `groups`.
  bottleneck:
    args: {channels: null, stride: 1, widens: false, inner: $channels // 4, groups: 1}
    net:
      - {<<: *conv, name: conv1, out_channels: $inner, kernel_size: 1}
      - {op: batch_norm, name: bn1}
      - relu
      - {<<: *conv, name: conv2, out_channels: $inner, kernel_size: 3, padding: 1, stride: $stride, groups: $groups}
      - {op: batch_norm, name: bn2}
      - relu
      - {<<: *conv, name: conv3, out_channels: $channels, kernel_size: 1}
      - {op: batch_norm, name: bn3}
      - {op: shortcut, name: downsample, in: x, if: $widens, channels: $channels, stride: $stride}
      - {op: add, in: [bn3, downsample]}
      - relu

  # Brings a unit's input to the shape of its result. PyTorch numbers the parts of a Sequential.
  shortcut:
    args: {channels: null, stride: null}
    net:
      - {<<: *conv, name: "0", out_channels: $channels, kernel_size: 1, stride: $stride}
      - {op: batch_norm, name: "1"}
