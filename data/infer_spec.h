/* What the training data says about the inputs before any row is read as numbers: the columns that
 * patterns stand for, and the names of classes. */
#pragma once

#include "graph/data.h"

/* Learns all that the net awaits, and the class names of the `named` inputs (NULL: none), unless they are
 * known. Opens nothing if there is nothing to learn. Allocates in `arena`; blocks. */
bool infer_data_spec(Arena *arena, DataSpec *spec, const bool *named, const Notes *notes, Error *error);

/* Makes the `date_formats` of earlier weights those of the training table, as far as it shows its own. */
bool update_date_formats(Arena *arena, DataSpec *spec, Error *error);

/* Replaces an input's patterns. `origin` is the file that the columns come from, for errors. */
bool input_set_columns(InputSpec *input, StringVec columns, const char *origin, Error *error);
