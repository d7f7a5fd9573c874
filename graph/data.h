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

typedef struct {
    const char *name;
    Span span;
    Shape shape; /* of one sample */

    /* An integer input has classes: a count, or as many as it has names. */
    int64_t classes;
    StringVec class_names;
    /* A label outside the classes that every reader ignores. Known once the net is built. */
    bool has_ignored_label;
    int64_t ignored_label;

    /* A float input's value is (transform(raw) * scale - mean) / std. */
    bool log1p;
    double scale;
    NumberVec mean, std; /* one number, or one for each index of the first dimension; never empty */
    bool standardize;    /* mean and std are to be learned from the training rows */
    Augmentation augment;
} InputSpec;
typedef VEC(InputSpec) InputSpecVec;

typedef enum { SOURCE_ABSENT, SOURCE_ARRAYS, SOURCE_SYNTHETIC, SOURCE_HOLDOUT } SourceKind;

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
} SourceSpec;

typedef enum { SPLIT_TRAIN, SPLIT_EVAL, SPLIT_COUNT } Split;

typedef struct {
    InputSpecVec inputs;
    SourceSpec sources[SPLIT_COUNT];
} DataSpec;

static inline ElementType input_type(const InputSpec *input)
{
    return input->classes ? TYPE_I32 : TYPE_F32;
}
