#include "graph/formula/formula.h"

#include <assert.h>
#include <math.h>

#include "base/syntax.h"

const char *opcode_function_name(DfrunOpcode opcode)
{
    static const char *const names[DFRUN_OPCODE_COUNT] = {
        [DFRUN_ABS] = "abs",     [DFRUN_SIGN] = "sign",       [DFRUN_FLOOR] = "floor",
        [DFRUN_EXP] = "exp",     [DFRUN_EXPM1] = "expm1",     [DFRUN_LOG] = "log",
        [DFRUN_LOG1P] = "log1p", [DFRUN_SQRT] = "sqrt",       [DFRUN_RSQRT] = "rsqrt",
        [DFRUN_SIN] = "sin",     [DFRUN_COS] = "cos",         [DFRUN_TANH] = "tanh",
        [DFRUN_ERF] = "erf",     [DFRUN_SIGMOID] = "sigmoid", [DFRUN_SOFTPLUS] = "softplus",
        [DFRUN_RELU] = "relu",   [DFRUN_MIN] = "min",         [DFRUN_MAX] = "max",
    };
    return names[opcode];
}

double instruction_evaluate(DfrunOpcode opcode, double a, double b, double c)
{
    switch (opcode) {
    case DFRUN_NEGATE: return -a;
    case DFRUN_ABS: return fabs(a);
    case DFRUN_SIGN: return a == 0 || isnan(a) ? a : copysign(1, a);
    case DFRUN_FLOOR: return floor(a);
    case DFRUN_EXP: return exp(a);
    case DFRUN_EXPM1: return expm1(a);
    case DFRUN_LOG: return log(a);
    case DFRUN_LOG1P: return log1p(a);
    case DFRUN_SQRT: return sqrt(a);
    case DFRUN_RSQRT: return 1 / sqrt(a);
    case DFRUN_SIN: return sin(a);
    case DFRUN_COS: return cos(a);
    case DFRUN_TANH: return tanh(a);
    case DFRUN_ERF: return erf(a);
    case DFRUN_SIGMOID: return 1 / (1 + exp(-a));
    case DFRUN_SOFTPLUS: return (a < 0 ? 0 : a) + log1p(exp(-fabs(a)));
    case DFRUN_RELU: return a < 0 ? 0 : a;
    case DFRUN_ADD: return a + b;
    case DFRUN_SUBTRACT: return a - b;
    case DFRUN_MULTIPLY: return a * b;
    case DFRUN_DIVIDE: return a / b;
    case DFRUN_MODULO: return operator_apply(MODULO, a, b);
    case DFRUN_POW: return pow(a, b);
    case DFRUN_MIN: return a < b || isnan(a) ? a : b;
    case DFRUN_MAX: return a > b || isnan(a) ? a : b;
    case DFRUN_LESS: return a < b;
    case DFRUN_LESS_EQUAL: return a <= b;
    case DFRUN_EQUAL: return a == b;
    case DFRUN_NOT_EQUAL: return a != b;
    case DFRUN_SELECT: return a != 0 ? b : c;
    default: return a;
    }
}

/* Value numbering: an instruction that is there already is not added again. */
static InstructionId intern(Formula *formula, Instruction instruction)
{
    const int *arguments = instruction.arguments;
    double key[] = {instruction.opcode, arguments[0], arguments[1], arguments[2], instruction.number};
    InstructionId id = map_get_bytes(&formula->numbering, key, sizeof key);
    if (id != NONE)
        return id;
    map_put_bytes(formula->arena, &formula->numbering, key, sizeof key, formula->code.count);
    vec_push(formula->arena, &formula->code, instruction);
    return formula->code.count - 1;
}

InstructionId formula_input(Formula *formula, int index)
{
    return intern(formula, (Instruction){DFRUN_INPUT, .number = index});
}

InstructionId formula_constant(Formula *formula, double number)
{
    return intern(formula,
                  (Instruction){DFRUN_CONSTANT, .number = formula->folds_in_floats ? (float)number : number});
}

InstructionId formula_index(Formula *formula, int dim)
{
    return intern(formula, (Instruction){DFRUN_INDEX, .number = dim});
}

static Instruction at(const Formula *formula, InstructionId id)
{
    assert(formula->code.items);
    return formula->code.items[id];
}

static bool is_constant(const Formula *formula, InstructionId id)
{
    return at(formula, id).opcode == DFRUN_CONSTANT;
}

static bool is_number(const Formula *formula, InstructionId id, double number)
{
    return is_constant(formula, id) && at(formula, id).number == number;
}

InstructionId formula_unary(Formula *formula, DfrunOpcode opcode, InstructionId a)
{
    Instruction argument = at(formula, a);
    if (argument.opcode == DFRUN_CONSTANT)
        return formula_constant(formula, instruction_evaluate(opcode, argument.number, 0, 0));
    if (opcode == DFRUN_NEGATE && argument.opcode == DFRUN_NEGATE)
        return argument.arguments[0];
    return intern(formula, (Instruction){opcode, {a}, 0});
}

/* Strength reduction of the usual exponents, as in PyTorch. NONE for the others. */
static InstructionId cheap_power(Formula *formula, InstructionId base, double exponent)
{
    enum { MOST_MULTIPLIED = 4 };
    if (exponent == 0)
        return formula_constant(formula, 1);
    if (fabs(exponent) == 0.5)
        return formula_unary(formula, exponent > 0 ? DFRUN_SQRT : DFRUN_RSQRT, base);
    if (exponent != floor(exponent) || fabs(exponent) > MOST_MULTIPLIED)
        return NONE;
    if (exponent < 0) /* first, or the gradient would overflow long before the result */
        base = formula_binary(formula, DFRUN_DIVIDE, formula_constant(formula, 1), base);
    InstructionId power = base;
    for (int k = 1; k < (int)fabs(exponent); k++)
        power = formula_binary(formula, DFRUN_MULTIPLY, power, base);
    return power;
}

/* (a if c else 0) + (0 if c else b), which is how a branch's gradients meet, is one select. Else NONE. */
static InstructionId joined_branches(Formula *formula, Instruction first, Instruction second)
{
    bool joins = first.opcode == DFRUN_SELECT && second.opcode == DFRUN_SELECT &&
                 first.arguments[0] == second.arguments[0] && is_number(formula, first.arguments[2], 0) &&
                 is_number(formula, second.arguments[1], 0);
    return joins ? formula_select(formula, first.arguments[0], first.arguments[1], second.arguments[2])
                 : NONE;
}

/* Only identities that also hold for NaN, so not x · 0. NONE if there is none. */
static InstructionId simplified(Formula *formula, DfrunOpcode opcode, InstructionId a, InstructionId b)
{
    bool is_sum = opcode == DFRUN_ADD || opcode == DFRUN_SUBTRACT;
    bool is_product = opcode == DFRUN_MULTIPLY || opcode == DFRUN_DIVIDE;
    if ((is_sum && is_number(formula, b, 0)) || (is_product && is_number(formula, b, 1)))
        return a;
    if (opcode == DFRUN_POW && is_constant(formula, b))
        return cheap_power(formula, a, at(formula, b).number);
    if (opcode != DFRUN_ADD)
        return NONE;
    if (at(formula, b).opcode == DFRUN_NEGATE)
        return formula_binary(formula, DFRUN_SUBTRACT, a, at(formula, b).arguments[0]);
    if (at(formula, a).opcode == DFRUN_NEGATE)
        return formula_binary(formula, DFRUN_SUBTRACT, b, at(formula, a).arguments[0]);
    InstructionId joined = joined_branches(formula, at(formula, a), at(formula, b));
    return joined != NONE ? joined : joined_branches(formula, at(formula, b), at(formula, a));
}

InstructionId formula_binary(Formula *formula, DfrunOpcode opcode, InstructionId a, InstructionId b)
{
    if (is_constant(formula, a) && is_constant(formula, b))
        return formula_constant(
            formula, instruction_evaluate(opcode, at(formula, a).number, at(formula, b).number, 0));
    bool commutes =
        opcode == DFRUN_ADD || opcode == DFRUN_MULTIPLY || opcode == DFRUN_EQUAL || opcode == DFRUN_NOT_EQUAL;
    if (commutes && is_constant(formula, a))
        return formula_binary(formula, opcode, b, a);
    InstructionId simpler = simplified(formula, opcode, a, b);
    return simpler != NONE ? simpler : intern(formula, (Instruction){opcode, {a, b}, 0});
}

InstructionId formula_select(Formula *formula, InstructionId condition, InstructionId yes, InstructionId no)
{
    Instruction test = at(formula, condition);
    if (test.opcode == DFRUN_CONSTANT)
        return test.number != 0 ? yes : no;
    if (yes == no)
        return yes;
    if (test.opcode == DFRUN_NOT_EQUAL && is_number(formula, test.arguments[1], 0))
        return formula_select(formula, test.arguments[0], yes, no);
    if (test.opcode == DFRUN_EQUAL && is_number(formula, test.arguments[1], 0))
        return formula_select(formula, test.arguments[0], no, yes);
    return intern(formula, (Instruction){DFRUN_SELECT, {condition, yes, no}, 0});
}

void formula_add_result(Formula *formula, InstructionId result)
{
    vec_push(formula->arena, &formula->results, result);
}

/* Adds an instruction whose arguments are still those of another formula; `copies` translates them. */
static InstructionId add_copy(Formula *formula, Instruction instruction, const InstructionId *copies)
{
    const int *arguments = instruction.arguments;
    switch (dfrun_argument_count(instruction.opcode)) {
    case 0:
        return instruction.opcode == DFRUN_CONSTANT ? formula_constant(formula, instruction.number)
                                                    : intern(formula, instruction);
    case 1: return formula_unary(formula, instruction.opcode, copies[arguments[0]]);
    case 2: return formula_binary(formula, instruction.opcode, copies[arguments[0]], copies[arguments[1]]);
    default: return formula_select(formula, copies[arguments[0]], copies[arguments[1]], copies[arguments[2]]);
    }
}

InstructionId *formula_inline(Formula *formula, const Formula *from, const InstructionId *inputs)
{
    InstructionId *copies = arena_indices(formula->arena, from->code.count);
    for (InstructionId id = 0; id < from->code.count; id++) {
        Instruction instruction = at(from, id);
        copies[id] = instruction.opcode == DFRUN_INPUT ? inputs[(int)instruction.number]
                                                       : add_copy(formula, instruction, copies);
    }
    return copies;
}

Formula formula_with_offset(const Formula *formula, int dim, int64_t offset)
{
    Formula copy = {.arena = formula->arena};
    InstructionId *copies = arena_indices(formula->arena, formula->code.count);
    for (InstructionId id = 0; id < formula->code.count; id++) {
        Instruction instruction = at(formula, id);
        copies[id] = add_copy(&copy, instruction, copies);
        if (instruction.opcode == DFRUN_INDEX && (int)instruction.number == dim)
            copies[id] =
                formula_binary(&copy, DFRUN_ADD, copies[id], formula_constant(&copy, (double)offset));
    }
    vec_each (const int, result, formula->results)
        formula_add_result(&copy, copies[*result]);
    return copy;
}

/* By instruction: whether a result depends on it. */
static bool *find_live(const Formula *formula)
{
    bool *is_live = arena_new(formula->arena, bool, formula->code.count);
    vec_each (const int, result, formula->results)
        is_live[*result] = true;
    for (InstructionId id = formula->code.count - 1; id >= 0; id--)
        for (int k = 0; is_live[id] && k < dfrun_argument_count(at(formula, id).opcode); k++)
            is_live[at(formula, id).arguments[k]] = true;
    return is_live;
}

/* Dead-code elimination. Input k becomes numbers[k]; NULL keeps them all. */
static Formula live_part(const Formula *formula, const bool *is_live, const int *numbers)
{
    Formula live = {.arena = formula->arena};
    InstructionId *copies = arena_indices(formula->arena, formula->code.count);
    for (InstructionId id = 0; id < formula->code.count; id++) {
        if (!is_live[id])
            continue;
        Instruction instruction = at(formula, id);
        if (instruction.opcode == DFRUN_INPUT && numbers)
            instruction.number = numbers[(int)instruction.number];
        copies[id] = add_copy(&live, instruction, copies);
    }
    vec_each (const int, result, formula->results)
        formula_add_result(&live, copies[*result]);
    return live;
}

Formula formula_trimmed(const Formula *formula, IntVec *inputs, int always_kept)
{
    const bool *is_live = find_live(formula);
    bool *is_read = arena_new(formula->arena, bool, inputs->count);
    for (InstructionId id = 0; id < formula->code.count; id++)
        if (is_live[id] && at(formula, id).opcode == DFRUN_INPUT)
            is_read[(int)at(formula, id).number] = true;
    int *numbers = arena_indices(formula->arena, inputs->count);
    IntVec kept = {0};
    for (int k = 0; k < inputs->count; k++) {
        numbers[k] = kept.count;
        if (is_read[k] || k < always_kept)
            vec_push(formula->arena, &kept, inputs->items[k]);
    }
    *inputs = kept;
    return live_part(formula, is_live, numbers);
}

bool formula_has(const Formula *formula, DfrunOpcode opcode)
{
    vec_each (const Instruction, instruction, formula->code)
        if (instruction->opcode == opcode)
            return true;
    return false;
}

Setting formula_encode(Arena *arena, const Formula *formula)
{
    Formula live = live_part(formula, find_live(formula), NULL);
    vec_each (const int, result, live.results)
        vec_push(live.arena, &live.code, (Instruction){DFRUN_RESULT, {*result}, 0});
    int count = live.code.count * DFRUN_INSTRUCTION_NUMBERS;
    double *numbers = arena_new(arena, double, count), *next = numbers;
    vec_each (const Instruction, instruction, live.code) {
        next[0] = instruction->opcode;
        next[1] = instruction->number;
        for (int k = 0; k < dfrun_argument_count(instruction->opcode); k++)
            next[1 + k] = instruction->arguments[k];
        next += DFRUN_INSTRUCTION_NUMBERS;
    }
    return (Setting){count, numbers};
}

static bool is_index_below(double number, int end)
{
    return number >= 0 && number < end && number == floor(number);
}

bool program_is_sound(Setting program, int inputs, int results, int rank)
{
    int count = program.count / DFRUN_INSTRUCTION_NUMBERS;
    if (program.count % DFRUN_INSTRUCTION_NUMBERS || count > DFRUN_MAX_INSTRUCTIONS)
        return false;
    for (int position = 0; position < count; position++) {
        const double *numbers = program.numbers + (int64_t)position * DFRUN_INSTRUCTION_NUMBERS;
        if (!is_index_below(numbers[0], DFRUN_OPCODE_COUNT))
            return false;
        DfrunOpcode opcode = (DfrunOpcode)numbers[0];
        if ((opcode == DFRUN_INPUT && !is_index_below(numbers[1], inputs)) ||
            (opcode == DFRUN_INDEX && !is_index_below(numbers[1], rank)))
            return false;
        for (int k = 1; k <= dfrun_argument_count(opcode); k++)
            if (!is_index_below(numbers[k], position) ||
                dfrun_instruction(program.numbers, (int)numbers[k]).opcode == DFRUN_RESULT)
                return false;
        results -= opcode == DFRUN_RESULT;
    }
    return results == 0;
}

Formula formula_decode(Arena *arena, Setting program)
{
    Formula formula = {.arena = arena};
    int count = program.count / DFRUN_INSTRUCTION_NUMBERS;
    InstructionId *copies = arena_indices(arena, count);
    for (int position = 0; position < count; position++) {
        Instruction instruction = dfrun_instruction(program.numbers, position);
        if (instruction.opcode == DFRUN_RESULT)
            formula_add_result(&formula, copies[instruction.arguments[0]]);
        else
            copies[position] = add_copy(&formula, instruction, copies);
    }
    return formula;
}
