# Huang et al.'s stochastic depth, for `include`: timm's DropPath, and torchvision's StochasticDepth by rows. In
# training it zeroes a whole sample with probability `p`, and scales the others to keep the mean. It goes at the
# end of a residual branch.
#
#   - {op: stochastic_depth, p: 0.1}                    on [C, H, W]
#   - {op: stochastic_depth, p: 0.1, shape: [1, 1]}     on [T, D]

blocks:
  stochastic_depth:
    args: {p: null, shape: [1, 1, 1]} # a 1 for each dimension of a sample
    net:
      - {op: dropout, if: $p < 0 or $p > 1, p: $p} # only to refuse a p that is no probability
      - {op: noise, name: draw, if: $p > 0, distribution: uniform, shape: $shape}
      - {op: formula, if: $p > 0, value: (x / (1 - $p) if draw >= $p else 0) if training else x}
