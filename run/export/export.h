/* The `export` command: a trained net in another program's format. It needs no device and no data. */
#pragma once

#include "run/infer/predict.h"

typedef enum {
    EXPORT_BY_NAME, /* as the destination's ending says */
    EXPORT_ONNX,
    EXPORT_HUGGINGFACE,
    EXPORT_PEFT,
    EXPORT_GGUF,
    EXPORT_FORMAT_COUNT,
} ExportFormat;

extern const char *const export_format_names[EXPORT_FORMAT_COUNT];

/* What an ONNX file takes and gives. */
typedef enum {
    PORTS_BY_SOURCE, /* columns if the model reads a table, unless through a tokenizer */
    PORTS_COLUMNS,   /* a table's cells, and the columns that `predict` writes */
    PORTS_TENSORS,   /* the net's inputs and outputs */
} ExportPorts;

/* Blocks. Of the options it takes `outputs` and `destination`. Describes what it wrote, for the caller to
 * free; NULL on failure. */
Json *run_export(Setup *setup, ExportFormat format, ExportPorts ports, const PredictOptions *options,
                 Error *error);
