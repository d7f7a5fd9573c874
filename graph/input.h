/* One input of a net: an entry of the model file's `inputs`, and what is learned about it later. */
#pragma once

#include "base/error.h"
#include "base/text.h"
#include "graph/field.h"
#include "graph/shape.h"

typedef enum { CLASSES_COUNTED, CLASSES_LISTED, CLASSES_AUTO } ClassOrigin;

/* What becomes of an empty cell. */
typedef enum { MISSING_ERROR, MISSING_DROP, MISSING_MEAN, MISSING_UNKNOWN, MISSING_NUMBER } MissingRule;

/* What an input gets of tokenized text, for each position of a window. */
typedef enum {
    HOLDS_NO_TEXT,
    HOLDS_TOKENS,
    HOLDS_NEXT,      /* the token that follows, or IGNORED_TOKEN where the loss does not cover that */
    HOLDS_SEGMENTS,  /* which of the window's texts it is in, from 1; 0 for padding */
    HOLDS_POSITIONS, /* within that text, from 0 */
    HOLDS_TYPES,     /* the tokenizer's type id, which tells a pair's two texts apart */
} TextPart;

/* What an input gets of a table's cell. */
typedef enum {
    CELL_VALUE,
    CELL_MISSING, /* 1 if it is empty, else 0 */
    CELL_WORDS,   /* their hashes, padded with 0 */
    CELL_PICTURE, /* the file that it names */
    /* Of a date or a time, as floats: */
    CELL_TIME, /* days since 1970 */
    CELL_TIME_OF_DAY,
    CELL_TIME_OF_YEAR,
    /* and as classes: */
    CELL_HOUR,
    CELL_WEEKDAY,
    CELL_DAY,
    CELL_MONTH,
} CellPart;

/* As `as` takes them, and then NULL. */
extern const char *const cell_part_names[];

/* Of a date such as 03/04/2025. */
typedef enum { DATE_ORDER_UNKNOWN, DATE_ORDER_DMY, DATE_ORDER_MDY, DATE_ORDER_YMD } DateOrder;

/* Of a series, before or after the last that is known. */
enum { FARTHEST_STEP = 100000 };

/* The default `ignore_index` of the losses. */
enum { IGNORED_TOKEN = -100 };

/* A feature reaches what a loss or metric judges; a target only what that is judged against. */
typedef enum { INPUT_FEATURE, INPUT_TARGET, INPUT_UNUSED } InputRole;

/* Every field of an input, once. The struct, the parser's keys, the description that other ranks get and the
 * resume check are all made from these rows:
 *
 *   OPTION(type, member, (Field), "key", Key)   users write it
 *   ALIAS(member, "key", Key)                   another key for it
 *   DERIVED(type, member, (Field))              worked out from other keys, the net or the data
 *
 * `Field` (graph/field.h) starts with what a change to the field affects, which no row can leave out. `Key`
 * (parser/section.h) starts with its reader; only parser/inputs.c expands it, and has the functions that it
 * names. Keys are read in this order. Checkpoints describe inputs in it too, so never reorder rows. */
/* clang-format off */
#define EVERY_INPUT_FIELD(OPTION, ALIAS, DERIVED) \
    DERIVED(const char *, name, (NOT_COMPARED)) \
    /* Known once the net is built. */ \
    DERIVED(InputRole, role, (NOT_COMPARED, .highest = INPUT_UNUSED)) \
    /* A loss or metric takes it, as it is, for the samples' weights. Known likewise. */ \
    DERIVED(bool, is_weight, (NOT_COMPARED)) \
    /* Its columns or classes are in the order of its weights, not as the model lists them. */ \
    DERIVED(bool, is_reordered, (NOT_COMPARED)) \
    \
    /* An integer input has classes. Under `auto` the count is 1 until the names are known. */ \
    OPTION(int64_t, classes, (AFFECTS_RESULTS), "classes", NULL) \
    DERIVED(ClassOrigin, class_origin, (NOT_COMPARED, .highest = CLASSES_AUTO)) \
    DERIVED(StringVec, class_names, (COMPARED_WITH_DATA)) \
    /* They were listed or learned; if there are none, the data holds indices. */ \
    DERIVED(bool, knows_names, (NOT_COMPARED)) \
    /* A label outside the classes that every reader ignores. Known once the net is built. */ \
    DERIVED(bool, has_ignored_label, (NOT_COMPARED)) \
    DERIVED(int64_t, ignored_label, (NOT_COMPARED, .lowest = INT64_MIN, .highest = INT64_MAX)) \
    \
    /* Of one sample. Unless the model gives it, it follows from the columns. */ \
    OPTION(Shape, shape, (AFFECTS_RESULTS), "shape", field_shape, .bounds = {1, MAX_SIZE}, .rule = note_shape) \
    DERIVED(bool, has_shape, (NOT_COMPARED)) \
    /* Of a table. None: the one with the input's name. Patterns stay until the training file resolves them. */ \
    ALIAS(columns, "column", field_columns, .rule = shape_by_columns) \
    OPTION(StringVec, columns, (COMPARED_WITH_DATA), "columns", field_columns, .rule = shape_by_columns) \
    DERIVED(bool, has_patterns, (NOT_COMPARED)) \
    \
    /* A float input's value is (transform(raw) * scale - mean) / std. The last two are never empty: one \
       number, or one for each index of the first dimension. `standardize` learns them from the training rows. */ \
    OPTION(bool, log1p, (AFFECTS_RESULTS), \
           "transform", field_transform, .choices = transforms, .rule = needs_floats) \
    OPTION(double, scale, (AFFECTS_RESULTS, .default_value = 1), "scale", field_number, .rule = needs_floats) \
    OPTION(bool, standardize, (AFFECTS_RESULTS), "standardize", field_boolean, .rule = check_standardize) \
    OPTION(NumberVec, mean, (AFFECTS_RESULTS, .describe = describe_statistic), \
           "mean", field_numbers, .rule = check_mean) \
    OPTION(NumberVec, std, (AFFECTS_RESULTS, .describe = describe_statistic), \
           "std", field_numbers, .rule = check_std) \
    \
    OPTION(MissingRule, missing, (AFFECTS_TRAINING, .highest = MISSING_NUMBER), \
           "missing", field_missing, .choices = missing_rules, .rule = check_missing) \
    /* Raw values for empty cells: one, or one for each column; none until learned. */ \
    DERIVED(NumberVec, fills, (AFFECTS_TRAINING, .describe = describe_fill)) \
    /* The last class, which has no name. `classes` counts it. */ \
    OPTION(bool, has_unknown_class, (COMPARED_WITH_DATA), "unknown", NULL) \
    \
    /* Of a picture's shorter side; 0: just enough to cover the shape. */ \
    OPTION(int64_t, resize, (AFFECTS_RESULTS), \
           "resize", field_int64, .bounds = {1, MAX_SIZE}, .rule = check_resize) \
    /* Under clear parts, 0 to 255: a grey, or red, green and blue; empty: mid-grey. */ \
    OPTION(NumberVec, background, (AFFECTS_RESULTS, .describe = describe_background), \
           "background", field_background, .bounds = {0, UINT8_MAX}, .rule = check_picture_option) \
    /* `background: none`: clear parts show the colours that they store. */ \
    DERIVED(bool, ignores_alpha, (AFFECTS_RESULTS, .describe = describe_ignored_alpha)) \
    \
    OPTION(TextPart, holds, (AFFECTS_RESULTS, .highest = HOLDS_TYPES), \
           "holds", field_text_part, .choices = text_parts, .rule = check_text_part) \
    \
    /* A picture is scaled to the shape along each axis by itself, so nothing is cut off. */ \
    OPTION(bool, squeezes, (AFFECTS_RESULTS), "squeeze", field_boolean, .rule = check_squeeze) \
    OPTION(bool, is_bicubic, (AFFECTS_RESULTS), \
           "interpolation", field_interpolation, .choices = interpolations, .rule = check_picture_option) \
    \
    OPTION(CellPart, cell_part, (AFFECTS_RESULTS, .highest = CELL_MONTH), \
           "as", field_choice, .choices = cell_part_names, .rule = check_cell_part) \
    /* How the training table wrote each column of dates, as in "d/m/y". */ \
    DERIVED(StringVec, date_formats, (NOT_COMPARED)) \
    /* Of a series: the first and the last, where 0 is the last step that is known. */ \
    OPTION(NumberVec, steps, (AFFECTS_RESULTS), "steps", field_numbers, .rule = shape_by_steps) \
    /* Gaps, and all steps after 0, repeat the latest value a multiple of this many steps before; 0: none. */ \
    OPTION(int64_t, season, (AFFECTS_RESULTS, .highest = FARTHEST_STEP), \
           "season", field_int64, .bounds = {1, FARTHEST_STEP}, .rule = check_season) \
    \
    /* `transform: quantile`. The quantiles are [channels, any count], of raw values; none until learned. */ \
    DERIVED(bool, is_quantile, (AFFECTS_RESULTS, .describe = describe_quantile)) \
    DERIVED(NumberVec, quantiles, (NOT_COMPARED)) \
    /* Raw values are held near their training range: [channels, 2]; none until learned. */ \
    OPTION(bool, clamp, (AFFECTS_RESULTS), "clamp", field_boolean, .rule = check_clamp) \
    DERIVED(NumberVec, ranges, (NOT_COMPARED)) \
    \
    /* The picture whose crops, flips and rotation it shares, or NULL; and whether it has a label for each \
       pixel, which is never blended. Known once the net is built. */ \
    DERIVED(const char *, follows, (NOT_COMPARED)) \
    DERIVED(bool, is_mask, (NOT_COMPARED)) \
    /* Of masks: the values whose pixels have no class. */ \
    OPTION(StringVec, void_values, (AFFECTS_TRAINING), "void", field_texts) \
    /* A cell names any of these; each has an element, 1 if it is named and else 0. */ \
    OPTION(StringVec, labels, (AFFECTS_RESULTS), "labels", field_texts, .rule = check_labels)

/* Likewise for the keys under an input's `augment`. */
#define EVERY_AUGMENTATION_FIELD(OPTION) \
    OPTION(bool, hflip, (AFFECTS_TRAINING), "hflip", field_boolean) \
    OPTION(int64_t, crop_padding, (AFFECTS_TRAINING), \
           "crop_padding", field_int64, .bounds = {0, MAX_SIZE}) \
    OPTION(bool, random_resized_crop, (AFFECTS_TRAINING), "random_resized_crop", field_boolean) \
    OPTION(double, rotation, (AFFECTS_TRAINING), "rotation", field_number, .bounds = {0, 180}) \
    OPTION(double, brightness, (AFFECTS_TRAINING), "brightness", field_number, .bounds = {0, 1}) \
    OPTION(double, contrast, (AFFECTS_TRAINING), "contrast", field_number, .bounds = {0, 1}) \
    OPTION(double, saturation, (AFFECTS_TRAINING), "saturation", field_number, .bounds = {0, 1}) \
    OPTION(double, hue, (AFFECTS_TRAINING), "hue", field_number, .bounds = {0, 0.5}) \
    OPTION(double, mixup, (AFFECTS_TRAINING), "mixup", field_number, .bounds = {0, 100})
/* clang-format on */

#define AS_MEMBER(type, member, ...) type member;
#define AS_NOTHING(...)

typedef struct {
    EVERY_AUGMENTATION_FIELD(AS_MEMBER)
} Augmentation;

typedef struct {
    EVERY_INPUT_FIELD(AS_MEMBER, AS_NOTHING, AS_MEMBER)
    Augmentation augment;
    Span span;
} InputSpec;

typedef VEC(InputSpec) InputSpecVec;

/* Both tables, with offsets in an InputSpec. */
extern const Field input_fields[];
extern const int input_field_count;

/* With every option at its default. */
InputSpec input_make(Arena *arena, const char *name, Span span);

/* Appends "[3, 32, 32] scale=0.5": the fields that affect results and then, for AFFECTS_TRAINING, those that
 * affect only that. Checkpoints store this text. */
void input_describe(Text *text, const InputSpec *input, FieldEffect effect);

/* Whether any augmentation is on. */
bool input_is_augmented(const InputSpec *input);

static inline ElementType input_type(const InputSpec *input)
{
    return input->classes ? TYPE_I32 : TYPE_F32;
}

static inline bool input_reads_dates(const InputSpec *input)
{
    return input->cell_part >= CELL_TIME;
}

/* 0 unless the part is one of a date's classes. */
static inline int date_part_classes(CellPart part)
{
    return part == CELL_HOUR      ? 24
           : part == CELL_WEEKDAY ? 7
           : part == CELL_DAY     ? 31
           : part == CELL_MONTH   ? 12
                                  : 0;
}

/* Whether a table has a column for each element of a sample. */
static inline bool input_has_column_per_element(const InputSpec *input)
{
    return !input->holds && !input->steps.count && input->cell_part != CELL_WORDS &&
           input->cell_part != CELL_PICTURE && !input->labels.count;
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

/* Without `steps`, an input of a series reads step 0. */
static inline int64_t input_first_step(const InputSpec *input)
{
    return input->steps.count ? (int64_t)input->steps.items[0] : 0;
}

static inline int64_t input_last_step(const InputSpec *input)
{
    return input->steps.count ? (int64_t)vec_last(input->steps) : 0;
}

static inline int64_t input_step_count(const InputSpec *input)
{
    return input_last_step(input) - input_first_step(input) + 1;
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

/* Whether its values are only scaled and shifted. */
static inline bool input_is_affine(const InputSpec *input)
{
    return !input->log1p && !input->is_quantile && !input->clamp;
}

/* Whether a mean is subtracted from its values; and whether they are changed in any way. */
bool input_is_shifted(const InputSpec *input);
bool input_is_normalised(const InputSpec *input);
