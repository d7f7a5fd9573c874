/* A table's column of texts, or a pair of columns, as an encoder reads them: tokenized, wrapped by the
 * post-processor, and cut to the window as transformers' `truncation=True` does. */
#pragma once

#include "data/dataset.h"

typedef struct TextColumn TextColumn;

/* The input whose tokens this one is a part of: the first that holds the tokens of the same columns, in the
 * same window; or else the input itself. */
int text_column_owner(const DataSpec *spec, int input);

/* For that input, of the table at `path`. Borrows both. NULL on failure. */
TextColumn *text_column_open(const DataSpec *spec, int owner, const char *path, Error *error);
/* Takes NULL. */
void text_column_close(TextColumn *column);

/* The next row, with a text for each of the owner's columns. NULL gives a row of padding. */
bool text_column_add(TextColumn *column, const char *const *texts, int64_t line, Error *error);
/* After the last row. Checks it against the classes of the needed inputs, and tells of texts that were cut.
 */
bool text_column_finish(TextColumn *column, const bool *needed, const Notes *notes, Error *error);

/* Once it is finished, any thread may call these. */
void text_column_read(const TextColumn *column, int input, int64_t row, int32_t *values);
TextCounts text_column_count(const TextColumn *column, int64_t row);
/* Of the whole text, so that the window plays no part. */
uint64_t text_column_digest(const TextColumn *column, int64_t row);
