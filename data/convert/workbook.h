/* A sheet of an .xlsx workbook as a table. Its lines are the sheet's row numbers. */
#pragma once

#include "base/file.h"
#include "data/convert/converted.h"

/* `content` is a zip archive. Without a `sheet`, just one may have content. */
bool convert_workbook(FileContent content, const char *sheet, const Notes *notes, ConvertedTable *table,
                      Error *error);
