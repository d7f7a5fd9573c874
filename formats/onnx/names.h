/* Cells that are text, read in the graph as data/classes.c and data/csv/number.c read them. Numbers come out
 * as doubles, with NaN for a missing cell. `column` is for messages. */
#pragma once

#include "formats/onnx/graph.h"
#include "graph/input.h"

/* Whether the whole text matches the pattern, which is RE2's. */
const char *onnx_matches(OnnxGraph *graph, const char *text, const char *pattern);
/* As cell_is_missing. */
const char *onnx_text_is_missing(OnnxGraph *graph, const char *text, bool is_for_number);
/* Only plain numbers, with a decimal point, and truth values. */
const char *onnx_parse_number(OnnxGraph *graph, const char *text, const char *column);
/* The number of a name among the input's classes. */
const char *onnx_find_class(OnnxGraph *graph, const InputSpec *input, const char *text, const char *column);
