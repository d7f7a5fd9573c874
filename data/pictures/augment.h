/* Random changes to pictures, as torchvision makes them. They work on raw values, over the last two
 * dimensions, and treat all planes of a sample alike. */
#pragma once

#include "base/random.h"
#include "base/scalar.h"
#include "graph/data.h"

typedef struct {
    int64_t top, left, height, width;
} CropBox;

/* RandomResizedCrop's choice: 8% to all of the area, between 3:4 and 4:3. */
CropBox random_crop_box(RandomKey draw, int64_t height, int64_t width);

/* Resized crop, then padded crop, then flip, as far as the input asks for them; a pure function of `draw`.
 * `scratch` is two sample buffers in a row, the first of which may hold `raw`. The result is `raw` or lies
 * in `scratch`. */
Scalars augment_sample(const InputSpec *input, Scalars raw, RandomKey draw, uint8_t *scratch);
