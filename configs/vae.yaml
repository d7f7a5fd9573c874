# A variational autoencoder for Fashion-MNIST. It shows `noise`, `formula`, and a loss of your own.
#
#   dfrun train configs/vae.yaml --out runs/vae
#   dfrun predict runs/vae --to pictures.npy              each picture, encoded and decoded
#   dfrun predict runs/vae --output mu --to codes.npy     its code

vars:
  dir: /usr/share/datasets/fashion-mnist
  hidden: 400
  latent: 16 # numbers in a code
  beta: 1 # more keeps the codes nearer to a standard normal, and blurs the pictures

inputs:
  image: {shape: [28, 28], scale: 1/255} # from 0 to 1, so that a pixel can be a probability

data:
  train: {arrays: {image: $dir/train-images-idx3-ubyte.gz}}
  eval: {arrays: {image: $dir/t10k-images-idx3-ubyte.gz}}

net:
  - flatten
  - {op: linear, name: encoder, out_features: $hidden}
  - {op: relu, name: features}
  - {op: linear, name: mu, out_features: $latent}
  - {op: linear, name: log_var, in: features, out_features: $latent}
  # The reparameterization trick. Outside training the noise is 0, so the code is mu.
  - noise
  - {op: formula, name: z, value: mu + exp(0.5 * log_var) * noise} # a bare name is an earlier node
  - {op: linear, name: decoder, out_features: $hidden}
  - relu
  - {op: linear, name: pixels, out_features: 28 * 28}
  - {op: reshape, name: logits, shape: [28, 28]}
  - {op: sigmoid, name: picture}
  # Each loss is a mean. Its weight makes it a picture's sum, so `loss` in training is the negative ELBO in nats.
  - {op: bce_with_logits, name: reconstruction, in: [logits, image], weight: 28 * 28}
  - {op: formula, value: 0.5 * (mu ** 2 + expm1(log_var) - log_var)}
  - {op: mean_loss, name: kl, weight: $beta * $latent}

outputs: picture

train:
  batch_size: 128
  epochs: 10
  optimizer: {type: adam, lr: 2e-3}
  schedule: {type: cosine}
