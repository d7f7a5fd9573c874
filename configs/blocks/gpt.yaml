# A layer of GPT-2, for `include`, with the names and layouts of the weights that Hugging Face publishes.

# GPT-2 stores these weights as [in, out], the other way round from PyTorch's Linear.
x-projection: &projection {op: linear, transposed: true, init: {normal: 0.02}}

blocks:
  gpt_layer:
    args: {width: null, heads: null, dropout: 0}
    net:
      - {op: layer_norm, name: ln_1}
      - {op: gpt_attention, name: attn, width: $width, heads: $heads, dropout: $dropout}
      - {op: add, name: attended, in: [x, attn]}
      - {op: layer_norm, name: ln_2}
      - {op: gpt_mlp, name: mlp, width: $width, dropout: $dropout}
      - {op: add, in: [attended, mlp]}

  gpt_attention:
    args: {width: null, heads: null, dropout: null}
    net:
      - {<<: *projection, name: c_attn, out_features: 3 * $width} # queries, keys and values, side by side
      - {op: attention, num_heads: $heads, causal: true}
      - {<<: *projection, name: c_proj, out_features: $width}
      - {op: dropout, if: $dropout > 0, p: $dropout}

  gpt_mlp:
    args: {width: null, dropout: null}
    net:
      - {<<: *projection, name: c_fc, out_features: 4 * $width}
      - {op: gelu, approximate: tanh}
      - {<<: *projection, name: c_proj, out_features: $width}
      - {op: dropout, if: $dropout > 0, p: $dropout}
