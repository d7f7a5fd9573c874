# Written by dfrun: the model as it was run.
dfrun: 1
name: "shops"
inputs:
  x: {columns: [staff, area], standardize: true}
  sales: {standardize: true}
data:
  train:
    csv: "../shops.csv"
  eval:
    holdout: 0.25
net:
- {op: linear, name: hidden, out_features: 4}
- tanh
- {op: linear, name: guess, out_features: 1}
- {op: mse_loss, in: [guess, sales]}
train: {batch_size: 10, epochs: 4, optimizer: {lr: 0.05}}
placement:
  devices: cpu:0
  strategy: auto
