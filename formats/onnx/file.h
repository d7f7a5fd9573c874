/* Writing an ONNX file. Weights go from their own file to this one a chunk at a time, so that none is ever
 * whole in memory. */
#pragma once

#include "formats/onnx/graph.h"
#include "formats/weights.h"

typedef struct {
    const char *name; /* in the graph */
    const StoredTensor *stored;
} OnnxWeight;
typedef VEC(OnnxWeight) OnnxWeightVec;

/* Fails with STATUS_USAGE if no reader would take a file of this size. */
bool onnx_check_size(const char *path, double bytes, Error *error);

/* Blocks; atomic. `metadata` is an object; a member that is no string is stored as its JSON text. */
bool onnx_write_file(const char *path, const OnnxGraph *graph, const char *name, OnnxWeightVec weights,
                     const Weights *source, const Json *metadata, size_t *size, Error *error);
