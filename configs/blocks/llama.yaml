# A layer of Llama, for `include`, with the names and layouts of the weights that Hugging Face publishes.

x-projection: &projection {op: linear, bias: false, init: {normal: 0.02}}

blocks:
  llama_layer:
    args:
      width: null
      hidden: null # Hugging Face's intermediate_size
      heads: null
      kv_heads: $heads # fewer make grouped-query attention
      head_dim: $width // $heads
      theta: 10000
      eps: 1e-6
    net:
      - {op: rms_norm, name: input_layernorm, eps: $eps}
      - {<<: *projection, name: self_attn.q_proj, out_features: $heads * $head_dim}
      - {op: rope, name: queries, head_dim: $head_dim, theta: $theta}
      - {<<: *projection, name: self_attn.k_proj, in: input_layernorm, out_features: $kv_heads * $head_dim}
      - {op: rope, name: keys, head_dim: $head_dim, theta: $theta}
      - {<<: *projection, name: self_attn.v_proj, in: input_layernorm, out_features: $kv_heads * $head_dim}
      - {op: attention, in: [queries, keys, self_attn.v_proj], num_heads: $heads, num_kv_heads: $kv_heads,
         causal: true}
      - {<<: *projection, name: self_attn.o_proj, out_features: $width}
      - {op: add, name: attended, in: [x, self_attn.o_proj]}
      - {op: rms_norm, name: post_attention_layernorm, eps: $eps}
      # SwiGLU
      - {<<: *projection, name: mlp.gate_proj, out_features: $hidden}
      - {op: silu, name: gate}
      - {<<: *projection, name: mlp.up_proj, in: post_attention_layernorm, out_features: $hidden}
      - {op: mul, in: [gate, mlp.up_proj]}
      - {<<: *projection, name: mlp.down_proj, out_features: $width}
      - {op: add, in: [attended, mlp.down_proj]}
