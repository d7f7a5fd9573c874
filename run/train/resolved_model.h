/* The resolved model (parser/resolved.h) that a run writes to its folder as model.yaml. If a model.yaml there
 * is being run, or dfrun did not write it, that stays, and the text goes to model.resolved.yaml. Both
 * functions block. */
#pragma once

#include "run/run_files.h"

typedef struct {
    const Setup *setup;
    const char *folder;
    Text text; /* the caller frees it; empty if YAML cannot hold the model */
    RunFile file;
    bool is_up_to_date; /* that file has this text already */
} ResolvedModel;

/* Changes nothing in the folder. Borrows both; the setup's placement is settled. */
ResolvedModel resolved_model_prepare(const Setup *setup, const char *folder);
/* Also removes an earlier run's resolved model, which would be taken for this one. */
bool resolved_model_write(const ResolvedModel *model, Error *error);
