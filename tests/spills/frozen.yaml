# A frozen table, for the kernels that read weights of 16 bits. `check` writes its file.
inputs: {ids: {shape: [8], classes: 64}}
data: {train: {synthetic: 8}}
net:
  - {op: embedding, name: table, in: ids, embedding_dim: 64}
  - {op: linear, name: head, out_features: 64, bias: false, share: table}
  - {op: cross_entropy, in: [head, ids]}
train: {batch_size: 8, lora: {rank: 8, targets: [head]}}
