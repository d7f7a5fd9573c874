/* --data: other data in place of the `eval` split. */
#pragma once

#include "run/setup.h"

/* Each entry is "INPUT=PATH" for an array, or one PATH of the kind that the model's own data is. Needs the
 * main plan, and comes after all that reads the training split. Does nothing without entries. */
bool replace_eval_data(Setup *setup, StringVec entries, Error *error);
/* An entry without its INPUT=. */
const char *data_entry_path(const DataSpec *spec, const char *entry);
