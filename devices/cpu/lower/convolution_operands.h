/* Binding a convolution's operands, whichever its pass and its algorithm. `slots` and `layouts` are indexed
 * by PrimitiveArgument. */
#pragma once

#include "devices/cpu/compiler/lowering.h"

/* Of y, or of dy. */
Shape convolution_result_shape(const Convolution *conv);

void attach_convolution(Lowering *lowering, ConvPass pass, void *const *slots, const Layout *layouts);
/* As blocked images and a blocked weight. Also adds the loop for the bias's gradient, if there is one. */
void attach_blocked_convolution(Lowering *lowering, const Convolution *conv, void *const *slots);
/* Adds the loop that sums dy, of shape `y`, into output 1. */
void add_bias_gradient(Lowering *lowering, Shape y);
