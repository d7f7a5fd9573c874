/* Early stopping: which evaluation is the best, and when the patience has run out. */
#pragma once

#include "run/progress.h"
#include "run/setup.h"

/* For a recipe with early stopping. Fails with STATUS_FILE if the record has no value of the monitored
 * metric. */
bool check_monitored_metric(const Setup *setup, const Json *record, Error *error);
/* Higher is better for a metric, and lower for a loss. The first evaluation always wins. */
bool beats_best(const Setup *setup, const Progress *progress, const Json *record);

bool is_out_of_patience(const Setup *setup, const Progress *progress);

/* The evaluation whose weights the run would end with, if those are not the latest; else NULL.
 *
 * A run that ends between two scheduled evaluations makes one more. That one may win here, but it leaves
 * `best` and `misses` alone, so that a resumed run goes on as an uninterrupted one would. */
const Json *best_if_not_latest(const Setup *setup, const Progress *progress);
