/* From a picture file to a sample: turned upright, scaled with antialiasing and cropped, as Pillow and
 * torchvision do it. */
#pragma once

#include "base/random.h"
#include "base/scalar.h"
#include "data/pictures/picture.h"
#include "graph/data.h"

/* The part of an upright picture that a sample shows, in its pixels. It reaches past them where it is padded.
 */
typedef struct {
    double top, left, height, width;
} PictureWindow;

PictureWindow picture_window(int64_t height, int64_t width, const InputSpec *input, const RandomKey *crop);

/* Writes a sample of the input's shape, [1 or 3, height, width], to a sample buffer: floats for a deep
 * picture and else bytes, as `type` then says. With `crop`, the box is RandomResizedCrop's under that key;
 * otherwise the centre after `resize`. With `is_format1`, a PNG is cut to 8 bits, as the runs of checkpoint
 * format 1 saw it. Fails as picture_decode and sample_check do. */
bool picture_to_sample(FileContent file, const InputSpec *input, bool is_format1, const RandomKey *crop,
                       void *sample, ScalarType *type, Error *error);
/* The same, after picture_read_header. The caller may have changed the orientation. */
bool picture_scale(FileContent file, PictureHeader header, const InputSpec *input, const RandomKey *crop,
                   void *sample, ScalarType *type, Error *error);
