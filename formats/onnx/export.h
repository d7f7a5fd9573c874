/* A trained net as an ONNX file (docs/onnx.md), which takes raw input values, for any number of samples. */
#pragma once

#include "base/json.h"
#include "formats/weights.h"

/* How each exported file starts: with the format's version and the producer. */
#define ONNX_OPENING "\010\010\022\005dfrun"

typedef struct {
    const char *name;
    const Net *net;
    const DataSpec *data;      /* with what training learned */
    const NamedValue *outputs; /* different values, each with rows */
    int output_count;
    const Weights *weights; /* holds, from a file, every tensor that the outputs need */
    const Json *metadata;   /* an object */
} OnnxExport;

/* Looks only at the net and the outputs, so that what cannot be exported is refused before any weights are
 * read. Fails with STATUS_USAGE. */
bool onnx_check_export(const OnnxExport *export, const char *path, Error *error);

/* Blocks; atomic. Gives {"file", "bytes", "operator_set", "inputs": {NAME: {"type", "shape"}}, "outputs": …},
 * which the caller frees; or NULL. */
Json *onnx_export(const OnnxExport *export, const char *path, Error *error);
