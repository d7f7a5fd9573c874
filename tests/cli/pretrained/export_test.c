/* `export` for transformers, PEFT and llama.cpp. dfrun reads the first two back; interop/ asks the programs
 * themselves. */
#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "base/file.h"
#include "base/scalar.h"
#include "formats/gguf/file.h"
#include "tests/cli/program.h"
#include "tests/cli/tiny_llama.h"

TestSuite(export_pretrained, .timeout = 600);

#define ON_PROJECTIONS "'*.q_proj', '*.down_proj'"

static void write_model(const char *name, const char *base, const char *head, const char *lora)
{
    scratch_text("chats.jsonl",
                 "{\"prompt\": \"one\", \"completion\": \" two\"}\n{\"text\": \"three, four\"}\n");
    scratch_text(
        name,
        arena_printf(
            test_arena(),
            "pretrained: ./%s\ninclude: llama\n"
            "inputs:\n"
            "  ids: {shape: [16], classes: 259, holds: tokens}\n"
            "  next: {shape: [16], classes: 259, holds: next}\n"
            "  segments: {shape: [16], classes: 17, holds: segments}\n"
            "  positions: {shape: [16], classes: 16, holds: positions}\n"
            "data: {train: {jsonl: chats.jsonl}}\n"
            "net:\n" TINY_LLAMA_TRUNK(
                "in: [ids, segments, positions], context: 16") "%s"
                                                               "  - {op: cross_entropy, in: [lm_head, "
                                                               "next]}\n"
                                                               "train: {batch_size: 2, steps: 4, optimizer: "
                                                               "{type: adamw, lr: 0.03}, lora: %s}\n",
            base, head, lora));
}

static void train_with(const char *lora)
{
    write_tiny_llama("base", (TinyLlama){0});
    write_model("model.yaml", "base", TINY_LLAMA_HEAD, lora);
    dfrun_ok("train model.yaml --out run --force");
}

static double loss_of(const char *model)
{
    return number_at(parse_json(dfrun_ok("eval %s --data chats.jsonl --json", model).out), "loss");
}

static const StoredTensor *stored_in(const char *name, const char *tensor)
{
    Error error;
    static Safetensors *file;
    safetensors_close(file);
    file = safetensors_open(scratch_path(name), &error);
    cr_assert(file, "%s", error.message);
    return safetensors_find(file, tensor);
}

static void assert_merged_is_the_run(const char *head)
{
    dfrun_ok("export run --format huggingface --to merged");
    write_model("merged.yaml", "merged", head, "null");
    double trained = loss_of("run");
    cr_assert_gt(loss_of("model.yaml"), trained + 0.1);
    cr_assert_float_eq(loss_of("merged.yaml"), trained, 1e-5);
}

Test(export_pretrained, a_merged_model_gives_the_runs_loss_and_keeps_what_is_unchanged_in_16_bits)
{
    train_with("{rank: 2, alpha: 6, targets: [" ON_PROJECTIONS "]}");
    assert_merged_is_the_run(TINY_LLAMA_HEAD);
    cr_assert_str_eq(stored_in("merged/model.safetensors", "model.layers.1.self_attn.q_proj.weight")->dtype,
                     "F32");
    cr_assert_str_eq(stored_in("merged/model.safetensors", "model.layers.1.self_attn.k_proj.weight")->dtype,
                     "BF16");
    cr_assert_null(stored_in("merged/model.safetensors", "lm_head.weight"));
    assert_contains(scratch_read("merged/config.json"), "\"dtype\": \"float32\"");
    cr_assert_str_eq(scratch_read("merged/tokenizer_config.json"),
                     scratch_read("base/tokenizer_config.json"));
    assert_contains(scratch_read("merged/generation_config.json"), "258");
}

Test(export_pretrained, an_adapter_on_a_tied_head_unties_it)
{
    train_with("{rank: 2, targets: [lm_head]}");
    assert_merged_is_the_run("  - {op: linear, name: lm_head, out_features: 259, bias: false}\n");
    assert_contains(scratch_read("merged/config.json"), "\"tie_word_embeddings\": false");
}

Test(export_pretrained, a_head_that_the_net_unties_goes_out_untied)
{
    static const char head[] = "  - {op: linear, name: lm_head, out_features: 259, bias: false}\n";
    write_tiny_llama("base", (TinyLlama){0});
    write_model("model.yaml", "base", head, "null");
    dfrun_ok("train model.yaml --out run --set pretrained.reinit=lm_head");
    dfrun_ok("export run --format huggingface --to merged");
    write_model("merged.yaml", "merged", head, "null");
    cr_assert_float_eq(loss_of("merged.yaml"), loss_of("run"), 1e-5);
    assert_contains(scratch_read("merged/config.json"), "\"tie_word_embeddings\": false");
}

static void replace_in(const char *name, const char *old, const char *new)
{
    const char *text = scratch_read(name), *at = strstr(text, old);
    cr_assert(at, "%s lacks %s", name, old);
    scratch_text(name, arena_printf(test_arena(), "%.*s%s%s", (int)(at - text), text, new, at + strlen(old)));
}

Test(export_pretrained, a_layer_between_the_head_and_the_loss_is_refused)
{
    write_tiny_llama("base", (TinyLlama){0});
    write_model("model.yaml", "base", TINY_LLAMA_HEAD "  - {op: tanh, name: capped}\n", "null");
    dfrun_ok("export model.yaml --to m.gguf");
    replace_in("model.yaml", "[lm_head, next]", "[capped, next]");
    dfrun_fails(2, "its loss reads 'capped'", "export model.yaml --to m.gguf");
}

Test(export_pretrained, rotary_settings_are_also_spelt_as_transformers_4_reads_them)
{
    write_tiny_llama("base", (TinyLlama){0});
    write_model("model.yaml", "base", TINY_LLAMA_HEAD, "null");
    replace_in("base/config.json", "\"rope_theta\": 10000",
               "\"rope_parameters\": {\"rope_type\": \"linear\", \"factor\": 2, \"rope_theta\": 500}");
    dfrun_ok("export model.yaml --format huggingface --to out --set net.model.theta=500 "
             "--set net.model.rope_factor=2");
    const Json *config = parse_json(scratch_read("out/config.json"));
    cr_assert_eq(number_at(config, "rope_theta"), 500);
    cr_assert_eq(number_at(json_member(config, "rope_scaling"), "factor"), 2);
}

Test(export_pretrained, a_full_disk_leaves_the_earlier_export_whole)
{
    write_tiny_llama("base", (TinyLlama){0});
    write_model("model.yaml", "base", TINY_LLAMA_HEAD, "null");
    replace_in("base/tokenizer.json", "{", arena_printf(test_arena(), "{%100000s", ""));
    dfrun_ok("export model.yaml --format huggingface --to out");
    double loss = loss_of("model.yaml");
    int count = list_folder(test_arena(), scratch_path("out")).count;
    dfrun_ok("train model.yaml --out run");
    Ran ran = dfrun_under((Conditions){.largest_file = 90000}, "export run --format huggingface --to out");
    assert_contains(assert_status(ran, 3).err, "tokenizer.json");
    cr_assert_eq(loss_of("model.yaml --weights out"), loss);
    cr_assert_eq(list_folder(test_arena(), scratch_path("out")).count, count);
}

Test(export_pretrained, an_adapters_own_chat_template_gets_a_warning)
{
    train_with("{rank: 2, targets: [" ON_PROJECTIONS "]}");
    dfrun_ok("export run --format peft --to adapter");
    cr_assert_null(strstr(dfrun_ok("eval model.yaml --weights adapter --data chats.jsonl").err, "warning"));
    scratch_text("adapter/chat_template.jinja", "{{ messages[0].content }}");
    assert_contains(dfrun_ok("eval model.yaml --weights adapter --data chats.jsonl").err,
                    "is not the chat template of");
}

Test(export_pretrained, a_fully_trained_model_has_no_adapter_to_write)
{
    train_with("null");
    assert_merged_is_the_run(TINY_LLAMA_HEAD);
    dfrun_fails(2, "but there are none", "export run --format peft --to adapter");
    cr_assert_not(scratch_exists("adapter"));
}

Test(export_pretrained, an_adapter_goes_out_with_the_layers_that_were_trained_whole)
{
    train_with("{rank: 2, alpha: 6, targets: [" ON_PROJECTIONS "], modules_to_save: [model.norm]}");
    dfrun_ok("export run --format peft --to adapter");
    cr_assert_float_eq(loss_of("model.yaml --weights adapter"), loss_of("run"), 1e-6);
    const Json *config = parse_json(scratch_read("adapter/adapter_config.json"));
    cr_assert_str_eq(json_as_text(json_item(json_member(config, "modules_to_save"), 0)), "model.norm");
    cr_assert_eq(json_length(json_member(config, "target_modules")), 4);
    cr_assert_null(
        stored_in("adapter/adapter_model.safetensors", "base_model.model.model.embed_tokens.weight"));

    train_with("{rank: 2, targets: [" ON_PROJECTIONS "], modules_to_save: [model.embed_tokens]}");
    dfrun_fails(2, "is not one layer's own", "export run --format peft --to tied");
}

Test(export_pretrained, a_net_that_is_not_the_familys_is_refused_by_name)
{
    write_tiny_llama("base", (TinyLlama){0});
    write_model("model.yaml", "base", TINY_LLAMA_HEAD, "null");
    dfrun_fails(2, "theta=500",
                "export model.yaml --to m.gguf --set pretrained.changes=theta --set net.model.theta=500");
    write_model("model.yaml", "base", "  - tanh\n" TINY_LLAMA_HEAD, "null");
    dfrun_fails(2, "what 'lm_head' reads", "export model.yaml --format huggingface --to out");
    cr_assert(!scratch_exists("m.gguf") && !scratch_exists("out"));
    write_model("model.yaml", "base", "  - dropout\n" TINY_LLAMA_HEAD, "null");
    dfrun_ok("export model.yaml --to m.gguf");
    scratch_text("own.yaml", "inputs: {x: {shape: [2]}}\nnet: [relu]\n");
    dfrun_fails(2, "starts from `pretrained`", "export own.yaml --format gguf --to own.gguf");
}

Test(export_pretrained, only_an_earlier_export_is_replaced_and_none_of_it_stays)
{
    train_with("{rank: 2, targets: [" ON_PROJECTIONS "]}");
    scratch_text("notes/config.json", "mine");
    dfrun_fails(2, "files that this command reads", "export run --format huggingface --to base");
    dfrun_fails(2, "files that this command reads", "export run --format huggingface --to run");
    dfrun_fails(2, "no earlier export", "export run --format peft --to notes");
    dfrun_fails(2, "is a file", "export run --format peft --to chats.jsonl");
    dfrun_fails(2, "would replace", "export run --format gguf --to notes/config.json");
    cr_assert_str_eq(scratch_read("notes/config.json"), "mine");

    dfrun_ok("export run --format peft --to out");
    dfrun_ok("export run --format huggingface --to out");
    cr_assert(scratch_exists("out/model.safetensors") && !scratch_exists("out/adapter_config.json"));
    write_model("again.yaml", "out", TINY_LLAMA_HEAD, "null");
    dfrun_fails(2, "files that this command reads", "export again.yaml --format huggingface --to out");
}

typedef struct {
    const uint8_t *file, *at;
} Cursor;

static uint64_t take(Cursor *cursor, size_t size)
{
    uint64_t number = 0;
    memcpy(&number, cursor->at, size);
    cursor->at += size;
    return number;
}

static const char *take_string(Cursor *cursor)
{
    size_t size = take(cursor, 8);
    cursor->at += size;
    return arena_copy(test_arena(), cursor->at - size, size);
}

static Json *take_value(Cursor *cursor, uint64_t type)
{
    if (type == GGUF_STRING)
        return json_new_text(take_string(cursor));
    if (type != GGUF_ARRAY) {
        uint32_t bits = (uint32_t)take(cursor, type == GGUF_BOOL ? 1 : 4);
        float number;
        memcpy(&number, &bits, sizeof number);
        return type == GGUF_F32 ? json_new_number(number) : json_new_int(bits);
    }
    Json *list = json_new_array();
    type = take(cursor, 4);
    for (uint64_t left = take(cursor, 8); left; left--)
        json_push(list, take_value(cursor, type));
    return list;
}

/* The keys, and for each tensor a list of its values. */
static const Json *read_gguf(const char *name)
{
    size_t size;
    Cursor cursor = {(const uint8_t *)read_whole(scratch_path(name), &size)};
    cr_assert(!memcmp(cursor.file, "GGUF\3\0\0\0", 8));
    cursor.at = cursor.file + 8;
    uint64_t tensors = take(&cursor, 8), keys = take(&cursor, 8);
    static Json *all;
    all = json_new_object();
    while (keys--) {
        const char *key = take_string(&cursor);
        json_put(all, key, take_value(&cursor, take(&cursor, 4)));
    }
    struct Entry {
        const char *name;
        uint64_t count, type, offset;
    } *entries = arena_new(test_arena(), struct Entry, tensors);
    for (struct Entry *entry = entries; entry < entries + tensors; entry++) {
        *entry = (struct Entry){take_string(&cursor), 1};
        for (uint64_t dims = take(&cursor, 4); dims; dims--)
            entry->count *= take(&cursor, 8);
        entry->type = take(&cursor, 4);
        entry->offset = take(&cursor, 8);
    }
    const uint8_t *data = cursor.file + round_up(cursor.at - cursor.file, 32);
    for (struct Entry *entry = entries; entry < entries + tensors; entry++) {
        Scalars values = {entry->type ? SCALAR_F16 : SCALAR_F32, data + entry->offset};
        cr_assert(entry->offset % 32 == 0 &&
                  values.bytes + entry->count * scalar_size(values.type) <= cursor.file + size);
        Json *list = json_put(all, entry->name, json_new_array());
        double value;
        for (uint64_t k = 0; k < entry->count; k++) {
            scalars_to_doubles(values, (int64_t)k, 1, &value);
            json_push(list, json_new_number(value));
        }
    }
    return all;
}

/* `rows` lists the rows of each head in the file's order. */
static void assert_rows(const Json *gguf, const char *name, const char *merged, const int rows[4])
{
    enum { WIDTH = 16 };
    const StoredTensor *stored = stored_in("merged/model.safetensors", merged);
    cr_assert_eq(json_length(json_member(gguf, name)), shape_elements(stored->shape));
    for (int k = 0; k < shape_elements(stored->shape); k++) {
        float expected;
        double got = NAN;
        stored_read_piece(
            stored,
            (Piece){.offset = (k / WIDTH / 4 * 4 + rows[k / WIDTH % 4]) * WIDTH + k % WIDTH, .count = 1},
            false, &expected);
        json_as_number(json_item(json_member(gguf, name), k), &got);
        cr_assert_float_eq(got, expected, 0x1p-11 * fabsf(expected) + 0x1p-25, "%s[%d]", name, k);
    }
}

Test(export_pretrained, gguf_has_the_merged_weights_in_its_order_and_the_tokenizer)
{
    train_with("{rank: 2, targets: [" ON_PROJECTIONS "]}");
    dfrun_ok("export run --format huggingface --to merged");
    dfrun_ok("export run --to m.gguf");
    const Json *gguf = read_gguf("m.gguf");
    assert_rows(gguf, "blk.1.attn_q.weight", "model.layers.1.self_attn.q_proj.weight", (int[]){0, 2, 1, 3});
    assert_rows(gguf, "blk.0.attn_k.weight", "model.layers.0.self_attn.k_proj.weight", (int[]){0, 2, 1, 3});
    assert_rows(gguf, "blk.0.attn_v.weight", "model.layers.0.self_attn.v_proj.weight", (int[]){0, 1, 2, 3});
    assert_rows(gguf, "output_norm.weight", "model.norm.weight", (int[]){0, 1, 2, 3});
    const struct {
        const char *key;
        double number;
    } numbers[] = {{"llama.block_count", 2},
                   {"llama.context_length", 512},
                   {"llama.feed_forward_length", 24},
                   {"llama.attention.head_count_kv", 2},
                   {"llama.rope.dimension_count", 4},
                   {"llama.rope.freq_base", 10000},
                   {"tokenizer.ggml.eos_token_id", TINY_EOS},
                   {"tokenizer.ggml.add_bos_token", 0}};
    for (int k = 0; k < COUNT_OF(numbers); k++)
        cr_assert_eq(number_at(gguf, numbers[k].key), numbers[k].number, "%s", numbers[k].key);
    cr_assert_str_eq(json_as_text(json_member(gguf, "tokenizer.ggml.pre")), "gpt-2");
    cr_assert_str_eq(json_as_text(json_item(json_member(gguf, "tokenizer.ggml.tokens"), TINY_TURN)),
                     "<turn>");
    assert_contains(json_as_text(json_member(gguf, "tokenizer.chat_template")), "add_generation_prompt");
}

Test(export_pretrained, gguf_refuses_a_tokenizer_that_llama_cpp_would_run_otherwise)
{
    write_tiny_llama("base", (TinyLlama){0});
    write_model("model.yaml", "base", TINY_LLAMA_HEAD, "null");
    scratch_text("base/tokenizer.json",
                 arena_printf(test_arena(), "{\"normalizer\": {\"type\": \"Lowercase\"}, %s",
                              scratch_read("base/tokenizer.json") + 1));
    dfrun_fails(2, "would read other tokens", "export model.yaml --to m.gguf");
    replace_in("base/tokenizer.json", "\"merges\"", "\"byte_fallback\": true, \"merges\"");
    dfrun_fails(2, "would read other tokens", "export model.yaml --to m.gguf");
    cr_assert_not(scratch_exists("m.gguf"));
}

Test(export_pretrained, gguf_starts_and_ends_a_chat_as_the_template_does)
{
    write_tiny_llama("base", (TinyLlama){0});
    write_model("model.yaml", "base", TINY_LLAMA_HEAD, "null");
    replace_in("base/tokenizer.json", "{",
               "{\"post_processor\": {\"type\": \"TemplateProcessing\", \"single\": [{\"SpecialToken\": "
               "{\"id\": \"<s>\", \"type_id\": 0}}, {\"Sequence\": {\"id\": \"A\", \"type_id\": 0}}], "
               "\"pair\": [{\"Sequence\": {\"id\": \"A\", \"type_id\": 0}}, {\"Sequence\": {\"id\": \"B\", "
               "\"type_id\": 1}}], "
               "\"special_tokens\": {\"<s>\": {\"id\": \"<s>\", \"ids\": [256], \"tokens\": [\"<s>\"]}}}, ");
    cr_assert_null(strstr(dfrun_ok("export model.yaml --to m.gguf").err, "warning"));
    cr_assert_eq(number_at(read_gguf("m.gguf"), "tokenizer.ggml.add_bos_token"), 1);

    replace_in("base/tokenizer_config.json", "{{ bos_token }}", "");
    replace_in("base/tokenizer_config.json", "{{ eos_token }}", "<turn>");
    replace_in("base/tokenizer.json", "\"rstrip\": false", "\"rstrip\": true");
    scratch_text("base/generation_config.json", "{\"eos_token_id\": [65, 66]}");
    const char *warnings = dfrun_ok("export model.yaml --to m.gguf").err;
    assert_contains(warnings, "chats do not start with '<s>'");
    assert_contains(warnings, "may not stop at 'B'");
    assert_contains(warnings, "drops the spaces beside '<s>'");
    const Json *gguf = read_gguf("m.gguf");
    cr_assert_eq(number_at(gguf, "tokenizer.ggml.add_bos_token"), 0);
    cr_assert_eq(number_at(gguf, "tokenizer.ggml.eom_token_id"), TINY_TURN);
}
