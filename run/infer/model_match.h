/* Whether a model computes what its weights were trained for. Weights fit a net with another activation,
 * stride or input scaling just as well, and then give wrong results.
 *
 * The trained model is rebuilt from the weights' own record, with this command's --set applied to it too, so
 * what the command line asks for is no difference. Both functions fail with STATUS_FILE. */
#pragma once

#include "run/setup.h"

/* For all that these values are computed from. */
bool check_model_for_outputs(Setup *setup, IntVec outputs, Error *error);
/* For the losses and metrics. */
bool check_model_for_scores(Setup *setup, Error *error);

/* Whether the value is what the first output of this model's text is, once adapters are merged. The text
 * describes the setup's pretrained model. Fails with STATUS_USAGE. */
bool check_model_is_original(Setup *setup, ValueId output, const char *text, Error *error);
