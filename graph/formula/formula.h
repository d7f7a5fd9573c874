/* A formula is the program of an element-wise op, in the instructions of dfrun/formula.h. It is built with
 * value numbering and constant folding, so it is a DAG in which nothing is computed twice. */
#pragma once

#include <dfrun/formula.h>

#include "base/map.h"
#include "graph/block.h"

typedef DfrunInstruction Instruction;
typedef int InstructionId; /* a position in Formula.code */

/* Start as (Formula){arena}. */
typedef struct {
    Arena *arena;
    VEC(Instruction) code; /* without DFRUN_RESULT, and with dead code until it is encoded */
    IntVec results;
    bool folds_in_floats; /* constants are rounded as a kernel would round them, and not only at the end */
    Map numbering;
} Formula;

InstructionId formula_input(Formula *formula, int index);
InstructionId formula_constant(Formula *formula, double number);
InstructionId formula_index(Formula *formula, int dim);
InstructionId formula_unary(Formula *formula, DfrunOpcode opcode, InstructionId a);
InstructionId formula_binary(Formula *formula, DfrunOpcode opcode, InstructionId a, InstructionId b);
InstructionId formula_select(Formula *formula, InstructionId condition, InstructionId yes, InstructionId no);
void formula_add_result(Formula *formula, InstructionId result);

/* Adds a copy of `from` that reads inputs[k] in place of its input k. Returns, by instruction of `from`, its
 * copy. */
InstructionId *formula_inline(Formula *formula, const Formula *from, const InstructionId *inputs);
/* A copy without dead code, whose inputs are those that it reads, in their order. `inputs` has an item for
 * each input, and keeps theirs. The first `always_kept` stay even if they are not read. */
Formula formula_trimmed(const Formula *formula, IntVec *inputs, int always_kept);
/* A copy that adds `offset` to the position along `dim`. */
Formula formula_with_offset(const Formula *formula, int dim, int64_t offset);
bool formula_has(const Formula *formula, DfrunOpcode opcode);

/* As an ATTR_PROGRAM, without dead code. */
Setting formula_encode(Arena *arena, const Formula *formula);
/* Trusts no number. Whether it is a program with so many results, for so many inputs and dimensions. */
bool program_is_sound(Setting program, int inputs, int results, int rank);
/* Of a sound program. */
Formula formula_decode(Arena *arena, Setting program);

/* One instruction with arguments, in doubles. */
double instruction_evaluate(DfrunOpcode opcode, double a, double b, double c);
/* The name of the function that a formula's text calls it by, or NULL. */
const char *opcode_function_name(DfrunOpcode opcode);

/* derivative.c: reverse-mode differentiation of a formula with one result, for inputs 0 … count-1. The new
 * formula reads dy, then those inputs, then the old result; its result k is the gradient of input k, in
 * dy's shape. A dy of 0 gives 0 even where the derivative is not finite, since it may come from a later
 * node's branch that is not taken. */
Formula formula_gradient(const Formula *forward, int count);

/* print.c: for dumps. The inputs are a, b, …, and shared parts get names: "t0 = a * b; t0 + sin(t0)". */
void formula_print(Text *out, const Formula *formula);
