/* Symbolic reverse-mode differentiation. A branch that is not taken must give nothing, and an adjoint of 0
 * would not do: 0 · NaN is NaN. So each adjoint carries a guard, the condition under which it counts, and a
 * select applies that only where adjoints are added or come out. */
#include <math.h>

#include "graph/formula/formula.h"

typedef struct {
    InstructionId value; /* NONE: there is none */
    InstructionId guard; /* it counts where this is not 0 */
} Adjoint;

typedef struct {
    Formula *formula;
    const InstructionId *values; /* by instruction of the forward formula: its value in the new one */
    Adjoint *adjoints;           /* likewise */
} Differentiation;

static InstructionId times(Formula *formula, InstructionId a, InstructionId b)
{
    return formula_binary(formula, DFRUN_MULTIPLY, a, b);
}

static InstructionId over(Formula *formula, InstructionId a, InstructionId b)
{
    return formula_binary(formula, DFRUN_DIVIDE, a, b);
}

static InstructionId scaled(Formula *formula, InstructionId a, double factor)
{
    return times(formula, a, formula_constant(formula, factor));
}

static InstructionId plus(Formula *formula, InstructionId a, double term)
{
    return formula_binary(formula, DFRUN_ADD, a, formula_constant(formula, term));
}

static InstructionId one_minus(Formula *formula, InstructionId a)
{
    return formula_binary(formula, DFRUN_SUBTRACT, formula_constant(formula, 1), a);
}

static InstructionId negated(Formula *formula, InstructionId a)
{
    return formula_unary(formula, DFRUN_NEGATE, a);
}

static InstructionId is_zero(Formula *formula, InstructionId a)
{
    return formula_binary(formula, DFRUN_EQUAL, a, formula_constant(formula, 0));
}

static InstructionId or_zero(Formula *formula, InstructionId condition, InstructionId value)
{
    return formula_select(formula, condition, value, formula_constant(formula, 0));
}

/* Adds a term to the adjoint of an instruction of the forward formula. */
static void propagate(Differentiation *pass, InstructionId to, InstructionId value, InstructionId guard)
{
    Formula *formula = pass->formula;
    Adjoint *sum = &pass->adjoints[to];
    if (sum->value == NONE) {
        *sum = (Adjoint){value, guard};
    } else if (sum->guard == guard) {
        sum->value = formula_binary(formula, DFRUN_ADD, sum->value, value);
    } else {
        sum->value = formula_binary(formula, DFRUN_ADD, or_zero(formula, sum->guard, sum->value),
                                    or_zero(formula, guard, value));
        InstructionId always = formula_constant(formula, 1);
        bool covers_all = sum->guard == is_zero(formula, guard) || guard == is_zero(formula, sum->guard);
        sum->guard = covers_all ? always : formula_select(formula, sum->guard, always, guard);
    }
}

/* dy times the derivative of y = f(a), for a function that has no branch. NONE where that is 0. */
static InstructionId unary_term(Formula *f, DfrunOpcode opcode, InstructionId dy, InstructionId a,
                                InstructionId y)
{
    switch (opcode) {
    case DFRUN_NEGATE: return negated(f, dy);
    case DFRUN_ABS: return times(f, dy, formula_unary(f, DFRUN_SIGN, a));
    case DFRUN_EXP: return times(f, dy, y);
    case DFRUN_EXPM1: return times(f, dy, formula_unary(f, DFRUN_EXP, a));
    case DFRUN_LOG: return over(f, dy, a);
    case DFRUN_LOG1P: return over(f, dy, plus(f, a, 1));
    case DFRUN_SQRT: return over(f, scaled(f, dy, 0.5), y);
    case DFRUN_RSQRT: return times(f, scaled(f, dy, -0.5), times(f, times(f, y, y), y));
    case DFRUN_SIN: return times(f, dy, formula_unary(f, DFRUN_COS, a));
    case DFRUN_COS: return negated(f, times(f, dy, formula_unary(f, DFRUN_SIN, a)));
    case DFRUN_TANH: return times(f, dy, one_minus(f, times(f, y, y)));
    case DFRUN_ERF:
        return times(f, scaled(f, dy, M_2_SQRTPI), formula_unary(f, DFRUN_EXP, negated(f, times(f, a, a))));
    case DFRUN_SIGMOID: return times(f, times(f, dy, y), one_minus(f, y));
    case DFRUN_SOFTPLUS: return times(f, dy, formula_unary(f, DFRUN_SIGMOID, a));
    default: return NONE;
    }
}

/* As in PyTorch, x ** 0 has no slope in x, and 0 ** x none in x. */
static void differentiate_power(Differentiation *pass, const int *arguments, Adjoint dy, InstructionId y)
{
    Formula *f = pass->formula;
    InstructionId a = pass->values[arguments[0]], b = pass->values[arguments[1]];
    InstructionId slope = times(f, b, formula_binary(f, DFRUN_POW, a, plus(f, b, -1)));
    propagate(pass, arguments[0], times(f, dy.value, slope), or_zero(f, dy.guard, b));
    propagate(pass, arguments[1], times(f, times(f, dy.value, y), formula_unary(f, DFRUN_LOG, a)),
              or_zero(f, dy.guard, a));
}

/* Equal arguments get half each, as in PyTorch. */
static void differentiate_extreme(Differentiation *pass, Instruction instruction, Adjoint dy)
{
    Formula *f = pass->formula;
    const int *arguments = instruction.arguments;
    InstructionId is_tie =
        formula_binary(f, DFRUN_EQUAL, pass->values[arguments[0]], pass->values[arguments[1]]);
    InstructionId share = formula_select(f, is_tie, scaled(f, dy.value, 0.5), dy.value);
    for (int k = 0; k < 2; k++) {
        InstructionId own = pass->values[arguments[k]], other = pass->values[arguments[1 - k]];
        InstructionId loses = instruction.opcode == DFRUN_MAX ? formula_binary(f, DFRUN_LESS, own, other)
                                                              : formula_binary(f, DFRUN_LESS, other, own);
        propagate(pass, arguments[k], share, or_zero(f, dy.guard, is_zero(f, loses)));
    }
}

static void differentiate(Differentiation *pass, Instruction instruction, Adjoint dy, InstructionId y)
{
    Formula *f = pass->formula;
    const int *to = instruction.arguments;
    InstructionId a = pass->values[to[0]], b = pass->values[to[1]], term;
    switch (instruction.opcode) {
    case DFRUN_ADD:
    case DFRUN_SUBTRACT:
        propagate(pass, to[0], dy.value, dy.guard);
        propagate(pass, to[1], instruction.opcode == DFRUN_ADD ? dy.value : negated(f, dy.value), dy.guard);
        break;
    case DFRUN_MULTIPLY:
        propagate(pass, to[0], times(f, dy.value, b), dy.guard);
        propagate(pass, to[1], times(f, dy.value, a), dy.guard);
        break;
    case DFRUN_DIVIDE:
        term = over(f, dy.value, b);
        propagate(pass, to[0], term, dy.guard);
        propagate(pass, to[1], negated(f, times(f, term, y)), dy.guard);
        break;
    case DFRUN_MODULO:
        term = over(f, formula_binary(f, DFRUN_SUBTRACT, y, a), b);
        propagate(pass, to[0], dy.value, dy.guard);
        propagate(pass, to[1], times(f, dy.value, term), dy.guard);
        break;
    case DFRUN_POW: differentiate_power(pass, to, dy, y); break;
    case DFRUN_MIN:
    case DFRUN_MAX: differentiate_extreme(pass, instruction, dy); break;
    case DFRUN_RELU:
        term = formula_binary(f, DFRUN_LESS_EQUAL, y, formula_constant(f, 0));
        propagate(pass, to[0], dy.value, or_zero(f, dy.guard, is_zero(f, term)));
        break;
    case DFRUN_SELECT:
        propagate(pass, to[1], dy.value, or_zero(f, dy.guard, a));
        propagate(pass, to[2], dy.value, or_zero(f, dy.guard, is_zero(f, a)));
        break;
    default:
        term = unary_term(f, instruction.opcode, dy.value, a, y);
        if (term != NONE)
            propagate(pass, to[0], term, dy.guard);
    }
}

/* Whether its slopes are all finite constants, so that a dy of 0 gives 0 without a guard. */
static bool is_piecewise_linear(const Formula *formula)
{
    vec_each (const Instruction, instruction, formula->code) {
        DfrunOpcode opcode = instruction->opcode;
        Instruction second = formula->code.items[instruction->arguments[1]];
        bool scales =
            opcode == DFRUN_MULTIPLY && second.opcode == DFRUN_CONSTANT && isfinite((float)second.number);
        bool adds = opcode == DFRUN_ADD || opcode == DFRUN_SUBTRACT || opcode == DFRUN_NEGATE;
        bool chooses = opcode == DFRUN_RELU || opcode >= DFRUN_MIN;
        if (dfrun_argument_count(opcode) && !scales && !adds && !chooses)
            return false;
    }
    return true;
}

Formula formula_gradient(const Formula *forward, int count)
{
    Arena *arena = forward->arena;
    Formula formula = {.arena = arena};
    InstructionId dy = formula_input(&formula, 0), *inputs = arena_indices(arena, count);
    for (int k = 0; k < count; k++)
        inputs[k] = formula_input(&formula, 1 + k);
    InstructionId *values = formula_inline(&formula, forward, inputs), root = forward->results.items[0];
    values[root] = formula_input(&formula, 1 + count);

    Differentiation pass = {&formula, values, arena_new(arena, Adjoint, forward->code.count)};
    for (InstructionId id = 0; id < forward->code.count; id++)
        pass.adjoints[id].value = NONE;
    pass.adjoints[root] = (Adjoint){dy, is_piecewise_linear(forward) ? formula_constant(&formula, 1) : dy};
    for (int k = 0; k < count; k++)
        formula_add_result(&formula, formula_constant(&formula, 0));
    for (InstructionId id = root; id >= 0; id--) {
        Instruction instruction = forward->code.items[id];
        Adjoint adjoint = pass.adjoints[id];
        if (adjoint.value == NONE)
            continue;
        if (instruction.opcode == DFRUN_INPUT)
            formula.results.items[(int)instruction.number] = or_zero(&formula, adjoint.guard, adjoint.value);
        else
            differentiate(&pass, instruction, adjoint, values[id]);
    }
    return formula;
}
