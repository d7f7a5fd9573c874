/* JSON records as a table: one a line, one after another, or in an array. docs/data.md has the rules. */
#pragma once

#include "base/file.h"
#include "data/convert/converted.h"

/* By the file's ending, or by how its content starts. */
bool is_json_table(const char *path, FileContent content);

/* `content` is UTF-8, but for strings in Windows-1252. `expected` are the columns that will be asked for. */
bool convert_records(FileContent content, StringVec expected, ConvertedTable *table, Error *error);
