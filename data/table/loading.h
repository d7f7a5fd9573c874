/* A table while its rows are read into memory. For the files of this folder. */
#pragma once

#include "data/csv/inputs.h"
#include "data/source.h"
#include "data/table/holdout_column.h"
#include "data/table/picture_columns.h"
#include "data/table/units.h"
#include "data/text/text_column.h"

typedef struct {
    ScalarType type;
    int64_t width;
    uint8_t *bytes; /* [rows, width]; NULL if the input is not needed, or holds text or pictures */
    /* Of an input that holds text: the one that has its column, which may be itself. */
    int text_owner;
    TextColumn *text;
} Values;

typedef struct {
    RowSource source;
    Arena arena;
    int input_count;
    Values *values;     /* for each input */
    Values gaps;        /* bool: see dataset_row_has_gap */
    Values holdout;     /* double: see HoldoutValues */
    Values tag_offsets; /* int64, into `tags` */
    Text tags;
} CsvSource;

typedef struct {
    CsvInput *csv_input;
    Map seen; /* from a cell's bytes to an index into `numbers` */
    IntVec numbers;
    int64_t *empty_cells; /* for each of its columns */
    int64_t unseen_names;
    int64_t cut_texts, most_words;
    FarValues far;
    bool names_pictures;
    PictureNameVec picture_names;
} InputReader;

typedef struct {
    const SourceRequest *request;
    CsvSource *table;
    Csv *csv;
    CsvInput *csv_inputs;
    InputReader *inputs;
    IntVec kept;
    HoldoutColumn holdout;
    int64_t capacity; /* in rows */
    bool keeps_every_row, has_met_blank_row;
    Label first_dropped;
} Loading;

static inline uint8_t *row_of(const Values *values, int64_t row)
{
    return values->bytes + row * values->width * scalar_size(values->type);
}

/* cells.c */
/* To the loading's capacity. */
bool resize_values(const Loading *loading, Values *values, Error *error);
/* Appends what the input gets of the current row, if it is read. */
bool read_cells(Loading *loading, int input, Error *error);

/* remarks.c. Once all rows are read: tells of the input's cells that were filled or cut, or are unlike those
 * of training. */
void remark_on_input(const Loading *loading, int input);
