/* Commands on data that goes through a tokenizer. */
#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "tests/cli/ranks_workers.h"
#include "tests/cli/tiny_llama.h"

/* clang-format off */
static const char chat_model[] =
    "pretrained: ./tiny\n"
    "include: llama\n"
    "vars: {context: 48}\n"
    "inputs:\n"
    "  tokens: {shape: [$context], classes: 259, holds: tokens}\n"
    "  next: {shape: [$context], classes: 259, holds: next}\n"
    "  segments: {shape: [$context], classes: $context + 1, holds: segments}\n"
    "  positions: {shape: [$context], classes: $context, holds: positions}\n"
    "data: {train: {jsonl: chats.jsonl}, eval: {holdout: 0.25}}\n"
    "net:\n"
    TINY_LLAMA_TRUNK("in: [tokens, segments, positions], context: $context")
    TINY_LLAMA_HEAD
    "  - {op: cross_entropy, in: [lm_head, next]}\n"
    "train: {batch_size: 4, epochs: 1, optimizer: {type: sgd, lr: 0.1}}\n";

static const char table_model[] =
    "pretrained: {from: ./tiny, reinit: [head.*]}\n"
    "include: llama\n"
    "inputs:\n"
    "  tokens: {column: review, shape: [12], classes: 259, holds: tokens, missing: drop}\n"
    "  segments: {shape: [12], classes: 2, holds: segments}\n"
    "  mood: {classes: auto}\n"
    "data: {train: {csv: reviews.csv}, eval: {holdout: 0.25}}\n"
    "net:\n"
    TINY_LLAMA_TRUNK("in: [tokens, segments], context: 12")
    "  - {op: flatten}\n"
    "  - {op: linear, name: head, out_features: $mood.classes}\n"
    "  - {op: cross_entropy, in: [head, mood]}\n"
    "train: {batch_size: 2, epochs: 1}\n";
/* clang-format on */

#define PACKED "--set context=160 --set data.train.pack=true "

static void write_chats(int first, int end)
{
    Text text = {0};
    for (int k = first; k < end; k++)
        text_printf(&text,
                    "{\"messages\": [{\"role\": \"user\", \"content\": \"%d\"}, {\"role\": \"assistant\", "
                    "\"content\": \"%.*s\"}]}\n",
                    k, 1 + k * 5 % 12, "yes, it is so");
    scratch_text("chats.jsonl", text_string(&text));
    text_free(&text);
}

static void prepare(void)
{
    prepare_ranks();
    write_tiny_llama("tiny", (TinyLlama){0});
    scratch_text("model.yaml", chat_model);
    write_chats(0, 12);
}

TestSuite(text_data, .init = prepare, .timeout = 600);

static double loss_of(const char *arguments)
{
    return number_at(parse_json(dfrun_ok("eval --json %s", arguments).out), "loss");
}

Test(text_data, packing_changes_no_loss_and_leaves_no_line_untrained)
{
    double all = loss_of("model.yaml --data chats.jsonl");
    cr_expect_float_eq(loss_of("model.yaml --data chats.jsonl " PACKED), all, 1e-5);
    cr_expect_float_eq(loss_of("model.yaml " PACKED), loss_of("model.yaml"), 1e-5);

    /* Both runs have one step, whose batch the file does not fill. */
    dfrun_ok(TRAIN "--out plain --set data.eval=null --set train.batch_size=16");
    dfrun_ok(TRAIN "--out packed --set data.eval=null --set train.batch_size=6 " PACKED);
    cr_expect_float_eq(number_at(last_record("packed", "train"), "loss"), all, 1e-5);
    assert_same_weights("plain", "packed", 1e-5);
}

Test(text_data, a_worker_needs_the_data_but_not_the_tokenizer)
{
    dfrun_ok(TRAIN "--out alone --set train.microbatches=2 " PACKED);
    scratch_text("elsewhere/chats.jsonl", scratch_read("chats.jsonl"));
    Worker worker = launch_worker(new_worker(), "elsewhere", "");
    dfrun_ok(TRAIN "--out remote --set train.microbatches=2 --strategy data --peers %s " PACKED,
             worker.address);
    assert_same_run("alone", "remote", 1e-4);

    write_chats(1, 13);
    dfrun_fails(3, "different from rank 0's", TRAIN "--out other --strategy data --peers %s", worker.address);
}

Test(text_data, a_run_remembers_its_lines_and_its_holdout)
{
    dfrun_ok(TRAIN "--out whole --steps 4");
    dfrun_ok(TRAIN "--out run --steps 2");
    dfrun_ok(TRAIN "--out run --steps 4 --resume");
    assert_same_weights("whole", "run", 0);
    cr_expect_float_eq(loss_of("run " PACKED), loss_of("run"), 1e-5);

    write_chats(4, 24);
    dfrun_fails(3, "this holdout could have rows that", "eval run");
    dfrun_fails(3, "this holdout could have rows that", TRAIN "--out more --init run");
    cr_expect_neq(dfrun(TRAIN "--out run --steps 6 --resume").status, 0);
}

Test(text_data, check_counts_the_text_and_refuses_what_does_not_fit)
{
    const Json *train = json_member(
        json_member(parse_json(dfrun_ok("check model.yaml --json --set data.eval=null").out), "data"),
        "train");
    cr_expect_eq(number_at(train, "texts"), 12);
    cr_expect_eq(number_at(train, "trained_tokens"), 78 + 12); /* the answers, and their ends */
    cr_expect_eq(number_at(train, "tokens") + number_at(train, "padding"), 12 * 48);
    assert_contains(dfrun_ok("check model.yaml").out, "windows filled");
    dfrun_fails(3, "fits them all", "check model.yaml --set context=30");
    assert_contains(dfrun_ok("check model.yaml --set context=30 --set data.train.too_long=cut").err,
                    ": cut ");
    dfrun_fails(2, "belongs beside 'jsonl'", "check model.yaml --set data.eval.pack=true");
}

Test(text_data, other_commands_take_lines_texts_and_no_data)
{
    const char *rows = dfrun_ok("predict model.yaml --data chats.jsonl --output tokens " PACKED).out;
    cr_expect(!strncmp(rows, "line,tokens_0,", 14) && strstr(rows, "\n12,256,257,"), "%.200s", rows);
    scratch_text("play.txt", scratch_read("chats.jsonl"));
    cr_expect(isfinite(loss_of("model.yaml --data play.txt")));
    dfrun_ok(TRAIN "--out run --steps 2 --ranks 2 --strategy data --set 'data.train={text: play.txt}'");
    dfrun_ok("bench model.yaml --steps 1");
}

Test(text_data, a_table_of_texts_trains_on_two_ranks_and_predicts_each_row)
{
    scratch_text("model.yaml", table_model);
    scratch_text("reviews.csv",
                 "review,mood\ngood,up\nbad,down\n\"fine, thanks\",up\n,down\nawful,down\nNA,up\n"
                 "far too long to fit,down\nsuperb,up\npoor,down\n");
    assert_contains(dfrun_ok(TRAIN "--out alone").err, "cut 1 of 8 texts");
    dfrun_ok(TRAIN "--out ranks --ranks 2 --strategy data");
    assert_same_run("alone", "ranks", 1e-4);
    const char *rows = dfrun_ok("predict alone --data reviews.csv --keep review").out;
    assert_contains(rows, "review,predicted_mood,p_down,p_up\ngood,");
    assert_contains(rows, "\n,,,\nawful,");
    scratch_text("new.jsonl", "{\"text\": \"other\", \"review\": \"good\"}\n");
    const char *row = dfrun_ok("predict alone --data new.jsonl --keep review").out;
    cr_assert(!strncmp(rows, row, strlen("review,predicted_mood,p_down,p_up\ngood,up,0.123")), "%s", row);
}
