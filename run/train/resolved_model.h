/* The model as it is run, for a run's folder. A model.yaml that is being run, or that dfrun did not write,
 * stays, and the text goes to the spare name. Both functions block. */
#pragma once

#include "run/run_files.h"

typedef struct {
    const Setup *setup;
    const char *folder;
    Text text; /* the caller frees it; empty if YAML cannot hold the model */
    RunFile file;
    bool is_there; /* that file has this text already */
} KeptModel;

/* Changes nothing in the folder. Borrows both; the setup's placement is settled. */
KeptModel kept_model_make(const Setup *setup, const char *folder);
/* Also removes an earlier run's model, which would stand for this one. */
bool kept_model_write(const KeptModel *model, Error *error);
