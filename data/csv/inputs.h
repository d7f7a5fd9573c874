/* Which columns of a table feed which inputs. */
#pragma once

#include "data/classes.h"
#include "data/csv/csv.h"

typedef struct {
    const InputSpec *input;
    IntVec columns; /* none if it is not read */
    ClassIndex classes;
    bool takes_na; /* NA is a class name, though the names are not known yet */
} CsvInput;

/* With the spec's column names as the expected ones. */
Csv *csv_open_for(const DataSpec *spec, const SourceSpec *source, const Notes *notes, Error *error);

/* One for each input, in the table's arena; NULL on failure. Inputs with `missing: drop` have their columns
 * even when they are not needed, if the file has them, so that every reader keeps the same rows. */
CsvInput *csv_resolve_inputs(Csv *csv, const DataSpec *spec, const bool *needed, Error *error);

/* A word such as NA is no gap where it is one of the classes, or a text. */
bool csv_input_cell_is_missing(Csv *csv, CsvInput *csv_input, Cell cell);
/* What a float input, or one with a date's classes, gets of one of its columns in the current row; NaN for a
 * gap. */
bool csv_input_number(Csv *csv, CsvInput *csv_input, int column, double *number, Error *error);
/* Whether the input can take that number. */
bool csv_check_number(Csv *csv, const InputSpec *input, int column, double number, Error *error);
/* Of a cell that is not missing. The caller puts the place before an error's message. */
bool csv_input_class(Csv *csv, CsvInput *csv_input, Cell cell, int32_t *number, Error *error);
/* The column whose missing value drops the current row, or NONE. */
int csv_dropping_column(Csv *csv, CsvInput *csv_inputs, int count);
