#include "run/benchmark.h"

#include <stdlib.h>

#include "base/clock.h"

static const double MEASURE_SECONDS = 1;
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

static bool next_step(void *context, Order *order)
{
    Stopwatch *watch = context;
    if (watch->ordered >= watch->least_end && now_seconds() >= watch->deadline)
        return false;
    int64_t batch = watch->ordered++;
    *order = (Order){PLAN_TRAIN,     .step = batch + 1,      .lr = watch->lr,
                     .batch = batch, .batch_end = INT32_MAX, .is_timed = watch->is_timed};
    return true;
}

static bool note_end(void *context, const Outcome *outcome, Error *error)
{
    (void)error;
    Stopwatch *watch = context;
    vec_push(&watch->arena, &watch->ends, outcome->ended);
    return true;
}

static bool run_steps(Crew *crew, Stopwatch *watch, int64_t least, double seconds, Error *error)
{
    watch->ends.count = 0;
    watch->least_end = watch->ordered + least;
    watch->deadline = now_seconds() + seconds;
    return crew_run(crew, (Series){next_step, note_end, .context = watch}, error);
}

static int compare_doubles(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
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

static bool measure(Crew *crew, Stopwatch *watch, const Launch *launch, BenchmarkOptions options,
                    Benchmark *result, Error *error)
{
    if (!crew_run_once(crew, PLAN_LOAD, error) ||
        !run_steps(crew, watch, WARM_UP_STEPS + (options.steps ? options.steps : LEAST_STEPS),
                   options.steps ? 0 : MEASURE_SECONDS, error))
        return false;
    summarise(watch, result);
    watch->is_timed = true;
    if ((options.wants_profile || launch->trace_path) &&
        !(run_steps(crew, watch, PROFILED_STEPS, 0, error) && crew_write_trace(crew, error)))
        return false;
    result->timeline = *crew_timeline(crew);
    *crew_timeline(crew) = (Timeline){0};
    return true;
}

bool run_benchmark(Setup *setup, const Launch *launch, BenchmarkOptions options, Benchmark *result,
                   Error *error)
{
    *result = (Benchmark){0};
    const Recipe *recipe = &setup->model->recipe;
    SourceSpec *sources = setup->model->data.sources;
    sources[SPLIT_TRAIN] = (SourceSpec){SOURCE_SYNTHETIC, .synthetic_rows = recipe->batch_size};
    sources[SPLIT_EVAL] = (SourceSpec){.kind = SOURCE_ABSENT};
    if (!setup_plan(setup, (PlanRequest){.kind = PLAN_TRAIN}, error) ||
        !setup_check_memory(setup, 0, error) ||
        !setup_plan(setup, request_for_all_state(setup, PLAN_LOAD), error) ||
        !setup_initial_weights(setup, NULL, (PatternVec){0}, error) || !setup_data(setup, PLAN_TRAIN, error))
        return false;
    Crew *crew = crew_open(setup, launch, (Host){fill_from_weights, NULL, setup}, true, error);
    if (!crew)
        return false;
    for (PlaceId place = 0; place < setup->blueprint->places.count; place++) {
        DeviceUse use = crew_device_use(crew, place);
        result->planned_bytes += use.state_bytes + use.working_bytes;
        result->threads += use.threads;
    }
    /* Small, so that the repeated batch is neither learned by heart nor blown up: the work is the same. */
    Stopwatch watch = {.lr = 1e-6};
    bool ok = measure(crew, &watch, launch, options, result, error);
    crew_close(crew);
    arena_free(&watch.arena);
    return ok;
}
