#include <criterion/criterion.h>
#include <string.h>

#include "tests/cli/models.h"
#include "tests/cli/program.h"

TestSuite(generate, .timeout = 600);

/* The mixer is the net's node 3. */
static void write_language_model(const char *mixer)
{
    Text text = {0};
    for (int k = 0; k < 200; k++)
        text_printf(&text, "aabbccñ");
    scratch_text("text.txt", text_string(&text));
    text_free(&text);
    scratch_text(
        "model.yaml",
        arena_printf(test_arena(),
                     "vars: {tokens: 256}\n"
                     "inputs: {x: {shape: [12], classes: $tokens}, y: {shape: [12], classes: $tokens}}\n"
                     "data: {train: {text: text.txt}}\n"
                     "net:\n"
                     "  - {op: embedding, name: table, embedding_dim: 16}\n"
                     "  - {op: positional_embedding, name: placed, max_length: 12}\n"
                     "  - {op: linear, name: wide, out_features: 48}\n"
                     "  - %s\n"
                     "  - {op: concat, in: [placed, mixed], dim: 2}\n"
                     "  - {op: linear, name: hidden, out_features: 32}\n"
                     "  - gelu\n"
                     "  - {op: linear, name: logits, out_features: $tokens}\n"
                     "  - {op: cross_entropy, in: [logits, y]}\n"
                     "train: {batch_size: 16, microbatches: 2, optimizer: {lr: 0.01}}\n",
                     mixer));
}

static void train_causal_model(int steps)
{
    write_language_model("{op: attention, name: mixed, num_heads: 2, causal: true}");
    dfrun_ok("train model.yaml --out run --steps %d --threads 1 --set train.schedule.type=cosine", steps);
}

static const char *generated(const char *flags)
{
    return dfrun_ok("generate model.yaml --weights run %s", flags).out;
}

/* What follows a letter depends on the one before it, so this needs the right window and position. */
Test(generate, continues_what_it_learned_past_the_end_of_its_window)
{
    train_causal_model(1500);
    cr_expect_str_eq(generated("--prompt ñaab --length 19 --temperature 0"), "ñaabbccñaabbccñaabbcc");
    cr_expect_str_eq(generated("--prompt aab --length 3 --top-k 1"), "aabbcc", "in a shorter window");
    cr_expect_str_eq(generated("--prompt-ids '[97, 97, 98]' --length 2 --top-k 1"), "97,97,98,98,99\n");
    cr_expect_str_eq(generated("--prompt aab --temperature 0 --stop bbb --stop ñab --stop cña"), "aabbc");

    Ran ran =
        dfrun_ok("generate model.yaml --weights run --prompt ccñaabbccñaabb --length 3 --top-k 1 --json");
    assert_contains(ran.err, "only the last 12 of the prompt's 16 tokens");
    const Json *result = parse_json(ran.out);
    cr_expect(json_same(json_member(result, "ids"), parse_json("[99, 99, 195]")));
    cr_expect_str_eq(json_as_text(json_member(result, "text")), "ccñaabbccñaabbcc\xEF\xBF\xBD");
}

Test(generate, follows_the_seed_whatever_the_placement_and_length)
{
    train_causal_model(1);
    const char *first = generated("--prompt-ids 1 --length 20 --seed 1");
    cr_expect_str_neq(generated("--prompt-ids 1 --length 20 --seed 2"), first);
    static const char *const placements[] = {"",
                                             "--devices cpu:0,cpu:1 --strategy data",
                                             "--ranks 2 --strategy data",
                                             "--ranks 2 --strategy pipeline",
                                             "--ranks 2 --strategy data --tensor-parallel 2",
                                             "--place table=1/cpu"};
    for (int k = 0; k < COUNT_OF(placements); k++)
        cr_expect_str_eq(
            generated(label_printf("--prompt-ids 1 --length 20 --seed 1 %s", placements[k]).text), first,
            "%s", placements[k]);
    const char *shorter = generated("--prompt-ids 1 --length 5 --seed 1");
    cr_expect_eq(strncmp(shorter, first, strlen(shorter) - 1), 0, "%s does not start %s", shorter, first);
}

Test(generate, keeps_the_whole_window_if_a_parameter_depends_on_it)
{
    write_language_model("{op: positional_embedding, name: mixed}");
    dfrun_ok("train model.yaml --out run --steps 1");
    cr_expect_eq(json_length(json_member(parse_json(generated("--length 2 --json")), "ids")), 2);
}

Test(generate, refuses_weights_that_fit_but_were_trained_for_other_layers)
{
    train_causal_model(1);
    write_language_model("{op: attention, name: mixed, num_heads: 4, causal: true}");
    dfrun_fails(3, "'mixed' was attention num_heads=2 causal=1; now it is attention num_heads=4",
                "generate model.yaml --weights run --length 2");
    cr_expect_str_empty(dfrun_ok("generate run --length 2").err);
    cr_expect_str_empty(dfrun_ok("generate run --length 2 --set net.3.num_heads=4").err);
}

Test(generate, takes_a_recurrent_layer_unless_it_reads_backwards)
{
    write_language_model("{op: gru, name: mixed, hidden_size: 4}");
    dfrun_ok("train model.yaml --out run --steps 1");
    cr_expect_eq(json_length(json_member(parse_json(generated("--length 2 --json")), "ids")), 2);
    write_language_model("{op: gru, name: mixed, hidden_size: 4, bidirectional: true}");
    dfrun_ok("train model.yaml --out both --steps 1");
    dfrun_fails(2, "train the net with bidirectional: false", "generate both --length 2");
}

Test(generate, shows_tokens_long_before_it_ends)
{
    train_causal_model(1);
    Program *program = program_start((Conditions){0},
                                     "generate model.yaml --weights run --prompt-ids 7 --length 2000000000");
    program_await_output(program, "7,");
    cr_expect(program_is_running(program));
}

Test(generate, refuses_a_net_that_looks_ahead)
{
    write_language_model("{op: attention, name: mixed, num_heads: 2}");
    assert_contains(dfrun_fails(2, "'mixed' lets a position see later ones", "generate model.yaml").err,
                    "model.yaml:8:");
    write_language_model("{op: softmax, name: mixed, dim: 1}");
    dfrun_ok("train model.yaml --out run --steps 1");
    Ran ran = dfrun_fails(2, "later tokens change 'logits'", "generate model.yaml --weights run");
    cr_expect_str_empty(ran.out);
}

Test(generate, refuses_what_is_no_language_model)
{
    write_small_model();
    dfrun_fails(2, "'x' holds floats [4]", "generate model.yaml");
    scratch_text("model.yaml", "inputs: {x: {shape: [5], classes: 9}}\n"
                               "net: [{op: embedding, embedding_dim: 9}, {op: mean, dim: 1}]\n");
    dfrun_fails(2, "for each position, [5, 9], but 'mean' is [9]", "generate model.yaml");
    scratch_text("model.yaml", "inputs: {x: {shape: [5], classes: 9}, z: {shape: [5, 9]}}\n"
                               "net: [{op: embedding, embedding_dim: 9}, {op: add, in: [embedding, z]}]\n");
    dfrun_fails(2, "'add' reads several", "generate model.yaml");
}

Test(generate, says_what_is_wrong_with_its_flags)
{
    write_language_model("{op: identity, name: mixed}");
    static const struct {
        const char *flags, *words;
    } cases[] = {
        {"--prompt a", "the net needs the trained 'table.weight'; name a run's folder"},
        {"--prompt a --prompt-ids 1", "keep one"},
        {"--chat a", "a chat needs the tokenizer and template of a pretrained model"},
        {"--prompt-ids 1,256", "from 0 to 255, as in 1,2,3; not '256'"},
        {"--prompt-ids 1,-2", "not '-2'"},
        {"--prompt-ids 1.5", "not '1.5'"},
        {"--prompt-ids ,", "at least one id"},
        {"--prompt a --set tokens=300", "300 tokens are not bytes"},
        {"--prompt ñ --set tokens=128", "holds the byte 195"},
        {"--temperature -1", "a number from 0 up"},
        {"--temperature nan", "a number from 0 up"},
        {"--length 0", "a whole number from 1"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        dfrun_fails(2, cases[k].words, "generate model.yaml %s", cases[k].flags);
}
