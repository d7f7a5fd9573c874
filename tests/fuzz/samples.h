/* Using a dataset as training does. */
#pragma once

#include "data/dataset.h"

/* Takes its fingerprint, then reads its first rows, plain and augmented, and their tags. A label must be one
 * of its input's classes. */
void read_samples(const Dataset *dataset);
