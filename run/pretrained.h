/* The model that the key `pretrained` names: opening its parts, and what a run records to find the same ones
 * again (docs/formats.md). All that opens something blocks, and may download. */
#pragma once

#include "run/setup.h"

/* Goes back to the revision that the earlier run recorded, and opens the tokenizer if an input holds text.
 * Fails if that has changed since. Comes before anything reads the data. */
bool pretrained_open(Setup *setup, Error *error);

/* Opens Setup.pretrained, unless that is done. The model must have the key. */
bool pretrained_open_repository(Setup *setup, Error *error);

/* Opens Setup.base. Without `is_required` it takes only what is here already, and never fails. */
bool pretrained_open_base(Setup *setup, bool is_required, Error *error);

/* For a plan that will not run, if the weights are not here yet: gives the frozen parameters the type that
 * config.json states, and makes the blueprint again. */
bool pretrained_assume_types(Setup *setup, Error *error);

/* Once Setup.weights is open with a digest: fails if that is not the one that the earlier run recorded. */
bool pretrained_check_base(const Setup *setup, Error *error);

/* For a run whose weights are open. The caller frees it. */
Json *pretrained_record(const Setup *setup);
