/* How a model of pictures wants them prepared: transformers' preprocessor_config.json, or timm's
 * `pretrained_cfg`. */
#pragma once

#include "formats/huggingface/family.h"
#include "graph/input.h"

/* Gives an input with the shape, `resize`, `squeeze`, `interpolation`, `scale`, `mean` and `std` that the
 * original has, in the repository's arena. Refuses by name what those cannot say (STATUS_FILE). Blocks. */
bool family_read_pictures(const Repository *repository, const Family *family, InputSpec *input, Error *error);

/* Appends those keys, a line each, to go under an input's name. */
void write_picture_keys(const InputSpec *input, Text *text);
