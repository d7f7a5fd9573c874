#include "tests/cli/tiny_llama.h"

#include <criterion/criterion.h>
#include <string.h>

#include "base/random.h"
#include "tests/support/scratch.h"

enum { LAYERS = 2, WIDTH = 16, HIDDEN = 24, KV_WIDTH = 8 };

typedef VEC(NamedTensor) NamedTensorVec;

static const char config[] =
    "{\"model_type\": \"llama\", \"architectures\": [\"LlamaForCausalLM\"], \"vocab_size\": 259, "
    "\"hidden_size\": 16, \"intermediate_size\": 24, \"num_hidden_layers\": 2, \"num_attention_heads\": 4, "
    "\"num_key_value_heads\": 2, \"max_position_embeddings\": 512, \"rms_norm_eps\": 1e-6, \"rope_theta\": "
    "10000, \"tie_word_embeddings\": true, \"bos_token_id\": 256, \"eos_token_id\": 258}\n";

static const char tokenizer_config[] =
    "{\"bos_token\": \"<s>\", \"eos_token\": \"</s>\", \"chat_template\": \"{{ bos_token }}"
    "{% for m in messages %}<turn>{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant: {% endif %}\"}\n";

static const char *inside(const char *folder, const char *name)
{
    return arena_printf(test_arena(), "%s/%s", folder, name);
}

static void write_text(const char *name, Text *text)
{
    scratch_bytes(name, text->bytes, text->size);
    text_free(text);
}

static void write_tokenizer(const char *folder)
{
    static const char *const special[] = {"<s>", "<turn>", "</s>"};
    static const char byte_level[] =
        "{\"type\": \"ByteLevel\", \"add_prefix_space\": false, \"trim_offsets\": true, \"use_regex\": true}";
    Text text = {0};
    text_printf(&text, "{\"version\": \"1.0\", \"added_tokens\": [");
    for (int k = 0; k < COUNT_OF(special); k++)
        text_printf(
            &text,
            "%s{\"id\": %d, \"content\": \"%s\", \"single_word\": false, \"lstrip\": false, \"rstrip\": "
            "false, \"normalized\": false, \"special\": true}",
            k ? ", " : "", TINY_BOS + k, special[k]);
    text_printf(&text,
                "], \"pre_tokenizer\": %s, \"decoder\": %s, \"model\": {\"type\": \"BPE\", \"vocab\": {",
                byte_level, byte_level);
    /* Bytes that do not print are spelt as the characters from U+0100 on. */
    for (int byte = 0, next = 0x100; byte < 256; byte++) {
        bool prints = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
        text_printf(&text, "%s\"\\u%04x\": %d", byte ? ", " : "", prints ? byte : next++, byte);
    }
    text_printf(&text, "}, \"merges\": []}}\n");
    write_text(inside(folder, "tokenizer.json"), &text);
    scratch_text(inside(folder, "tokenizer_config.json"), tokenizer_config);
}

static uint16_t upper_half(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)(bits >> 16);
}

void write_bf16_tensors(const char *name, const NamedTensor *tensors, int count)
{
    Text file = {0}, data = {0};
    uint64_t length = 0;
    text_append(&file, &length, sizeof length);
    for (const NamedTensor *tensor = tensors; tensor < tensors + count; tensor++) {
        size_t begin = data.size;
        for (int64_t k = 0; k < shape_elements(tensor->shape); k++)
            text_append(&data, &(uint16_t){upper_half(tensor->values[k])}, sizeof(uint16_t));
        text_printf(&file, "%s\"%s\": {\"dtype\": \"BF16\", \"shape\": %s, \"data_offsets\": [%zu, %zu]}",
                    tensor == tensors ? "{" : ", ", tensor->name, format_shape(tensor->shape).text, begin,
                    data.size);
    }
    text_printf(&file, "}");
    length = file.size - sizeof length;
    memcpy(file.bytes, &length, sizeof length);
    text_append(&file, data.bytes, data.size);
    text_free(&data);
    write_text(name, &file);
}

static void add_tensor(NamedTensorVec *tensors, TinyLlama llama, const char *module, Shape shape)
{
    float *values = arena_new(test_arena(), float, shape_elements(shape));
    for (int64_t k = 0; k < shape_elements(shape); k++) {
        float value = (shape.rank == 1) + 0.25F * random_normal(random_key(llama.seed, module), k);
        memcpy(&values[k], &(uint32_t){(uint32_t)upper_half(value) << 16}, sizeof value);
    }
    const char *name = arena_printf(test_arena(), "%s%s.weight", llama.lacks_prefix ? "" : "model.", module);
    vec_push(test_arena(), tensors, (NamedTensor){name, shape, values});
}

static NamedTensorVec draw_tensors(TinyLlama llama)
{
    const NamedTensor modules[] = {
        {"input_layernorm", .shape = SHAPE(WIDTH)},
        {"self_attn.q_proj", .shape = SHAPE(WIDTH, WIDTH)},
        {"self_attn.k_proj", .shape = SHAPE(KV_WIDTH, WIDTH)},
        {"self_attn.v_proj", .shape = SHAPE(KV_WIDTH, WIDTH)},
        {"self_attn.o_proj", .shape = SHAPE(WIDTH, WIDTH)},
        {"post_attention_layernorm", .shape = SHAPE(WIDTH)},
        {"mlp.gate_proj", .shape = SHAPE(HIDDEN, WIDTH)},
        {"mlp.up_proj", .shape = SHAPE(HIDDEN, WIDTH)},
        {"mlp.down_proj", .shape = SHAPE(WIDTH, HIDDEN)},
    };
    NamedTensorVec tensors = {0};
    add_tensor(&tensors, llama, "embed_tokens", SHAPE(TINY_VOCABULARY, WIDTH));
    for (int layer = 0; layer < LAYERS; layer++)
        for (int k = 0; k < COUNT_OF(modules); k++)
            add_tensor(&tensors, llama, label_printf("layers.%d.%s", layer, modules[k].name).text,
                       modules[k].shape);
    add_tensor(&tensors, llama, "norm", SHAPE(WIDTH));
    return tensors;
}

static void write_tensors(const char *name, TinyLlama llama, const NamedTensor *tensors, int count)
{
    Error error;
    if (llama.is_f32)
        cr_assert(safetensors_write(scratch_path(name), tensors, count, NULL, &error), "%s", error.message);
    else
        write_bf16_tensors(name, tensors, count);
}

void write_tiny_llama(const char *folder, TinyLlama llama)
{
    scratch_text(inside(folder, "config.json"), config);
    write_tokenizer(folder);
    NamedTensorVec tensors = draw_tensors(llama);
    if (!llama.shards) {
        write_tensors(inside(folder, "model.safetensors"), llama, tensors.items, tensors.count);
        return;
    }
    Text index = {0};
    text_printf(&index, "{\"metadata\": {}, \"weight_map\": {");
    for (int shard = 0; shard < llama.shards; shard++) {
        int first = tensors.count * shard / llama.shards, end = tensors.count * (shard + 1) / llama.shards;
        Label name = label_printf("model-%05d-of-%05d.safetensors", shard + 1, llama.shards);
        write_tensors(inside(folder, name.text), llama, tensors.items + first, end - first);
        for (int k = first; k < end; k++)
            text_printf(&index, "%s\"%s\": \"%s\"", k ? ", " : "", tensors.items[k].name, name.text);
    }
    text_printf(&index, "}}\n");
    write_text(inside(folder, "model.safetensors.index.json"), &index);
}
