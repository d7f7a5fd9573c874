# The small pipeline that pipeline.svg shows. From the repository's root:
#
#   dfrun train docs/pipeline.yaml --dump-graph --graph-format dot | dot -Tsvg >docs/pipeline.svg
inputs:
  x: {shape: [8]}
  y: {shape: [8]}
net:
  - {op: linear, name: A, in: x, out_features: 8, bias: false}
  - {op: linear, name: B, out_features: 8, bias: false}
  - {op: mse_loss, name: error, in: [B, y]}
train:
  batch_size: 4
  microbatches: 2
  optimizer: {type: sgd, lr: 0.1}
placement:
  devices: [0/cpu, 1/cpu]
  strategy: pipeline
