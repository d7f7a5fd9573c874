#include <criterion/criterion.h>
#include <string.h>

#include "formats/huggingface/family_pictures.h"
#include "formats/huggingface/family_pooling.h"
#include "tests/support/scratch.h"

typedef struct {
    const char *settings, *expected;
} Case;

static Error error;

/* `members` has single quotes for JSON's double ones. */
static void put_json(const char *name, const char *format, const char *members)
{
    const char *hole = strchr(format, '@');
    char *text = arena_printf(test_arena(), "%.*s%s%s", (int)(hole - format), format, members, hole + 1);
    for (char *at = text; (at = strchr(at, '\''));)
        *at = '"';
    scratch_text(arena_printf(test_arena(), "m/%s", name), text);
}

/* NULL on failure. */
static const Repository *open_family(const char *members, Family *family)
{
    put_json("config.json", "{@}", members);
    const Repository *repository = repository_open(test_arena(), scratch_path("m"), NULL, NULL, &error);
    cr_assert(repository, "%s", error.message);
    return family_open(repository, family, &error) ? repository : NULL;
}

static const char *on_one_line(Text *text)
{
    char *line = arena_string(test_arena(), text_string(text)), *end = line;
    for (const char *at = line; *at; at++)
        if (!strchr(" \n", *at) || (end > line && end[-1] != ' '))
            *end++ = (char)(*at == '\n' ? ' ' : *at);
    *end = '\0';
    text_free(text);
    return line;
}

Test(family, reads_old_and_new_spellings_and_takes_the_defaults_of_transformers)
{
    static const Case cases[] = {
        {"'model_type': 'llama'", "vocabulary: 32000 layers: 32 width: 4096 hidden: 11008 heads: 32 inputs"},
        {"'model_type': 'llama', 'rope_theta': 5e5, 'rope_scaling': null", "heads: 32 theta: 500000 inputs"},
        {"'model_type': 'llama', 'rope_theta': 7, 'rope_parameters': {'rope_theta': 9}", "theta: 9 inputs"},
        {"'model_type': 'llama', 'rope_scaling': {'type': 'linear', 'factor': 2}",
         "32 rope_factor: 2 inputs"},
        {"'model_type': 'llama', 'rope_parameters': {'rope_type': 'default', 'factor': 2}",
         "heads: 32 inputs"},
        {"'model_type': 'llama', 'rope_scaling': {'rope_type': 'llama3', 'factor': 8, 'low_freq_factor': 2, "
         "'high_freq_factor': 4}",
         "rope_factor: 8 rope_original_length: 2048 rope_low_freq_factor: 2 inputs"},
        {"'model_type': 'llama', 'attention_bias': true", "qkv_bias: true output_bias: true inputs"},
        {"'model_type': 'llama', 'tie_word_embeddings': true", "share: model.embed_tokens"},
        {"'model_type': 'mistral'", "kv_heads: 8 sliding_window: 4096 inputs"},
        {"'model_type': 'mistral', 'sliding_window': null, 'num_key_value_heads': null", " heads: 32 inputs"},
        {"'model_type': 'qwen2', 'attention_bias': false, 'sliding_window': 9", "qkv_bias: true inputs"},
        {"'model_type': 'qwen2', 'use_sliding_window': true", "sliding_window: 4096 inputs"},
        {"'model_type': 'qwen2', 'use_sliding_window': true, 'max_window_layers': 32",
         "qkv_bias: true inputs"},
        {"'model_type': 'qwen3', 'hidden_size': 64, 'layer_types': ['sliding_attention'], 'sliding_window': "
         "9",
         "head_dim: 128 qk_norm: true sliding_window: 9 inputs"},
        {"'model_type': 'gpt2', 'n_embd': 6, 'n_inner': null", "width: 6 heads: 12 dropout: 0.1"},
        {"'model_type': 'gpt2'", "drops 0.1 of its attention weights"},
        {"'model_type': 'bert', 'hidden_dropout_prob': 0.3, 'classifier_dropout': null", "head_dropout: 0.3"},
        {"'model_type': 'distilbert', 'dim': 12, 'activation': 'gelu_new'", "activation: gelu_tanh"},
        {"'model_type': 'vit', 'image_size': [32, 32], 'qkv_bias': false",
         "size: 32 patch: 16 qkv_bias: false"},
        {"'architecture': 'resnext50_32x4d'", "units: [3, 4, 6, 3] inner: 128 groups: 32"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Family family;
        Text text = {0};
        cr_assert(open_family(cases[k].settings, &family), "%s: %s", cases[k].settings, error.message);
        family_write_model(&family, 8, 2, &text);
        assert_contains(on_one_line(&text), cases[k].expected);
    }
}

Test(family, refuses_by_name_what_would_change_the_arithmetic)
{
    static const Case cases[] = {
        {"", "has no model_type"},
        {"'model_type': 'gemma'", "model_type: \"gemma\", but dfrun supports only llama, mistral"},
        {"'model_type': 'llama', 'rope_scaling': {'type': 'yarn'}", "rope_scaling.type: \"yarn\""},
        {"'model_type': 'qwen3', 'rope_parameters': {'rope_type': 'dynamic'}", "rope_parameters.rope_type"},
        {"'model_type': 'qwen3', 'rope_parameters': {'full_attention': {}}",
         "rope_parameters.full_attention"},
        {"'model_type': 'llama', 'rope_scaling': {'type': 'linear'}", "lacks rope_scaling.factor"},
        {"'model_type': 'llama', 'partial_rotary_factor': 0.5", "partial_rotary_factor: 0.5"},
        {"'model_type': 'llama', 'hidden_act': 'xielu'", "hidden_act: \"xielu\""},
        {"'model_type': 'llama', 'quantization_config': {'bits': 4}", "quantization_config"},
        {"'model_type': 'llama', 'auto_map': {'AutoModel': 'own.Model'}", "auto_map"},
        {"'model_type': 'llama', 'num_attention_heads': 0",
         "num_attention_heads: 0, but dfrun needs one whole"},
        {"'model_type': 'llama', 'mlp_bias': 'no'", "mlp_bias: \"no\", but dfrun needs true or false"},
        {"'model_type': 'qwen2', 'layer_types': ['full_attention', 'mamba']", "layer_types: \"mamba\""},
        {"'model_type': 'gpt2', 'scale_attn_by_inverse_layer_idx': true", "scale_attn_by_inverse_layer_idx"},
        {"'model_type': 'gpt2', 'scale_attn_weights': false", "scale_attn_weights"},
        {"'model_type': 'bert', 'position_embedding_type': 'relative_key'", "position_embedding_type"},
        {"'model_type': 'bert', 'is_decoder': true", "is_decoder"},
        {"'model_type': 'bert', 'is_decoder': false, 'is_causal': true", "is_causal"},
        {"'model_type': 'vit', 'image_size': [32, 16]", "image_size"},
        {"'architecture': 'resnet18d'", "architecture: \"resnet18d\""},
        {"'architecture': 'resnet18', 'model_args': {'output_stride': 8}", "model_args"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        cr_assert_not(open_family(cases[k].settings, &(Family){0}), "%s", cases[k].settings);
        cr_assert_eq(error.status, STATUS_FILE);
        assert_contains(error.message, cases[k].expected);
    }
}

Test(family, a_sliding_window_bounds_the_context)
{
    Family family;
    cr_assert(open_family("'model_type': 'mistral', 'sliding_window': 70", &family));
    cr_assert_eq(family.max_positions, 70);
}

/* The keys, or the error. */
static const char *picture_keys(const char *config)
{
    Family family;
    InputSpec input;
    Text text = {0};
    if (!family_read_pictures(open_family(config, &family), &family, &input, &error))
        return error.message;
    write_picture_keys(&input, &text);
    return on_one_line(&text);
}

Test(family, prepares_pictures_as_the_original_does)
{
    static const Case cases[] = {
        {"", "shape: [3, 32, 32] squeeze: true"},
        {"'size': {'height': 32, 'width': 32}, 'image_std': 2", "scale: 1/255 mean: [0.5] std: [2]"},
        {"'do_rescale': false, 'do_normalize': false, 'resample': 3", "bicubic scale: 1 mean: [0] std: [1]"},
        {"'do_center_crop': true, 'crop_size': 32, 'size': {'shortest_edge': 40}", "32] resize: 40"},
        {"'do_center_crop': true, 'crop_size': 32, 'size': 40", "has size: 40, but"},
        {"'size': 16", "has size: 16, but"},
        {"'resample': 1", "has resample: 1, but"},
        {"'image_mean': [1, 2]", "has image_mean"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        put_json("preprocessor_config.json", "{@}", cases[k].settings);
        assert_contains(picture_keys("'model_type': 'vit', 'image_size': 32"), cases[k].expected);
    }
    const char *keys = picture_keys("'architecture': 'resnet18', 'pretrained_cfg': {'crop_pct': 0.95}");
    assert_contains(keys, "[3, 224, 224] resize: 235");
    assert_contains(keys, "bicubic scale: 1/255 mean: [0.485, 0.456, 0.406]");
    assert_contains(picture_keys("'architecture': 'resnet18', 'pretrained_cfg': {'crop_mode': 'border'}"),
                    "has crop_mode");
}

/* The nodes, or the error. */
static const char *pooling_nodes(void)
{
    Family family;
    Pooling pooling;
    Text text = {0};
    if (!family_read_pooling(open_family("'model_type': 'bert'", &family), &family, &pooling, &error))
        return error.message;
    family_write_pooling(&family, &pooling, &text);
    return on_one_line(&text);
}

Test(family, pools_as_sentence_transformers_does)
{
    static const char modules[] = "[{'type': 'm.Transformer'}, {'type': 'm.Pooling', 'path': 'p'}@]";
    static const Case cases[] = {
        {"'pooling_mode_mean_tokens': false, 'pooling_mode_cls_token': true",
         "first_token, name: pooled, in: [bert]"},
        {"'pooling_mode': 'max'", "max_of_tokens, name: pooled, in: [bert, segments]} - unit_length"},
        {"'pooling_mode_lasttoken': true", "has pooling_mode_lasttoken: true"},
        {"'pooling_mode_cls_token': true, 'pooling_mode_mean_tokens': true", "has pooling_mode_mean_tokens"},
        {"", "names no pooling"},
    };
    cr_assert_str_eq(
        pooling_nodes(),
        "- {op: mean_of_tokens, name: pooled, in: [bert, segments]} - {op: identity, name: embedding} ");
    put_json("modules.json", modules, ", {'type': 'm.Normalize'}");
    for (int k = 0; k < COUNT_OF(cases); k++) {
        put_json("p/config.json", "{@}", cases[k].settings);
        assert_contains(pooling_nodes(), cases[k].expected);
    }
    put_json("p/config.json", "{@}", "'pooling_mode': 'mean'");
    put_json("config_sentence_transformers.json", "{@}", "'default_prompt_name': 'query'");
    assert_contains(pooling_nodes(), "has default_prompt_name");
    put_json("modules.json", modules, ", {'type': 'm.Dense'}");
    assert_contains(pooling_nodes(), "has type: \"m.Dense\"");
}
