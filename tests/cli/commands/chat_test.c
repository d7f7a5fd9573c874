/* `generate` with a tokenizer. The model's weights are random, so a seed is what fixes its text. */
#include <criterion/criterion.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/cli/devices/gpu_plugins.h"
#include "tests/cli/plugin_paths.h"
#include "tests/cli/program.h"
#include "tests/cli/tiny_llama.h"

/* clang-format off */
static const char model[] =
    "pretrained: base\n"
    "include: llama\n"
    "inputs:\n"
    "  tokens: {shape: [16], classes: 259, holds: tokens}\n"
    "  segments: {shape: [16], classes: 17, holds: segments}\n"
    "  positions: {shape: [16], classes: 16, holds: positions}\n"
    "net:\n"
    TINY_LLAMA_TRUNK("in: [tokens, segments, positions], context: 16")
    TINY_LLAMA_HEAD;
/* clang-format on */

/* Greedy, this model never comes to its end token. */
#define ENDLESS "--temperature 0"

static void write_model(void)
{
    offer_devices();
    write_tiny_llama("base", (TinyLlama){0});
    scratch_text("model.yaml", model);
}

TestSuite(chat, .init = write_model, .timeout = 600);

static const Json *result_of(const char *flags)
{
    return parse_json(dfrun_ok("generate model.yaml --json %s", flags).out);
}

static const char *text_at(const Json *result, const char *key)
{
    const char *text = json_as_text(json_member(result, key));
    return text ? text : "";
}

static int id_at(const Json *result, const char *key, int index)
{
    int64_t id = NONE;
    json_as_int(json_item(json_member(result, key), index), &id);
    return (int)id;
}

/* With ^, # and $ for the special tokens, and ? for what is not plain ASCII. */
static const char *spelt(const Json *result, const char *key)
{
    int count = json_length(json_member(result, key));
    char *text = arena_new(test_arena(), char, count + 1);
    for (int k = 0; k < count; k++) {
        int id = id_at(result, key, k);
        text[k] = (char)(id >= TINY_BOS ? "^#$"[id - TINY_BOS] : id < ' ' || id > '~' ? '?' : id);
    }
    return text;
}

static bool same_ids(const Json *a, const Json *b)
{
    return json_same(json_member(a, "ids"), json_member(b, "ids"));
}

static const Json *line_of(const char *text, int index)
{
    for (int k = 0; k < index; k++)
        text += strcspn(text, "\n") + 1;
    return parse_json(arena_copy(test_arena(), text, strcspn(text, "\n")));
}

Test(chat, puts_a_message_into_the_template_and_says_when_the_answer_is_cut)
{
    Ran ran = dfrun_ok("generate model.yaml --chat 'Hi </s>' --system Brief --length 5 --json " ENDLESS);
    const Json *result = parse_json(ran.out);
    cr_expect_str_eq(spelt(result, "prompt_ids"), "^#system: Brief$#user: Hi </s>$#assistant: ");
    cr_expect_eq(json_length(json_member(result, "ids")), 5);
    cr_expect_str_eq(text_at(result, "stop_reason"), "length");
    cr_expect_gt(number_at(result, "tokens_per_second"), 0);
    assert_contains(ran.err, "cut short after 5 tokens; --length allows more");
    cr_expect_str_eq(dfrun_ok("generate model.yaml --chat 'Hi </s>' --system Brief --length 5 " ENDLESS).out,
                     label_printf("%s\n", text_at(result, "text")).text);
}

Test(chat, takes_its_sampling_and_end_tokens_from_the_generation_config)
{
    const Json *drawn = result_of("--prompt ab --length 6 --temperature 9 --top-k 0 --top-p 1");
    cr_expect(!strncmp(text_at(drawn, "text"), "ab", 2));
    cr_expect(!same_ids(drawn, result_of("--prompt ab --length 6")));
    const char *settings = "\"temperature\": 9, \"top_k\": 0, \"top_p\": 1";
    scratch_text("base/generation_config.json", label_printf("{%s}", settings).text);
    cr_expect(same_ids(drawn, result_of("--prompt ab --length 6")));

    scratch_text("base/generation_config.json",
                 label_printf("{%s, \"eos_token_id\": [%d]}", settings, id_at(drawn, "ids", 3)).text);
    const Json *ended = result_of("--prompt ab");
    cr_expect_eq(json_length(json_member(ended, "ids")), 3);
    cr_expect_str_eq(text_at(ended, "stop_reason"), "end_token");

    scratch_text("base/generation_config.json", label_printf("{%s, \"do_sample\": false}", settings).text);
    cr_expect(same_ids(result_of("--prompt ab --length 6"), result_of("--prompt ab --length 6 " ENDLESS)));
}

Test(chat, applies_the_repetition_penalty_of_the_generation_config_unless_a_flag_gives_one)
{
    const char *flags = "--prompt ab --length 6 " ENDLESS;
    const Json *plain = result_of(flags);
    const Json *penalized = result_of(label_printf("%s --repetition-penalty 9", flags).text);
    cr_expect(!same_ids(plain, penalized));
    scratch_text("base/generation_config.json", "{\"repetition_penalty\": 9}");
    cr_expect(same_ids(penalized, result_of(flags)));
    cr_expect(same_ids(plain, result_of(label_printf("%s --repetition-penalty 1", flags).text)));
}

Test(chat, says_that_a_pipe_is_read_only_in_a_chat)
{
    Conditions piped = {.input = scratch_text("lines", "Hello\n")};
    assert_contains(assert_status(dfrun_under(piped, "generate model.yaml --length 1"), 0).err,
                    "--chat answers the lines of standard input");
}

Test(chat, goes_past_its_window_to_the_models_limit_and_says_so)
{
    Ran ran = dfrun_ok("generate model.yaml --prompt-ids 1,2,3 --length 9999 --json " ENDLESS);
    cr_expect_eq(json_length(json_member(parse_json(ran.out), "ids")), 510);
    cr_expect_str_eq(text_at(parse_json(ran.out), "stop_reason"), "context");
    assert_contains(ran.err, "the model can see only 512 tokens");
    dfrun_fails(2, "but the model can see only 512; shorten it", "generate model.yaml --chat %0600d", 0);
}

Test(chat, gives_the_same_tokens_on_any_placement)
{
    const char *flags = "--chat 'A message that is longer than the window' --length 30 --temperature 1";
    const Json *first = result_of(flags);
    static const char *const placements[] = {"--ranks 2 --strategy pipeline", "--devices opencl:0",
                                             "--devices fpga:0"};
    for (int k = 0; k < COUNT_OF(placements); k++)
        cr_expect(same_ids(result_of(label_printf("%s %s", flags, placements[k]).text), first), "%s",
                  placements[k]);
}

/* The prompt is longer than a tile of keys. */
Test(chat, gives_the_same_tokens_on_the_cuda_double)
{
    use_cuda_double();
    Label flags = label_printf("--prompt %0270d --length 4 --temperature 1", 0);
    cr_expect(
        same_ids(result_of(label_printf("%s --devices cuda:0", flags.text).text), result_of(flags.text)));
}

Test(chat, answers_each_line_of_a_pipe_with_the_earlier_ones_in_view)
{
    Conditions piped = {.input = scratch_text("lines", "\xEF\xBB\xBFone\r\n\n  \ntwo")};
    Ran ran = assert_status(dfrun_under(piped, "generate model.yaml --chat --length 4 --json " ENDLESS), 0);
    const Json *second = line_of(ran.out, 1);
    cr_expect_str_eq(spelt(line_of(ran.out, 0), "prompt_ids"), "^#user: one$#assistant: ");
    assert_contains(spelt(second, "prompt_ids"), "^#user: one$#assistant: ");
    assert_contains(spelt(second, "prompt_ids"), "$#user: two$#assistant: ");
    Text ids = {0};
    json_write(&ids, json_member(second, "prompt_ids"), JSON_SHORT_DIGITS);
    const char *afresh =
        arena_printf(test_arena(), "--prompt-ids '%s' --length 4 " ENDLESS, text_string(&ids));
    cr_expect(same_ids(result_of(afresh), second));
    text_free(&ids);
}

Test(chat, says_when_it_forgets_the_start_of_a_conversation)
{
    Conditions piped = {.input =
                            scratch_text("lines", arena_printf(test_arena(), "%0300d\nb\n%0300d\n", 1, 2))};
    Ran ran = assert_status(dfrun_under(piped, "generate model.yaml --system S --length 2 --json"), 0);
    assert_contains(ran.err, "it has forgotten the first 1 exchange");
    assert_contains(spelt(line_of(ran.out, 2), "prompt_ids"), "^#system: S$#user: b$");
}

static void type(int keyboard, const char *keys)
{
    cr_assert_eq(write(keyboard, keys, strlen(keys)), (ssize_t)strlen(keys));
}

Test(chat, on_a_terminal_an_interrupt_ends_the_answer_and_a_bad_message_nothing)
{
    const char *config = scratch_read("base/config.json"), *limit = strstr(config, "512");
    scratch_text("base/config.json",
                 arena_printf(test_arena(), "%.*s999%s", (int)(limit - config), config, limit));
    int keyboard = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    cr_assert(keyboard >= 0 && !grantpt(keyboard) && !unlockpt(keyboard));
    Program *program = program_start((Conditions){.input = ptsname(keyboard)},
                                     "generate model.yaml --length 999999 " ENDLESS);
    type(keyboard, "caf\xE9\n");
    program_await_output(program, "the message is not UTF-8");
    type(keyboard, "hello\n");
    const char *first = text_at(result_of("--chat hello --length 9 " ENDLESS), "text");
    program_await_output(program, first);
    program_signal_group(program, SIGINT);
    type(keyboard, "\x04");
    Ran ran = assert_status(program_wait(program), 0);
    cr_expect(!strstr(ran.err, "cut short"), "%s", ran.err);
    close(keyboard);
}

Test(chat, says_what_is_wrong_with_its_flags)
{
    static const struct {
        const char *flags, *words;
    } cases[] = {
        {"--chat a --prompt b", "--prompt and --chat both give the prompt"},
        {"--system a --prompt b", "give --chat in place of --prompt"},
        {"--chat=", "--chat needs a value"},
        {"--prompt-ids 1 --stop a", "--stop looks for text"},
        {"--prompt caf\xE9", "cannot tokenize --prompt"},
        {"--top-p 0", "above 0 and up to 1"},
        {"--top-p 90", "above 0 and up to 1"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        dfrun_fails(2, cases[k].words, "generate model.yaml %s", cases[k].flags);
    Conditions utf16 = {.input = scratch_bytes("lines", "\nh\0i\0", 5)};
    assert_contains(assert_status(dfrun_under(utf16, "generate model.yaml --chat"), 2).err,
                    "in line 2 of standard input");
    scratch_text("base/tokenizer_config.json", "{}");
    dfrun_fails(2, "has no chat template", "generate model.yaml --chat a");
}
