/* Data and weights that another library can make too, for tests against its known values. */
#pragma once

#include "graph/shape.h"

/* Element k is amplitude * sin(k² + phase). */
float *wave(Shape shape, float amplitude, int phase);

/* Writes start.safetensors, with the tensors of the run in `folder`. Each is a wave of amplitude 0.5 whose
 * phase is the sum of its name's bytes, so a block that names one differently gives another loss. */
void write_weights_like(const char *folder);
