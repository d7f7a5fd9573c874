inputs:
  x: {shape: [5], classes: 7}
  y: {shape: [5], classes: 7}
data: {train: {synthetic: 4}}
net:
  - {op: embedding, in: x, embedding_dim: 4}
  - positional_embedding
  - {op: layer_norm, name: n}
  - {op: attention, in: [n, n, n], num_heads: 2, causal: true}
  - {op: linear, out_features: 8}
  - gelu
  - {op: dropout, p: 0.1}
  - {op: linear, name: logits, out_features: 7}
  - {op: cross_entropy, in: [logits, y], dim: -1, ignore_index: 0}
train: {batch_size: 2, optimizer: {type: adamw}}
