#include "run/measure/benchmark.h"

#include <stdlib.h>

#include "base/clock.h"

static const double MEASURE_SECONDS = 1, QUICK_WARM_UP_SECONDS = 0.015;
/* So that the net neither overfits the repeated batch nor diverges. The work is the same at any rate. */
static const double SMALL_LR = 1e-6;
enum { LEAST_QUICK_STEPS = 3, MOST_QUICK_STEPS = 25 };
enum { WARM_UP_STEPS = 2, LEAST_STEPS = 5, PROFILED_STEPS = 5 };

typedef struct {
    Arena arena;
    double lr;
    int64_t submitted;
    int64_t least_submitted; /* steps go on until this many, and until the deadline */
    double deadline;
    bool is_timed;
    VEC(double) ends;
} StepTimer;

static bool next_step(void *context, StepOrder *order)
{
    StepTimer *timer = context;
    if (timer->submitted >= timer->least_submitted && now_seconds() >= timer->deadline)
        return false;
    int64_t batch = timer->submitted++;
    *order = (StepOrder){PLAN_TRAIN,     .step = batch + 1,      .lr = timer->lr,
                         .batch = batch, .batch_end = INT32_MAX, .is_timed = timer->is_timed};
    return true;
}

static bool record_end(void *context, const StepResult *result, Error *error)
{
    (void)error;
    StepTimer *timer = context;
    vec_push(&timer->arena, &timer->ends, result->ended);
    return true;
}

static bool run_steps(Session *session, StepTimer *timer, int64_t least, double seconds, Error *error)
{
    timer->ends.count = 0;
    timer->least_submitted = timer->submitted + least;
    timer->deadline = now_seconds() + seconds;
    return session_run(session, (StepSequence){next_step, record_end, .context = timer}, error);
}

static void summarise(const StepTimer *timer, Benchmark *result)
{
    const double *ends = timer->ends.items + WARM_UP_STEPS - 1;
    int count = timer->ends.count - WARM_UP_STEPS;
    double *times = allocate((size_t)count, sizeof *times);
    for (int k = 0; k < count; k++)
        times[k] = ends[k + 1] - ends[k];
    qsort(times, (size_t)count, sizeof *times, compare_doubles);
    result->steps = count;
    result->median_seconds = (times[count / 2] + times[(count - 1) / 2]) / 2;
    result->least_seconds = times[0];
    result->first_step_ended = timer->ends.items[0];
    free(times);
}

static Timeline take_timeline(Session *session)
{
    Timeline timeline = *session_timeline(session);
    *session_timeline(session) = (Timeline){0};
    return timeline;
}

static bool measure(Session *session, StepTimer *timer, const SessionConfig *config, BenchmarkOptions options,
                    Benchmark *result, Error *error)
{
    int64_t steps = options.steps ? options.steps : LEAST_STEPS;
    double seconds = options.steps ? 0 : MEASURE_SECONDS;
    if (!session_run_once(session, PLAN_LOAD, error) ||
        !run_steps(session, timer, WARM_UP_STEPS + steps, seconds, error))
        return false;
    summarise(timer, result);
    if (options.wants_profile || config->trace_path) {
        timer->is_timed = true;
        if (!run_steps(session, timer, PROFILED_STEPS, 0, error) || !session_write_trace(session, error))
            return false;
    }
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
    if (!setup_check_memory(setup, 0, error) || !setup_initial_weights(setup, (PatternVec){0}, error) ||
        !setup_plan(setup, request_for_initial_state(setup), error) || !setup_data(setup, PLAN_TRAIN, error))
        return NULL;
    return session_open(setup, config, (Host){fill_from_weights, NULL, setup}, true, error);
}

bool time_tasks(Setup *setup, const SessionConfig *config, Timeline *timeline, Error *error)
{
    Session *session = open_on_one_batch(setup, config, error);
    StepTimer timer = {.lr = SMALL_LR};
    bool ok = session && session_run_once(session, PLAN_LOAD, error) &&
              run_steps(session, &timer, 1, QUICK_WARM_UP_SECONDS, error);
    timer.is_timed = true;
    int64_t steps = min_i64(max_i64(timer.ends.count, LEAST_QUICK_STEPS), MOST_QUICK_STEPS);
    ok = ok && run_steps(session, &timer, steps, 0, error);
    *timeline = ok ? take_timeline(session) : (Timeline){0};
    session_close(session);
    arena_free(&timer.arena);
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
        result->planned_bytes += use.state_bytes + use.working_bytes + use.staging_bytes;
        result->threads += use.threads;
    }
    result->tasks = session_task_count(session, PLAN_TRAIN);
    StepTimer timer = {.lr = SMALL_LR};
    bool ok = measure(session, &timer, config, options, result, error);
    session_close(session);
    arena_free(&timer.arena);
    return ok;
}
