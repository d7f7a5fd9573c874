/* Predictions as CSV, in the user's terms: each row's tags, then for each output a class name and
 * probabilities, or values in the target's own units, or else the numbers as they are. */
#pragma once

#include "run/infer/collector.h"
#include "run/infer/output_info.h"

typedef struct {
    const Setup *setup;
    VEC(OutputInfo) outputs;
    const char ***class_names; /* for each classification output */
    int64_t first_step, steps; /* a sample has this many rows: 1 unless it is a forecast */
} PredictionTable;

/* Appends the header. Needs the `eval` split open. */
PredictionTable prediction_table_begin(Setup *setup, IntVec outputs, Text *text);
void prediction_table_add(const PredictionTable *table, const Collector *collector, const StepOrder *order,
                          Text *text);
