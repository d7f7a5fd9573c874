/* Runs that start from `pretrained`, and what they need of it later. */
#include <stdio.h>
#include <string.h>

#include "tests/cli/ranks_workers.h"
#include "tests/cli/tiny_llama.h"

#define LORA "--set 'train.lora={rank: 2, alpha: 4, targets: [\"*.q_proj\", \"*.down_proj\"]}' "
#define COMMIT "1111111111111111111111111111111111111111"
#define LATER_COMMIT "2222222222222222222222222222222222222222"

/* clang-format off */
static const char model[] =
    "pretrained: base\n"
    "include: llama\n"
    "inputs: {tokens: {shape: [8], classes: 259}, next: {shape: [8], classes: 259}}\n"
    "data: {train: {synthetic: 16}, eval: {synthetic: 8}}\n"
    "net:\n"
    TINY_LLAMA_TRUNK("in: tokens, context: 8")
    TINY_LLAMA_HEAD
    "  - {op: cross_entropy, in: [lm_head, next]}\n"
    "train: {batch_size: 4, steps: 6, optimizer: {type: adamw, lr: 0.01}}\n";
/* clang-format on */

#define NEW_HEAD "--set net.lm_head.share=null --set pretrained.reinit=lm_head "

static void write_files(void)
{
    scratch_text("model.yaml", model);
    write_tiny_llama("base", (TinyLlama){0});
}

TestSuite(pretrained, .init = write_files, .timeout = 600);

static double loss_of(Ran ran)
{
    return number_at(parse_json(ran.out), "loss");
}

static double last_loss(const char *folder)
{
    return number_at(last_record(folder, "eval"), "loss");
}

static Safetensors *open_tensors(const char *name)
{
    Error error;
    Safetensors *file = safetensors_open(scratch_path(name), &error);
    cr_assert(file, "%s", error.message);
    return file;
}

static int count_tensors(const char *name)
{
    Safetensors *file = open_tensors(name);
    int count = safetensors_count(file);
    safetensors_close(file);
    return count;
}

static void move(const char *from, const char *to)
{
    cr_assert_eq(rename(scratch_path(from), scratch_path(to)), 0);
}

Test(pretrained, any_form_of_the_same_weights_gives_the_same_loss)
{
    write_tiny_llama("shards", (TinyLlama){.shards = 3, .is_f32 = true, .lacks_prefix = true});
    write_tiny_llama("other", (TinyLlama){.seed = 1});
    double loss = loss_of(dfrun_ok("eval model.yaml --json"));
    Ran ran = dfrun_ok("eval model.yaml --json --set pretrained=shards");
    cr_assert_float_eq(loss_of(ran), loss, 1e-5);
    cr_assert_null(strstr(ran.err, "note"), "%s", ran.err);
    cr_assert_float_eq(loss_of(dfrun_ok("eval model.yaml --json --set pretrained=other --weights shards")),
                       loss, 1e-5);
    cr_assert_neq(loss_of(dfrun_ok("eval model.yaml --json --set pretrained=other")), loss);
}

Test(pretrained, untrained_adapters_are_dropped_and_an_untrained_head_is_refused)
{
    cr_assert_str_eq(dfrun_ok("eval model.yaml --dump-graph " LORA).out,
                     dfrun_ok("eval model.yaml --dump-graph").out);
    dfrun_fails(2, "'lm_head.weight' is new", "eval model.yaml " NEW_HEAD);
    dfrun_fails(3, "reinit: [lm_head]",
                TRAIN "--set net.lm_head.share=null --set pretrained.changes=lm_head --out run");
    dfrun_fails(2, "there are none", TRAIN "--set pretrained=null --out run " LORA);
}

Test(pretrained, check_and_bench_need_no_weights)
{
    move("base/model.safetensors", "elsewhere");
    dfrun_ok("check model.yaml " LORA);
    dfrun_ok("bench model.yaml --steps 1 " LORA);
    dfrun_fails(3, "has neither model.safetensors", "eval model.yaml");
}

Test(pretrained, a_run_saves_only_what_it_trains_and_resumes_bit_for_bit)
{
    const char *flags = LORA "--set net.lm_head.share=null --set train.eval_every=2 "
                             "--set 'train.early_stopping={metric: loss, patience: 9}'";
    dfrun_ok(TRAIN "%s --reinit lm_head --out whole", flags);
    cr_assert_eq(count_tensors("whole/weights.safetensors"), 2 * 4 + 1);
    cr_assert_eq(count_tensors("whole/checkpoint.safetensors"), 4 * (2 * 4 + 1));
    dfrun_ok(TRAIN "%s --reinit lm_head --out run --stop-after 3", flags);
    dfrun_fails(2, "the model has changed", "train run --resume --set train.lora.alpha=3");
    dfrun_ok("train run --resume --threads 1 --log-every 1");
    assert_same_run("whole", "run", 0);
    cr_assert_float_eq(loss_of(dfrun_ok("eval run --json")), last_loss("run"), 1e-5);
    dfrun_ok("train run --out next --steps 1");
    cr_assert(weight_differs("run", "next", "lm_head.weight"));
}

Test(pretrained, a_moving_average_covers_only_the_adapters)
{
    const char *flags = LORA "--set train.ema=0.5 --set train.lr_scale.*.lora_B=16 --set train.eval_every=2";
    dfrun_ok(TRAIN "%s --out whole", flags);
    cr_assert_eq(count_tensors("whole/checkpoint.safetensors"), 4 * (2 * 4));
    dfrun_ok(TRAIN "%s --out run --stop-after 3", flags);
    dfrun_ok("train run --resume --threads 1 --log-every 1");
    assert_same_run("whole", "run", 0);
    cr_assert_float_eq(loss_of(dfrun_ok("eval run --json")), last_loss("run"), 1e-5);
    dfrun_ok("eval model.yaml %s", flags);
}

Test(pretrained, frozen_weights_from_init_are_saved)
{
    dfrun_ok(TRAIN LORA "--out adapted");
    dfrun_ok(TRAIN LORA "--set pretrained=null --init base --out run");
    cr_assert_eq(count_tensors("run/weights.safetensors"), count_tensors("base/model.safetensors") + 2 * 4);
    move("base", "gone");
    cr_assert_float_eq(loss_of(dfrun_ok("eval run --json")), last_loss("adapted"), 1e-4);
}

Test(pretrained, a_fully_trained_run_needs_no_base)
{
    dfrun_ok(TRAIN "--out run --stop-after 3");
    move("base", "gone");
    dfrun_ok("train run --resume");
    cr_assert_float_eq(loss_of(dfrun_ok("eval run --json")), last_loss("run"), 1e-5);
}

Test(pretrained, a_base_may_move_but_not_change)
{
    dfrun_ok(TRAIN "--set train.freeze=model.layers --out run --stop-after 3");
    cr_assert_eq(count_tensors("run/weights.safetensors"), 2);
    double loss = loss_of(dfrun_ok("eval run --json"));
    dfrun_fails(3, "add pretrained: FOLDER", "eval run --set pretrained=null");
    move("base", "moved");
    dfrun_fails(3, "--set pretrained.from=FOLDER", "eval run");
    cr_assert_eq(loss_of(dfrun_ok("eval run --json --set pretrained.from=moved")), loss);
    write_tiny_llama("base", (TinyLlama){.seed = 1});
    dfrun_fails(3, "trained with other weights", "eval run");
    dfrun_fails(3, "trained with other weights", "train run --resume");
    dfrun_fails(3, "trained with other weights", "train run --out next");
    dfrun_fails(2, "a file that this command reads", "predict model.yaml --to base/config.json");
}

/* The cache alone plays the hub: its `main` is a file. */
Test(pretrained, a_run_keeps_its_revision_when_the_hub_moves_on)
{
    Conditions offline = {.environment = {"HF_HUB_OFFLINE=1", arena_printf(test_arena(), "HF_HUB_CACHE=%s",
                                                                           scratch_path("hub"))}};
    write_tiny_llama("hub/models--owner--tiny/snapshots/" COMMIT, (TinyLlama){0});
    write_tiny_llama("hub/models--owner--tiny/snapshots/" LATER_COMMIT, (TinyLlama){.seed = 1});
    scratch_text("hub/models--owner--tiny/refs/main", COMMIT);
    const char *flags = LORA "--set pretrained=owner/tiny";
    assert_status(dfrun_under(offline, TRAIN "%s --out run --stop-after 3", flags), 0);
    scratch_text("hub/models--owner--tiny/refs/main", LATER_COMMIT);
    assert_status(dfrun_under(offline, TRAIN "%s --out run --resume", flags), 0);
    assert_contains(scratch_read("run/model.yaml"), COMMIT);
    dfrun_ok(TRAIN LORA "--out whole");
    assert_same_run("whole", "run", 0);
    Ran ran = assert_status(dfrun_under(offline, "eval model.yaml --json --weights run %s", flags), 0);
    cr_assert_float_eq(loss_of(ran), last_loss("whole"), 1e-5);
}

Test(pretrained, a_restart_loads_the_base_again)
{
    prepare_ranks();
    write_files();
    Program *run =
        start_endless(LORA "--ranks 2 --strategy data --restarts 1 --set train.checkpoint_every=7");
    program_await_file(run, "run/checkpoint.safetensors", NULL);
    pid_t child;
    cr_assert_gt(count_children(run, &child), 0);
    kill(child, SIGKILL);
    program_await_output(run, "restart 1 of 1");
    await_progress(run);
    program_signal(run, SIGINT);
    assert_stopped_cleanly(run, SIGINT, LORA "--ranks 2 --strategy data");
}

/* From the weights in "run". */
static void write_peft_folder(const char *settings)
{
    Safetensors *file = open_tensors("run/weights.safetensors");
    int count = safetensors_count(file);
    NamedTensor *tensors = arena_new(test_arena(), NamedTensor, count);
    for (int k = 0; k < count; k++) {
        const StoredTensor *stored = safetensors_tensor(file, k);
        tensors[k] = (NamedTensor){arena_printf(test_arena(), "base_model.model.%s", stored->name),
                                   stored->shape, (const float *)stored->bytes};
    }
    scratch_text("peft/adapter_config.json",
                 label_printf("{\"peft_type\": \"LORA\", \"r\": 2, \"lora_alpha\": 4%s}", settings).text);
    Error error;
    cr_assert(
        safetensors_write(scratch_path("peft/adapter_model.safetensors"), tensors, count, NULL, &error));
    safetensors_close(file);
}

Test(pretrained, a_peft_folder_gives_its_adapters_and_its_saved_modules)
{
    dfrun_ok(TRAIN LORA NEW_HEAD "--out run");
    write_peft_folder(", \"modules_to_save\": [\"lm_head\"], \"use_dora\": false, \"rank_pattern\": {}");
    Ran ran = dfrun_ok("eval model.yaml --json --weights peft " LORA NEW_HEAD);
    cr_assert_float_eq(loss_of(ran), last_loss("run"), 1e-5);
    cr_assert_null(strstr(ran.err, "note"), "%s", ran.err);
    dfrun_ok(TRAIN LORA "--set net.lm_head.share=null --init peft --out from-peft");
    dfrun_ok(TRAIN LORA NEW_HEAD "--init run --out from-run");
    assert_same_run("from-peft", "from-run", 0);
}

Test(pretrained, a_saved_module_cannot_be_tied)
{
    dfrun_ok(TRAIN LORA NEW_HEAD "--out run --steps 1");
    write_peft_folder(", \"modules_to_save\": [\"lm_head\"]");
    dfrun_fails(3, "remove `share`", "eval model.yaml --weights peft " LORA);
}

Test(pretrained, an_adapter_for_another_base_gets_a_warning)
{
    dfrun_ok(TRAIN LORA "--out run --steps 1");
    write_peft_folder(", \"base_model_name_or_path\": \"owner/base-Instruct\"");
    assert_contains(dfrun_ok("eval model.yaml --weights peft " LORA).err, "made for owner/base-Instruct");
    write_peft_folder(", \"base_model_name_or_path\": \"owner/Base\"");
    cr_assert_null(strstr(dfrun_ok("eval model.yaml --weights peft " LORA).err, "warning"));
}

Test(pretrained, an_adapter_must_be_the_one_that_the_model_has)
{
    static const char advice[] = "lora: {rank: 2, alpha: 4, targets: [\"*.q_proj\", \"*.down_proj\"]}";
    static const char *const flags[] = {"", LORA "--set train.lora.alpha=2", LORA "--set train.lora.rank=3",
                                        LORA "--set 'train.lora.targets=\"*.q_proj\"'",
                                        LORA "--set 'train.lora.targets=\"*_proj\"'"};
    static const char *const settings[] = {"\"use_rslora\": true",
                                           "\"use_dora\": true",
                                           "\"bias\": \"all\"",
                                           "\"alpha_pattern\": {\"q_proj\": 1}",
                                           "\"init_lora_weights\": \"pissa\"",
                                           "\"yet_unknown\": 1"};
    dfrun_ok(TRAIN LORA "--out run --steps 1");
    write_peft_folder("");
    for (int k = 0; k < COUNT_OF(flags); k++) {
        dfrun_fails(3, advice, "eval model.yaml --weights peft %s", flags[k]);
        dfrun_fails(3, advice, TRAIN "--init run --out next %s", flags[k]);
    }
    for (int k = 0; k < COUNT_OF(settings); k++) {
        write_peft_folder(label_printf(", %s", settings[k]).text);
        Label key = label_printf("sets '%.*s'", (int)strcspn(settings[k] + 1, "\""), settings[k] + 1);
        dfrun_fails(3, key.text, TRAIN LORA "--init peft --out next");
    }
}

#define TEXT "--set inputs.tokens.holds=tokens --set inputs.next.holds=next --set data={} "
#define ON_TEXT TEXT "--set data.train.text=words.txt "

Test(pretrained, text_needs_a_tokenizer_that_fits_and_stays_the_same)
{
    scratch_text("words.txt", "the quick brown fox jumps over the lazy dog, and then it does so again\n");
    dfrun_fails(2, "needs a tokenizer", "check model.yaml --set pretrained=null " ON_TEXT);
    dfrun_fails(2, "write classes: 259", "check model.yaml --set inputs.next.classes=256 " ON_TEXT);
    dfrun_ok(TRAIN ON_TEXT "--out run --stop-after 1");
    scratch_text("base/chat_template.jinja", "{{ messages[0].content }}");
    dfrun_fails(3, "other content in chat_template.jinja", "train run --resume");
    dfrun_ok("train run --out next --steps 1");
    scratch_text("base/tokenizer.json",
                 arena_printf(test_arena(), "%s ", scratch_read("base/tokenizer.json")));
    dfrun_fails(3, "other content in tokenizer.json", "train run --out later");
}
