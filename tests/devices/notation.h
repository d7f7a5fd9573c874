/* Reads the notation of cases.h. A mistake in it fails the test. */
#pragma once

#include "graph/net.h"

/* What an input holds. */
typedef struct {
    double mean, deviation, step;
    Setting values;
} Contents;

typedef struct {
    const Net *net;
    ValueId result;
    VEC(Contents) contents; /* by input */
} CaseNet;

CaseNet read_case_net(Arena *arena, const char *text);
/* An op with its attributes, and without operands. */
Node read_case_op(Arena *arena, const char *text);
/* Separated by commas or spaces. */
Setting read_case_numbers(Arena *arena, const char *text);
