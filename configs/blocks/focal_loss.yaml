# Lin et al.'s focal loss, for `include`: cross-entropy times (1 - p) ** gamma, where p is the probability of
# the right answer, so that what is already right counts for little.
#
#   - {op: focal_loss, in: [logits, label]}
#   - {op: focal_loss, in: [logits, mask], dim: 1, ignore_index: 255}     for each pixel of [classes, H, W]
#
# Each block also reports the plain loss, with a weight of 0. That checks the shapes, and has `predict` read
# the logits as classes.

blocks:
  # One class is right. `dim`, `ignore_index` and `weight` are those of cross_entropy.
  focal_loss:
    args: {gamma: 2, dim: -1, ignore_index: -100, weight: 1}
    inputs: [logits, target]
    net:
      - {op: cross_entropy, in: [logits, target], dim: $dim, ignore_index: $ignore_index, weight: 0}
      - {op: one_hot, name: truth, in: target, dim: $dim, ignore_index: $ignore_index}
      - {op: log_softmax, name: log_p, in: logits, dim: $dim}
      # At p = 1, a gamma under 1 has an infinite slope.
      - {op: formula, name: terms, value: -(-expm1(log_p)) ** $gamma * log_p if truth and log_p < 0 else 0}
      - {op: mean_loss, name: mean, in: [terms, truth], weight: $weight}

  # Each logit is a yes or no of its own, as under bce_with_logits: torchvision's sigmoid_focal_loss. A yes
  # weighs `alpha` and a no 1 - alpha; a negative alpha weighs both 1.
  sigmoid_focal_loss:
    args: {gamma: 2, alpha: 0.25, weight: 1}
    inputs: [logits, target]
    net:
      - {op: bce_with_logits, in: [logits, target], weight: 0}
      - {op: reshape, name: x, in: logits, shape: -1}
      - {op: reshape, name: y, in: target, shape: -1}
      - {op: formula, name: plain, value: y * softplus(-x) + (1 - y) * softplus(x)}
      - {op: formula, name: miss, value: y * sigmoid(-x) + (1 - y) * sigmoid(x)}
      - {op: formula, name: balance, value: y * $alpha + (1 - y) * (1 - $alpha) if $alpha >= 0 else 1}
      - {op: formula, name: terms, value: balance * miss ** $gamma * plain if miss > 0 else 0}
      - {op: mean_loss, name: mean, weight: $weight}
