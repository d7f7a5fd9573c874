/* From a net's scores for each pixel to a mask like those that it was trained on. */
#pragma once

#include "data/masks/legend.h"
#include "data/pictures/png_writer.h"

typedef struct {
    PngPicture form; /* without a size and values */
    int64_t classes;
    uint32_t *values; /* for each class, then for void: a grey, an index or a colour, as the form has it */
} MaskPainter;

/* Fails as legend_make does. */
bool mask_painter_make(Arena *arena, const InputSpec *mask, MaskPainter *painter, Error *error);

/* Logits or probabilities. A single logit is for two classes. */
typedef struct {
    const float *values;
    int64_t height, width, count; /* `count` for each pixel */
    bool are_last;                /* [height, width, count], and not [count, height, width] */
} PixelScores;

/* Both fill the values of a picture that has the painter's form. The scores are scaled bilinearly to its size
 * before the highest is taken, so edges are smooth and no class is blended. The labels have its size. */
void paint_scores(const MaskPainter *painter, PixelScores scores, const PngPicture *picture);
void paint_labels(const MaskPainter *painter, const int32_t *labels, const PngPicture *picture);
