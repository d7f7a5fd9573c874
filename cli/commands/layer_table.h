/* The net as a table: each layer's output, parameters and devices. */
#pragma once

#include "rewrite/blueprint.h"

/* Unless `is_full`, a long net is shown block by block, and without the reasons for its placement. With
 * it, only a very long net is shortened: units that repeat the one before share a row. */
void describe_layers(Text *out, const Blueprint *blueprint, bool is_full);

/* By layer: the parameters that it is the first to use. */
int64_t *parameters_by_layer(Arena *arena, const Net *net);

/* "cpu:0,cpu:1*2" */
const char *describe_shares(Arena *arena, const Blueprint *blueprint, ShareVec shares);
