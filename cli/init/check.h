/* Validates the model that `dfrun init` has generated, before it is saved. */
#pragma once

#include "cli/init/init.h"

/* Fails as `dfrun check` would on the model in the scaffold's text, or `train` for want of rows. Reads the
 * data, if there is any; of a large folder of pictures, only the headers. */
bool check_scaffold(Scaffold *scaffold, Error *error);
