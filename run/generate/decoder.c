/* With a cache, two plans share it: prefill takes a chunk of positions and gives nothing, and the plan that
 * predicts takes one. A chunk may end in padding, whose keys are replaced before any position sees them.
 * Without a cache the text stands at the window's start, and a causal net ignores what follows it. */
#include "run/generate/decoder.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/scalar.h"
#include "graph/ops/ops.h"
#include "run/generate/step_feed.h"
#include "run/placement.h"

enum {
    SHORTEST_WINDOW = 8,
    LONGEST_CHUNK = 256,
    CHUNK_SPEEDUP = 8, /* about how many positions of a chunk cost as much as one alone */
    CACHE_HEADROOM = 1024,
};

/* Far above what rounding could carry from later positions, as a Winograd convolution's does. */
static const double LEAK_TOLERANCE = 1e-4;

typedef struct {
    float *values;
    int64_t count;
} SavedCache;

struct Decoder {
    Setup *setup;
    SessionConfig config;
    LanguageModel model;
    Demand demand;
    Session *session;
    BatchSource batches;
    FedRow *rows; /* by input */
    float *logits;
    int64_t logits_at; /* their position in what the net gives */
    int64_t steps;     /* that gave logits */
    StepOrder pending;
    bool has_pending;

    int64_t capacity, chunk; /* of the cache and of prefill, in positions; no prefill if that is 0 */
    int32_t *cached;         /* the tokens whose keys and values the cache holds */
    int64_t cached_count;
    SavedCache *saved; /* by cache, while they move to larger ones */
};

/* A cache's positions are outermost, so the old one is the start of the new one. */
static void fill_state(void *context, const Node *input, void *destination, size_t bytes)
{
    const Decoder *decoder = context;
    fill_from_weights(decoder->setup, input, destination, bytes);
    int64_t cache = node_int(input, "index") - decoder->setup->net->state.count;
    if (cache < 0 || !decoder->saved)
        return;
    SavedCache saved = decoder->saved[cache];
    Piece piece = piece_of_node(input, (int64_t)(bytes / sizeof(float)));
    for (PieceRun run = {0}; piece_next_run(&piece, &run) && run.in_tensor < saved.count;)
        memcpy((float *)destination + run.in_piece, saved.values + run.in_tensor,
               (size_t)min_i64(run.count, saved.count - run.in_tensor) * sizeof(float));
}

static void take_result(void *context, const StepOrder *order, const Node *output, const void *source,
                        size_t bytes)
{
    const Decoder *decoder = context;
    if (order->plan == PLAN_SAVE) {
        Piece piece = piece_of_node(output, (int64_t)(bytes / sizeof(float)));
        piece_scatter(piece, source, decoder->saved[piece.state - decoder->setup->net->state.count].values);
        return;
    }
    memcpy(decoder->logits, (const float *)source + decoder->logits_at * decoder->model.logit_count,
           decoder->model.vocabulary * sizeof(float));
}

static bool next_step(void *context, StepOrder *order)
{
    Decoder *decoder = context;
    if (!decoder->has_pending)
        return false;
    decoder->has_pending = false;
    *order = decoder->pending;
    return true;
}

static bool run_step(Decoder *decoder, PlanKind plan, Error *error)
{
    int64_t expected_steps = decoder->demand.longest - decoder->demand.prompt + 1;
    bool is_timed =
        plan == PLAN_PREDICT && session_should_trace(decoder->session, decoder->steps, expected_steps);
    decoder->steps += plan == PLAN_PREDICT;
    decoder->pending =
        (StepOrder){plan, .step = decoder->steps, .batch_end = 1, .valid_rows = 1, .is_timed = is_timed};
    decoder->has_pending = true;
    return session_run(decoder->session, (StepSequence){next_step, .context = decoder}, error);
}

static bool predict(Decoder *decoder, Error *error)
{
    return run_step(decoder, PLAN_PREDICT, error) &&
           (floats_find_not_finite(decoder->logits, decoder->model.vocabulary) == NONE ||
            fail(error, STATUS_DIVERGED,
                 "the net's logits are not finite; use weights from an earlier step"));
}

static bool start_session(Decoder *decoder, Error *error)
{
    decoder->session = session_open(decoder->setup, &decoder->config,
                                    (Host){fill_state, take_result, decoder}, false, error);
    return decoder->session && session_run_once(decoder->session, PLAN_LOAD, error);
}

static PlanRequest predict_request(const Decoder *decoder)
{
    return (PlanRequest){PLAN_PREDICT, ints_copy(&decoder->setup->arena, &decoder->model.ports.logits, 1),
                         .positions = decoder->model.has_cache, .is_fed_on_rank_0 = true};
}

/* Those that the main plan uses, from this one of the table on. */
static PlanRequest state_request(Setup *setup, PlanKind kind, int first)
{
    bool *tensors = arena_new(&setup->arena, bool, setup->blueprint->state.count);
    vec_each (const Value, value, setup_main_plan(setup)->block.values)
        if (value->state >= first)
            tensors[value->state] = true;
    return (PlanRequest){kind, .tensors = tensors};
}

static bool plan_prefill_and_save(Decoder *decoder, Error *error)
{
    Setup *setup = decoder->setup;
    bool may_grow = decoder->model.has_cache && decoder->capacity < decoder->demand.longest;
    setup->plans[PLAN_SAVE] = NULL;
    return (!decoder->chunk ||
            setup_plan(setup,
                       (PlanRequest){PLAN_PREFILL, .positions = decoder->chunk, .is_fed_on_rank_0 = true},
                       error)) &&
           (!may_grow || setup_plan(setup, state_request(setup, PLAN_SAVE, setup->net->state.count), error));
}

static bool make_blueprint(Decoder *decoder, Error *error)
{
    Setup *setup = decoder->setup;
    if (decoder->model.has_cache) {
        net_add_caches(setup->net, &setup->model->recipe, decoder->model.ports, decoder->capacity);
        int32_t *cached = arena_new(&setup->arena, int32_t, decoder->capacity);
        if (decoder->cached_count)
            memcpy(cached, decoder->cached, (size_t)decoder->cached_count * sizeof *cached);
        decoder->cached = cached;
    }
    setup->blueprint =
        blueprint_make(&setup->arena, setup->net, &setup->model->recipe, &setup->model->placement, error);
    return setup->blueprint != NULL;
}

/* Binding fixes every size, so a larger cache takes a new session. Doubling keeps those rare. */
static bool grow_cache(Decoder *decoder, int64_t count, Error *error)
{
    Setup *setup = decoder->setup;
    int caches = setup->net->decoding->caches.count;
    decoder->saved = allocate((size_t)caches + 1, sizeof *decoder->saved);
    for (int k = 0; k < caches; k++) {
        int64_t elements = shape_elements(setup->blueprint->state.items[setup->net->state.count + k].shape);
        decoder->saved[k] = (SavedCache){allocate((size_t)elements, sizeof(float)), elements};
    }
    bool ok = session_run_once(decoder->session, PLAN_SAVE, error);
    session_close(decoder->session);
    decoder->session = NULL;
    decoder->capacity =
        min_i64(max_i64(2 * decoder->capacity, count + CACHE_HEADROOM), decoder->demand.longest);
    ok = ok && make_blueprint(decoder, error) && setup_plan(setup, predict_request(decoder), error) &&
         setup_check_memory(setup, 0, error) && plan_prefill_and_save(decoder, error) &&
         setup_plan(setup, state_request(setup, PLAN_LOAD, 0), error) && start_session(decoder, error);
    for (int k = 0; k < caches; k++)
        free(decoder->saved[k].values);
    free(decoder->saved);
    decoder->saved = NULL;
    if (!ok)
        error_add_line(error, "while the cache of keys and values grew to %s tokens",
                       format_count(decoder->capacity).text);
    return ok;
}

/* Has the next step take `count` tokens after those in the cache, as `length` positions. */
static void feed_new_tokens(Decoder *decoder, const int32_t *tokens, int64_t count, int64_t length)
{
    FedRow *row = &decoder->rows[decoder->model.ports.tokens];
    int64_t first = decoder->cached_count;
    row->count = 2 * length;
    for (int64_t k = 0; k < length; k++) {
        int64_t position = first + min_i64(k, count - 1);
        row->values[k] = decoder->cached[position] = tokens[position];
        row->values[length + k] = (int32_t)position;
    }
    decoder->cached_count += count;
}

static bool extend_cache(Decoder *decoder, const int32_t *tokens, int64_t count, Error *error)
{
    if (count > decoder->capacity && !grow_cache(decoder, count, error))
        return false;
    int64_t shared = 0;
    while (shared < min_i64(decoder->cached_count, count - 1) && decoder->cached[shared] == tokens[shared])
        shared++;
    bool has_attention = decoder->setup->net->decoding->caches.count > 0;
    decoder->cached_count = has_attention ? shared : count - 1;
    while (decoder->cached_count < count) {
        int64_t taken = min_i64(count - 1 - decoder->cached_count, decoder->chunk);
        bool is_chunk = taken > 1 && taken * CHUNK_SPEEDUP >= decoder->chunk;
        feed_new_tokens(decoder, tokens, is_chunk ? taken : 1, is_chunk ? decoder->chunk : 1);
        if (!(is_chunk ? run_step(decoder, PLAN_PREFILL, error) : predict(decoder, error)))
            return false;
    }
    return true;
}

const float *decoder_logits(Decoder *decoder, const int32_t *tokens, int64_t count, Error *error)
{
    if (decoder->model.has_cache)
        return extend_cache(decoder, tokens, count, error) ? decoder->logits : NULL;
    memcpy(decoder->rows[decoder->model.ports.tokens].values, tokens, (size_t)count * sizeof *tokens);
    decoder->logits_at = count - 1;
    return predict(decoder, error) ? decoder->logits : NULL;
}

/* Convolutions, matmuls and sums can all look ahead, or be arranged not to, so causality is tested by
 * experiment: changing the tokens after a position must not change its logits. */
static bool check_causality(Decoder *decoder, Error *error)
{
    LanguageModel model = decoder->model;
    decoder->logits_at = (model.window - 1) / 2;
    if (!predict(decoder, error))
        return false;
    const float *before =
        arena_copy(&decoder->setup->arena, decoder->logits, model.vocabulary * sizeof(float));
    for (int64_t k = decoder->logits_at + 1; k < model.window; k++)
        decoder->rows[model.ports.tokens].values[k] =
            model.vocabulary - 1 - (int)random_below(0, k, max_i64(model.vocabulary - 1, 1));
    if (!predict(decoder, error))
        return false;
    double largest = 0, change = 0;
    for (int k = 0; k < model.vocabulary; k++) {
        largest = fmax(largest, fabsf(before[k]));
        change = fmax(change, fabsf(before[k] - decoder->logits[k]));
    }
    return change <= LEAK_TOLERANCE * largest ||
           fail(error, STATUS_USAGE,
                "generate needs a causal language model, but later tokens change '%s' at earlier positions; "
                "mix positions only with ops that look back, such as attention with causal: true",
                decoder->setup->net->block.values.items[model.ports.logits].name);
}

/* A new session would start the other ranks again, and lose the trace, so those runs get all at once. */
static void size_cache(Decoder *decoder)
{
    Demand demand = decoder->demand;
    bool can_grow = decoder->setup->blueprint->offered_ranks == 1 && !decoder->config.trace_path;
    decoder->capacity = can_grow ? min_i64(demand.prompt + CACHE_HEADROOM, demand.longest) : demand.longest;
    int64_t before_last = demand.prompt - 1; /* in equal chunks */
    decoder->chunk = before_last > 1 ? divide_up(before_last, divide_up(before_last, LONGEST_CHUNK)) : 0;
}

static void make_rows(Decoder *decoder)
{
    Arena *arena = &decoder->setup->arena;
    TextPorts ports = decoder->model.ports;
    int64_t length = decoder->model.has_cache ? 2 * max_i64(decoder->chunk, 1) : decoder->model.window;
    decoder->rows = arena_new(arena, FedRow, decoder->setup->net->input_count);
    for (int input = 0; input < decoder->setup->net->input_count; input++) {
        decoder->rows[input] = (FedRow){arena_new(arena, int32_t, length), length};
        for (int32_t k = 0; k < length; k++)
            decoder->rows[input].values[k] = input == ports.positions ? k : input == ports.segments;
    }
    decoder->batches = feed_from_rows(decoder->rows);
    decoder->config.batches = &decoder->batches;
    decoder->logits = arena_new(arena, float, decoder->model.vocabulary);
}

static bool prepare(Decoder *decoder, Error *error)
{
    Setup *setup = decoder->setup;
    LanguageModel *model = &decoder->model;
    if (model->has_cache)
        size_cache(decoder);
    int64_t window = model->has_cache ? model->window : max_i64(decoder->demand.longest, SHORTEST_WINDOW);
    if (!language_model_resize(setup, model, window, error) || !make_blueprint(decoder, error))
        return false;
    if (model->has_cache && !setup->net->decoding->caches.count)
        decoder->chunk = 0;
    make_rows(decoder);
    return place_and_plan(setup, &decoder->config, predict_request(decoder), error) &&
           setup_check_memory(setup, 0, error) && plan_prefill_and_save(decoder, error) &&
           setup_trained_weights(setup, error);
}

Decoder *decoder_open(Setup *setup, const SessionConfig *config, LanguageModel model, Demand demand,
                      Error *error)
{
    Decoder *decoder = arena_new(&setup->arena, Decoder, 1);
    *decoder = (Decoder){setup, *config, model, demand};
    if (prepare(decoder, error) && start_session(decoder, error) &&
        (model.has_cache || check_causality(decoder, error)))
        return decoder;
    decoder_close(decoder);
    return NULL;
}

void decoder_close(Decoder *decoder)
{
    if (decoder)
        session_close(decoder->session);
}

bool decoder_write_trace(const Decoder *decoder, Error *error)
{
    return session_write_trace(decoder->session, error);
}
