/* Guards against data leakage: no row of a holdout may be one that the weights were trained on. Both
 * functions block, and fail with STATUS_FILE. */
#pragma once

#include "run/setup.h"

/* For trained weights, once the eval split is open. */
bool check_holdout_leakage(Setup *setup, Error *error);

/* For training from --init, before the data is opened. On the same data, the run reuses the earlier run's
 * split. */
bool prevent_holdout_leakage(Setup *setup, Error *error);
