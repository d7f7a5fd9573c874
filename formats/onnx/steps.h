/* An input's window of a series, cut from a column as data/series/view.c does it. A table of single rows has
 * only step 0. */
#pragma once

#include "data/series/view.h"
#include "formats/onnx/graph.h"

/* From the first to the last step whose cell the input gets: under `season`, the future repeats the past. */
StepRange onnx_steps_read(const InputSpec *input);

/* `column` is [rows, the `steps`] doubles with NaN in its gaps, which a `season` fills. */
const char *onnx_take_steps(OnnxGraph *graph, const InputSpec *input, const char *column, StepRange steps);
