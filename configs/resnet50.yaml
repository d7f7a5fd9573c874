# ResNet-50, with the parameter names of torchvision and timm. Their safetensors files load as they are;
# see docs/pretrained.md.
#
#   dfrun predict configs/resnet50.yaml --weights model.safetensors --data photos/
#   dfrun train configs/resnet50.yaml --set dir=/data/imagenet
#   dfrun check configs/resnet50.yaml --no-data --set 'units=[3, 4, 23, 3]'      ResNet-101

include: resnet # blocks that come with dfrun: see blocks/resnet.yaml

vars:
  dir: ~/imagenet # holds train/ and val/, each with a folder of pictures for each class
  classes: 1000
  size: 224
  units: [3, 4, 6, 3] # in each of the four stages

inputs:
  image:
    shape: [3, $size, $size]
    resize: $size * 8 // 7 # the shorter side, before the centre is cut out
    scale: 1/255
    mean: [0.485, 0.456, 0.406] # ImageNet's, which published weights expect
    std: [0.229, 0.224, 0.225]
    augment: {random_resized_crop: true, hflip: true}
  label: {classes: $classes}

data:
  train: {images: $dir/train}
  eval: {images: $dir/val}

# A stage's first unit adds channels, and halves the height and the width.
x-stage: &stage {op: bottleneck, widens: $i == 0, stride: 2 if $i == 0 else 1}

net:
  - {op: conv2d, name: conv1, out_channels: 64, kernel_size: 7, stride: 2, padding: 3, bias: false}
  - {op: batch_norm, name: bn1}
  - relu
  - {op: max_pool2d, kernel_size: 3, stride: 2, padding: 1}
  - {<<: *stage, name: layer1, repeat: "$units[0]", channels: 256, stride: 1}
  - {<<: *stage, name: layer2, repeat: "$units[1]", channels: 512}
  - {<<: *stage, name: layer3, repeat: "$units[2]", channels: 1024}
  - {<<: *stage, name: layer4, repeat: "$units[3]", channels: 2048}
  - {op: global_avg_pool, name: features} # --output features gives each picture's embedding
  - {op: linear, name: fc, out_features: $classes}
  - {op: cross_entropy, in: [fc, label]}
  - {op: accuracy, in: [fc, label]}

train:
  batch_size: 32
  epochs: 90
  optimizer: {type: sgd, lr: 0.0125, momentum: 0.9, weight_decay: 1e-4} # 0.1 for each 256 pictures
  schedule: {type: cosine}
