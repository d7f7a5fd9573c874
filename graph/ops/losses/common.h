/* What the losses share. Each gives a sum and a count, so that parts of a batch can be added up. */
#pragma once

#include "graph/inference.h"

#define WEIGHT_ATTRIBUTE                                                                                     \
    {                                                                                                        \
        "weight", ATTR_FLOAT, .default_value = 1, .help = "its factor in the total loss"                     \
    }

/* A built-in loss reads a prediction, a target, and maybe a weight for each sample. */
#define TARGET_AND_WEIGHTS .min_inputs = 2, .max_inputs = 3
enum { SAMPLE_WEIGHTS = 2 };

/* Equal, but for a last size of 1. */
bool shapes_agree(Shape a, Shape b);
bool has_one_number_a_sample(Shape shape);
bool check_sample_weights(Inference *inference);
