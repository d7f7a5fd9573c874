# Llama and its relatives, for `include`, with the names and layouts of the weights that Hugging Face publishes.
#
#   - {op: llama_model, name: model, in: [tokens, segments, positions], context: 512, vocabulary: 49152,
#      layers: 30, width: 576, hidden: 1536, heads: 9, kv_heads: 3}
#   - {op: linear, name: lm_head, out_features: 49152, bias: false, share: model.embed_tokens}
#
#   Llama 3   adds rope_factor and rope_original_length
#   Mistral   adds a sliding_window
#   Qwen2     adds qkv_bias
#   Qwen3     adds qk_norm, and has a head_dim of its own
#
# With `segments` and `positions`, several texts may share a window, and each gives what it would alone.

include: activations

x-projection: &projection {op: linear, init: {normal: 0.02}}

x-rope: &rope
  op: rope
  head_dim: $head_dim
  theta: $theta
  factor: $rope_factor
  original_length: $rope_original_length
  low_freq_factor: $rope_low_freq_factor
  high_freq_factor: $rope_high_freq_factor

x-arguments: &arguments
  width: null
  hidden: null # Hugging Face's intermediate_size
  heads: null
  kv_heads: $heads # fewer make grouped-query attention
  head_dim: $width // $heads
  eps: 1e-6
  activation: silu
  qkv_bias: false
  output_bias: false
  mlp_bias: false
  qk_norm: false # an RMS norm of each head of the queries and the keys
  theta: 10000
  rope_factor: 1
  rope_original_length: 0
  rope_low_freq_factor: 1
  rope_high_freq_factor: 4

blocks:
  # From [context] tokens to [context, width].
  llama_model:
    args: {<<: *arguments, context: null, vocabulary: null, layers: null, sliding_window: 0}
    inputs: [tokens]
    optional_inputs: [segments, positions]
    requires:
      - that: $sliding_window == 0 or $context <= $sliding_window
        else: this model attends within a sliding window of $sliding_window tokens, which is supported only
          while that covers the whole context; lower `context` from $context to $sliding_window or less
    net:
      - {op: embedding, name: embed_tokens, num_embeddings: $vocabulary, embedding_dim: $width, init: {normal: 0.02}}
      - {op: llama_layer, name: layers, in: [embed_tokens, segments, positions], repeat: $layers,
         width: $width, hidden: $hidden, heads: $heads, kv_heads: $kv_heads, head_dim: $head_dim, eps: $eps,
         activation: $activation, qkv_bias: $qkv_bias, output_bias: $output_bias, mlp_bias: $mlp_bias,
         qk_norm: $qk_norm, theta: $theta, rope_factor: $rope_factor, rope_original_length: $rope_original_length,
         rope_low_freq_factor: $rope_low_freq_factor, rope_high_freq_factor: $rope_high_freq_factor}
      - {op: rms_norm, name: norm, eps: $eps}

  llama_layer:
    args: *arguments
    optional_inputs: [segments, positions]
    net:
      - {op: rms_norm, name: input_layernorm, eps: $eps}

      - {<<: *projection, name: self_attn.q_proj, out_features: $heads * $head_dim, bias: $qkv_bias}
      - {op: reshape, if: $qk_norm, shape: [-1, $heads, $head_dim]}
      - {op: rms_norm, name: self_attn.q_norm, if: $qk_norm, eps: $eps}
      - {op: flatten, name: q, if: $qk_norm, start_dim: 2}
      - {<<: *rope, name: queries, in: [q, positions]}

      - {<<: *projection, name: self_attn.k_proj, in: input_layernorm, out_features: $kv_heads * $head_dim,
         bias: $qkv_bias}
      - {op: reshape, if: $qk_norm, shape: [-1, $kv_heads, $head_dim]}
      - {op: rms_norm, name: self_attn.k_norm, if: $qk_norm, eps: $eps}
      - {op: flatten, name: k, if: $qk_norm, start_dim: 2}
      - {<<: *rope, name: keys, in: [k, positions]}

      - {<<: *projection, name: self_attn.v_proj, in: input_layernorm, out_features: $kv_heads * $head_dim,
         bias: $qkv_bias}
      - {op: attention, in: [queries, keys, self_attn.v_proj, segments], num_heads: $heads,
         num_kv_heads: $kv_heads, causal: true}
      - {<<: *projection, name: self_attn.o_proj, out_features: $width, bias: $output_bias}
      - {op: add, name: attended, in: [x, self_attn.o_proj]}

      - {op: rms_norm, name: post_attention_layernorm, eps: $eps}
      # SwiGLU
      - {<<: *projection, name: mlp.gate_proj, out_features: $hidden, bias: $mlp_bias}
      - {op: $activation, name: gate}
      - {<<: *projection, name: mlp.up_proj, in: post_attention_layernorm, out_features: $hidden, bias: $mlp_bias}
      - {op: mul, in: [gate, mlp.up_proj]}
      - {<<: *projection, name: mlp.down_proj, out_features: $width, bias: $mlp_bias}
      - {op: add, in: [attended, mlp.down_proj]}
