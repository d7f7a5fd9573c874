/* The rule for one direction of one recurrent layer. */
#pragma once

#include "formats/onnx/operators.h"

/* `operation` is LSTM or GRU. */
const char *onnx_recurrent(const Translation *layer, const char *operation);
