/* The cache of keys and values against its reference: the same net, run over its whole window. */
#include "run/generate/decoder.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>

#include "formats/safetensors.h"
#include "graph/ops/ops.h"
#include "tests/support/scratch.h"

enum { VOCABULARY = 23 };

#define EMBED "{op: embedding, name: x, in: tokens, embedding_dim: 12}, "
#define HEAD ", {op: linear, name: logits, out_features: 23}"
#define QKV(q, kv)                                                                                           \
    "{op: linear, name: q, in: x, out_features: " q "}, {op: linear, name: k, in: x, out_features: " kv      \
    "}, "                                                                                                    \
    "{op: linear, name: v, in: x, out_features: " kv "}, "
#define ROPES(q, k) "{op: rope, name: rq, " q "}, {op: rope, name: rk, " k "}, "
#define ATTEND(heads) "{op: attention, causal: true, " heads "}"
#define PACKED "{op: linear, out_features: 36}, " ATTEND("num_heads: 2")

static const char *const llama = EMBED QKV("108", "36") ROPES("in: q, head_dim: 18", "in: k, head_dim: 18")
    ATTEND("in: [rq, rk, v], num_heads: 6, num_kv_heads: 2") ", " PACKED HEAD;

typedef struct {
    Setup setup;
    LanguageModel model;
    Decoder *decoder;
} Subject;

static int never_stop(void)
{
    return 0;
}

static void write_weights(const Net *net)
{
    NamedTensor *tensors = arena_new(test_arena(), NamedTensor, net->state.count);
    for (int k = 0; k < net->state.count; k++) {
        Shape shape = net->state.items[k].shape;
        float *values = arena_new(test_arena(), float, shape_elements(shape));
        for (int64_t at = 0; at < shape_elements(shape); at++)
            values[at] = random_uniform(random_split(7, k), at) - 0.5F;
        tensors[k] = (NamedTensor){net->state.items[k].name, shape, values};
    }
    Error error;
    cr_assert(safetensors_write(scratch_path("weights.safetensors"), tensors, net->state.count, NULL, &error),
              "%s", error.message);
}

/* `rest` adds sections to the model. */
static Subject *find_model(const char *net, int window, const char *rest)
{
    const char *text = arena_printf(test_arena(),
                                    "vars: {t: %d}\n"
                                    "inputs:\n"
                                    "  tokens: {shape: [$t], classes: %d}\n"
                                    "  segments: {shape: [$t], classes: $t + 1}\n"
                                    "  positions: {shape: [$t], classes: $t}\n"
                                    "net: [%s]\noutputs: [logits]\n%s",
                                    window, VOCABULARY, net, rest);
    Subject *subject = arena_new(test_arena(), Subject, 1);
    Setup *setup = &subject->setup;
    Error error;
    cr_assert(setup_from_text(setup, text, &error), "%s in %s", error.message, net);
    write_weights(setup->net);
    setup_close(setup);
    EarlierRun earlier = {scratch_path("weights.safetensors"), .needs_weights = true};
    cr_assert(setup_open(setup, scratch_text("model.yaml", text), (OverrideVec){0}, earlier, NULL, &error),
              "%s", error.message);
    setup->model->data.inputs.items[1].holds = HOLDS_SEGMENTS;
    setup->model->data.inputs.items[2].holds = HOLDS_POSITIONS;
    cr_assert(language_model_find(setup, &subject->model, &error), "%s in %s", error.message, net);
    return subject;
}

static Subject *open_subject(Subject *subject, bool has_cache, Demand demand, int threads)
{
    cr_assert(subject->model.has_cache, "'%s' is in the way", subject->model.obstacle);
    subject->model.has_cache = has_cache;
    Error error;
    subject->decoder = decoder_open(&subject->setup, &(SessionConfig){threads, .stop_signal = never_stop},
                                    subject->model, demand, &error);
    cr_assert(subject->decoder, "%s", error.message);
    return subject;
}

static void close_subject(Subject *subject)
{
    decoder_close(subject->decoder);
    setup_close(&subject->setup);
}

/* A text of `count` tokens, which from `same` on are not those of the last one. */
typedef struct {
    int count, same;
} Query;

/* The logits of each query in turn, end to end. The queries end with a zeroed one. */
static const float *answers(Subject *subject, const Query *queries)
{
    VEC(float) all = {0};
    int32_t *tokens = arena_new(test_arena(), int32_t, 4096);
    for (const Query *query = queries; query->count; query++) {
        for (int k = query->same; k < query->count; k++)
            tokens[k] = (int32_t)random_below(random_split(3, query - queries), k, VOCABULARY);
        Error error;
        const float *logits = decoder_logits(subject->decoder, tokens, query->count, &error);
        cr_assert(logits, "%s", error.message);
        for (int k = 0; k < VOCABULARY; k++)
            vec_push(test_arena(), &all, logits[k]);
    }
    close_subject(subject);
    return all.items;
}

static void expect_same(const float *cached, const float *plain, const Query *queries, const char *what)
{
    for (int k = 0; queries[k / VOCABULARY].count; k++)
        cr_assert_leq(fabsf(cached[k] - plain[k]), 2e-4 * (1 + fabsf(plain[k])),
                      "%g, not %g, after %d tokens: %s", cached[k], plain[k], queries[k / VOCABULARY].count,
                      what);
}

static void compare(const char *net, const char *rest, Demand demand, const Query *queries)
{
    int window = (int)demand.longest;
    const float *plain = answers(open_subject(find_model(net, window, rest), false, demand, 1), queries);
    expect_same(answers(open_subject(find_model(net, window, rest), true, demand, 1), queries), plain,
                queries, net);
}

/* With chunks of 9: one alone, exactly one chunk, one and a bit, back to an earlier token, and to the brim.
 */
static const Query short_texts[] = {{1},    {2, 1},  {12, 2},  {13, 12}, {25, 13}, {25, 25},
                                    {7, 5}, {37, 7}, {40, 37}, {40},     {0}};

Test(decoder, gives_the_logits_of_the_whole_window)
{
    const char *const nets[] = {
        llama,
        EMBED "positional_embedding, layer_norm, " PACKED ", gelu, {op: dropout, p: 0.5}, " PACKED HEAD,
        EMBED
        "{op: embedding, name: p, in: positions, embedding_dim: 12}, {op: add, in: [x, p, x]}, " PACKED HEAD,
        EMBED QKV("16", "8") "{op: reshape, in: q, shape: [$t, 2, 8]}, rms_norm, {op: flatten, name: n, "
                             "start_dim: 2}, " ROPES("in: [n, positions], head_dim: 8",
                                                     "in: [k, positions], head_dim: 8")
                                 ATTEND("in: [rq, rk, v, segments], num_heads: 2, num_kv_heads: 1") HEAD,
        /* Ropes that attention cannot take over: they differ, or have other heads. */
        EMBED QKV("8", "8") ROPES("in: q, head_dim: 8, theta: 50", "in: k, head_dim: 8")
            ATTEND("in: [rq, rk, v], num_heads: 1") HEAD,
        EMBED QKV("8", "8") ROPES("in: q, head_dim: 4", "in: k, head_dim: 4")
            ATTEND("in: [rq, rk, v], num_heads: 1") HEAD,
        EMBED QKV("8", "8") ROPES("in: q, head_dim: 8", "in: k, head_dim: 8")
            ATTEND("name: a, in: [rq, rk, v], num_heads: 1") ", {op: concat, in: [a, rq], dim: 2}" HEAD,
        EMBED
        "{op: parameter, name: gain, shape: [12]}, {op: formula, value: 'x * gain + 1'}, softmax, "
        "{op: reshape, shape: [$t, 3, 4]}, {op: transpose, dims: [2, 3]}, {op: max, dim: 3}, " PACKED HEAD,
        EMBED "positional_embedding, tanh" HEAD,
    };
    for (int k = 0; k < COUNT_OF(nets); k++)
        compare(nets[k], "", (Demand){40, 10}, short_texts);
}

Test(decoder, works_with_adapters_and_on_several_devices)
{
    compare(llama, "train: {lora: {rank: 2, targets: [q, v]}}", (Demand){40, 10}, short_texts);
    compare(llama, "placement: {devices: [cpu:0, cpu:1], strategy: data}", (Demand){40, 10}, short_texts);
    compare(llama, "placement: {devices: [cpu:0], pin: {rq: cpu:1, attention*: cpu:2}}", (Demand){40, 10},
            short_texts);
}

/* The cache starts with room for 1,024 tokens beyond the prompt. */
Test(decoder, keeps_its_keys_as_the_cache_grows_under_each_instruction_set)
{
    static const Query queries[] = {{301},        {302, 301},   {1324, 302}, {1325, 1324},
                                    {1326, 1325}, {1400, 1320}, {0}};
    Demand demand = {1400, 301};
    const float *plain = answers(open_subject(find_model(llama, 1400, ""), false, demand, 1), queries);
    static const char *const sets[] = {"baseline", "avx2", "avx512"};
    for (int k = 0; k < COUNT_OF(sets); k++) {
        setenv("DFRUN_MAX_ISA", sets[k], true);
        Subject *subject = open_subject(find_model(llama, 8, ""), true, demand, 1 + k % 2);
        cr_expect_eq(subject->setup.net->decoding->caches.items->shape.dims[0], 1325);
        expect_same(answers(subject, queries), plain, queries, sets[k]);
    }
}

Test(decoder, makes_one_table_for_all_ropes)
{
    const char *net = EMBED "{op: llama_layer, repeat: 3, width: 12, hidden: 8, heads: 2}" HEAD;
    Subject *subject = open_subject(find_model(net, 8, "include: llama"), true, (Demand){8, 4}, 1);
    int slices = 0, attentions = 0;
    vec_each (const Node, node, subject->setup.plans[PLAN_PREDICT]->block.nodes) {
        slices += node->op == &op_slice;
        attentions += node->op == &op_cached_attention;
    }
    cr_expect_eq(attentions, 3);
    cr_expect_leq(slices, 4, "two of the input, and two of a rope");
    close_subject(subject);
}

/* The window is as long as the features are wide, so that no shape gives these away. */
Test(decoder, keeps_no_cache_for_what_mixes_or_counts_positions)
{
    static const char *const layers[] = {
        "{op: softmax, name: it, dim: 1}",
        "{op: transpose, name: it, dims: [1, 2]}",
        "{op: parameter, name: table, shape: [12, 12]}, {op: add, name: it, in: [x, table]}",
        "{op: parameter, name: table, shape: [12, 1]}, {op: formula, name: it, value: 'x * table'}",
        "{op: mean, name: it, dim: 1, keepdim: true}, {op: add, in: [x, it]}",
        "{op: sum, name: it, dim: 1}, {op: reshape, shape: [12, 1]}",
        "{op: mean, dim: 2}, {op: linear, name: it, out_features: 12}, {op: reshape, shape: [12, 1]}",
        "{op: mean, dim: 2}, {op: layer_norm, name: it}, {op: reshape, shape: [12, 1]}",
        "{op: reshape, name: it, shape: [6, 24]}, gelu, {op: reshape, shape: [12, 12]}",
        "{op: slice, name: it, dim: 1, end: 6}, {op: concat, in: [it, it], dim: 1}",
        "{op: matmul, name: it, in: [x, x]}",
        "{op: conv1d, name: it, out_channels: 12, kernel_size: 1}",
        "{op: gru, name: it, hidden_size: 12}",
        "{op: attention, name: it, in: [x, tokens], num_heads: 1, causal: true}",
        "{op: embedding, name: it, in: segments, embedding_dim: 12}, {op: add, in: [x, it]}",
    };
    for (int k = 0; k < COUNT_OF(layers); k++) {
        Subject *subject = find_model(arena_printf(test_arena(), EMBED "%s" HEAD, layers[k]), 12, "");
        cr_expect(!subject->model.has_cache, "%s", layers[k]);
        cr_expect_str_eq(subject->model.obstacle, "it", "%s", layers[k]);
        close_subject(subject);
    }
}

Test(decoder, knows_how_many_positions_a_net_can_tell_apart)
{
    static const struct {
        const char *layers;
        int most;
    } cases[] = {
        {"{op: rope, in: [x, positions], head_dim: 4}", MAX_EXACT_INDEX},
        {"{op: positional_embedding, max_length: 30}", 30},
        {"{op: embedding, name: p, in: positions, embedding_dim: 12, num_embeddings: 20}, {op: add, in: [x, "
         "p]}",
         20},
        {"{op: one_hot, name: p, in: positions}, {op: add, in: [x, p]}", 12},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Subject *subject = find_model(arena_printf(test_arena(), EMBED "%s" HEAD, cases[k].layers), 12, "");
        cr_expect_eq(net_most_positions(subject->setup.net, subject->model.ports), cases[k].most, "%s",
                     cases[k].layers);
        close_subject(subject);
    }
}
