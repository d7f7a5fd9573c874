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

/* The input whose crops, flips and rotation this one gets: the picture that it follows, or itself. */
const InputSpec *leading_picture(const DataSpec *spec, const InputSpec *input);

/* One draw of these, in the pixels of the leading picture. They apply in this order. */
typedef struct {
    int64_t height, width;
    CropBox box;  /* is stretched to the whole; zeroed for none */
    double angle; /* in radians, about the centre */
    int64_t down, right;
    bool is_flipped;
} Geometry;

/* A pure function of `draw`. */
Geometry draw_geometry(const InputSpec *picture, RandomKey draw);

/* A mask takes its nearest pixels, and all else is interpolated bilinearly. What comes from outside is a raw
 * zero, or the label that the losses ignore if there is one. Bytes stay bytes, unless there is a box or they
 * are classes. `scratch` is two sample buffers in a row, either of which may hold `raw`. The result is `raw`
 * or lies in `scratch`. */
Scalars apply_geometry(const InputSpec *input, Geometry geometry, Scalars raw, uint8_t *scratch);
