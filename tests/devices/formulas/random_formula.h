/* Random formulas: a tree, and the model that a user would write for it. */
#pragma once

#include "base/vec.h"
#include "tests/devices/formulas/functions.h"

/* What a formula may read. Together they broadcast to [3, 5, 37]. */
enum { FLOAT_OPERANDS = 5, OPERAND_COUNT = FLOAT_OPERANDS + 1 };
extern const char *const operand_names[OPERAND_COUNT];

typedef struct {
    enum { PART_OPERAND, PART_NUMBER, PART_FUNCTION } kind;
    int operand;
    double number;
    Function function;
    int arguments[3]; /* earlier parts */
    const char *text;
    Binding binds;
    bool has_operand;
} FormulaPart;

typedef struct {
    VEC(FormulaPart) parts; /* the last is the whole */
    bool is_training;
    const char
        *model; /* its node `result` is the whole. Some parts are nodes too, which fusion joins again */
    const char *nodes; /* just the formulas, for messages */
} RandomFormula;

/* Among the seeds 0 … FORMULAS_FOR_ALL_FUNCTIONS - 1, every function is near the root of one, in training. */
enum { FORMULAS_FOR_ALL_FUNCTIONS = (FUNCTION_COUNT + 2) / 3 };

RandomFormula random_formula(Arena *arena, int seed);
