/* Training from --init: columns and classes keep the weights that were trained for their names. */
#pragma once

#include "run/setup.h"

/* Once the net is built. Gives the inputs the trained order wherever their weights are kept, and tells
 * whether the net must be built again. Blocks while it learns the class names. */
bool adopt_init_names(Setup *setup, PatternVec reinit, bool *has_changed, Error *error);

/* Once the weights are open. Fails with STATUS_FILE if some would now serve other names. */
bool check_init_names(Setup *setup, Error *error);
