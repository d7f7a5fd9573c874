/* Reading a formula from text such as "x, mean: (x - mean) * rsqrt(eps)". The names before the colon are
 * its inputs. The others are `training`, the positions `i0` … `i7` along each dimension, and the node's
 * attributes. Operators and functions are those that dfrun(5) gives for `formula`. */
#pragma once

#include "graph/formula/formula.h"

/* Users' formulas keep to these, which leaves room for their gradients within the limits of a program. */
enum { MAX_FORMULA_NAMES = 16, MAX_FORMULA_TOKENS = 500, MAX_FORMULA_NESTING = 64 };

typedef struct {
    const char *text;
    const Node *node; /* whose attributes it may name, or NULL */
    bool is_training;
} FormulaSource;

typedef struct {
    const char *at; /* in the text */
    Label problem;
} FormulaFault;

/* Gives an empty formula its one result. */
bool formula_parse(Formula *formula, FormulaSource source, FormulaFault *fault);
/* For text that dfrun itself wrote, or has parsed before. */
Formula formula_from(Arena *arena, FormulaSource source);
