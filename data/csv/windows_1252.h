/* Decoding a table that is not valid UTF-8. */
#pragma once

#include "base/file.h"
#include "data/csv/scan.h"

/* `rows` scans `raw`. Cells that are valid UTF-8 stay as they are, as where files were joined or cells
 * pasted; the rest is Windows-1252. Release `decoded` whatever the outcome. */
bool csv_decode_windows_1252(FileContent raw, CsvScanner rows, FileContent *decoded, Error *error);
