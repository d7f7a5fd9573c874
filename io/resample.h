/* From a picture file to a sample: turned upright, scaled with antialiasing and cropped, as Pillow and
 * torchvision do it. */
#pragma once

#include "base/random.h"
#include "graph/data.h"
#include "io/picture.h"

/* Writes bytes of the input's shape, [1 or 3, height, width]. With `crop`, the box is RandomResizedCrop's
 * under that key; otherwise the centre after `resize`. Fails as picture_decode does. */
bool picture_to_sample(FileContent file, const InputSpec *input, const RandomKey *crop, uint8_t *sample,
                       Error *error);
