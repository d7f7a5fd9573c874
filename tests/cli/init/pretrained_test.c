/* The models that `init --from` writes. */
#include <criterion/criterion.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "formats/safetensors.h"
#include "tests/cli/program.h"
#include "tests/cli/waves.h"
#include "tests/support/pictures.h"
#include "tests/support/tiny_tokenizer.h"

TestSuite(init_pretrained, .timeout = 600);

#define SIZES "'vocab_size': 268, 'hidden_size': 12, 'num_hidden_layers': 2, 'num_attention_heads': 3, "
#define LLAMA SIZES "'intermediate_size': 10, 'num_key_value_heads': 1, "
#define BERT SIZES "'model_type': 'bert', 'intermediate_size': 10"
#define CHAT "chat --data texts.jsonl"
#define TABLE "table --data reviews.csv --target mood"
#define IMAGES "images --data photos"

/* With single quotes for JSON's double ones. */
static void put_json(const char *name, const char *json)
{
    char *text = arena_string(test_arena(), json);
    for (char *at = text; (at = strchr(at, '\''));)
        *at = '"';
    scratch_text(name, text);
}

static int picture;

static uint8_t stripes(int x, int y, int channel)
{
    return (uint8_t)(37 * x + 11 * y * y + 70 * channel + 29 * picture);
}

static void write_data(void)
{
    put_json("texts.jsonl", "{'text': 'ABCDEFGHIJKLMNOP'}\n{'text': 'Z'}\n{'text': '0123456'}\n");
    scratch_text("reviews.csv",
                 "id,review,mood\n1,A B C,bad\n2,DE F,good\n3,G,bad\n4,HI J K L,good\n5,M N,bad\n6,O,good\n");
    for (picture = 0; picture < 6; picture++)
        scratch_png(label_printf("photos/%c/%d.png", "ab"[picture / 4], picture).text, 8, 8, stripes);
}

static const char *init_anew(const char *flags)
{
    remove(scratch_path("model.yaml"));
    return dfrun_ok("init %s --from m", flags).err;
}

/* A model in the folder `m`, with waves for weights, and model.yaml for it. */
static void make_model(const char *config, const char *flags)
{
    Error error;
    put_json("m/config.json", arena_printf(test_arena(), "{%s}", config));
    scratch_tiny_tokenizer("m");
    NamedTensor pooler = {"pooler.dense.bias", SHAPE(12), wave(SHAPE(12), 1, 0)};
    cr_assert(safetensors_write(scratch_path("m/model.safetensors"), &pooler, 1, NULL, &error));
    init_anew(flags);
    dfrun_ok("train model.yaml --out names --force --set pretrained.reinit=[\"*\"] --set data.eval=null "
             "--set 'train={steps: 1, batch_size: 1}'");
    write_weights_like("names");
    cr_assert(!rename(scratch_path("start.safetensors"), scratch_path("m/model.safetensors")));
}

static double loss_of(const char *flags)
{
    return number_at(parse_json(dfrun_ok("eval model.yaml --json %s", flags).out), "loss");
}

/* The losses are those of transformers in double precision, with each text by itself. */
Test(init_pretrained, each_family_computes_what_the_original_does)
{
    static const struct {
        const char *config, *flags;
        double loss;
    } cases[] = {
        {LLAMA
         "'model_type': 'llama', 'mlp_bias': true, 'rope_scaling': {'rope_type': 'llama3', 'factor': 8, "
         "'low_freq_factor': 1, 'high_freq_factor': 4, 'original_max_position_embeddings': 16}",
         CHAT, 5.6034697},
        {LLAMA "'model_type': 'qwen2', 'tie_word_embeddings': true", CHAT, 5.6776909},
        {LLAMA "'model_type': 'qwen3', 'head_dim': 6", CHAT, 5.7003629},
        {SIZES "'model_type': 'gpt2', 'n_positions': 32", CHAT, 5.9076540},
        {BERT, TABLE, 0.6934075},
        {SIZES "'model_type': 'distilbert', 'hidden_dim': 10", TABLE, 0.8634982},
        {SIZES "'model_type': 'vit', 'intermediate_size': 10, 'image_size': 8, 'patch_size': 4", IMAGES,
         0.6218781},
    };
    write_data();
    for (int k = 0; k < COUNT_OF(cases); k++) {
        make_model(cases[k].config, cases[k].flags);
        double loss = loss_of(label_printf("--weights m/model.safetensors --data %.*s",
                                           (int)strcspn(strstr(cases[k].flags, "data ") + 5, " "),
                                           strstr(cases[k].flags, "data ") + 5)
                                  .text);
        cr_expect_float_eq(loss, cases[k].loss, 2e-6 * cases[k].loss, "%s: %.7f", cases[k].config, loss);
    }
}

Test(init_pretrained, an_export_prepares_pictures_as_the_edited_input_does)
{
    write_data();
    make_model(SIZES "'model_type': 'vit', 'intermediate_size': 10, 'image_size': 8, 'patch_size': 4",
               IMAGES);
    dfrun_ok("train model.yaml --out run --steps 1 --set inputs.image.squeeze=false "
             "--set inputs.image.resize=11 --set inputs.image.interpolation=bicubic");
    dfrun_ok("export run --format huggingface --to out");
    dfrun_fails(2, "`transform`",
                "export run --format huggingface --to out --set inputs.image.transform=log1p");
    cr_assert(!remove(scratch_path("model.yaml")));
    dfrun_ok("init " IMAGES " --from out");
    assert_contains(scratch_read("model.yaml"), "resize: 11 ");
    assert_contains(scratch_read("model.yaml"), "interpolation: bicubic");
    cr_assert_null(strstr(scratch_read("model.yaml"), "squeeze"));
}

Test(init_pretrained, a_classifiers_adapter_goes_out_with_its_class_names)
{
    write_data();
    make_model(SIZES "'model_type': 'vit', 'intermediate_size': 10, 'image_size': 8, 'patch_size': 4",
               IMAGES);
    dfrun_ok("train model.yaml --out run --steps 1 --set train.freeze=[] "
             "--set 'train.lora={rank: 2, targets: [\"*.query\"]}'");
    assert_contains(dfrun_ok("export run --format peft --to out").err, "renamed ViT's layers");
    assert_contains(scratch_read("out/adapter_config.json"), "ViTForImageClassification");
    assert_contains(scratch_read("out/model_config.json"), "\"1\": \"b\"");
    cr_assert_not(scratch_exists("out/config.json"));
}

Test(init_pretrained, an_adapters_tokenizer_does_not_need_the_models_config)
{
    write_data();
    make_model(SIZES "'model_type': 'gpt2', 'n_positions': 32", CHAT);
    put_json("m/tokenizer_config.json", "{'eos_token': '<|end|>'}");
    dfrun_ok("train model.yaml --out run --steps 1");
    dfrun_ok("export run --format peft --to out");
    assert_contains(scratch_read("out/tokenizer_config.json"), "GPT2Tokenizer");
}

static void write_chats(int count, int longest)
{
    Text text = {0};
    for (int k = 0; k < count; k++)
        text_printf(
            &text,
            "{'messages': [{'role': 'user', 'content': '%0*d'}, {'role': 'assistant', 'content': 'YES'}]}\n",
            k ? 3 : longest, k);
    put_json("chats.jsonl", text_string(&text));
    text_free(&text);
}

Test(init_pretrained, a_chat_model_trains_unedited_on_few_lines_or_many)
{
    write_data();
    make_model(LLAMA "'model_type': 'llama'", CHAT);
    write_chats(5, 3);
    init_anew("chat --data chats.jsonl");
    assert_contains(scratch_read("model.yaml"), "pretrained: ./m\n");
    cr_assert_not(strstr(scratch_read("model.yaml"), "\n  eval:"));
    cr_assert_not(strstr(dfrun_ok("train model.yaml --out few").err, "warning"));
    cr_assert_lt(number_at(last_record("few", "train"), "loss"), loss_of("--data chats.jsonl"));

    write_chats(120, 400);
    init_anew("chat --data chats.jsonl");
    assert_contains(scratch_read("model.yaml"), "context: 448 ");
    dfrun_ok("train model.yaml --out many --epochs 1");
    cr_assert(last_record("many", "eval"));
}

Test(init_pretrained, a_text_model_trains_unedited)
{
    write_data();
    make_model(SIZES "'model_type': 'gpt2', 'n_positions': 32", CHAT);
    scratch_text("book.txt", arena_printf(test_arena(), "%0300d", 7));
    init_anew("text --data book.txt");
    dfrun_ok("train model.yaml --out run");
    cr_assert_lt(number_at(last_record("run", "train"), "loss"), loss_of("--data book.txt"));
    dfrun_fails(2, "has learned 32 positions; lower `context` from 33", "check model.yaml --set context=33");
    dfrun_fails(3, "for plain text, use `dfrun init text`",
                "init chat --from m --data book.txt --to other.yaml");
    scratch_text("lines.NDJSON", scratch_read("texts.jsonl"));
    dfrun_ok("init text --from m --data lines.NDJSON --to lines.yaml");
    assert_contains(scratch_read("lines.yaml"), "{jsonl: lines.NDJSON");
    scratch_text("note.txt", "short");
    dfrun_fails(3, "too little to learn from", "init text --from m --data note.txt --to other.yaml");
}

Test(init_pretrained, the_context_stays_within_a_sliding_window)
{
    write_data();
    make_model(LLAMA "'model_type': 'mistral', 'sliding_window': 40", CHAT);
    write_chats(5, 100);
    assert_contains(init_anew("chat --data chats.jsonl"), "the model takes only 40");
    assert_contains(scratch_read("model.yaml"), "context: 40 ");
    dfrun_fails(2, "sliding window of 40 tokens", "train model.yaml --out run --set context=41");
}

Test(init_pretrained, a_model_that_does_not_match_its_config_is_refused)
{
    write_data();
    make_model(LLAMA "'model_type': 'llama'", CHAT);
    static const char eval[] = "eval model.yaml --data texts.jsonl";
    cr_assert_not(strstr(dfrun_ok(eval).err, "differs"));
    dfrun_fails(2, ": layers is 1, not 2", "eval model.yaml --data texts.jsonl --set layers=1");
    cr_assert_not(
        strstr(dfrun_ok("%s --set layers=1 --set pretrained.changes=[layers]", eval).err, "differs"));
    dfrun_ok("train model.yaml --out cut --steps 1 --set layers=1 --set pretrained.changes=[layers]");
    cr_assert_not(strstr(dfrun_ok("eval cut --data texts.jsonl").err, "differs"));
    put_json("m/config.json",
             "{" LLAMA
             "'model_type': 'llama', 'rope_theta': 50, 'mlp_bias': true, 'tie_word_embeddings': true}");
    dfrun_fails(2, "mlp_bias is false, not true; theta is 10000, not 50; lm_head is a weight of its own",
                eval);
    dfrun_fails(2, "changes: [mlp_bias, lm_head]",
                "train model.yaml --out run --set pretrained.changes=[theta]");
    assert_contains(dfrun_ok("eval cut --data texts.jsonl").err, "theta is 10000, not 50");
    put_json("m/config.json", "{" LLAMA "'model_type': 'llama', 'rope_scaling': {'type': 'yarn'}}");
    dfrun_fails(3, "rope_scaling.type: \"yarn\"", eval);
}

static double planned_weight_bytes(const char *dtype)
{
    put_json("m/config.json",
             arena_printf(test_arena(),
                          "{'model_type': 'llama', 'num_hidden_layers': 12, 'rms_norm_eps': 1e-05, "
                          "'torch_dtype': '%s'}",
                          dtype));
    init_anew(CHAT);
    const Json *report = parse_json(dfrun_ok("check model.yaml --json").out);
    return number_at(json_item(json_member(report, "devices"), 0), "weights_bytes");
}

Test(init_pretrained, a_large_model_is_checked_without_its_weights)
{
    write_data();
    scratch_tiny_tokenizer("m");
    cr_assert_float_eq(planned_weight_bytes("bfloat16") / planned_weight_bytes("float32"), 0.5, 0.01);
    assert_contains(scratch_read("model.yaml"), "eps: 1e-5\n");
    assert_contains(scratch_read("model.yaml"), "lr: 0.0002,");

    const char *report = dfrun_ok("check model.yaml").out;
    assert_contains(report, "\nmodel.layers.0.mlp.down_proj.lora_B ");
    assert_contains(report, "\nmodel.layers.1 ... model.layers.11 ");
    cr_assert_not(strstr(report, "model.layers.5"));
    assert_contains(dfrun_ok("check model.yaml --devices cpu:0 --place model.layers.5=cpu:1").out,
                    "The devices change at model.layers.5 (to cpu:1)");
}

Test(init_pretrained, the_template_must_suit_the_model)
{
    write_data();
    dfrun_fails(2, "add --from", "init " CHAT);
    dfrun_fails(2, "--text needs a pretrained encoder", "init " TABLE " --text review");
    dfrun_fails(3, "photos has no config.json", "init " CHAT " --from photos");
    put_json("m/config.json", "{" BERT "}");
    dfrun_fails(2, "for that model, use `dfrun init table`", "init " CHAT " --from m");

    put_json("m/config.json", "{" LLAMA "'model_type': 'llama'}");
    scratch_tiny_tokenizer("m");
    put_json("m/tokenizer_config.json", "{'eos_token': '<|end|>'}");
    write_chats(5, 3);
    dfrun_fails(3, "no chat template", "init chat --data chats.jsonl --from m");
    put_json("pairs.jsonl", "{'prompt': '1 + 1 =', 'completion': ' 2'}\n");
    dfrun_ok("init chat --data pairs.jsonl --from m --to photos/model.yaml");
    assert_contains(scratch_read("photos/model.yaml"), "pretrained: ../m\n");
}

Test(init_pretrained, an_encoder_gets_a_new_head_on_the_text_column)
{
    write_data();
    make_model(BERT, TABLE);
    assert_contains(init_anew(TABLE), "leaves out id");
    assert_contains(scratch_read("model.yaml"), "reinit: [classifier]");
    dfrun_ok("train model.yaml --out run");
    assert_contains(dfrun_ok("predict run --data reviews.csv").out, "predicted_mood,p_bad,p_good\n");

    scratch_text("two.csv", "a,tokens,b\nA B,1.5,C D\nE F,2,G H\nI J,3,K L\nM N,1,O P\nQ R,7,S T\n");
    remove(scratch_path("model.yaml"));
    dfrun_fails(2, "several columns of text (a, b)", "init table --from m --data two.csv --target tokens");
    NamedTensor other = {"cls.bias", SHAPE(1), wave(SHAPE(1), 1, 0)};
    cr_assert(safetensors_write(scratch_path("m/model.safetensors"), &other, 1, NULL, &(Error){0}));
    init_anew("table --data two.csv --target tokens --text a --text b");
    assert_contains(scratch_read("model.yaml"), "reinit: [bert.pooler, classifier]");
    assert_contains(scratch_read("model.yaml"), "mse_loss");
}

static double sum_of_squares(const char *row)
{
    double sum = 0;
    for (char *at = (char *)row; *at != '\n'; at += *at == ',')
        sum += pow(strtod(at, &at), 2);
    return sum;
}

Test(init_pretrained, without_a_target_an_encoder_gives_embeddings_or_its_own_classes)
{
    write_data();
    make_model(BERT, TABLE);
    const char *untrained = dfrun_ok("predict model.yaml --output embedding --data reviews.csv").out;
    init_anew("table --data reviews.csv --text review");
    cr_assert_str_eq(dfrun_ok("predict model.yaml --set context=32").out, untrained);
    assert_contains(untrained, "embedding_0,embedding_1,");
    const char *wider = strchr(dfrun_ok("predict model.yaml --set context=48").out, '\n') + 1;
    cr_assert_float_eq(sum_of_squares(wider), sum_of_squares(strchr(untrained, '\n') + 1), 1e-4);

    put_json("m/modules.json", "[{'type': 'm.Pooling', 'path': 'p'}, {'type': 'm.Normalize'}]");
    put_json("m/p/config.json", "{'pooling_mode': 'max'}");
    dfrun_fails(2, "not by max_of_tokens and unit_length", "predict model.yaml");
    init_anew("table --data reviews.csv --text review");
    cr_assert_float_eq(sum_of_squares(strchr(dfrun_ok("predict model.yaml").out, '\n') + 1), 1, 1e-4);

    put_json("m/config.json", "{" BERT ", 'architectures': ['BertForSequenceClassification'], "
                              "'id2label': {'1': 'no, $never', '0': 'sure'}}");
    init_anew("table --data reviews.csv --text review");
    assert_contains(dfrun_ok("predict model.yaml --data reviews.csv").out,
                    "predicted_label,p_sure,\"p_no, $never\"\n");
    dfrun_ok("check model.yaml");
}

Test(init_pretrained, pictures_get_a_new_head)
{
    write_data();
    make_model(SIZES "'model_type': 'vit', 'intermediate_size': 10, 'image_size': 4, 'patch_size': 2",
               IMAGES);
    cr_assert_not(strstr(dfrun_ok("train model.yaml --out run --steps 2").err, "differs"));
    assert_contains(dfrun_ok("predict run --data photos --output embedding").out, ",embedding_0,");
    put_json("m/preprocessor_config.json", "{'image_std': 0.25}");
    assert_contains(dfrun_ok("eval run").err, "pixel is");
    dfrun_fails(2, "changes: [pixel]", "train model.yaml --out other");
    put_json("m/preprocessor_config.json", "{'image_std': [0.5, 0.25, 0.5]}");
    dfrun_fails(2, "/ [0.5, 0.25, 0.5]", "train model.yaml --out other");

    put_json("m/config.json", "{'architecture': 'resnext50_32x4d'}");
    init_anew(IMAGES);
    put_json("m/config.json", "{'architecture': 'resnetblur50'}");
    dfrun_fails(2, "changes: [net]", "check model.yaml --no-data");
    put_json("m/config.json", "{'architecture': 'resnext50_32x4d'}");
    assert_contains(dfrun_ok("check model.yaml --no-data").out,
                    "22,984,002 parameters, 4,098 of them trained");
    init_anew("images --target age --task regress");
    assert_contains(dfrun_ok("check model.yaml --no-data").out, "18,833 of them trained");
}
