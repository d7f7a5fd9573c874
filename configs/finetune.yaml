# Your own pictures, learned by a new head on a pretrained ResNet-18 whose trunk stays as it is. A few dozen
# pictures for each class often suffice. docs/pretrained.md says where the weights come from, and how
# `dfrun init images --from` writes such a model for other nets too.
#
#   dfrun train configs/finetune.yaml --set dir=photos --init model.safetensors --reinit fc --out runs/photos
#   dfrun predict runs/photos --data new-photos/
#
# To let the last stage adapt too, go on from that run, gently:
#
#   dfrun train configs/finetune.yaml --set dir=photos --init runs/photos --set train.optimizer.lr=1e-4 \
#       --set 'train.freeze=[conv1, bn1, layer1, layer2, layer3]'

include: resnet # blocks that come with dfrun: see blocks/resnet.yaml

vars:
  dir: ~/photos # a folder of pictures for each class
  size: 224

inputs:
  image:
    shape: [3, $size, $size]
    resize: $size * 8 // 7
    scale: 1/255
    mean: [0.485, 0.456, 0.406] # what the trunk was trained on, not what your pictures have
    std: [0.229, 0.224, 0.225]
    augment: {hflip: true}
  label: {classes: auto} # the folders' names, which are kept with the weights

data:
  train: {images: $dir}
  eval: {holdout: 0.2}

net:
  - {op: conv2d, name: conv1, out_channels: 64, kernel_size: 7, stride: 2, padding: 3, bias: false}
  - {op: batch_norm, name: bn1}
  - relu
  - {op: max_pool2d, kernel_size: 3, stride: 2, padding: 1}
  - {op: basic, name: layer1, repeat: 2, channels: 64}
  - {op: basic, name: layer2, repeat: 2, channels: 128, stride: 2 if $i == 0 else 1}
  - {op: basic, name: layer3, repeat: 2, channels: 256, stride: 2 if $i == 0 else 1}
  - {op: basic, name: layer4, repeat: 2, channels: 512, stride: 2 if $i == 0 else 1}
  - {op: global_avg_pool, name: features}
  # The published file has an `fc` for ImageNet's 1,000 classes; --reinit fc passes it over.
  - {op: linear, name: fc, out_features: $label.classes}
  - {op: cross_entropy, in: [fc, label]}
  - {op: accuracy, in: [fc, label]}

train:
  batch_size: 16
  epochs: 5
  optimizer: {type: adamw, lr: 1e-2}
  schedule: {type: cosine}
  # Frozen layers cost no backward pass, and their batch norms keep ImageNet's statistics.
  freeze: [conv1, bn1, "layer*"]
