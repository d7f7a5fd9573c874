# The soft Dice loss of segmentation, for `include`. With p the softmax of the logits and t the one-hot target,
# it is the mean over samples and classes of 1 - (2 Σ p·t + smooth) / (Σ p + Σ t + smooth), so that a small
# region counts as much as a large one. Ignored positions are in none of the sums.
#
#   - {op: dice_loss, in: [logits, mask], dim: 1}                       logits of [classes, H, W]
#   - {op: dice_loss, in: [logits, mask], dim: 1, cross_entropy: 1}     the usual sum of the two

blocks:
  # `dim`, `ignore_index` and `weight` are those of cross_entropy.
  dice_loss:
    args:
      dim: -1
      ignore_index: -100
      weight: 1
      smooth: 1
      background: true # false leaves class 0 out of the mean
      cross_entropy: 0 # the weight of that loss, which is reported in any case, and checks the shapes
    inputs: [logits, target]
    net:
      - {op: cross_entropy, in: [logits, target], dim: $dim, ignore_index: $ignore_index, weight: $cross_entropy}
      # Both become [classes, positions].
      - {op: one_hot, in: target, dim: $dim, ignore_index: $ignore_index}
      - {op: transpose, dims: [1, $dim]}
      - {op: flatten, name: truth, start_dim: 2}
      - {op: transpose, in: logits, dims: [1, $dim]}
      - {op: flatten, start_dim: 2}
      - {op: softmax, name: p, dim: 1}
      - {op: sum, name: counts, in: truth, dim: 1, keepdim: true} # 0 where the label is ignored, else 1
      - {op: formula, value: p * truth}
      - {op: sum, name: overlap, dim: 2}
      - {op: formula, value: p * counts + truth}
      - {op: sum, name: total, dim: 2}
      - {op: formula, value: 1 - (2 * overlap + $smooth) / (total + $smooth) if total > 0 else 0}
      - {op: slice, if: not $background, start: 1}
      - {op: mean_loss, name: mean, weight: $weight}
