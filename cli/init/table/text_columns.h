/* Finds a table's column of text, for an encoder. */
#pragma once

#include "cli/init/table/analysis.h"

typedef struct {
    StringVec names; /* one, or the two of a pair */
    StringVec left_out;
    int64_t longest; /* in tokens, among the first rows */
} TextColumns;

/* An id or an address on the web is one. Scripts without spaces count by characters. */
int64_t count_spaced_words(const char *text, size_t size);

/* Those that --text names, or else the one with the most words. Blocks. */
bool find_text_columns(const TableAnalysis *analysis, TextColumns *columns, Error *error);
