/* Runs a formula's steps over a span of positions. Each step ends at a branch that only the data decides, so
 * a compiler cannot contract it with the next; within a step, `rounded` sees to that. */
#pragma once

#include "devices/cpu/loops/rare_functions.h"
#include "devices/cpu/loops/streams.h"

#define PIECE_VECTORS (VECTOR_REGISTERS / 2)
#define PIECE (PIECE_VECTORS * LANES)
#define LINE_VECTORS (PIECE_VECTORS / PIECE_LINES)
#define PIECE_LINE (LINE_VECTORS * LANES)

INLINE Slot contiguous_slot(float *at)
{
    return (Slot){at, PIECE, PIECE_LINE};
}

/* Every piece is the same memory. */
INLINE Slot fixed_slot(float *piece)
{
    return (Slot){piece, 0, PIECE_LINE};
}

INLINE float *vector_of(const Slot *slot, int64_t piece, int vector)
{
    return slot->at + piece * slot->advance + vector / LINE_VECTORS * slot->pitch +
           vector % LINE_VECTORS * LANES;
}

/* One thread's view of a job. */
typedef struct {
    const FormulaJob *job;
    Slot *slots;
    float *stages;
} Machine;

INLINE float *stage_of(const Machine *machine, int stream)
{
    return machine->stages + stream * (SPAN + LANES);
}

INLINE void fill_piece(float *piece, Floats value)
{
    UNROLLED
    for (int k = 0; k < PIECE_VECTORS; k++)
        store(piece + k * LANES, value);
}

static Machine start_machine(const FormulaJob *job, int thread)
{
    char *scratch = job->scratch + thread * job->thread_stride;
    Machine machine = {job, (Slot *)scratch, (float *)(scratch + job->stages_offset)};
    float *piece = (float *)(scratch + job->pieces_offset);
    for (int k = job->input_count + job->result_count; k < job->slot_count; k++, piece += PIECE)
        machine.slots[k] = fixed_slot(piece);
    return machine;
}

/* a = f(a, b) for a piece, where the function is too long to be worth a copy for each vector. */
static __attribute__((noinline)) void apply_in_memory(int opcode, float *a, const Slot *b, int64_t piece)
{
    for (int k = 0; k < PIECE_VECTORS; k++, a += LANES) {
        Floats x = load(a);
        switch (opcode) {
        case DFRUN_EXPM1: x = exponential_minus_one(x); break;
        case DFRUN_LOG: x = logarithm(x); break;
        case DFRUN_LOG1P: x = logarithm_of_one_plus(x); break;
        case DFRUN_SIN: x = sine_or_cosine(x, false); break;
        case DFRUN_COS: x = sine_or_cosine(x, true); break;
        case DFRUN_SOFTPLUS: x = softplus(x); break;
        case DFRUN_MODULO: x = modulo(x, load(vector_of(b, piece, k))); break;
        default: x = power(x, load(vector_of(b, piece, k)));
        }
        store(a, x);
    }
}

INLINE Floats truth(Mask mask)
{
    return keep(mask, splat(1));
}

#define A accumulator[k]
#define SLOT(index) (&slots[step->slots[index]])
#define B load(vector_of(SLOT(0), piece, k))
#define C load(vector_of(SLOT(1), piece, k))
#define NUMBER splat(step->number)
#define EACH_VECTOR(...)                                                                                     \
    UNROLLED                                                                                                 \
    for (int k = 0; k < PIECE_VECTORS; k++)                                                                  \
    __VA_ARGS__

/* clang-format off */
#define UNARY(operation, result) \
    case ACTION(operation, OPERAND_B): EACH_VECTOR(A = (result)); break;
/* `result` may use X, which is the operand. */
#define WITH_OPERAND(operation, form, operand, result) \
    case ACTION(operation, form): EACH_VECTOR({ const Floats X = (operand); A = (result); }) break;
#define BINARY(operation, result) \
    WITH_OPERAND(operation, OPERAND_B, B, result) \
    WITH_OPERAND(operation, OPERAND_NUMBER, NUMBER, result)
#define BINARY_WITH_PAIRS(operation, result) \
    BINARY(operation, result) \
    WITH_OPERAND(operation, OPERAND_B_TIMES_C, rounded(B * C), result) \
    WITH_OPERAND(operation, OPERAND_B_TIMES_NUMBER, rounded(B * NUMBER), result) \
    WITH_OPERAND(operation, OPERAND_B_PLUS_NUMBER, B + NUMBER, result) \
    WITH_OPERAND(operation, OPERAND_NUMBER_MINUS_B, NUMBER - B, result)
/* clang-format on */

/* Whole pieces, from slots that are ready. */
static __attribute__((noinline)) void interpret(const Step *steps, const Slot *slots, int64_t count)
{
    Floats accumulator[PIECE_VECTORS] = {0};
    _Alignas(BUFFER_ALIGNMENT) float spilled[PIECE];
    int64_t piece = 0;
    for (const Step *next = steps;;) {
        const Step *step = next++;
        switch (step->action) {
            /* clang-format off */
        BINARY_WITH_PAIRS(STEP_LOAD, X)
        BINARY_WITH_PAIRS(DFRUN_ADD, A + X)
        BINARY_WITH_PAIRS(DFRUN_MULTIPLY, A * X)
        BINARY(DFRUN_SUBTRACT, A - X)
        BINARY(STEP_SUBTRACT_FROM, X - A)
        WITH_OPERAND(DFRUN_DIVIDE, OPERAND_B, B, A / X)
        WITH_OPERAND(DFRUN_DIVIDE, OPERAND_NUMBER, NUMBER, quotient(A, X, splat(1 / step->number)))
        BINARY(STEP_DIVIDE_INTO, X / A)
        BINARY(DFRUN_MIN, choose(is_nan(A), A, at_most(A, X)))
        BINARY(DFRUN_MAX, maximum(A, X))
        BINARY(DFRUN_LESS, truth(A < X))
        BINARY(DFRUN_LESS_EQUAL, truth(A <= X))
        BINARY(STEP_GREATER, truth(A > X))
        BINARY(STEP_GREATER_EQUAL, truth(A >= X))
        BINARY(DFRUN_EQUAL, truth(A == X))
        BINARY(DFRUN_NOT_EQUAL, truth(A != X))
        WITH_OPERAND(DFRUN_SELECT, OPERAND_B, B, choose(A != 0, X, C))
        WITH_OPERAND(DFRUN_SELECT, OPERAND_NUMBER, NUMBER, choose(A != 0, X, B))
        WITH_OPERAND(STEP_SELECT_OR, OPERAND_NUMBER, NUMBER, choose(A != 0, B, X))
        WITH_OPERAND(STEP_UNLESS_ZERO, OPERAND_B, B, choose(X != 0, A, NUMBER))
        UNARY(STEP_SQUARE, A * A)
        UNARY(DFRUN_NEGATE, -A)
        UNARY(DFRUN_ABS, absolute(A))
        UNARY(DFRUN_SIGN, choose(absolute(A) > 0, with_sign_of(A, splat(1)), A))
        UNARY(DFRUN_FLOOR, round_down(A))
        UNARY(DFRUN_EXP, exponential(A))
        UNARY(DFRUN_SQRT, square_root(A))
        UNARY(DFRUN_RSQRT, 1 / square_root(A))
        UNARY(DFRUN_TANH, hyperbolic_tangent(A))
        UNARY(DFRUN_ERF, error_function(A))
        UNARY(DFRUN_SIGMOID, sigmoid(A))
        UNARY(DFRUN_RELU, relu(A))
        /* clang-format on */
        case ACTION(STEP_STORE, OPERAND_B): {
            const Slot to = *SLOT(0);
            EACH_VECTOR(store(vector_of(&to, piece, k), A));
            break;
        }
        case ACTION(STEP_END, OPERAND_B):
            if (++piece * PIECE >= count)
                return;
            next = steps;
            break;
        default:
            EACH_VECTOR(store(spilled + k * LANES, A));
            apply_in_memory(step->action / OPERAND_COUNT, spilled, SLOT(0), piece);
            EACH_VECTOR(A = load(spilled + k * LANES));
        }
    }
}

#undef A
#undef B
#undef C
#undef NUMBER
#undef SLOT

/* Reads an input where it lies if it can, and else from its stage. */
INLINE Slot find_input(const Stream *input, float *stage, int64_t start, int64_t count)
{
    const Walk *walk = &input->walk;
    int64_t index[MAX_RANK], offset = locate(walk, start, index);
    int64_t run = walk->dims[walk->rank - 1] - index[walk->rank - 1];
    if (run >= count && walk->strides[walk->rank - 1][WALK_FIRST] == 0) {
        fill_piece(stage, fetch(input, input->type, offset, 0));
        return fixed_slot(stage);
    }
    if (run >= count && input->type == STREAM_F32 && offset + round_up(count, PIECE) <= input->elements)
        return contiguous_slot((float *)input->at + offset);
    gather(input, start, count, stage);
    return contiguous_slot(stage);
}

/* At most SPAN positions. The results' slots are the caller's to set, with room for whole pieces. */
static void evaluate_span(const Machine *machine, int64_t start, int64_t count)
{
    const FormulaJob *job = machine->job;
    for (int k = 0; k < job->input_count; k++)
        machine->slots[k] = find_input(&job->streams[k], stage_of(machine, k), start, count);
    interpret(job->steps, machine->slots, count);
}

static void loop_map(const void *data, Tasks tasks)
{
    const FormulaJob *job = data;
    const Machine machine = start_machine(job, tasks.thread);
    const int streams = job->input_count + job->result_count;
    for (int64_t at = tasks.begin, count; at < tasks.end; at += count) {
        count = min_i64(job->span, tasks.end - at);
        count -= count > PIECE ? count % PIECE : 0;
        for (int k = job->input_count; k < streams; k++) {
            bool is_direct = job->streams[k].type == STREAM_F32 && count >= PIECE;
            machine.slots[k] =
                contiguous_slot(is_direct ? (float *)job->streams[k].at + at : stage_of(&machine, k));
        }
        evaluate_span(&machine, at, count);
        for (int k = job->input_count; k < streams; k++)
            if (machine.slots[k].at == stage_of(&machine, k))
                scatter(&job->streams[k], at, count, stage_of(&machine, k));
    }
}
