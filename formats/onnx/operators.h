/* Each layer's op as ONNX nodes, computing what it does in evaluation. */
#pragma once

#include "formats/onnx/graph.h"
#include "graph/op.h"

typedef struct {
    OnnxGraph *graph; /* has its first input already, which tells how many samples there are */
    const Block *block;
    const Node *node;
    const char *const *in; /* the names of the node's inputs, then NULL */
} Translation;

bool onnx_can_translate(const Op *op);

/* The last node that it adds gives the result. */
void onnx_translate(const Translation *layer);
