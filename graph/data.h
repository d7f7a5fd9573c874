/* What a net is fed: the model file's `inputs` and `data` sections, with defaults filled in. */
#pragma once

#include "graph/input.h"

typedef enum {
    SOURCE_ABSENT,
    SOURCE_ARRAYS,
    SOURCE_SYNTHETIC,
    SOURCE_HOLDOUT,
    SOURCE_CSV,
    SOURCE_IMAGES,
    SOURCE_TEXT,
    SOURCE_TOKENS,
    SOURCE_JSONL,
    SOURCE_KIND_COUNT,
} SourceKind;

/* What becomes of a conversation that is longer than the window. */
typedef enum { TOO_LONG_ERROR, TOO_LONG_CUT, TOO_LONG_DROP } TooLongRule;

typedef struct {
    const char *path; /* ready to open; NULL when the model names none for this input */
    Span span;
    const char *member; /* of a .npz file; NULL: the one with the input's name */
} DataFile;

/* A new field also needs a row in data/data_json.c. */
typedef struct {
    SourceKind kind;
    Span span;
    DataFile *arrays; /* one for each input */
    int64_t synthetic_rows;
    double holdout;
    DataFile file;           /* of the other kinds; for pictures, a folder too */
    char delimiter, decimal; /* of a table; 0: as its content shows */
    DateOrder date_order;    /* likewise */
    const char *sheet;       /* of a workbook; or NULL */
    /* Of a table of series: the column of times, or NULL; and those that tell the series apart. */
    const char *time;
    StringVec series;
    bool absent_is_zero;   /* what a step without a row holds; else a gap */
    const char *frequency; /* as in "15 minutes"; NULL until it is given or learned */
    bool has_last_trained;
    double last_trained; /* learned: the latest time that training reads, in seconds since 1970 */
    /* Of a holdout: the column by which it takes the latest rows, or whole groups; or NULL. */
    const char *latest, *groups;
    DataFile pictures;    /* of a table: the folder in which its cells name files; or no path */
    DataFile masks;       /* of pictures */
    bool pack;            /* of JSON lines: several may share a window */
    TooLongRule too_long; /* likewise */
    /* For predictions: rows that `missing: drop` would remove stay, as do pictures in no class's folder. */
    bool keeps_every_row;
    /* The rows, and those held out, are the ones that a run of checkpoint format 1 had (docs/formats.md). */
    bool has_format1_rows;
    int64_t trained_tokens; /* of a holdout: the weights have seen this many, so it starts no earlier */
} SourceSpec;

typedef enum { SPLIT_TRAIN, SPLIT_EVAL, SPLIT_COUNT } Split;

typedef struct {
    InputSpecVec inputs;
    SourceSpec sources[SPLIT_COUNT];
    /* The tokenizer of `pretrained` (text/processor.h), if an input holds text; else NULL. Borrowed. */
    const struct Processor *processor;
} DataSpec;

/* The first input that holds this part of the text, or NONE. */
static inline int input_holding(const DataSpec *spec, TextPart part)
{
    for (int k = 0; k < spec->inputs.count; k++)
        if (spec->inputs.items[k].holds == part)
            return k;
    return NONE;
}

static inline bool holds_out(const DataSpec *spec)
{
    return spec->sources[SPLIT_EVAL].kind == SOURCE_HOLDOUT;
}

static inline bool reads_table(const DataSpec *spec)
{
    return spec->sources[SPLIT_TRAIN].kind == SOURCE_CSV || spec->sources[SPLIT_EVAL].kind == SOURCE_CSV;
}

/* The split that says how a table is read as series; `time` is NULL if none does. */
static inline Split series_split(const DataSpec *spec)
{
    return spec->sources[SPLIT_TRAIN].time ? SPLIT_TRAIN : SPLIT_EVAL;
}

static inline bool reads_series(const DataSpec *spec)
{
    return spec->sources[series_split(spec)].time != NULL;
}

/* Or NONE. */
static inline int first_input_of_type(const DataSpec *spec, ElementType type)
{
    for (int k = 0; k < spec->inputs.count; k++)
        if (input_type(&spec->inputs.items[k]) == type)
            return k;
    return NONE;
}
