/* What a net is fed: the model file's `inputs` and `data` sections, with defaults filled in. */
#pragma once

#include "base/error.h"
#include "base/vec.h"
#include "graph/shape.h"

typedef VEC(double) NumberVec;

typedef struct {
    bool hflip, random_resized_crop;
    int64_t crop_padding;
} Augmentation;

typedef enum { CLASSES_COUNTED, CLASSES_LISTED, CLASSES_AUTO } ClassOrigin;
/* What becomes of an empty cell. */
typedef enum { MISSING_ERROR, MISSING_DROP, MISSING_MEAN, MISSING_UNKNOWN, MISSING_NUMBER } MissingRule;

/* A feature reaches what a loss or metric judges; a target only what that is judged against. */
typedef enum { INPUT_FEATURE, INPUT_TARGET, INPUT_UNUSED } InputRole;

/* A new field, here or in a source, also needs a row in data/data_json.c. */
typedef struct {
    const char *name;
    Span span;
    Shape shape;    /* of one sample */
    InputRole role; /* known once the net is built */

    bool is_reordered; /* its columns or classes are in the order of its weights, not as the model lists them
                        */

    /* An integer input has classes. Under `auto` the count is 1 until the names are known. */
    int64_t classes;
    ClassOrigin class_origin;
    StringVec class_names;
    bool knows_names;       /* they were listed or learned; if there are none, the data holds indices */
    bool has_unknown_class; /* the last, which is counted but has no name */
    /* A label outside the classes that every reader ignores. Known once the net is built. */
    bool has_ignored_label;
    int64_t ignored_label;

    /* A float input's value is (transform(raw) * scale - mean) / std. */
    bool log1p;
    double scale;
    NumberVec mean, std; /* one number, or one for each index of the first dimension; never empty */
    bool standardize;    /* mean and std are to be learned from the training rows */

    /* From a table: */
    StringVec columns; /* none: the one with the input's name */
    bool has_patterns; /* among the columns, until the training file resolves them */
    bool has_shape;    /* the model gives it; otherwise it follows from the columns */
    MissingRule missing;
    NumberVec fills; /* raw values for empty cells: one, or one for each column; none until learned */

    /* From pictures: */
    int64_t resize;       /* of the shorter side; 0: just enough to cover the shape */
    NumberVec background; /* under clear parts, 0 to 255: a grey, or red, green and blue; empty: mid-grey */
    bool ignores_alpha;   /* `background: none`: clear parts show the colours that they store */
    Augmentation augment;
} InputSpec;
typedef VEC(InputSpec) InputSpecVec;

typedef enum {
    SOURCE_ABSENT,
    SOURCE_ARRAYS,
    SOURCE_SYNTHETIC,
    SOURCE_HOLDOUT,
    SOURCE_CSV,
    SOURCE_IMAGES,
    SOURCE_TEXT,
    SOURCE_TOKENS,
    SOURCE_KIND_COUNT,
} SourceKind;

typedef struct {
    const char *path; /* ready to open; NULL when the model names none for this input */
    Span span;
} DataFile;

typedef struct {
    SourceKind kind;
    Span span;
    DataFile *arrays; /* one for each input */
    int64_t synthetic_rows;
    double holdout;
    DataFile file;           /* of the other kinds; for pictures, a folder too */
    char delimiter, decimal; /* of a table; 0: as its content shows */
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
} DataSpec;

static inline bool holds_out(const DataSpec *spec)
{
    return spec->sources[SPLIT_EVAL].kind == SOURCE_HOLDOUT;
}

static inline bool reads_table(const DataSpec *spec)
{
    return spec->sources[SPLIT_TRAIN].kind == SOURCE_CSV || spec->sources[SPLIT_EVAL].kind == SOURCE_CSV;
}

static inline ElementType input_type(const InputSpec *input)
{
    return input->classes ? TYPE_I32 : TYPE_F32;
}

/* Whether the net cannot be built before the data, or what training learned from it, has been looked at. */
static inline bool input_awaits_data(const InputSpec *input)
{
    return input->has_patterns || (input->class_origin == CLASSES_AUTO && !input->knows_names);
}

static inline int input_column_count(const InputSpec *input)
{
    return input->columns.count ? input->columns.count : 1;
}

static inline const char *input_column(const InputSpec *input, int index)
{
    return input->columns.count ? input->columns.items[index] : input->name;
}

enum { MID_GREY = 128 };

/* Of red, green or blue. */
static inline double input_background(const InputSpec *input, int channel)
{
    NumberVec given = input->background;
    return given.count ? given.items[given.count > 1 ? channel : 0] : MID_GREY;
}

/* Or NONE. */
static inline int first_input_of_type(const DataSpec *spec, ElementType type)
{
    for (int k = 0; k < spec->inputs.count; k++)
        if (input_type(&spec->inputs.items[k]) == type)
            return k;
    return NONE;
}
