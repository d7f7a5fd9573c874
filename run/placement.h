/* Settles a run's placement, which under `auto` means measuring and choosing, and makes its main plan. */
#pragma once

#include "rewrite/budget.h"
#include "run/session.h"

/* For --resume: reuses what `auto` chose for the run in this folder, if that was among the same devices. */
void restore_placement(Setup *setup, const char *folder);

/* All three steps below, for a command that goes on to run the plan. Blocks while devices are measured. */
bool place_and_plan(Setup *setup, const SessionConfig *config, PlanRequest request, Error *error);

/* For `check` and dumps, which need no devices or peers: what cannot be measured gets typical speeds. If
 * nothing fits, the placement is the nearest. */
bool place_without_devices(Setup *setup, const SessionConfig *config, PlanRequest request, Error *error);
/* Builds the main plan, or takes the one that `auto` built while choosing. To fit, it recomputes; and on one
 * device it then picks the microbatches. */
bool build_main_plan(Setup *setup, const SessionConfig *config, PlanRequest request, Error *error);
/* Refuses a main plan that is past `memory_limit` or the cluster's memory, and says what would fit. */
bool check_memory_limit(Setup *setup, const SessionConfig *config, PlanRequest request, const Budget *budgets,
                        Error *error);

/* "cpu:0, cpu:1 | cpu:2", with long groups cut short. */
const char *describe_stages(Arena *arena, PipelineStageVec stages, int ranks);
