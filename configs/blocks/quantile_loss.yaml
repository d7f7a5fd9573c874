# The quantile or pinball loss, for `include`. Its best prediction has the share `q` of the targets below it,
# with q between 0 and 1. For an interval, give each end a head of its own, and list them under `outputs`:
#
#   - {op: quantile_loss, name: low_loss, in: [low, price], q: 0.1}
#   - {op: quantile_loss, name: high_loss, in: [high, price], q: 0.9}

blocks:
  quantile_loss:
    args: {q: null, weight: 1}
    inputs: [prediction, target]
    net:
      - {op: dropout, if: $q < 0 or $q > 1, p: $q} # only to refuse a q that is no share
      # Only reported. It checks the shapes, and has `predict` answer in the target's own units.
      - {op: l1_loss, in: [prediction, target], weight: 0}
      - {op: reshape, name: guess, in: prediction, shape: -1}
      - {op: reshape, name: truth, in: target, shape: -1}
      - {op: formula, name: is_covered, value: truth <= guess}
      - {op: mean_metric, name: coverage} # should come near q
      - {op: formula, name: terms, value: (truth - guess) * ($q - is_covered)}
      - {op: mean_loss, name: mean, weight: $weight}
