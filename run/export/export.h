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

/* Blocks. Of the options it takes `outputs` and `destination`. Describes what it wrote, for the caller to
 * free; NULL on failure. */
Json *run_export(Setup *setup, ExportFormat format, const PredictOptions *options, Error *error);
