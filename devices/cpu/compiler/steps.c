/* Instructions keep their order. A value goes to a register only if it is still needed once the accumulator
 * moves on, and the register is free again after its last use. */
#include "devices/cpu/compiler/steps.h"

typedef struct {
    Arena *arena, *scratch;
    VEC(Step) steps;
    int *slots; /* by instruction, or NONE */
    int *uses;  /* by instruction: how many are still to come */
    InstructionId held;
    IntVec free_registers;
    int first_register, slot_count;
} Generator;

static void add_step(Generator *generator, int action, int b, int c)
{
    vec_push(generator->arena, &generator->steps, (Step){action, {b, c}});
}

/* The slot of a value that is in one, or in the accumulator. */
static int slot_of(Generator *generator, InstructionId id)
{
    IntVec *unused = &generator->free_registers;
    if (generator->slots[id] == NONE) {
        generator->slots[id] = unused->count ? unused->items[--unused->count] : generator->slot_count++;
        add_step(generator, STEP_STORE, generator->slots[id], 0);
    }
    return generator->slots[id];
}

static void keep_if_needed(Generator *generator)
{
    if (generator->held != NONE && generator->uses[generator->held] > 0)
        slot_of(generator, generator->held);
}

static void hold(Generator *generator, InstructionId id)
{
    if (generator->held == id)
        return;
    keep_if_needed(generator);
    add_step(generator, STEP_LOAD, generator->slots[id], 0);
    generator->held = id;
}

static void use(Generator *generator, InstructionId id)
{
    if (--generator->uses[id] == 0 && generator->slots[id] >= generator->first_register)
        vec_push(generator->scratch, &generator->free_registers, generator->slots[id]);
}

/* The action that gives the same bits with a and b swapped, or NONE. */
static int swapped_action(DfrunOpcode opcode)
{
    switch (opcode) {
    case DFRUN_ADD:
    case DFRUN_MULTIPLY:
    case DFRUN_EQUAL:
    case DFRUN_NOT_EQUAL: return (int)opcode;
    case DFRUN_SUBTRACT: return STEP_SUBTRACT_FROM;
    case DFRUN_DIVIDE: return STEP_DIVIDE_INTO;
    case DFRUN_LESS: return STEP_GREATER;
    case DFRUN_LESS_EQUAL: return STEP_GREATER_EQUAL;
    default: return NONE;
    }
}

static void compute(Generator *generator, InstructionId id, Instruction instruction)
{
    int action = (int)instruction.opcode, count = dfrun_argument_count(instruction.opcode), slots[2] = {0};
    InstructionId *arguments = instruction.arguments;
    if (count == 2 && arguments[1] == generator->held && swapped_action(instruction.opcode) != NONE) {
        action = swapped_action(instruction.opcode);
        arguments[1] = arguments[0];
        arguments[0] = generator->held;
    }
    hold(generator, arguments[0]);
    if (generator->uses[arguments[0]] > 1)
        slot_of(generator, arguments[0]);
    for (int k = 1; k < count; k++)
        slots[k - 1] = generator->slots[arguments[k]];
    add_step(generator, action, slots[0], slots[1]);
    for (int k = 0; k < count; k++)
        use(generator, arguments[k]);
    generator->held = id;
}

static void store_result(Generator *generator, InstructionId id, int slot)
{
    hold(generator, id);
    add_step(generator, STEP_STORE, slot, 0);
    use(generator, id);
}

/* Dead code has none. */
static int *count_uses(const Formula *formula)
{
    int *uses = arena_new(formula->arena, int, formula->code.count);
    vec_each (const int, result, formula->results)
        uses[*result]++;
    for (InstructionId id = formula->code.count - 1; id >= 0; id--)
        for (int k = 0; uses[id] && k < dfrun_argument_count(formula->code.items[id].opcode); k++)
            uses[formula->code.items[id].arguments[k]]++;
    return uses;
}

void generate_steps(Arena *arena, FormulaJob *job, const Formula *formula, int input_count)
{
    IntVec results = formula->results;
    Generator generator = {arena,
                           formula->arena,
                           .slots = arena_indices(formula->arena, formula->code.count),
                           .uses = count_uses(formula),
                           .held = NONE,
                           .slot_count = input_count + results.count};
    VEC(float) constants = {0};
    for (InstructionId id = 0; id < formula->code.count; id++) {
        Instruction instruction = formula->code.items[id];
        if (instruction.opcode == DFRUN_INPUT) {
            generator.slots[id] = (int)instruction.number;
        } else if (instruction.opcode == DFRUN_CONSTANT && generator.uses[id]) {
            generator.slots[id] = generator.slot_count++;
            vec_push(arena, &constants, (float)instruction.number);
        }
    }
    generator.first_register = generator.slot_count;
    for (InstructionId id = 0; id < formula->code.count; id++) {
        if (!generator.uses[id])
            continue;
        if (dfrun_argument_count(formula->code.items[id].opcode) > 0)
            compute(&generator, id, formula->code.items[id]);
        for (int k = 1; k < results.count; k++)
            if (results.items[k] == id)
                store_result(&generator, id, input_count + k);
    }
    store_result(&generator, results.items[0], input_count);
    add_step(&generator, STEP_END, 0, 0);
    *job = (FormulaJob){
        generator.steps.items,         .constants = constants.items,      .input_count = input_count,
        .result_count = results.count, .constant_count = constants.count, .slot_count = generator.slot_count};
}

int64_t steps_cost(const FormulaJob *job)
{
    enum { STEPS_IN_A_MOVE = 4, STEPS_IN_A_FUNCTION = 28 };
    int64_t steps = 0;
    for (const Step *step = job->steps; step->action != STEP_END; step++) {
        bool is_function = (step->action >= DFRUN_EXP && step->action <= DFRUN_SOFTPLUS) ||
                           step->action == DFRUN_MODULO || step->action == DFRUN_POW;
        steps += is_function ? STEPS_IN_A_FUNCTION : 1;
    }
    return divide_up(steps, STEPS_IN_A_MOVE);
}
