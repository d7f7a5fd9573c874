#include "run/measure/measure.h"

#include <sched.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/machine.h"
#include "base/pool.h"
#include "run/measure/benchmark.h"

bool measure_cluster(Cluster *cluster, const SessionConfig *config, Precision precision, Error *error)
{
    /* The command's trace and feed are for its own net. */
    SessionConfig own = *config;
    own.trace_path = NULL;
    own.batches = NULL;
    if (measure_devices(cluster, &own, precision, error) && measure_links(cluster, &own, error))
        return true;
    error_add_line(error, "while measuring the devices for `strategy: auto`");
    return false;
}

typedef struct {
    pthread_t thread;
    int cpu;
    double share; /* of its core that it got */
} Spinner;

static void *spin(void *context)
{
    static const double SECONDS = 0.02; /* several of the scheduler's time slices */
    Spinner *spinner = context;
    cpu_set_t own;
    CPU_ZERO(&own);
    CPU_SET(spinner->cpu, &own);
    sched_setaffinity(0, sizeof own, &own);
    double start = now_seconds(), end = start;
    while (end - start < SECONDS)
        end = now_seconds();
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    spinner->share = ((double)used.tv_sec + 1e-9 * (double)used.tv_nsec) / (end - start);
    return NULL;
}

bool machine_is_busy(void)
{
    static const double LEAST_SHARE = 0.8;
    Arena arena = {0};
    Cores cores = machine_cores(&arena);
    Spinner *spinners = arena_new(&arena, Spinner, cores.usable);
    Error ignored;
    int count = 0;
    for (; count < cores.usable; count++) {
        spinners[count].cpu = cores.cpus.items[count];
        if (!thread_start(&spinners[count].thread, "probe", spin, &spinners[count], &ignored))
            break;
    }
    double shares = 0;
    for (int k = 0; k < count; k++) {
        pthread_join(spinners[k].thread, NULL);
        shares += spinners[k].share;
    }
    arena_free(&arena);
    return shares < LEAST_SHARE * count;
}

bool microbenchmark_run(Microbenchmark *benchmark, const char *model, const SessionConfig *config,
                        Error *error)
{
    *benchmark = (Microbenchmark){0};
    if (!setup_from_text(&benchmark->setup, model, error) ||
        !setup_plan(&benchmark->setup, (PlanRequest){.kind = PLAN_TRAIN}, error) ||
        !time_tasks(&benchmark->setup, config, &benchmark->timeline, error))
        return false;
    benchmark->first_step = benchmark->timeline.events.items->step;
    return true;
}

void microbenchmark_close(Microbenchmark *benchmark)
{
    timeline_free(&benchmark->timeline);
    setup_close(&benchmark->setup);
}

double typical_seconds(double *seconds, int count)
{
    qsort(seconds, (size_t)count, sizeof *seconds, compare_doubles);
    return seconds[count / 5];
}
