# Each STAGE.txt beside this file is what `dfrun train model.yaml --dump-graph=STAGE` prints for it.
inputs:
  x: {shape: [16]}
  y: {shape: [1]}
net:
  # Two devices of rank 0 split these rows, so they must add up their gradients.
  - {op: linear, name: hidden, in: x, out_features: 8, bias: false, device: [0/cpu:0, 0/cpu:1]}
  # No loss needs this one.
  - {op: tanh, name: unused}
  # Another rank takes all rows from here on.
  - {op: linear, name: head, in: hidden, out_features: 1, bias: false, device: 1/cpu:0}
  - {op: mse_loss, name: error, in: [head, y]}
train:
  batch_size: 3
  optimizer: {type: sgd, lr: 0.1}
