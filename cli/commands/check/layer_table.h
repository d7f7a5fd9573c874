/* The net as a table: each layer's output, parameters and devices. */
#pragma once

#include "rewrite/blueprint.h"

/* How a long net is shown. */
typedef enum {
    LAYERS_BRIEF,    /* block by block, and without the reasons for its placement */
    LAYERS_FOLDED,   /* units that repeat the one before share a row */
    LAYERS_UNFOLDED, /* with every layer and device */
} LayerDetail;

void describe_layers(Text *out, const Blueprint *blueprint, LayerDetail detail);
/* Whether LAYERS_FOLDED would look for repeats. */
bool net_is_long(const Net *net);

/* By layer: the parameters that it is the first to use. */
int64_t *parameters_by_layer(Arena *arena, const Net *net);
