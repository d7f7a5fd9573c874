# GPT-2, with 124 million parameters. Hugging Face's openai-community/gpt2 loads as it is. Its tokens come
# from its own tokenizer, so ids go in and come out; docs/generate.md shows how to make and read them. For
# a model that reads and writes text, use `dfrun init text --from openai-community/gpt2`.
#
#   dfrun generate configs/gpt2.yaml --weights model.safetensors --prompt-ids 15496,11 --length 20 --top-k 40
#   dfrun train configs/gpt2.yaml --init model.safetensors --set tokens=book.npy
#   dfrun train configs/gpt2.yaml --init model.safetensors --set tokens=book.npy --ranks 2 --strategy pipeline

include: gpt # blocks that come with dfrun: see blocks/gpt.yaml

vars:
  tokens: tokens.npy # one long sequence of ids
  context: 256 # tokens in a window, up to 1024
  width: 768
  layers: 12
  heads: 12
  dropout: 0

inputs:
  ids: {shape: [$context], classes: 50257}
  next: {shape: [$context], classes: 50257} # the same window, one token later

data:
  train: {tokens: $tokens}
  eval: {holdout: 0.05} # the end of the sequence

net:
  - {op: embedding, name: wte, embedding_dim: $width, init: {normal: 0.02}}
  - {op: positional_embedding, name: wpe, max_length: 1024, init: {normal: 0.01}}
  - {op: gpt_layer, name: h, repeat: $layers, width: $width, heads: $heads, dropout: $dropout}
  - {op: layer_norm, name: ln_f}
  - {op: linear, name: lm_head, out_features: $next.classes, bias: false, share: wte} # the same table
  - {op: cross_entropy, in: [lm_head, next]}

# For fine-tuning.
train:
  batch_size: 4
  microbatches: 4 # one window's logits at a time: 49 MiB, where the batch's would be four times that
  steps: 500
  optimizer: {type: adamw, lr: 5e-5, weight_decay: 0.01}
  schedule: {type: cosine, warmup_steps: 20}
  no_decay: ["*.bias", "*ln_*"]
  clip_grad_norm: 1
