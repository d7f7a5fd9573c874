# DistilBERT, for `include`, with the names of Hugging Face's DistilBertModel. Beside BERT it has no token types,
# no pooler, and no dropout after its attention.
#
#   - {op: distilbert_model, name: distilbert, in: [tokens, segments], context: 128, vocabulary: 30522,
#      layers: 6, width: 768, hidden: 3072, heads: 12}

include: [activations, pooling]

x-dense: &dense {op: linear, init: {normal: 0.02}}
x-norm: &norm {op: layer_norm, eps: 1e-12}
x-dropout: &dropout {op: dropout, if: $dropout > 0, p: $dropout}

x-arguments: &arguments {width: null, hidden: null, heads: null, activation: gelu, dropout: 0}

blocks:
  # From [context] tokens to [context, width]. `segments` is the attention mask.
  distilbert_model:
    args: {<<: *arguments, context: null, vocabulary: null, layers: null, max_positions: 512}
    inputs: [tokens, segments]
    requires:
      - that: $context <= $max_positions
        else: this model has learned $max_positions positions; lower `context` from $context to that or less
    net:
      - {op: embedding, name: embeddings.word_embeddings, num_embeddings: $vocabulary, embedding_dim: $width,
         init: {normal: 0.02}}
      - {op: positional_embedding, name: embeddings.position_embeddings, max_length: $max_positions,
         init: {normal: 0.02}}
      - {<<: *norm, name: embeddings.LayerNorm}
      - {<<: *dropout, name: embedded}
      - {op: distilbert_layer, name: transformer.layer, in: [embedded, segments], repeat: $layers, width: $width,
         hidden: $hidden, heads: $heads, activation: $activation, dropout: $dropout}

  distilbert_layer:
    args: *arguments
    optional_inputs: [segments]
    net:
      - {<<: *dense, name: attention.q_lin, out_features: $width}
      - {<<: *dense, name: attention.k_lin, in: x, out_features: $width}
      - {<<: *dense, name: attention.v_lin, in: x, out_features: $width}
      - {op: attention, in: [attention.q_lin, attention.k_lin, attention.v_lin, segments], num_heads: $heads}
      - {<<: *dense, name: attention.out_lin, out_features: $width}
      - {op: add, in: [attention.out_lin, x]}
      - {<<: *norm, name: sa_layer_norm}

      - {<<: *dense, name: ffn.lin1, out_features: $hidden}
      - $activation
      - {<<: *dense, name: ffn.lin2, out_features: $width}
      - {<<: *dropout, name: transformed}
      - {op: add, in: [transformed, sa_layer_norm]}
      - {<<: *norm, name: output_layer_norm}
