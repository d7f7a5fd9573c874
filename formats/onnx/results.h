/* The outputs of an ONNX file that gives what `predict` writes in its table. */
#pragma once

#include "formats/onnx/export.h"
#include "formats/onnx/value.h"

/* Adds the ports for one output of the net, whose dense tensor is `x`. A row that `is_dropped`, which may be
 * NULL, gets NaN, an empty name or -1. */
void onnx_add_results(OnnxGraph *graph, const OnnxOutput *output, const Value *value, const char *x,
                      const char *is_dropped);
