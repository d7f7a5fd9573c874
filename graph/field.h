/* A member of a struct, described as data, so that one loop can send, check or compare all of them. */
#pragma once

#include <stddef.h>

#include "base/text.h"
#include "base/vec.h"
#include "graph/shape.h"

typedef VEC(double) NumberVec;

typedef enum {
    FIELD_FLAG,
    FIELD_CHARACTER,
    FIELD_CHOICE, /* an enum */
    FIELD_WHOLE,
    FIELD_NUMBER,
    FIELD_TEXT,
    /* The lists: */
    FIELD_TEXTS,
    FIELD_NUMBERS,
    FIELD_SHAPE,
} FieldType;

/* What a change to a field does, and so which check must refuse it. */
typedef enum {
    NOT_COMPARED,       /* it follows from what is compared */
    COMPARED_WITH_DATA, /* it changes the rows' fingerprint, or the names that weights record */
    AFFECTS_TRAINING,   /* a run cannot resume */
    AFFECTS_RESULTS,    /* nor do its weights fit any more */
} FieldEffect;

typedef struct Field {
    const char *name; /* with its path: "augment.hflip" */
    size_t offset;
    FieldType type;
    FieldEffect effect;
    /* What a peer may send for a character, a choice or a whole number. `highest` 0 stands for INT32_MAX, so
     * a choice must name its last. */
    int64_t lowest, highest;
    double default_value; /* a number's default; that of the other types is zero, or empty */
    /* NULL: " name=value", unless it has its default. */
    void (*describe)(Text *text, const struct Field *field, const void *owner);
} Field;

/* The first three members of a Field. A member of any other type does not compile. */
/* clang-format off */
#define FIELD_OF(owner, member) \
    #member, offsetof(owner, member), \
    _Generic(((owner *)0)->member, \
             bool: FIELD_FLAG, char: FIELD_CHARACTER, int: FIELD_CHOICE, unsigned: FIELD_CHOICE, \
             int64_t: FIELD_WHOLE, double: FIELD_NUMBER, const char *: FIELD_TEXT, \
             StringVec: FIELD_TEXTS, NumberVec: FIELD_NUMBERS, Shape: FIELD_SHAPE)
/* clang-format on */

static inline const void *field_in(const Field *field, const void *owner)
{
    return (const char *)owner + field->offset;
}

/* Of a flag, a character, a choice or a whole number. */
int64_t field_get_integer(const Field *field, const void *owner);
void field_set_integer(const Field *field, void *owner, int64_t value);

/* The largest that its row allows. */
int64_t field_highest(const Field *field);

/* Appends the field under the last part of its name, in the spelling of graph/describe.h. */
void field_describe(Text *text, const Field *field, const void *owner);
