dfrun: 1
name: "all of it"
include: [included.yaml]
vars: {width: 2 ** 3, deep: true, half: "max(1, $width // 2) if $deep and not false else 1"}
inputs:
  x: &numbers {shape: [4], scale: 1/255, std: 2}
  z: *numbers
  y: {classes: [a, b, c]}
data:
  train: {synthetic: 8}
  eval: {holdout: 0.25}
blocks:
  dense:
    args: {size: null, f: relu}
    net: [{op: linear, name: fc, out_features: $size + 1}, $f]
net:
  - {op: concat, in: [x, z]}
  - {op: dense, name: body, repeat: 2, size: $half * ($i + 1) % 5}
  - twice
  - {op: linear, name: logits, out_features: $y.classes, init: zeros}
  - {op: cross_entropy, in: [logits, y], weight: 0.5}
  - {op: accuracy, in: [logits, y]}
outputs: [logits]
train:
  batch_size: 4
  microbatches: 2
  freeze: [body.0.*]
  clip_grad_norm: 1
  schedule: {type: step, step_size: 2, gamma: 0.5}
  early_stopping: {metric: accuracy, patience: 2}
placement: {devices: [0/cpu, 1/cpu*2], strategy: pipeline, pin: {logits: [0/cpu:0, 0/cpu:1]}}
