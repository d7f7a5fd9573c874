/* Binding and running verified plans, as one rank whose peers always answer. */
#pragma once

#include "engine/rank.h"

/* Whether the plans need only the CPU, and little enough time and memory for a fuzzer's pace. */
bool plans_are_light(const RankOptions *options);

/* Runs each plan once. Brings its own cores, host and transport. Only opening the rank may fail. */
bool run_alone(RankOptions options, Error *error);
