/* torchvision's ColorJitter. */
#pragma once

#include "base/random.h"
#include "base/scalar.h"
#include "graph/data.h"

typedef enum { JITTER_BRIGHTNESS, JITTER_CONTRAST, JITTER_SATURATION, JITTER_HUE, JITTER_KINDS } JitterKind;

typedef struct {
    JitterKind order[JITTER_KINDS];
    float amounts[JITTER_KINDS]; /* factors, but for the hue's share of a turn */
} ColourJitter;

ColourJitter draw_colour_jitter(Augmentation asked, RandomKey draw);

/* Draws one and applies it, if the input asks for any; a pure function of `draw`. Bytes stay bytes. `scratch`
 * is two sample buffers in a row, the first of which may hold `raw`. The result is `raw` or lies in that
 * first. */
Scalars jitter_sample(const InputSpec *input, Scalars raw, bool is_from_file, RandomKey draw,
                      uint8_t *scratch);
