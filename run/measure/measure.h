/* Calibrates the cost model with micro-benchmarks: small nets that run on the devices and links as any other
 * run would. */
#pragma once

#include "run/session.h"

/* Replaces all speeds of a cluster whose devices and ranks are listed. Blocks for about a second. */
bool measure_cluster(Cluster *cluster, const SessionConfig *config, Precision precision, Error *error);

/* Whether other programs take much of this process's cores right now. Blocks for a few milliseconds. */
bool machine_is_busy(void);

/* The two halves of measure_cluster. */
bool measure_devices(Cluster *cluster, const SessionConfig *config, Precision precision, Error *error);
bool measure_links(Cluster *cluster, const SessionConfig *config, Error *error);

/* A net that has run, and when each task of its steps did. */
typedef struct {
    Setup setup;
    Timeline timeline;
    int64_t first_step;
} Microbenchmark;

/* Close it whatever the outcome. */
bool microbenchmark_run(Microbenchmark *benchmark, const char *model, const SessionConfig *config,
                        Error *error);
void microbenchmark_close(Microbenchmark *benchmark);

/* The 20th percentile, since other programs only ever slow a step down. Sorts the array. */
double typical_seconds(double *seconds, int count);
