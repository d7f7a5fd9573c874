/* A value of the net in an ONNX graph. A formula's result is left as its last operator gives it: perhaps
 * booleans, and without the dimensions along which it only repeats. A mask or a table of angles then does not
 * grow with the batch, and a runtime can fold it into a constant. */
#pragma once

#include "formats/onnx/graph.h"
#include "graph/block.h"

typedef struct {
    const char *name;
    Onnx__Element element;
    Shape shape;       /* may start with ONNX_ROWS */
    const char *dense; /* remembered by onnx_dense */
} OnnxValue;

/* The value's shape, with ONNX_ROWS for its rows. */
Shape onnx_shape_of(const Value *value);
/* For a tensor that has just the value's type and shape. */
OnnxValue onnx_value(const char *name, const Value *value);

const char *onnx_cast(OnnxGraph *graph, OnnxValue x, Onnx__Element element);
const char *onnx_expand(OnnxGraph *graph, OnnxValue x, Shape shape);
/* `x` with the type and the shape of `value`. Made at most once. */
const char *onnx_dense(OnnxGraph *graph, OnnxValue *x, const Value *value);
