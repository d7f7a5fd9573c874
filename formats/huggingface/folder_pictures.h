/* Tells transformers or timm to prepare pictures as an input does: the reverse of family_pictures.h. */
#pragma once

#include "base/json.h"
#include "graph/input.h"

/* Refuses what the library's settings cannot say. */
bool check_pictures_can_be_described(const InputSpec *input, bool is_timm, Error *error);

/* Into a preprocessor_config.json. */
void put_preprocessor_settings(Json *config, const InputSpec *input);
/* Into a `pretrained_cfg`. */
void put_timm_settings(Json *config, const InputSpec *input);
