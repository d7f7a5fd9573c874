#include "run/measure/benchmark.h"

#include <stdlib.h>

#include "base/clock.h"

static const double MEASURE_SECONDS = 1, GLANCE_SECONDS = 0.015;
/* So that the repeated batch is neither learned by heart nor blown up: the work is the same. */
static const double SMALL_LR = 1e-6;
enum { FEWEST_GLANCES = 3, MOST_GLANCES = 25 };
enum { WARM_UP_STEPS = 2, LEAST_STEPS = 5, PROFILED_STEPS = 5 };

typedef struct {
    Arena arena;
    double lr;
    int64_t ordered;
    int64_t least_end; /* orders go on until this many, and until the deadline */
    double deadline;
    bool is_timed;
    VEC(double) ends;
} Stopwatch;

static bool next_step(void *context, StepOrder *order)
{
    Stopwatch *watch = context;
    if (watch->ordered >= watch->least_end && now_seconds() >= watch->deadline)
        return false;
    int64_t batch = watch->ordered++;
    *order = (StepOrder){PLAN_TRAIN,     .step = batch + 1,      .lr = watch->lr,
                         .batch = batch, .batch_end = INT32_MAX, .is_timed = watch->is_timed};
    return true;
}

static bool note_end(void *context, const StepResult *outcome, Error *error)
{
    (void)error;
    Stopwatch *watch = context;
    vec_push(&watch->arena, &watch->ends, outcome->ended);
    return true;
}

static bool run_steps(Session *session, Stopwatch *watch, int64_t least, double seconds, Error *error)
{
    watch->ends.count = 0;
    watch->least_end = watch->ordered + least;
    watch->deadline = now_seconds() + seconds;
    return session_run(session, (StepSequence){next_step, note_end, .context = watch}, error);
}

static void summarise(const Stopwatch *watch, Benchmark *result)
{
    const double *ends = watch->ends.items + WARM_UP_STEPS - 1;
    int count = watch->ends.count - WARM_UP_STEPS;
    double *times = allocate((size_t)count, sizeof *times);
    for (int k = 0; k < count; k++)
        times[k] = ends[k + 1] - ends[k];
    qsort(times, (size_t)count, sizeof *times, compare_doubles);
    result->steps = count;
    result->median_seconds = (times[count / 2] + times[(count - 1) / 2]) / 2;
    result->least_seconds = times[0];
    result->first_step_ended = watch->ends.items[0];
    free(times);
}

static Timeline take_timeline(Session *session)
{
    Timeline timeline = *session_timeline(session);
    *session_timeline(session) = (Timeline){0};
    return timeline;
}

static bool measure(Session *session, Stopwatch *watch, const SessionConfig *config, BenchmarkOptions options,
                    Benchmark *result, Error *error)
{
    if (!session_run_once(session, PLAN_LOAD, error) ||
        !run_steps(session, watch, WARM_UP_STEPS + (options.steps ? options.steps : LEAST_STEPS),
                   options.steps ? 0 : MEASURE_SECONDS, error))
        return false;
    summarise(watch, result);
    watch->is_timed = true;
    if ((options.wants_profile || config->trace_path) &&
        !(run_steps(session, watch, PROFILED_STEPS, 0, error) && session_write_trace(session, error)))
        return false;
    result->timeline = take_timeline(session);
    return true;
}

/* For a setup that has its train plan. */
static Session *open_on_one_batch(Setup *setup, const SessionConfig *config, Error *error)
{
    const Recipe *recipe = &setup->model->recipe;
    SourceSpec *sources = setup->model->data.sources;
    sources[SPLIT_TRAIN] = (SourceSpec){SOURCE_SYNTHETIC, .synthetic_rows = recipe->batch_size};
    sources[SPLIT_EVAL] = (SourceSpec){.kind = SOURCE_ABSENT};
    if (!setup_check_memory(setup, 0, error) ||
        !setup_plan(setup, request_for_all_state(setup, PLAN_LOAD), error) ||
        !setup_initial_weights(setup, (PatternVec){0}, error) || !setup_data(setup, PLAN_TRAIN, error))
        return NULL;
    return session_open(setup, config, (Host){fill_from_weights, NULL, setup}, true, error);
}

bool time_tasks(Setup *setup, const SessionConfig *config, Timeline *timeline, Error *error)
{
    Session *session = open_on_one_batch(setup, config, error);
    Stopwatch watch = {.lr = SMALL_LR};
    bool ok = session && session_run_once(session, PLAN_LOAD, error) &&
              run_steps(session, &watch, 1, GLANCE_SECONDS, error);
    watch.is_timed = true;
    int64_t steps = min_i64(max_i64(watch.ends.count, FEWEST_GLANCES), MOST_GLANCES);
    ok = ok && run_steps(session, &watch, steps, 0, error);
    *timeline = ok ? take_timeline(session) : (Timeline){0};
    session_close(session);
    arena_free(&watch.arena);
    return ok;
}

bool run_benchmark(Setup *setup, const SessionConfig *config, BenchmarkOptions options, Benchmark *result,
                   Error *error)
{
    *result = (Benchmark){0};
    Session *session = open_on_one_batch(setup, config, error);
    if (!session)
        return false;
    for (PlaceId place = 0; place < setup->blueprint->places.count; place++) {
        DeviceUse use = session_device_use(session, place);
        result->planned_bytes += use.state_bytes + use.working_bytes;
        result->threads += use.threads;
    }
    Stopwatch watch = {.lr = SMALL_LR};
    bool ok = measure(session, &watch, config, options, result, error);
    session_close(session);
    arena_free(&watch.arena);
    return ok;
}
