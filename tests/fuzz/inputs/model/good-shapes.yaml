inputs: {x: {shape: [4, 5, 6]}, y: {shape: [2]}}
net:
  - {op: conv2d, in: x, out_channels: 4, kernel_size: [3, 2], stride: [1, 2], dilation: 1, groups: 2}
  - {op: avg_pool2d, kernel_size: 2, stride: 1, padding: 1}
  - {op: transpose, dims: [1, 3]}
  - {op: reshape, name: r, shape: [4, 4, -1]}
  - {op: matmul, in: [r, r]}
  - {op: softmax, dim: 2}
  - rms_norm
  - {op: slice, dim: 1, start: 1, end: 3}
  - {op: sum, dim: [2, 3], name: s}
  - {op: parameter, name: p, shape: [1]}
  - {op: mul, name: m, in: [s, p]}
  - {op: mse_loss, in: [m, y]}
  - {op: bce_with_logits, in: [m, y]}
train: {batch_size: 3, precision: bf16}
