/* Specs that read a table, for tests. */
#pragma once

#include "tests/data/fixtures.h"

/* A training split of this text, with no inputs yet. */
DataSpec *table_spec(const char *text);
/* `columns` are parted by '|'. A float input, unless it has `classes`. */
InputSpec *add_columns(DataSpec *spec, const char *name, const char *columns, int64_t classes);
StringVec split_names(const char *names);

/* Every row of an input, as "1.5 2; 3 4", with the remarks going to test_notes. On failure, the error as
 * "WHERE: MESSAGE DETAIL". */
const char *read_rows(const DataSpec *spec, Split split, int input);
