/* --data: other data in place of the `eval` split. */
#pragma once

#include "run/setup.h"

/* Each entry is "INPUT=PATH" for an array, or one PATH of the kind that the model's own data is. A PATH may
 * end in :MEMBER or :SHEET. Needs the main plan, and comes after all that reads the training split. Does
 * nothing without entries. */
bool replace_eval_data(Setup *setup, StringVec entries, Error *error);
/* The file that an entry names. `part` gets its member or sheet, or NULL. */
const char *data_entry_path(Setup *setup, const char *entry, const char **part);
