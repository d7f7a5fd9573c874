#include "run/measure/measure.h"

#include <stdlib.h>

#include "run/measure/benchmark.h"

bool measure_cluster(Cluster *cluster, const SessionConfig *config, Precision precision, Error *error)
{
    SessionConfig untraced = *config;
    untraced.trace_path = NULL;
    if (measure_devices(cluster, &untraced, precision, error) && measure_links(cluster, &untraced, error))
        return true;
    error_add_line(error, "while measuring the devices for `strategy: auto`");
    return false;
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
