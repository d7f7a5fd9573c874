/* Code is generated depth first from the results, the deeper argument first, after Sethi and Ullman. A value
 * goes to a register if it has several uses or must wait, and the register is free after its last use. */
#include "devices/cpu/compiler/steps.h"

#include <math.h>

typedef struct {
    int slot; /* or NONE */
    int uses; /* how many are still to come */
    int height;
} Facts;

typedef struct {
    Arena *arena;
    const Formula *formula;
    Facts *facts; /* by instruction */
    VEC(Step) steps;
    InstructionId held; /* by the accumulator */
    IntVec free_registers;
    int first_register, slot_count;
} Generator;

static Instruction at(const Generator *generator, InstructionId id)
{
    return generator->formula->code.items[id];
}

static bool is_constant(const Generator *generator, InstructionId id)
{
    return at(generator, id).opcode == DFRUN_CONSTANT;
}

static bool is_stored(const Generator *generator, InstructionId id)
{
    return generator->facts[id].slot != NONE;
}

static void use(Generator *generator, InstructionId id)
{
    Facts *facts = &generator->facts[id];
    if (--facts->uses == 0 && facts->slot >= generator->first_register)
        vec_push(generator->formula->arena, &generator->free_registers, facts->slot);
}

static void add_step(Generator *generator, Step step)
{
    vec_push(generator->arena, &generator->steps, step);
}

/* How a step can read the value without the accumulator's help, or NONE. */
static int form_of(const Generator *generator, InstructionId id, bool allows_pairs)
{
    if (is_stored(generator, id))
        return OPERAND_B;
    if (is_constant(generator, id))
        return OPERAND_NUMBER;
    Instruction pair = at(generator, id);
    if (!allows_pairs || generator->facts[id].uses > 1 || dfrun_argument_count(pair.opcode) != 2)
        return NONE;
    int a = form_of(generator, pair.arguments[0], false), b = form_of(generator, pair.arguments[1], false);
    if (pair.opcode == DFRUN_MULTIPLY && a == OPERAND_B && b != NONE)
        return b == OPERAND_B ? OPERAND_B_TIMES_C : OPERAND_B_TIMES_NUMBER;
    if (pair.opcode == DFRUN_ADD && a == OPERAND_B && b == OPERAND_NUMBER)
        return OPERAND_B_PLUS_NUMBER;
    return pair.opcode == DFRUN_SUBTRACT && a == OPERAND_NUMBER && b == OPERAND_B ? OPERAND_NUMBER_MINUS_B
                                                                                  : NONE;
}

/* Makes a value that is stored, or constant, the step's next argument. */
static void add_argument(const Generator *generator, Step *step, InstructionId id)
{
    if (is_stored(generator, id))
        step->slots[step->slots[0] == NONE ? 0 : 1] = generator->facts[id].slot;
    else
        step->number = (float)at(generator, id).number;
}

/* The value has a form. A pair is computed here, which uses its arguments. */
static void add_step_on(Generator *generator, int operation, InstructionId id)
{
    int form = form_of(generator, id, true);
    Step step = {ACTION(operation, form), {NONE, NONE}};
    if (form == OPERAND_B || form == OPERAND_NUMBER) {
        add_argument(generator, &step, id);
    } else {
        for (int k = 0; k < 2; k++) {
            add_argument(generator, &step, at(generator, id).arguments[k]);
            use(generator, at(generator, id).arguments[k]);
        }
    }
    add_step(generator, step);
}

static void hold(Generator *generator, InstructionId id);

static void put_in_register(Generator *generator, InstructionId id)
{
    if (!is_stored(generator, id))
        hold(generator, id);
    if (is_stored(generator, id))
        return;
    IntVec *unused = &generator->free_registers;
    generator->facts[id].slot = unused->count ? unused->items[--unused->count] : generator->slot_count++;
    add_step(generator, (Step){ACTION(STEP_STORE, OPERAND_B), {generator->facts[id].slot}});
}

/* The operation that gives the same bits with a and b swapped, or NONE. */
static int swapped(int operation)
{
    switch (operation) {
    case DFRUN_ADD:
    case DFRUN_MULTIPLY:
    case DFRUN_EQUAL:
    case DFRUN_NOT_EQUAL: return operation;
    case DFRUN_SUBTRACT: return STEP_SUBTRACT_FROM;
    case DFRUN_DIVIDE: return STEP_DIVIDE_INTO;
    case DFRUN_LESS: return STEP_GREATER;
    case DFRUN_LESS_EQUAL: return STEP_GREATER_EQUAL;
    default: return NONE;
    }
}

/* Whether the operation has a step for the value's form. NONE has none. */
static bool can_read(const Generator *generator, int operation, InstructionId id)
{
    bool lacks_reciprocal = operation == DFRUN_DIVIDE && fabs(at(generator, id).number) > 0x1p100;
    if (operation == DFRUN_MODULO || operation == DFRUN_POW || lacks_reciprocal)
        return is_stored(generator, id);
    bool allows_pairs = operation == DFRUN_ADD || operation == DFRUN_MULTIPLY;
    return operation != NONE && form_of(generator, id, allows_pairs) != NONE;
}

static void compute_binary(Generator *generator, int operation, InstructionId a, InstructionId b)
{
    int reverse = swapped(operation);
    if (!can_read(generator, operation, b)) {
        bool starts_with_a =
            !can_read(generator, reverse, a) && generator->facts[a].height > generator->facts[b].height;
        InstructionId first = starts_with_a ? a : b;
        hold(generator, first);
        if (!can_read(generator, starts_with_a ? operation : reverse, starts_with_a ? b : a))
            put_in_register(generator, first);
        if (starts_with_a && reverse == NONE && !can_read(generator, operation, b))
            put_in_register(generator, b);
    }
    bool prefers_b = generator->held == b || !can_read(generator, operation, b) ||
                     (generator->held != a && is_constant(generator, a));
    bool swaps = prefers_b && can_read(generator, reverse, a);
    hold(generator, swaps ? b : a);
    add_step_on(generator, swaps ? reverse : operation, swaps ? a : b);
}

static void compute_select(Generator *generator, InstructionId condition, InstructionId yes, InstructionId no)
{
    if (is_stored(generator, condition) && is_constant(generator, no)) {
        hold(generator, yes);
        add_step(generator, (Step){ACTION(STEP_UNLESS_ZERO, OPERAND_B),
                                   {generator->facts[condition].slot},
                                   (float)at(generator, no).number});
        return;
    }
    if (!is_constant(generator, no) || is_constant(generator, yes))
        put_in_register(generator, no);
    if (!is_constant(generator, yes))
        put_in_register(generator, yes);
    hold(generator, condition);
    Step step = {ACTION(DFRUN_SELECT, OPERAND_B), {NONE, NONE}};
    if (!is_stored(generator, yes) || !is_stored(generator, no))
        step.action = is_stored(generator, no) ? ACTION(DFRUN_SELECT, OPERAND_NUMBER)
                                               : ACTION(STEP_SELECT_OR, OPERAND_NUMBER);
    add_argument(generator, &step, yes);
    add_argument(generator, &step, no);
    add_step(generator, step);
}

static void compute(Generator *generator, Instruction instruction)
{
    const InstructionId *arguments = instruction.arguments;
    int count = dfrun_argument_count(instruction.opcode);
    bool is_square = instruction.opcode == DFRUN_MULTIPLY && arguments[0] == arguments[1];
    if (count == 1 || is_square) {
        hold(generator, arguments[0]);
        add_step(generator, (Step){ACTION(is_square ? STEP_SQUARE : (int)instruction.opcode, OPERAND_B)});
    } else if (count == 2) {
        compute_binary(generator, (int)instruction.opcode, arguments[0], arguments[1]);
    } else {
        compute_select(generator, arguments[0], arguments[1], arguments[2]);
    }
    for (int k = 0; k < count; k++)
        use(generator, arguments[k]);
}

/* Brings a value into the accumulator. What that held is stored, or no longer needed. */
static void hold(Generator *generator, InstructionId id)
{
    if (generator->held == id)
        return;
    Instruction instruction = at(generator, id);
    bool continues =
        dfrun_argument_count(instruction.opcode) == 2 && !is_stored(generator, id) &&
        (instruction.arguments[0] == generator->held || instruction.arguments[1] == generator->held ||
         instruction.arguments[0] == instruction.arguments[1]);
    if (!continues && form_of(generator, id, true) != NONE)
        add_step_on(generator, STEP_LOAD, id);
    else
        compute(generator, instruction);
    generator->held = id;
    if (generator->facts[id].uses > 1 && !is_constant(generator, id))
        put_in_register(generator, id);
}

/* Dead code has no uses. */
static Facts *gather_facts(const Formula *formula)
{
    Facts *facts = arena_new(formula->arena, Facts, formula->code.count);
    vec_each (const int, result, formula->results)
        facts[*result].uses++;
    for (InstructionId id = formula->code.count - 1; id >= 0; id--) {
        Instruction instruction = formula->code.items[id];
        facts[id].slot = instruction.opcode == DFRUN_INPUT ? (int)instruction.number : NONE;
        for (int k = 0; facts[id].uses && k < dfrun_argument_count(instruction.opcode); k++)
            facts[instruction.arguments[k]].uses++;
    }
    return facts;
}

/* Computes the foot of a long chain first, which bounds the recursion. */
static void measure_heights(Generator *generator)
{
    enum { MOST_HEIGHT = 64 };
    for (InstructionId id = 0; id < generator->formula->code.count; id++) {
        Instruction instruction = at(generator, id);
        Facts *facts = &generator->facts[id];
        for (int k = 0; k < dfrun_argument_count(instruction.opcode); k++)
            facts->height =
                (int)max_i64(facts->height, generator->facts[instruction.arguments[k]].height + 1);
        if (facts->uses && facts->height >= MOST_HEIGHT) {
            put_in_register(generator, id);
            facts->height = 0;
        }
    }
}

void generate_steps(Arena *arena, FormulaJob *job, const Formula *formula, int input_count)
{
    int streams = input_count + formula->results.count;
    Generator generator = {arena,
                           formula,
                           gather_facts(formula),
                           .held = NONE,
                           .first_register = streams,
                           .slot_count = streams};
    measure_heights(&generator);
    for (int k = formula->results.count - 1; k >= 0; k--) {
        hold(&generator, formula->results.items[k]);
        add_step(&generator, (Step){ACTION(STEP_STORE, OPERAND_B), {input_count + k}});
        use(&generator, formula->results.items[k]);
    }
    add_step(&generator, (Step){ACTION(STEP_END, OPERAND_B)});
    *job = (FormulaJob){generator.steps.items, .input_count = input_count,
                        .result_count = formula->results.count, .slot_count = generator.slot_count};
}

int64_t steps_cost(const FormulaJob *job)
{
    enum { STEPS_IN_A_MOVE = 3, STEPS_IN_A_FUNCTION = 18 };
    int64_t steps = 0;
    for (const Step *step = job->steps; step->action != ACTION(STEP_END, OPERAND_B); step++) {
        int operation = step->action / OPERAND_COUNT;
        bool is_function = (operation >= DFRUN_EXP && operation <= DFRUN_SOFTPLUS) ||
                           operation == DFRUN_MODULO || operation == DFRUN_POW;
        steps += is_function ? STEPS_IN_A_FUNCTION : 1;
    }
    return divide_up(steps, STEPS_IN_A_MOVE);
}
