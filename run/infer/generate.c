/* Autoregressive decoding, without a KV cache: each token costs a forward pass over the context window. The
 * window is a dataset of one row, which is rewritten between steps. The text stands at its start; a causal
 * net ignores the padding after it. */
#include "run/infer/generate.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/source.h"
#include "run/infer/language_model.h"
#include "run/infer/model_match.h"
#include "run/placement.h"

enum { BYTE_TOKENS = 256, SHORTEST_WINDOW = 8 };

/* Far above what rounding could carry from later positions, as a Winograd convolution's does. */
static const double LEAK_TOLERANCE = 1e-4;

typedef struct {
    RowSource source;
    Setup *setup;
    LanguageModel model;
    Session *session;
    int32_t *window;
    int filled;    /* positions of the window that hold text */
    float *logits; /* for the token after those */
    int64_t step, steps;
    bool has_pending_step;
} Generator;

static bool parse_ids(Arena *arena, const char *text, int vocabulary, IntVec *prompt, Error *error)
{
    static const char separators[] = "[], \t\n";
    const char *at = text + strspn(text, separators);
    while (*at) {
        char *end;
        long long id = strtoll(at, &end, 10);
        size_t length = strcspn(at, separators);
        if (!isdigit((unsigned char)*at) || end != at + length || id >= vocabulary)
            return fail(error, STATUS_USAGE, "--prompt-ids takes ids from 0 to %d, as in 1,2,3; not '%.*s'",
                        vocabulary - 1, (int)min_i64((int64_t)length, 40), at);
        vec_push(arena, prompt, (int)id);
        at = end + strspn(end, separators);
    }
    return prompt->count || fail(error, STATUS_USAGE, "--prompt-ids needs at least one id, as in 1,2,3");
}

static bool read_prompt(Generator *generator, const GenerateOptions *options, IntVec *prompt, Error *error)
{
    Arena *arena = &generator->setup->arena;
    int vocabulary = generator->model.vocabulary;
    if (options->text && options->ids)
        return fail(error, STATUS_USAGE, "--prompt and --prompt-ids both give the prompt; keep one");
    if (options->ids)
        return parse_ids(arena, options->ids, vocabulary, prompt, error);
    if (vocabulary > BYTE_TOKENS || generator->setup->model->data.sources[SPLIT_TRAIN].kind == SOURCE_TOKENS)
        return fail(
            error, STATUS_USAGE,
            "this model's %s tokens are not bytes, so it cannot read text; encode the prompt with its "
            "tokenizer, and give --prompt-ids 1,2,3",
            format_count(vocabulary).text);
    for (const uint8_t *byte = (const uint8_t *)(options->text ? options->text : "\n"); *byte; byte++) {
        if (*byte >= vocabulary)
            return fail(
                error, STATUS_USAGE,
                "the prompt holds the byte %d, but this model's tokens end at %d; change --prompt, or "
                "give --prompt-ids",
                *byte, vocabulary - 1);
        vec_push(arena, prompt, *byte);
    }
    return true;
}

static Scalars read_window(const RowSource *source, int input, int64_t row, void *scratch)
{
    (void)input, (void)row, (void)scratch;
    return (Scalars){SCALAR_I32, (const uint8_t *)((const Generator *)source)->window};
}

static void close_nothing(RowSource *source)
{
    (void)source;
}

static void fill_state(void *context, const Node *input, void *destination, size_t bytes)
{
    fill_from_weights(((Generator *)context)->setup, input, destination, bytes);
}

static void take_logits(void *context, const StepOrder *order, const Node *output, const void *source,
                        size_t bytes)
{
    (void)order, (void)output, (void)bytes;
    const Generator *generator = context;
    memcpy(generator->logits,
           (const float *)source + (size_t)(generator->filled - 1) * generator->model.logit_count,
           generator->model.vocabulary * sizeof(float));
}

/* One step for each compute_logits. Submitting the same batch again makes the loader read the window
 * afresh. */
static bool next_step(void *context, StepOrder *order)
{
    Generator *generator = context;
    if (!generator->has_pending_step)
        return false;
    generator->has_pending_step = false;
    *order =
        (StepOrder){PLAN_PREDICT, .step = generator->step + 1, .batch_end = 1, .valid_rows = 1,
                    .is_timed = session_should_trace(generator->session, generator->step, generator->steps)};
    generator->step++;
    return true;
}

static bool compute_logits(Generator *generator, Error *error)
{
    generator->has_pending_step = true;
    if (!session_run(generator->session, (StepSequence){next_step, .context = generator}, error))
        return false;
    if (floats_find_not_finite(generator->logits, generator->model.vocabulary) != NONE)
        return fail(error, STATUS_DIVERGED,
                    "the net's logits are not finite; use weights from an earlier step");
    return true;
}

/* Convolutions, matmuls and sums can all look ahead, or be arranged not to, so causality is tested by
 * experiment: changing the tokens after a position must not change its logits. */
static bool check_causality(Generator *generator, Error *error)
{
    LanguageModel model = generator->model;
    float *before = arena_new(&generator->setup->arena, float, model.vocabulary);
    generator->filled = (model.window + 1) / 2;
    if (!compute_logits(generator, error))
        return false;
    memcpy(before, generator->logits, model.vocabulary * sizeof *before);
    for (int k = generator->filled; k < model.window; k++)
        generator->window[k] =
            model.vocabulary - 1 - (int)random_below(0, k, max_i64(model.vocabulary - 1, 1));
    if (!compute_logits(generator, error))
        return false;
    double largest = 0, change = 0;
    for (int k = 0; k < model.vocabulary; k++) {
        largest = fmax(largest, fabsf(before[k]));
        change = fmax(change, fabsf(before[k] - generator->logits[k]));
    }
    generator->filled = 0;
    return change <= LEAK_TOLERANCE * largest ||
           fail(error, STATUS_USAGE,
                "generate needs a causal language model, but later tokens change '%s' at earlier positions; "
                "mix positions only with ops that look back, such as attention with causal: true",
                generator->setup->net->block.values.items[model.logits].name);
}

/* A sliding window: once it is full, the oldest token is dropped. */
static void append_token(Generator *generator, int token)
{
    if (generator->filled == generator->model.window) {
        generator->filled--;
        memmove(generator->window, generator->window + 1, generator->filled * sizeof *generator->window);
    }
    generator->window[generator->filled++] = token;
}

static bool continue_prompt(Generator *generator, IntVec prompt, const GenerateOptions *options,
                            TokenSink sink, Error *error)
{
    bool is_wanted = true;
    for (int k = 0; is_wanted && k < prompt.count; k++) {
        append_token(generator, prompt.items[k]);
        is_wanted = sink.take(sink.context, prompt.items[k], false);
    }
    RandomKey key = random_key(generator->setup->model->recipe.seed, "generate");
    for (int64_t k = 0; is_wanted && k < options->length; k++) {
        if (!compute_logits(generator, error))
            return false;
        int token = sample_token(options->sampling, generator->logits, generator->model.vocabulary,
                                 random_split(key, k));
        append_token(generator, token);
        is_wanted = sink.take(sink.context, token, true);
    }
    return true;
}

/* Other ranks read their inputs from files, and the window is in none. */
static bool check_tokens_on_rank0(const Setup *setup, Error *error)
{
    const Plan *plan = setup_main_plan(setup);
    vec_each (const Node, node, plan->block.nodes)
        for (int k = 0; node_rank(plan, node) && node->name && k < node->in.count; k++)
            if (node_input(&plan->block, node, k)->type == TYPE_I32)
                return fail(
                    error, STATUS_USAGE,
                    "generate makes its tokens on rank 0, but '%s' reads them on rank %d; add --place "
                    "%s=0/cpu",
                    node->name, node_rank(plan, node), node->name);
    return true;
}

static bool prepare(Generator *generator, const SessionConfig *config, int64_t positions, Error *error)
{
    Setup *setup = generator->setup;
    LanguageModel *model = &generator->model;
    if (!language_model_resize(setup, model, max_i64(positions, SHORTEST_WINDOW), error))
        return false;
    PlanRequest request = {PLAN_PREDICT, .outputs = ints_copy(&setup->arena, &model->logits, 1)};
    if (!place_and_plan(setup, config, request, error) || !check_tokens_on_rank0(setup, error) ||
        !setup_check_memory(setup, 0, error) || !setup_trained_weights(setup, error))
        return false;
    generator->window = arena_new(&setup->arena, int32_t, model->window);
    generator->logits = arena_new(&setup->arena, float, model->vocabulary);
    setup->data[SPLIT_EVAL] = dataset_of_source(&setup->model->data, model->input, &generator->source);
    return true;
}

bool run_generation(Setup *setup, const SessionConfig *config, const GenerateOptions *options, TokenSink sink,
                    Error *error)
{
    Generator generator = {
        {.rows = 1, .read = read_window, .close = close_nothing}, setup, .steps = options->length};
    IntVec prompt = {0};
    if (!language_model_find(setup->net, &generator.model, error) ||
        !check_model_for_outputs(setup, ints_copy(&setup->arena, &generator.model.logits, 1), error) ||
        !read_prompt(&generator, options, &prompt, error) ||
        !prepare(&generator, config, prompt.count + options->length - 1, error))
        return false;
    if (prompt.count > generator.model.window)
        add_note(setup->notes, NOTE_INFO, "the net sees only the last %d of the prompt's %s tokens",
                 generator.model.window, format_count(prompt.count).text);
    generator.session =
        session_open(setup, config, (Host){fill_state, take_logits, &generator}, false, error);
    bool ok = generator.session && session_run_once(generator.session, PLAN_LOAD, error) &&
              check_causality(&generator, error) &&
              continue_prompt(&generator, prompt, options, sink, error) &&
              session_write_trace(generator.session, error);
    session_close(generator.session);
    dataset_close(setup->data[SPLIT_EVAL]);
    setup->data[SPLIT_EVAL] = NULL;
    return ok;
}
