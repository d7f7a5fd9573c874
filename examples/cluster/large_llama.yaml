# A Llama of 8 billion parameters, or of 70 billion, for planning. From the repository's root:
#
#   dfrun check examples/cluster/large_llama.yaml --no-data --cluster examples/cluster/large_gpus.yaml --ranks 1
#   dfrun check examples/cluster/large_llama.yaml --no-data --cluster examples/cluster/large_gpus.yaml \
#       --set width=8192 --set layers=80 --batch-size 1024

include: llama

vars:
  context: 4096
  vocabulary: 128256
  width: 4096
  layers: 32

inputs:
  tokens: {shape: [$context], classes: $vocabulary}
  next: {shape: [$context], classes: $vocabulary}

data:
  train: {synthetic: 100_000}

net:
  - op: llama_model
    name: model
    in: tokens
    context: $context
    vocabulary: $vocabulary
    layers: $layers
    width: $width
    hidden: 7 * $width // 2
    heads: $width // 128
    kv_heads: 8
  - {op: linear, name: lm_head, out_features: $vocabulary, bias: false}
  - {op: cross_entropy, in: [lm_head, next]}

train:
  batch_size: 128
  steps: 1000
  optimizer: {type: adamw, lr: 3e-4}
  clip_grad_norm: 1
  precision: bf16
