/* Learning a mask's classes from the values that the training masks have. */
#pragma once

#include "data/masks/pairs.h"

/* Sets the classes and their names (data/masks/legend.h) of an input whose `classes` is auto or a count.
 * Masks of black and white whose edges are blurred are cut at half; other blurred ones are STATUS_FILE.
 * Blocks while all cores decode them. */
bool learn_mask_classes(Arena *arena, PictureFileVec masks, const char *folder, InputSpec *input,
                        const Notes *notes, Error *error);
/* The same, from the masks of a source. */
bool survey_masks(Arena *arena, DataSpec *spec, Split split, int input, const Notes *notes, Error *error);

/* Whether the last class is 255, far above two or more others: the usual mark of pixels without a class. */
bool last_class_seems_void(const InputSpec *input);
