# GPT-2, for `include`, with the names and layouts of the weights that Hugging Face publishes.
#
#   - {op: gpt_model, name: transformer, in: [tokens, segments, positions], context: 256, vocabulary: 50257,
#      layers: 12, width: 768, heads: 12}
#   - {op: linear, name: lm_head, out_features: 50257, bias: false, share: transformer.wte}

include: activations

# GPT-2 stores these weights as [in, out], the other way round from PyTorch's Linear.
x-projection: &projection {op: linear, transposed: true, init: {normal: 0.02}}

x-arguments: &arguments {width: null, heads: null, hidden: 4 * $width, eps: 1e-5, dropout: 0}

blocks:
  # From [context] tokens to [context, width].
  gpt_model:
    args: {<<: *arguments, activation: gelu_tanh, context: null, vocabulary: null, layers: null,
           max_positions: 1024, embedding_dropout: 0}
    inputs: [tokens, segments, positions]
    requires:
      - that: $context <= $max_positions
        else: this model has learned $max_positions positions; lower `context` from $context to that or less
    net:
      - {op: embedding, name: wte, num_embeddings: $vocabulary, embedding_dim: $width, init: {normal: 0.02}}
      - {op: embedding, name: wpe, in: positions, num_embeddings: $max_positions, embedding_dim: $width,
         init: {normal: 0.01}}
      - {op: add, in: [wte, wpe]}
      - {op: dropout, name: drop, if: $embedding_dropout > 0, p: $embedding_dropout}
      - {op: gpt_layer, name: h, in: [drop, segments], repeat: $layers, width: $width, heads: $heads,
         hidden: $hidden, eps: $eps, activation: $activation, dropout: $dropout}
      - {op: layer_norm, name: ln_f, eps: $eps}

  gpt_layer:
    args: {<<: *arguments, activation: {op: gelu, approximate: tanh}}
    optional_inputs: [segments]
    net:
      - {op: layer_norm, name: ln_1, eps: $eps}
      - {op: gpt_attention, name: attn, in: [ln_1, segments], width: $width, heads: $heads, dropout: $dropout}
      - {op: add, name: attended, in: [x, attn]}
      - {op: layer_norm, name: ln_2, eps: $eps}
      - {op: gpt_mlp, name: mlp, width: $width, hidden: $hidden, activation: $activation, dropout: $dropout}
      - {op: add, in: [attended, mlp]}

  gpt_attention:
    args: {width: null, heads: null, dropout: null}
    optional_inputs: [segments]
    net:
      - {<<: *projection, name: c_attn, out_features: 3 * $width} # queries, keys and values, side by side
      - {op: attention, in: [c_attn, segments], num_heads: $heads, causal: true}
      - {<<: *projection, name: c_proj, out_features: $width}
      - {op: dropout, if: $dropout > 0, p: $dropout}

  gpt_mlp:
    args: {width: null, hidden: 4 * $width, activation: {op: gelu, approximate: tanh}, dropout: null}
    net:
      - {<<: *projection, name: c_fc, out_features: $hidden}
      - $activation
      - {<<: *projection, name: c_proj, out_features: $width}
      - {op: dropout, if: $dropout > 0, p: $dropout}
