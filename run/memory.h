/* Holds a run's main plan against the memory that its devices have. */
#pragma once

#include "rewrite/auto/recomputation.h"
#include "run/session.h"

/* Whether the user gave `memory_limit` or a cluster file. */
bool has_memory_limit(const Setup *setup);

/* fit_by_recomputing, for a plan of the setup's blueprint. A device has what the cluster file says, or else
 * what it has here, or was measured to have; and at most `memory_limit`. */
bool fit_plan(Setup *setup, const SessionConfig *config, const Plan *plan, FittedPlan *fitted, Error *error);
/* The same for the main plan, which it may replace. A note says what is recomputed. Not to fit is no failure.
 */
bool fit_main_plan(Setup *setup, const SessionConfig *config, Error *error);

/* That note, if the blueprint has layers that were picked. */
void note_recomputation(Setup *setup);
/* Once the data is open: counts it in all budgets from now on, and recomputes more if the limit then asks for
 * that. */
bool make_room_for_data(Setup *setup, const SessionConfig *config, Error *error);

/* Adds lines on what the memory holds, and names a tensor that takes much of it. */
void describe_needs(const Budget *budget, Error *error);
/* Refuses a plan that is past `memory_limit` or the cluster's memory. */
bool check_device_memory(const Setup *setup, const Plan *plan, const Budget *budgets, Error *error);
/* For `check`, without a cluster file: refuses a main plan that is past an accelerator of this machine. */
bool check_accelerators_here(const Setup *setup, const SessionConfig *config, const Budget *budgets,
                             Error *error);
