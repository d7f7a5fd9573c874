/* The column that a holdout's `latest` or `groups` names. No input need read it. */
#pragma once

#include "data/csv/csv.h"
#include "data/source.h"

typedef struct {
    Csv *csv;
    const char *key; /* "latest" or "groups"; NULL if no column is read */
    int column;
    bool has_groups, has_told_of_na;
    Map seen; /* from a cell's bytes to an index into `groups` */
    NumberVec groups;
    HoldoutValues *values;
} HoldoutColumn;

/* For a table from csv_open_for. Reads none unless the request leads to the choice of such a holdout.
 * Describes the column in `values`, whose rows are the caller's to keep. */
bool holdout_column_open(HoldoutColumn *reader, Csv *csv, const SourceRequest *request, HoldoutValues *values,
                         Error *error);

/* Of the current row. */
bool holdout_column_read(HoldoutColumn *reader, double *value, Error *error);
