/* Ops as ONNX nodes, computing what they do in evaluation. An op needs a rule here only if it has neither a
 * formula nor a decomposition, or if ONNX has the very operator, which runtimes then run faster. */
#pragma once

#include "formats/onnx/value.h"
#include "graph/op.h"

/* What a rule is given, with the name of its main ONNX operator. It returns the name of its first result. */
typedef struct {
    OnnxGraph *graph;
    const Block *block;
    const Node *node;
    const char *const *in; /* the names of the node's inputs, then NULL */
    const char **out;      /* for the names of its further results, from 1 on */
} Translation;

bool onnx_has_rule(const Op *op);
/* Whether it has a rule or a formula. Any other node must be decomposed. */
bool onnx_can_translate(const Node *node);

/* `values` is by ValueId: it has the node's inputs, and gets its results. */
void onnx_translate(OnnxGraph *graph, const Block *block, const Node *node, OnnxValue *values);
