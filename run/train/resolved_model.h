/* The model as it is run, for a run's folder. A model.yaml that is being run, or that dfrun did not write,
 * stays, and the text goes to the spare name. Both functions block. */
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
/* Also removes an earlier run's model, which would stand for this one. */
bool resolved_model_write(const ResolvedModel *model, Error *error);
