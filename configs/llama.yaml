# A small Llama that reads and writes bytes. Beside gpt.yaml it has RMS norms, rotary positions, grouped-query
# attention and a gated MLP. Its parameters have the names of Hugging Face's LlamaForCausalLM.
#
#   dfrun train configs/llama.yaml --set text=plays.txt --out runs/plays
#   dfrun generate runs/plays --prompt 'ROMEO:' --length 400 --temperature 0.8

include: llama # blocks that come with dfrun: see blocks/llama.yaml

vars:
  text: /usr/share/common-licenses/GPL-3 # at hand on Debian, but short enough to be learned by heart
  context: 64 # how many bytes the net can look back
  width: 128
  hidden: 3 * $width
  layers: 4
  heads: 4
  kv_heads: 2 # each serves heads / kv_heads query heads

inputs:
  bytes: {shape: [$context], classes: 256}
  next: {shape: [$context], classes: 256} # the same window, one byte later

data:
  train: {text: $text}
  eval: {holdout: 0.1} # the end of the text

net:
  - {op: embedding, name: model.embed_tokens, embedding_dim: $width, init: {normal: 0.02}}
  - op: llama_layer
    name: model.layers
    repeat: $layers
    width: $width
    hidden: $hidden
    heads: $heads
    kv_heads: $kv_heads
  - {op: rms_norm, name: model.norm}
  - {op: linear, name: lm_head, out_features: $next.classes, bias: false, share: model.embed_tokens}
  - {op: cross_entropy, in: [lm_head, next]}

train:
  batch_size: 16
  steps: 2000
  eval_every: 500
  optimizer: {type: adamw, lr: 2e-3, betas: [0.9, 0.99], weight_decay: 0.1}
  schedule: {type: cosine, warmup_steps: 100, min_lr: 1e-4}
  no_decay: ["*norm"]
  clip_grad_norm: 1
