/* Measures devices and links by running small nets on them, as any other run would be. */
#pragma once

#include "run/session.h"

/* Replaces all speeds of a cluster whose devices and ranks are listed. Blocks for about a second. */
bool measure_cluster(Cluster *cluster, const SessionConfig *config, Precision precision, Error *error);

/* Its two halves. */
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

/* Sorts them. Other programs only ever slow a step down, so it is near the shortest. */
double typical_seconds(double *seconds, int count);
