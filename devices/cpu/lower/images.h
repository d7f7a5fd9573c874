/* What the lowerings of convolutions, pooling and batch norm share: the geometry of images and windows, and
 * max pooling's argmax. */
#pragma once

#include "devices/cpu/compiler/lowering.h"

Image image_of(const Lowering *lowering, Shape shape);
/* For a pooling or convolution node, or a gradient of one. `x` and `y` are the shapes of the forward op. */
Window window_of(const Node *node, Shape x, Shape y);

/* Adds a buffer for the argmax of each window of the image, which the kernel writes. */
BufferId write_argmax(Lowering *lowering, Argmax *argmax, Image image, const Window *window);
void read_argmax(Lowering *lowering, Argmax *argmax, BufferId buffer, const Window *window);
