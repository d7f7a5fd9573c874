/* Order statistics of an input's raw training values, for each index of its first dimension: the quantiles of
 * `transform: quantile`, and the range that `clamp` and the warning of far values go by. */
#pragma once

#include "data/dataset.h"

/* Whether training learns them: always where a key asks, and for a table's features that learn anyway. */
bool range_is_learned(const DataSpec *spec, const InputSpec *input);

/* Sets the input's `ranges`, and any `quantiles`, in `arena`. Blocks while it reads every row. */
void quantiles_learn(Arena *arena, InputSpec *input, int index, const Dataset *training);

/* Whether the input has none yet, or lists that fit its shape and do not fall. */
bool quantiles_are_sound(const InputSpec *input);

/* One channel's quantiles. */
NumberVec channel_quantiles(const InputSpec *input, int64_t channel);
/* From 0 to 1. It runs straight from each distinct quantile to the next, and equal ones have their mid-rank.
 * So it is continuous, and a value that is rounded differently moves it only a little. NaN stays. */
double quantile_rank(NumberVec quantiles, double value);
double quantile_at_rank(NumberVec quantiles, double rank);

typedef struct {
    double lowest, highest;
} ValueRange;

ValueRange channel_range(const InputSpec *input, int64_t channel);
/* A quarter wider at each end: what is outside is far from all training rows. */
ValueRange channel_limits(const InputSpec *input, int64_t channel);
