# BERT, for `include`, with the names of Hugging Face's BertModel. MiniLM, E5 and BGE are BERTs too.
#
#   - {op: bert_model, name: bert, in: [tokens, segments, types], context: 128, vocabulary: 30522, layers: 12,
#      width: 768, hidden: 3072, heads: 12}
#   - {op: bert_pooler, name: bert.pooler, width: 768}
#   - {op: linear, name: classifier, out_features: $label.classes}

include: [activations, pooling]

x-dense: &dense {op: linear, init: {normal: 0.02}}
x-table: &table {op: embedding, embedding_dim: $width, init: {normal: 0.02}}
x-dropout: &dropout {op: dropout, if: $dropout > 0, p: $dropout}

x-arguments: &arguments {width: null, hidden: null, heads: null, eps: 1e-12, activation: gelu, dropout: 0}

blocks:
  # From [context] tokens to [context, width]. `segments` is the attention mask, and `types` tells apart the two
  # texts of a pair.
  bert_model:
    args: {<<: *arguments, context: null, vocabulary: null, layers: null, max_positions: 512, token_types: 2}
    inputs: [tokens, segments, types]
    requires:
      - that: $context <= $max_positions
        else: this model has learned $max_positions positions; lower `context` from $context to that or less
    net:
      - {<<: *table, name: embeddings.word_embeddings, num_embeddings: $vocabulary}
      - {<<: *table, name: embeddings.token_type_embeddings, in: types, num_embeddings: $token_types}
      - {op: add, in: [embeddings.word_embeddings, embeddings.token_type_embeddings]}
      - {op: positional_embedding, name: embeddings.position_embeddings, max_length: $max_positions,
         init: {normal: 0.02}}
      - {op: layer_norm, name: embeddings.LayerNorm, eps: $eps}
      - {<<: *dropout, name: embedded}
      - {op: bert_layer, name: encoder.layer, in: [embedded, segments], repeat: $layers, width: $width,
         hidden: $hidden, heads: $heads, eps: $eps, activation: $activation, dropout: $dropout}

  # Each norm comes after its residual sum.
  bert_layer:
    args: *arguments
    optional_inputs: [segments]
    net:
      - {<<: *dense, name: attention.self.query, out_features: $width}
      - {<<: *dense, name: attention.self.key, in: x, out_features: $width}
      - {<<: *dense, name: attention.self.value, in: x, out_features: $width}
      - {op: attention, in: [attention.self.query, attention.self.key, attention.self.value, segments],
         num_heads: $heads}
      - {<<: *dense, name: attention.output.dense, out_features: $width}
      - {<<: *dropout, name: attended}
      - {op: add, in: [attended, x]}
      - {op: layer_norm, name: attention.output.LayerNorm, eps: $eps}

      - {<<: *dense, name: intermediate.dense, out_features: $hidden}
      - $activation
      - {<<: *dense, name: output.dense, out_features: $width}
      - {<<: *dropout, name: transformed}
      - {op: add, in: [transformed, attention.output.LayerNorm]}
      - {op: layer_norm, name: output.LayerNorm, eps: $eps}

  # What a classifier reads: from [context, width] to [width].
  bert_pooler:
    args: {width: null}
    net:
      - first_token
      - {<<: *dense, name: dense, out_features: $width}
      - tanh
