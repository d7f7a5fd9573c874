/* The structure of a regular expression, as far as it tells which characters a match can hold side by side.
 */
#pragma once

#include "text/tokenizer/regex.h"

/* A place between two characters. Each component says whether a text may be cut there: whether it makes of
 * the two parts what it makes of the whole. The answer may always be no. */
typedef struct {
    int32_t left, right;
} Seam;

typedef struct Outline Outline;

/* `source` is valid. NULL if it has anchors, looks behind, refers back, or has anything else unusual. */
const Outline *outline_make(Loader *loader, Slice source);

typedef struct {
    bool may_be_empty;
    bool may_start_right, may_end_left; /* a match may begin just after the seam; or end just before it */
    bool may_cross;                     /* an attempt may get across, if only to look ahead */
} Reach;

Reach outline_reach(const Outline *outline, Matcher *matcher, Seam seam);
