/* Several labels in one cell: cat;outdoor, cat|outdoor, "cat, outdoor", 3 17, or ['cat', 'outdoor']. */
#pragma once

#include "data/classes.h"

/* In the order in which they are tried. */
#define LABEL_SEPARATORS ";|\n, "

/* The pieces between separators, without the brackets of a list, and without quotes or spaces around them. */
StringVec split_labels(Arena *arena, const char *text, char separator);

/* Numbers an input's `labels` as if they were its classes. */
ClassIndex label_index_make(Arena *arena, const InputSpec *input);

/* Sets flags[k] to 1 if the text names label k, and else to 0. A piece is split only if it is no label
 * itself. A name that is none is STATUS_FILE, with a message for the caller to give a place. */
bool read_labels(ClassIndex *index, const char *text, float *flags, Error *error);
