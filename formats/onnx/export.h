/* A trained net as an ONNX file (docs/onnx.md), which takes raw input values, for any number of samples. */
#pragma once

#include "base/json.h"
#include "formats/weights.h"

/* How each exported file starts: with the format's version and the producer. */
#define ONNX_OPENING "\010\010\022\005dfrun"

/* The output with the probability of each class or label. */
#define ONNX_PROBABILITIES "probabilities"

/* What an output of the net says of its target. */
typedef enum { ONNX_AS_IT_IS, ONNX_CLASS, ONNX_LABELS, ONNX_QUANTITIES } OnnxMeaning;

typedef struct {
    const char *name;
    ValueId value;
    /* These count only under `has_columns`. */
    OnnxMeaning meaning;
    const InputSpec *target;
    const char *prefix; /* of its results' names */
} OnnxOutput;

typedef struct {
    const char *name;
    const Net *net;
    const DataSpec *data;      /* with what training learned */
    const OnnxOutput *outputs; /* different values, each with rows */
    int output_count;
    bool has_columns;       /* it takes a table's columns and gives those of `predict`, in place of the net's
                               tensors */
    const Weights *weights; /* holds, from a file, every tensor that the outputs need */
    const Json *metadata;   /* an object */
} OnnxExport;

/* Looks only at the net and the outputs, so that what cannot be exported is refused before any weights are
 * read. Fails with STATUS_USAGE. */
bool onnx_check_export(const OnnxExport *export, const char *path, Error *error);

/* Blocks; atomic. Gives {"file", "bytes", "operator_set", "inputs": {NAME: {"type", "shape"}}, "outputs": …},
 * which the caller frees; or NULL. */
Json *onnx_export(const OnnxExport *export, const char *path, Error *error);
