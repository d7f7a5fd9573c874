/* An ONNX graph, built node by node. Values are known by their names, which are unique. Everything lives in
 * the graph's arena, and every argument is copied. */
#pragma once

#include <onnx.pb-c.h>

#include "base/map.h"
#include "base/vec.h"
#include "graph/shape.h"

/* The first set of operators with LayerNormalization, and one that serving runtimes widely support. */
enum { ONNX_OPERATOR_SET = 17, ONNX_IR_VERSION = 8 };
/* The first that splits, joins and matches strings; and the standard's second domain, for LabelEncoder. */
enum { ONNX_TEXT_OPERATOR_SET = 20, ONNX_ML_OPERATOR_SET = 2 };
#define ONNX_ML_DOMAIN "ai.onnx.ml"

/* In a shape: the number of samples, which stays free. Being the largest size, it broadcasts as it should. */
#define ONNX_ROWS INT64_MAX

typedef VEC(Onnx__Port *) PortVec;

/* Start as (OnnxGraph){arena}. */
typedef struct {
    Arena *arena;
    const char *scope; /* what new nodes and constants are named after */
    VEC(Onnx__Node *) nodes;
    VEC(Onnx__Tensor *) constants;
    PortVec inputs, outputs;
    Map taken_names;
    const char *rows;  /* remembered by onnx_shape */
    bool handles_text; /* it needs ONNX_TEXT_OPERATOR_SET */
} OnnxGraph;

static inline int onnx_operator_set(const OnnxGraph *graph)
{
    return graph->handles_text ? ONNX_TEXT_OPERATOR_SET : ONNX_OPERATOR_SET;
}

/* `wanted`, or with a number after it if that is taken. */
const char *onnx_new_name(OnnxGraph *graph, const char *wanted);

/* Adds a node and names its result. `operands` ends with NULL; "" leaves an optional one out. */
const char *onnx_add_node(OnnxGraph *graph, const char *operation, const char *const *operands);
#define onnx_apply(graph, operation, ...)                                                                    \
    onnx_add_node(graph, operation, (const char *const[]){__VA_ARGS__, NULL})

/* These change the node that was added last. */
void onnx_set_int(OnnxGraph *graph, const char *attribute, int64_t value);
void onnx_set_ints(OnnxGraph *graph, const char *attribute, Shape values);
void onnx_set_int_list(OnnxGraph *graph, const char *attribute, const int64_t *values, int64_t count);
void onnx_set_float(OnnxGraph *graph, const char *attribute, double value);
void onnx_set_text(OnnxGraph *graph, const char *attribute, const char *value);
void onnx_set_texts(OnnxGraph *graph, const char *attribute, StringVec values);
void onnx_set_domain(OnnxGraph *graph, const char *domain);
void onnx_set_float_tensor(OnnxGraph *graph, const char *attribute, double value);
/* Gives it one more result, and names that. */
const char *onnx_add_result(OnnxGraph *graph);

/* Makes `x` go by a name from onnx_new_name. Its node is changed if it is the last, and is not among the
 * first `kept_nodes`. Otherwise this returns false. */
bool onnx_rename(OnnxGraph *graph, int kept_nodes, const char *x, const char *name);

/* Constants. A Shape serves as a short list of integers. */
const char *onnx_floats(OnnxGraph *graph, Shape shape, const double *values);
const char *onnx_float(OnnxGraph *graph, double value);
const char *onnx_doubles(OnnxGraph *graph, Shape shape, const double *values);
const char *onnx_double(OnnxGraph *graph, double value);
const char *onnx_int(OnnxGraph *graph, int64_t value);
const char *onnx_ints(OnnxGraph *graph, Shape values);
const char *onnx_int_list(OnnxGraph *graph, const int64_t *values, int64_t count);
const char *onnx_int_tensor(OnnxGraph *graph, Shape shape, const int64_t *values);
const char *onnx_text(OnnxGraph *graph, const char *text);
const char *onnx_texts(OnnxGraph *graph, StringVec texts);

/* The sizes as an operand. One may be ONNX_ROWS, once the graph has an input. */
const char *onnx_shape(OnnxGraph *graph, Shape shape);
/* A size of ONNX_ROWS must be where `x` has it. */
const char *onnx_reshape(OnnxGraph *graph, const char *x, Shape shape);
const char *onnx_transpose(OnnxGraph *graph, const char *x, Shape order);
const char *onnx_slice(OnnxGraph *graph, const char *x, int64_t dim, int64_t start, int64_t end);
const char *onnx_gather(OnnxGraph *graph, const char *x, int64_t dim, const char *indices);
const char *onnx_convert(OnnxGraph *graph, const char *x, Onnx__Element element);

/* Nodes are added as ONNX_OPERATOR_SET has them. Once all are there, this gives them the form of the graph's.
 */
void onnx_upgrade_nodes(OnnxGraph *graph);

/* Classes are int64, as ONNX's tools expect. */
Onnx__Element onnx_element(ElementType type);

/* A tensor without its bytes, which is no part of the graph. */
Onnx__Tensor *onnx_tensor(Arena *arena, const char *name, Onnx__Element element, Shape shape);

/* ONNX's ValueInfo: an input or output for any number of samples. */
Onnx__Port *onnx_port(Arena *arena, const char *name, Onnx__Element element, Shape sample);
