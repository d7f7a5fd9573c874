# A small GPT that reads and writes bytes, so it takes any text and needs no tokenizer.
#
#   dfrun train configs/gpt.yaml --set text=plays.txt --out runs/plays
#   dfrun generate runs/plays --prompt 'ROMEO:' --length 400 --temperature 0.8

include: gpt # blocks that come with dfrun: see blocks/gpt.yaml

vars:
  text: /usr/share/common-licenses/GPL-3 # at hand on Debian, but short enough to be learned by heart
  context: 64 # how many bytes the net can look back
  width: 128
  layers: 4
  heads: 4
  dropout: 0 # try 0.1 if the evaluation's loss rises while the training's falls

inputs:
  bytes: {shape: [$context], classes: 256}
  next: {shape: [$context], classes: 256} # the same window, one byte later

data:
  train: {text: $text}
  eval: {holdout: 0.1} # the end of the text

net:
  - {op: embedding, name: wte, embedding_dim: $width, init: {normal: 0.02}}
  - {op: positional_embedding, name: wpe, init: {normal: 0.02}}
  - {op: gpt_layer, name: h, repeat: $layers, width: $width, heads: $heads, dropout: $dropout}
  - {op: layer_norm, name: ln_f}
  - {op: linear, name: lm_head, out_features: $next.classes, bias: false, share: wte} # the same table
  - {op: cross_entropy, in: [lm_head, next]}

train:
  batch_size: 16
  steps: 2000
  eval_every: 500
  optimizer: {type: adamw, lr: 2e-3, betas: [0.9, 0.99], weight_decay: 0.1}
  schedule: {type: cosine, warmup_steps: 100, min_lr: 1e-4}
  no_decay: ["*.bias", "*ln_*"]
  clip_grad_norm: 1
