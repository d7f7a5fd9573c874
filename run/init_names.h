/* Fine-tuning with --init: each column and class keeps the weights that were trained for its name, whatever
 * its position now. */
#pragma once

#include "run/setup.h"

/* Once the net is built. Gives the inputs the trained order wherever their weights are kept, and tells
 * whether the net must be built again. Blocks while it learns the class names. */
bool adopt_init_names(Setup *setup, PatternVec reinit, bool *has_changed, Error *error);

/* Once the weights are open. Fails with STATUS_FILE if loaded weights would now stand for other columns or
 * classes. */
bool check_init_names(Setup *setup, Error *error);
