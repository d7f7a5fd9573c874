/* Lowering 3×3 convolutions to Winograd's F(4×4, 3×3); loops/winograd.h has the algorithm. */
#pragma once

#include "devices/cpu/compiler/lowering.h"

bool suits_winograd(const Convolution *conv);
void lower_winograd(Lowering *lowering, const Convolution *conv);
