/* A model as it was run, as one YAML text that means the same from any folder: the overrides are applied,
 * included blocks are written out, paths are absolute, and the placement leaves no choice open. */
#pragma once

#include "base/text.h"
#include "parser/model.h"

/* The text's first line, by which a later run knows that it may replace the file. */
#define RESOLVED_HEADING "# Written by dfrun: the model as it was run.\n"

/* What the run chose where the model's placement was silent, or said `auto`. */
typedef struct {
    int ranks;
    bool has_chosen_stages; /* the placement holds them */
} ResolvedPlacement;

/* Appends to `out`. Fails only for a path or a name that YAML cannot hold, or without a current folder. */
bool model_write_resolved(Model *model, ResolvedPlacement choices, Text *out, Error *error);

/* Likewise for just what decides the net's results: a model without placement or any path, and
 * with only `lora` for a recipe. */
bool model_write_net(Model *model, Text *out, Error *error);
