# Dosovitskiy et al.'s vision transformer, for `include`, with the names of Hugging Face's ViTModel.
#
#   - {op: vit_model, name: vit, size: 224, patch: 16, layers: 12, width: 768, hidden: 3072, heads: 12}
#   - {op: first_token, name: embedding}
#   - {op: linear, name: classifier, out_features: $label.classes}

include: [activations, pooling]

x-dense: &dense {op: linear, init: {normal: 0.02}}
x-dropout: &dropout {op: dropout, if: $dropout > 0, p: $dropout}

x-arguments: &arguments
  {width: null, hidden: null, heads: null, eps: 1e-12, activation: gelu, qkv_bias: true, dropout: 0}

blocks:
  # From [channels, size, size] to [1 + patches, width], with the class token first.
  vit_model:
    args: {<<: *arguments, size: null, patch: null, layers: null}
    net:
      - {op: conv2d, name: embeddings.patch_embeddings.projection, out_channels: $width, kernel_size: $patch,
         stride: $patch}
      - {op: flatten, start_dim: 2}
      - {op: transpose, name: patches, dims: [1, 2]}
      - {op: parameter, name: embeddings.cls_token, shape: [1, $width], init: {normal: 0.02}}
      - {op: concat, name: sequence, in: [embeddings.cls_token, patches]}
      - {op: parameter, name: embeddings.position_embeddings, shape: [1 + ($size // $patch) ** 2, $width],
         init: {normal: 0.02}}
      - {op: add, in: [sequence, embeddings.position_embeddings]}
      - *dropout
      - {op: vit_layer, name: encoder.layer, repeat: $layers, width: $width, hidden: $hidden, heads: $heads,
         eps: $eps, activation: $activation, qkv_bias: $qkv_bias, dropout: $dropout}
      - {op: layer_norm, name: layernorm, eps: $eps}

  vit_layer:
    args: *arguments
    net:
      - {op: layer_norm, name: layernorm_before, eps: $eps}
      - {<<: *dense, name: attention.attention.query, out_features: $width, bias: $qkv_bias}
      - {<<: *dense, name: attention.attention.key, in: layernorm_before, out_features: $width, bias: $qkv_bias}
      - {<<: *dense, name: attention.attention.value, in: layernorm_before, out_features: $width, bias: $qkv_bias}
      - {op: attention, in: [attention.attention.query, attention.attention.key, attention.attention.value],
         num_heads: $heads}
      - {<<: *dense, name: attention.output.dense, out_features: $width}
      - {<<: *dropout, name: mixed}
      - {op: add, name: attended, in: [mixed, x]}

      - {op: layer_norm, name: layernorm_after, eps: $eps}
      - {<<: *dense, name: intermediate.dense, out_features: $hidden}
      - $activation
      - {<<: *dense, name: output.dense, out_features: $width}
      - {<<: *dropout, name: transformed}
      - {op: add, in: [transformed, attended]}
