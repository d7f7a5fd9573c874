/* Opens a command's MODEL: a model file, or a run's folder, which stands for its model and its weights. */
#pragma once

#include "cli/options.h"

/* Also refuses outputs that would destroy something. Close the setup whatever the outcome. */
bool open_model_argument(Setup *setup, CommandId command, Options *options, Error *error);
