/* The defaults are those of transformers' configuration classes. */
#include "formats/huggingface/family_rules.h"

#include <string.h>

bool config_says(const Json *config, const char *keys, const char *value)
{
    return !strcmp(show_json(config_lookup(config, keys, &(Label){""})).text, value);
}

#define ROPE_TYPE "rope.rope_type rope.type"

static bool scales_rope_as_llama3(const Json *config)
{
    return config_says(config, ROPE_TYPE, "\"llama3\"");
}

static bool scales_rope(const Json *config)
{
    return scales_rope_as_llama3(config) || config_says(config, ROPE_TYPE, "\"linear\"");
}

/* Qwen's window is for the layers that `layer_types` names, or else for those from `max_window_layers` on. */
static bool has_sliding_layers(const Json *config)
{
    const Json *types = json_member(config, "layer_types");
    for (int k = 0; k < json_length(types); k++)
        if (strcmp(show_json(json_item(types, k)).text, "\"full_attention\"") != 0)
            return true;
    int64_t first, layers;
    first = json_as_int(json_member(config, "max_window_layers"), &first) ? first : 28;
    layers = json_as_int(json_member(config, "num_hidden_layers"), &layers) ? layers : 32;
    return json_length(types) == NONE && config_says(config, "use_sliding_window", "true") && first < layers;
}

/* clang-format off */
static const SettingRule any_model[] = {
    {RULE_ONLY, .keys = "quantization_config", .allowed = "", .lack = "quantized weights; use the model that they were made from"},
    {RULE_ONLY, .keys = "compression_config", .allowed = "", .lack = "quantized weights; use the model that they were made from"},
    {RULE_ONLY, .keys = "auto_map", .allowed = "{}", .lack = "the model's own Python code"},
    {RULE_ONLY, .keys = "pruned_heads", .allowed = "{}", .lack = "layers with fewer heads than the others"},
    {RULE_ONLY, .keys = "per_layer_config", .allowed = "{}", .lack = "layers with settings of their own"},
    {RULE_ONLY, .keys = "add_cross_attention", .allowed = "false", .lack = "cross-attention"},
    {RULE_ONLY, .keys = "is_encoder_decoder", .allowed = "false", .lack = "cross-attention"},
    {0},
};

/* What Llama's relatives have in common. */
static const SettingRule rotary[] = {
    {RULE_NUMBER, "eps", "rms_norm_eps", .usual = "1e-6"},
    {RULE_ACTIVATION, "activation", "hidden_act", .usual = "\"silu\""},
    {RULE_ONLY, .keys = ROPE_TYPE, .allowed = "\"default\" \"linear\" \"llama3\"", .lack = "a scaling of positions other than linear and llama3"},
    {RULE_ONLY, .keys = "rope.partial_rotary_factor partial_rotary_factor", .allowed = "1 1.0", .lack = "rotating only a part of each head"},
    {RULE_ONLY, .keys = "rope.full_attention rope.sliding_attention", .allowed = "", .lack = "rotations that differ among the layers"},
    {RULE_ONLY, .keys = "rope_interleaved", .allowed = "false", .lack = "rotating neighbouring features"},
    {RULE_NUMBER, "theta", "rope.rope_theta rope_theta", .usual = "10000"},
    {RULE_NUMBER, "rope_factor", "rope.factor", "null", "1", scales_rope},
    {RULE_COUNT, "rope_original_length", "original_max_position_embeddings rope.original_max_position_embeddings", "max_positions", "0", scales_rope_as_llama3},
    {RULE_NUMBER, "rope_low_freq_factor", "rope.low_freq_factor", "null", "1", scales_rope_as_llama3},
    {RULE_NUMBER, "rope_high_freq_factor", "rope.high_freq_factor", "null", "4", scales_rope_as_llama3},
    {RULE_ONLY, .keys = "layer_types", .allowed = "\"full_attention\" \"sliding_attention\"", .lack = "that kind of layer"},
    {RULE_ONLY, .keys = "attention_chunk_size", .allowed = "", .lack = "attention in chunks"},
    {RULE_ONLY, .keys = "is_causal", .allowed = "true", .lack = "a decoder that looks ahead"},
    {RULE_DROPOUT, "attention_dropout", "attention_dropout", .usual = "0", .is_outside = true},
    {RULE_FLAG, "tied", "tie_word_embeddings", .usual = "false", .is_outside = true},
    {0},
};

/* With the defaults in which they differ. */
#define LLAMA_SIZES(vocabulary, hidden, kv_heads, head_dim, positions) \
    {RULE_COUNT, "vocabulary", "vocab_size", vocabulary}, \
    {RULE_COUNT, "layers", "num_hidden_layers", "32"}, \
    {RULE_COUNT, "width", "hidden_size", "4096"}, \
    {RULE_COUNT, "hidden", "intermediate_size", hidden}, \
    {RULE_COUNT, "heads", "num_attention_heads", "32"}, \
    {RULE_COUNT, "kv_heads", "num_key_value_heads", kv_heads, "heads"}, \
    {RULE_COUNT, "head_dim", "head_dim", head_dim, "width / heads"}, \
    {RULE_COUNT, "max_positions", "max_position_embeddings", positions, .is_outside = true}

static const SettingRule llama[] = {
    LLAMA_SIZES("32000", "11008", NULL, NULL, "2048"),
    {RULE_FLAG, "qkv_bias", "attention_bias", .usual = "false"},
    {RULE_FLAG, "output_bias", "attention_bias", .usual = "false"},
    {RULE_FLAG, "mlp_bias", "mlp_bias", .usual = "false"},
    {RULE_FLAG, "qk_norm", .usual = "false"},
    {RULE_COUNT, "sliding_window", "sliding_window", .usual = "0"},
    {0},
};

static const SettingRule mistral[] = {
    LLAMA_SIZES("32000", "14336", "8", NULL, "131072"),
    {RULE_FLAG, "qkv_bias", .usual = "false"},
    {RULE_FLAG, "output_bias", .usual = "false"},
    {RULE_FLAG, "mlp_bias", .usual = "false"},
    {RULE_FLAG, "qk_norm", .usual = "false"},
    {RULE_COUNT, "sliding_window", "sliding_window", "4096", "0"},
    {0},
};

static const SettingRule qwen2[] = {
    LLAMA_SIZES("151936", "22016", "32", NULL, "32768"),
    {RULE_FLAG, "qkv_bias", NULL, "true", "false"},
    {RULE_FLAG, "output_bias", .usual = "false"},
    {RULE_FLAG, "mlp_bias", .usual = "false"},
    {RULE_FLAG, "qk_norm", .usual = "false"},
    {RULE_COUNT, "sliding_window", "sliding_window", "4096", "0", has_sliding_layers},
    {0},
};

static const SettingRule qwen3[] = {
    LLAMA_SIZES("151936", "22016", "32", "128", "32768"),
    {RULE_FLAG, "qkv_bias", "attention_bias", .usual = "false"},
    {RULE_FLAG, "output_bias", "attention_bias", .usual = "false"},
    {RULE_FLAG, "mlp_bias", .usual = "false"},
    {RULE_FLAG, "qk_norm", NULL, "true", "false"},
    {RULE_COUNT, "sliding_window", "sliding_window", "4096", "0", has_sliding_layers},
    {0},
};

static const SettingRule gpt2[] = {
    {RULE_COUNT, "vocabulary", "vocab_size", "50257"},
    {RULE_COUNT, "layers", "num_hidden_layers n_layer", "12"},
    {RULE_COUNT, "width", "hidden_size n_embd", "768"},
    {RULE_COUNT, "hidden", "n_inner", .usual = "4 * width"},
    {RULE_COUNT, "heads", "num_attention_heads n_head", "12"},
    {RULE_COUNT, "max_positions", "max_position_embeddings n_positions", .usual = "1024"},
    {RULE_NUMBER, "eps", "layer_norm_epsilon", .usual = "1e-5"},
    {RULE_ACTIVATION, "activation", "activation_function", .usual = "\"gelu_new\""},
    {RULE_DROPOUT, "dropout", "resid_pdrop", "0.1", "0"},
    {RULE_DROPOUT, "embedding_dropout", "embd_pdrop", "0.1", "0"},
    {RULE_DROPOUT, "attention_dropout", "attn_pdrop", "0.1", "0", .is_outside = true},
    {RULE_FLAG, "tied", "tie_word_embeddings", .usual = "true", .is_outside = true},
    {RULE_ONLY, .keys = "scale_attn_weights", .allowed = "true", .lack = "attention that is not scaled"},
    {RULE_ONLY, .keys = "scale_attn_by_inverse_layer_idx", .allowed = "false", .lack = "attention that each layer scales differently"},
    {RULE_ONLY, .keys = "is_causal", .allowed = "true", .lack = "a decoder that looks ahead"},
    {0},
};

/* What BERT and ViT have in common. */
static const SettingRule encoder[] = {
    {RULE_COUNT, "layers", "num_hidden_layers", "12"},
    {RULE_COUNT, "width", "hidden_size", "768"},
    {RULE_COUNT, "hidden", "intermediate_size", "3072"},
    {RULE_COUNT, "heads", "num_attention_heads", "12"},
    {RULE_NUMBER, "eps", "layer_norm_eps", .usual = "1e-12"},
    {RULE_ACTIVATION, "activation", "hidden_act", .usual = "\"gelu\""},
    {RULE_ONLY, .keys = "is_decoder", .allowed = "false", .lack = "an encoder that cannot look ahead"},
    {RULE_ONLY, .keys = "is_causal", .allowed = "false", .lack = "an encoder that cannot look ahead"},
    {0},
};

static const SettingRule bert[] = {
    {RULE_COUNT, "vocabulary", "vocab_size", "30522"},
    {RULE_COUNT, "max_positions", "max_position_embeddings", .usual = "512"},
    {RULE_COUNT, "token_types", "type_vocab_size", "2"},
    {RULE_DROPOUT, "dropout", "hidden_dropout_prob", "0.1", "0"},
    {RULE_DROPOUT, "head_dropout", "classifier_dropout", .usual = "dropout", .is_outside = true},
    {RULE_DROPOUT, "attention_dropout", "attention_probs_dropout_prob", "0.1", "0", .is_outside = true},
    {RULE_ONLY, .keys = "position_embedding_type", .allowed = "\"absolute\"", .lack = "relative positions"},
    {0},
};

static const SettingRule distilbert[] = {
    {RULE_COUNT, "layers", "num_hidden_layers n_layers", "6"},
    {RULE_COUNT, "width", "hidden_size dim", "768"},
    {RULE_COUNT, "hidden", "hidden_dim", "3072"},
    {RULE_COUNT, "heads", "num_attention_heads n_heads", "12"},
    {RULE_COUNT, "vocabulary", "vocab_size", "30522"},
    {RULE_COUNT, "max_positions", "max_position_embeddings", .usual = "512"},
    {RULE_ACTIVATION, "activation", "activation", .usual = "\"gelu\""},
    {RULE_DROPOUT, "dropout", "dropout", "0.1", "0"},
    {RULE_DROPOUT, "head_dropout", "seq_classif_dropout", "0.2", .is_outside = true},
    {RULE_DROPOUT, "attention_dropout", "attention_dropout", "0.1", "0", .is_outside = true},
    {RULE_ONLY, .keys = "is_causal", .allowed = "false", .lack = "an encoder that cannot look ahead"},
    {0},
};

static const SettingRule vit[] = {
    {RULE_COUNT, "size", "image_size", "224"},
    {RULE_COUNT, "patch", "patch_size", "16"},
    {RULE_COUNT, "channels", "num_channels", "3", .is_outside = true},
    {RULE_FLAG, "qkv_bias", "qkv_bias", .usual = "true"},
    {RULE_DROPOUT, "dropout", "hidden_dropout_prob", .usual = "0"},
    {RULE_DROPOUT, "attention_dropout", "attention_probs_dropout_prob", .usual = "0", .is_outside = true},
    {RULE_ONLY, .keys = "head_dim", .allowed = "", .lack = "heads that do not divide the width among them"},
    {0},
};

static const SettingRule timm[] = {
    {RULE_ONLY, .keys = "model_args", .allowed = "{}", .lack = "changes to timm's architecture"},
    {RULE_ONLY, .keys = "global_pool", .allowed = "\"avg\"", .lack = "another pooling than the mean"},
    {0},
};

#define LIKE_LLAMA(type, class, own) \
    {type, FAMILY_DECODER, "llama", "llama_model", "model", "model.embed_tokens", class, \
     "tokens, segments, positions", {any_model, own, rotary}, "\"*_proj\"", .head = "", .logits = "lm_head"}

const FamilyRules family_rules[] = {
    LIKE_LLAMA("llama", "LlamaForCausalLM", llama),
    LIKE_LLAMA("mistral", "MistralForCausalLM", mistral),
    LIKE_LLAMA("qwen2", "Qwen2ForCausalLM", qwen2),
    LIKE_LLAMA("qwen3", "Qwen3ForCausalLM", qwen3),
    {"gpt2", FAMILY_DECODER, "gpt", "gpt_model", "transformer", "transformer.wte", "GPT2LMHeadModel",
     "tokens, segments, positions", {any_model, gpt2}, "\"*.c_attn\", \"*.c_proj\", \"*.c_fc\"",
     .head = "", .logits = "lm_head"},
    {"bert", FAMILY_ENCODER, "bert", "bert_model", "bert", NULL, "BertForSequenceClassification",
     "tokens, segments, types", {any_model, encoder, bert}, .pooler = "bert.pooler", .logits = "classifier",
     .head = "  - {op: bert_pooler, name: bert.pooler, in: bert, width: $width}\n"
             "  - {op: dropout, p: $head_dropout}\n"},
    {"distilbert", FAMILY_ENCODER, "distilbert", "distilbert_model", "distilbert", NULL, "DistilBertForSequenceClassification",
     "tokens, segments", {any_model, distilbert}, .pooler = "pre_classifier", .logits = "classifier",
     .head = "  - {op: first_token, name: cls, in: distilbert}\n"
             "  - {op: linear, name: pre_classifier, out_features: $width, init: {normal: 0.02}}\n"
             "  - relu\n"
             "  - {op: dropout, p: $head_dropout}\n"},
    {"vit", FAMILY_VISION, "vit", "vit_model", "vit", NULL, "ViTForImageClassification",
     NULL, {any_model, encoder, vit}, .logits = "classifier",
     .head = "  - first_token\n"
             "  - {op: identity, name: embedding}\n"},
    {0},
};

#define RESNET(stages) \
    {"resnet", FAMILY_VISION, "resnet", NULL, "layer4", .settings = {timm}, .logits = "fc", \
     .head = "  - {op: global_avg_pool, name: embedding}\n", \
     .nodes = "  - {op: conv2d, name: conv1, out_channels: 64, kernel_size: 7, stride: 2, padding: 3, bias: false}\n" \
              "  - {op: batch_norm, name: bn1}\n" \
              "  - relu\n" \
              "  - {op: max_pool2d, kernel_size: 3, stride: 2, padding: 1}\n" stages}

const FamilyRules basic_resnet_rules = RESNET(
    "  - {op: basic, name: layer1, repeat: \"$units[0]\", channels: 64}\n"
    "  - {op: basic, name: layer2, repeat: \"$units[1]\", channels: 128, stride: 2 if $i == 0 else 1}\n"
    "  - {op: basic, name: layer3, repeat: \"$units[2]\", channels: 256, stride: 2 if $i == 0 else 1}\n"
    "  - {op: basic, name: layer4, repeat: \"$units[3]\", channels: 512, stride: 2 if $i == 0 else 1}\n");

const FamilyRules bottleneck_resnet_rules = RESNET(
    "  - {<<: &stage {op: bottleneck, groups: $groups, widens: $i == 0, stride: 2 if $i == 0 else 1},\n"
    "     name: layer1, repeat: \"$units[0]\", channels: 256, inner: $inner, stride: 1}\n"
    "  - {<<: *stage, name: layer2, repeat: \"$units[1]\", channels: 512, inner: 2 * $inner}\n"
    "  - {<<: *stage, name: layer3, repeat: \"$units[2]\", channels: 1024, inner: 4 * $inner}\n"
    "  - {<<: *stage, name: layer4, repeat: \"$units[3]\", channels: 2048, inner: 8 * $inner}\n");

const ResNetShape resnet_shapes[] = {
    {"resnet18", "[2, 2, 2, 2]"},
    {"resnet34", "[3, 4, 6, 3]"},
    {"resnet26", "[2, 2, 2, 2]", 1, 64},
    {"resnet50", "[3, 4, 6, 3]", 1, 64},
    {"resnet101", "[3, 4, 23, 3]", 1, 64},
    {"resnet152", "[3, 8, 36, 3]", 1, 64},
    {"wide_resnet50_2", "[3, 4, 6, 3]", 1, 128},
    {"wide_resnet101_2", "[3, 4, 23, 3]", 1, 128},
    {"resnext50_32x4d", "[3, 4, 6, 3]", 32, 4},
    {"resnext101_32x4d", "[3, 4, 23, 3]", 32, 4},
    {"resnext101_32x8d", "[3, 4, 23, 3]", 32, 8},
    {"resnext101_64x4d", "[3, 4, 23, 3]", 64, 4},
    {0},
};
/* clang-format on */
