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

bool probe_run(Probe *probe, const char *model, const SessionConfig *config, Error *error)
{
    *probe = (Probe){0};
    if (!setup_from_text(&probe->setup, model, error) ||
        !setup_plan(&probe->setup, (PlanRequest){.kind = PLAN_TRAIN}, error) ||
        !time_tasks(&probe->setup, config, &probe->timeline, error))
        return false;
    probe->first_step = probe->timeline.events.items->step;
    return true;
}

void probe_close(Probe *probe)
{
    timeline_free(&probe->timeline);
    setup_close(&probe->setup);
}

double typical_seconds(double *seconds, int count)
{
    qsort(seconds, (size_t)count, sizeof *seconds, compare_doubles);
    return seconds[count / 5];
}
