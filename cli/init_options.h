/* The arguments of `dfrun init`, as the user typed them; NULL, 0 or empty if absent. */
#pragma once

#include "base/vec.h"

typedef struct {
    const char *template, *data, *destination;
    StringVec targets;
    const char *delimiter, *decimal, *date_order, *sheet; /* how a table is read */
    const char *task, *weight, *latest, *groups;
    bool at_random;
    StringVec text_columns;
    /* Of a forecast. */
    int64_t horizon;
    const char *time;
    StringVec series, known;
    const char *masks, *pictures;
} InitOptions;
