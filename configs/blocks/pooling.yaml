# Ways from a sequence of [T, D] to one vector of [D], for `include`: the poolings of sentence-transformers.
#
#   - {op: mean_of_tokens, in: [bert, segments]}
#   - {op: unit_length, name: embedding}

blocks:
  first_token: # an encoder's [CLS]
    net:
      - {op: slice, end: 1}
      - flatten

  # These two leave out the padding, whose segment is 0.
  mean_of_tokens:
    inputs: [x, segments]
    net:
      - {op: reshape, name: segment, in: segments, shape: [-1, 1]}
      - {op: formula, name: is_token, value: segment > 0}
      - {op: sum, name: count, dim: 1}
      - {op: formula, value: x if is_token else 0}
      - {op: sum, name: total, dim: 1}
      - {op: formula, value: "total / max(count, 1)"}

  max_of_tokens:
    inputs: [x, segments]
    net:
      - {op: reshape, name: segment, in: segments, shape: [-1, 1]}
      - {op: formula, value: x if segment > 0 else -1e9}
      - {op: max, dim: 1}

  # The dot product of two such vectors is their cosine.
  unit_length:
    net:
      - {op: formula, value: x * x}
      - {op: sum, name: squares, dim: -1, keepdim: true}
      - {op: formula, value: "x * rsqrt(max(squares, 1e-24))"}
