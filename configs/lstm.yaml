# An LSTM that reads and writes bytes, as gpt.yaml does with attention. Its state starts from zero in each window.
#
#   dfrun train configs/lstm.yaml --set text=plays.txt --out runs/plays
#   dfrun generate runs/plays --prompt 'ROMEO:' --length 400 --temperature 0.8
#   dfrun train configs/lstm.yaml --set net.rnn.op=gru

vars:
  text: /usr/share/common-licenses/GPL-3 # at hand on Debian, but short enough to be learned by heart
  context: 64 # how many bytes the net can look back
  hidden: 256
  layers: 2
  dropout: 0.1

inputs:
  bytes: {shape: [$context], classes: 256}
  next: {shape: [$context], classes: 256} # the same window, one byte later

data:
  train: {text: $text}
  eval: {holdout: 0.1} # the end of the text

net:
  - {op: embedding, name: embed, embedding_dim: 64}
  # Gives every step's output: [context, hidden]. For one answer to a whole sequence, read its final state,
  # rnn.h_n.
  - {op: lstm, name: rnn, hidden_size: $hidden, num_layers: $layers}
  - {op: dropout, p: $dropout}
  - {op: linear, name: head, out_features: $next.classes}
  - {op: cross_entropy, in: [head, next]}

train:
  batch_size: 16
  steps: 2000
  eval_every: 500
  optimizer: {type: adamw, lr: 5e-3}
  schedule: {type: cosine, warmup_steps: 50, min_lr: 1e-4}
  clip_grad_norm: 1 # a recurrent net's gradient can explode
