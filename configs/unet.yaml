# A small U-Net that segments Fashion-MNIST: for each pixel, which kind of clothing covers it, if any. The way
# down sees what the garment is, and the skip connections keep where its edges are.
#
#   dfrun train configs/unet.yaml --out runs/unet
#   dfrun predict runs/unet --to masks.npy                [pictures, classes, height, width]
#
# For folders of pictures and masks, `dfrun init images --masks` writes such a net (docs/segmentation.md).
# This data has no masks, so the end of the net makes them. For masks in arrays, replace the input `label` by
# `mask: {shape: [28, 28], classes: N}`, give `logits` N channels, add `include: dice_loss`, and replace all
# after `masks` by
#
#   - {op: dice_loss, in: [logits, mask], dim: 1, cross_entropy: 1}

vars:
  dir: /usr/share/datasets/fashion-mnist
  width: 16 # channels at the full size; each level down doubles them

inputs:
  image: {shape: [1, 28, 28], scale: 1/255} # both sides must halve evenly at each level
  label: {classes: 10}

data:
  train:
    arrays:
      image: $dir/train-images-idx3-ubyte.gz
      label: $dir/train-labels-idx1-ubyte.gz
  eval:
    arrays:
      image: $dir/t10k-images-idx3-ubyte.gz
      label: $dir/t10k-labels-idx1-ubyte.gz

blocks:
  convolve:
    args: {channels: null}
    net:
      - {op: conv2d, name: conv, out_channels: $channels, kernel_size: 3, padding: 1, bias: false}
      - {op: batch_norm, name: norm} # for batches of a few large pictures, try group_norm
      - relu

  down:
    args: {channels: null}
    net:
      - {op: max_pool2d, kernel_size: 2}
      - {op: convolve, name: convs, repeat: 2, channels: $channels}

  up:
    args: {channels: null}
    inputs: [x, skip] # a block may take several
    net:
      - {op: conv_transpose2d, name: grow, out_channels: $channels, kernel_size: 2, stride: 2}
      - {op: concat, in: [skip, grow]}
      - {op: convolve, name: convs, repeat: 2, channels: $channels}

net:
  - {op: convolve, name: stem, repeat: 2, channels: $width} # [16, 28, 28]
  - {op: down, name: down1, channels: 2 * $width} # [32, 14, 14]
  - {op: down, name: down2, channels: 4 * $width} # [64, 7, 7]
  - {op: up, name: up1, in: [down2, down1], channels: 2 * $width}
  - {op: up, name: up2, in: [up1, stem], channels: $width}
  - {op: conv2d, name: logits, out_channels: 1 + $label.classes, kernel_size: 1} # the background is class 0
  - {op: softmax, name: masks, dim: 1}
  # The true masks: a dark pixel is background, and a bright one has the picture's class.
  - {op: one_hot, in: label}
  - {op: reshape, name: kind, shape: [-1, 1, 1]}
  - {op: formula, name: background, value: image < 0.1}
  - {op: formula, name: garment, value: kind and not background}
  - {op: concat, name: truth, in: [background, garment]}
  # A second input weighs the elements of a mean. These are the cross-entropy of each pixel, and the share of
  # the garments' pixels whose class gets more than half of the probability.
  - {op: log_softmax, name: log_p, in: logits, dim: 1}
  - {op: formula, name: surprise, value: -log_p}
  - {op: mean_loss, in: [surprise, truth]}
  - {op: formula, name: is_found, value: masks > 0.5}
  - {op: formula, name: foreground, value: truth and not background}
  - {op: mean_metric, name: recall, in: [is_found, foreground]}

outputs: masks

train:
  batch_size: 32
  epochs: 1
  optimizer: {type: adamw, lr: 5e-3}
  schedule: {type: cosine, warmup_steps: 50}
  no_decay: ["*.norm", "*.bias"]
