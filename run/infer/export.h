/* The `export` command: a trained net, for another runtime. */
#pragma once

#include "run/infer/predict.h"

/* Takes the outputs and destination as `predict` does. Blocks. Gives what onnx_export does. */
Json *run_export(Setup *setup, const PredictOptions *options, Error *error);
