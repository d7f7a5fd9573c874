/* Overwrite protection: a mistyped --to or --trace must not replace someone's model, data or run. */
#pragma once

#include "run/setup.h"

typedef enum {
    DESTINATION_PREDICTIONS,
    DESTINATION_ONNX,
    DESTINATION_GGUF,
    DESTINATION_CURVES,
    DESTINATION_TRACE
} DestinationKind;

/* Fails with STATUS_USAGE if `path` is a file that the command reads, is named like a file of a run, or
 * plainly holds something else than an earlier result of its kind. It may be NULL. Blocks. */
bool check_destination(const Setup *setup, DestinationKind kind, const char *path, Error *error);

/* Likewise unless the folder is new, empty, or an earlier export that the command does not read. */
bool check_destination_folder(const Setup *setup, const char *path, Error *error);

/* Whether two outputs, which need not exist yet, would be one file. */
bool destinations_collide(const char *a, const char *b);
