/* Which values of a mask are which class. The names of the classes say so, and are what the weights keep. A
 * name ends in a grey value or palette index (7), a range of them (128-255), a colour (#804080), or an index
 * and its colour (15 #c08080); words before that are for people. Where no name has a value, the values are
 * the classes' numbers. */
#pragma once

#include "data/masks/mask_file.h"
#include "graph/input.h"

typedef struct {
    int32_t low, high; /* NONE without a number */
    int32_t colour;    /* likewise */
} MaskValue;

typedef struct {
    const InputSpec *input;
    VEC(MaskValue) values; /* for each class, then those that are void */
} Legend;

/* False if the name ends in no value. */
bool mask_value_parse(const char *name, MaskValue *value);
/* Just that of a pixel. */
MaskValue mask_value_of(MaskKind kind, uint32_t code);
Label mask_value_name(MaskValue value);
bool mask_value_covers(MaskValue value, MaskKind kind, uint32_t code);

/* The legend borrows `input`. What is wrong with its `classes` or `void` is STATUS_USAGE. */
bool legend_make(Arena *arena, const InputSpec *input, Legend *legend, Error *error);
/* A pixel's class, or the ignored label if it is void. Fails with STATUS_FILE, and a message for the caller
 * to put the file before. */
bool legend_find(const Legend *legend, const MaskPixels *mask, uint32_t code, int32_t *label, Error *error);
