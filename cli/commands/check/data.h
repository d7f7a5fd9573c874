/* The part of `check` that reads the data: rows, classes and empty cells. */
#pragma once

#include "base/json.h"
#include "run/setup.h"

/* Opens each split that the model names, and decodes every picture. Blocks. */
bool check_data(Setup *setup, Error *error);

/* Both for the splits that are open. */
void describe_data(Text *out, Setup *setup);
Json *data_to_json(Setup *setup);
