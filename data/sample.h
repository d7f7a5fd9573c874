/* From one sample's raw values to what the net is fed, and whether they can be fed at all. */
#pragma once

#include "base/scalar.h"
#include "graph/data.h"

/* Bytes that hold a sample of this input in any type; a multiple of malloc's alignment. */
size_t sample_buffer_size(const InputSpec *input);

/* How many indices the first dimension has, or with `steps` how many columns: the most means and deviations
 * that an input can have. */
int64_t sample_channels(const InputSpec *input);

/* A sample falls into this many equal runs of elements that share a mean and a deviation. */
int sample_runs(const InputSpec *input);

/* transform(clamp(raw)) * scale, for elements first … first+count-1. */
void sample_scale(const InputSpec *input, Scalars raw, int64_t first, int64_t count, double *destination);

/* Writes the whole sample in input_type(). Classes must have passed sample_check. */
void sample_convert(const InputSpec *input, Scalars raw, void *destination);

/* For an input without classes that is affine: what sample_convert makes of each byte, [sample_runs(), 256].
 */
void sample_convert_every_byte(const InputSpec *input, float *destination);

/* False if no value of this type could fail sample_check. */
bool sample_needs_check(const InputSpec *input, ScalarType type);

/* Fails with STATUS_FILE and a message for the caller to put the file and row before. `scratch` is a sample
 * buffer other than the one that holds `raw`. */
bool sample_check(const InputSpec *input, Scalars raw, void *scratch, Error *error);
/* The same for one label. */
bool sample_check_class(const InputSpec *input, double label, Error *error);

/* The inverse of sample_convert for one element of a float input: a value in the data's own units. */
double sample_restore(const InputSpec *input, int64_t element, double value);
