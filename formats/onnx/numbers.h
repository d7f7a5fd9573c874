/* An input's raw numbers made what the net takes, and back, as data/sample.c does it. Doubles unless an
 * element is given. */
#pragma once

#include "formats/onnx/graph.h"
#include "graph/input.h"

/* `x` has the input's shape after its rows, and NaN in its gaps. Gives floats. */
const char *onnx_normalise(OnnxGraph *graph, const InputSpec *input, const char *x, Onnx__Element element);
/* From floats of the input's shape to its own units. */
const char *onnx_restore(OnnxGraph *graph, const InputSpec *input, const char *x);

/* `x` OPERATION `number`. */
const char *onnx_with(OnnxGraph *graph, const char *operation, const char *x, double number);
/* `number` where `condition` holds, and else `x`. */
const char *onnx_replace(OnnxGraph *graph, const char *condition, double number, const char *x);

/* Gives `x`, but fails the run if any of `is_wrong` holds. ONNX has no assertion, so this is a Gather out of
 * bounds. The runtime's error quotes that node's name, which is `message`. */
const char *onnx_refuse(OnnxGraph *graph, const char *x, const char *is_wrong, const char *message);
