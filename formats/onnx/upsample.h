/* The rule of `upsample`. */
#pragma once

#include "formats/onnx/operators.h"

const char *onnx_upsample(const Translation *layer, const char *operation);
