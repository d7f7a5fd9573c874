/* Formulas as ONNX nodes, with the meaning that dfrun/formula.h gives their instructions. */
#pragma once

#include "formats/onnx/value.h"
#include "graph/formula/formula.h"

/* Returns its results, in the graph's arena. Each has only the dimensions that it depends on. `shape` is what
 * the formula runs over. */
OnnxValue *onnx_formula(OnnxGraph *graph, const Formula *formula, const OnnxValue *inputs, int input_count,
                        Shape shape);

/* From text that reads no positions, for floats. `operands` ends with NULL. */
const char *onnx_formula_from(OnnxGraph *graph, const char *text, const char *const *operands);
#define onnx_compute(graph, text, ...)                                                                       \
    onnx_formula_from(graph, text, (const char *const[]){__VA_ARGS__, NULL})
