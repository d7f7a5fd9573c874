/* The program that the ops `map` and `reduce` carry in their attribute `program`. Only a back end that runs
 * those two needs this header.
 *
 * A program is a list of instructions, which is run once for each element, in floats. An instruction's
 * arguments are the values of earlier ones. Each rounds its own result: none is contracted with another. */
#ifndef DFRUN_FORMULA_H
#define DFRUN_FORMULA_H

#include <stdint.h>

/* A NaN among the arguments gives a NaN, but for comparisons, `select` and `pow`, which follow C. */
typedef enum {
    /* Without arguments: */
    DFRUN_INPUT,    /* the element of input `number`, broadcast, and converted if it is not a float */
    DFRUN_CONSTANT, /* `number` */
    DFRUN_INDEX,    /* the position along dimension `number`; along the first, counted from `first_row` */

    /* Of a: */
    DFRUN_RESULT, /* a is the program's next result. No instruction reads this one */
    DFRUN_NEGATE,
    DFRUN_ABS,
    DFRUN_SIGN, /* -1, 0 or 1 */
    DFRUN_FLOOR,
    DFRUN_EXP,
    DFRUN_EXPM1,
    DFRUN_LOG,
    DFRUN_LOG1P,
    DFRUN_SQRT,
    DFRUN_RSQRT,
    DFRUN_SIN,
    DFRUN_COS,
    DFRUN_TANH,
    DFRUN_ERF,
    DFRUN_SIGMOID,
    DFRUN_SOFTPLUS, /* log(1 + e^a), without overflow */
    DFRUN_RELU,

    /* Of a and b: */
    DFRUN_ADD,
    DFRUN_SUBTRACT,
    DFRUN_MULTIPLY,
    DFRUN_DIVIDE,
    DFRUN_MODULO, /* exact, with the sign of b, as in Python */
    DFRUN_POW,
    DFRUN_MIN,
    DFRUN_MAX,
    DFRUN_LESS, /* this and the next three give 1 or 0 */
    DFRUN_LESS_EQUAL,
    DFRUN_EQUAL,
    DFRUN_NOT_EQUAL,

    DFRUN_SELECT, /* b if a != 0, else c */
    DFRUN_OPCODE_COUNT,
} DfrunOpcode;

/* The attribute `operation` of `reduce`. A NaN among the terms gives a NaN. */
typedef enum { DFRUN_REDUCE_SUM, DFRUN_REDUCE_MAX, DFRUN_REDUCE_MIN } DfrunReduction;

enum {
    DFRUN_INSTRUCTION_NUMBERS = 4, /* in the attribute: the opcode, then `number` or the arguments */
    DFRUN_MAX_INSTRUCTIONS = 16384,
    DFRUN_MAX_FORMULA_OPERANDS = 40, /* a node's inputs and outputs together */
};

typedef struct {
    DfrunOpcode opcode;
    int arguments[3]; /* a, b and c, as positions in the program; 0 where it has fewer */
    double number;
} DfrunInstruction;

static inline int dfrun_argument_count(DfrunOpcode opcode)
{
    if (opcode == DFRUN_SELECT)
        return 3;
    if (opcode >= DFRUN_ADD)
        return 2;
    return opcode >= DFRUN_RESULT ? 1 : 0;
}

/* Decodes one instruction from the attribute's numbers. */
static inline DfrunInstruction dfrun_instruction(const double *program, int position)
{
    const double *numbers = program + (int64_t)position * DFRUN_INSTRUCTION_NUMBERS;
    DfrunInstruction instruction = {(DfrunOpcode)(int)numbers[0], {0, 0, 0}, 0};
    int count = dfrun_argument_count(instruction.opcode);
    for (int k = 0; k < count; k++)
        instruction.arguments[k] = (int)numbers[1 + k];
    if (count == 0)
        instruction.number = numbers[1];
    return instruction;
}

#endif
