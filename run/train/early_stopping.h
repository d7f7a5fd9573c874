/* Which evaluation is the best, and when a run has lost patience. */
#pragma once

#include "run/progress.h"
#include "run/setup.h"

/* For a recipe with early stopping. Fails with STATUS_FILE if the record has no number to judge by. */
bool check_monitored_metric(const Setup *setup, const Json *record, Error *error);
bool beats_best(const Setup *setup, const Progress *progress, const Json *record);

bool is_out_of_patience(const Setup *setup, const Progress *progress);

/* The evaluation whose weights the run would end with, if those are not the latest; else NULL.
 *
 * A run that ends between two scheduled evaluations makes one more. That one may win here, but it leaves
 * `best` and `misses` alone, so that a resumed run goes on as an unbroken one would. */
const Json *best_if_not_latest(const Setup *setup, const Progress *progress);
