inputs: {x: {shape: [3]}, y: {classes: 2}}
data: {train: {synthetic: 16}}
net:
  - {op: linear, out_features: 2}
  - {op: dropout, name: logits}
  - {op: cross_entropy, in: [logits, y]}
train: {batch_size: 8, microbatches: 8, ema: 0.9, lr_scale: {"*": 0.5}}
