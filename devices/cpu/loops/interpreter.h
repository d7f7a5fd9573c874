/* Runs a formula's steps over a span of positions. Each step ends at a branch that only the data decides, so
 * a compiler cannot contract it with the next. */
#pragma once

#include "devices/cpu/loops/rare_functions.h"
#include "devices/cpu/loops/streams.h"

#define PIECE (PIECE_VECTORS * LANES)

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
    int streams = job->input_count + job->result_count;
    for (int k = 0; streams + k < job->slot_count; k++, piece += PIECE) {
        machine.slots[streams + k] = (Slot){piece, 0};
        if (k < job->constant_count)
            fill_piece(piece, splat(job->constants[k]));
    }
    return machine;
}

#define EACH_VECTOR(...)                                                                                     \
    UNROLLED                                                                                                 \
    for (int k = 0; k < PIECE_VECTORS; k++)                                                                  \
    __VA_ARGS__

/* a = f(a, b) for a piece, where the function is too long to be worth a copy for each vector. */
static __attribute__((noinline)) void apply_in_memory(int opcode, float *a, const float *b)
{
    for (const float *end = a + PIECE; a < end; a += LANES, b += LANES) {
        Floats x = load(a);
        switch (opcode) {
        case DFRUN_EXPM1: x = exponential_minus_one(x); break;
        case DFRUN_LOG: x = logarithm(x); break;
        case DFRUN_LOG1P: x = logarithm_of_one_plus(x); break;
        case DFRUN_SIN: x = sine_or_cosine(x, false); break;
        case DFRUN_COS: x = sine_or_cosine(x, true); break;
        case DFRUN_SOFTPLUS: x = softplus(x); break;
        case DFRUN_MODULO: x = modulo(x, load(b)); break;
        default: x = power(x, load(b));
        }
        store(a, x);
    }
}

INLINE Floats truth(Mask mask)
{
    return keep(mask, splat(1));
}

INLINE float *slot_data(const Slot *slot, int64_t offset)
{
    return slot->at + (offset & slot->moves);
}

#define A accumulator[k]
#define B load(b + k * LANES)

/* Whole pieces, from slots that are ready. */
static void interpret(const Step *steps, const Slot *slots, int64_t count)
{
    Floats accumulator[PIECE_VECTORS] = {0};
    _Alignas(BUFFER_ALIGNMENT) float spilled[PIECE];
    int64_t offset = 0;
    for (const Step *next = steps;;) {
        const Step *step = next++;
        float *b = slot_data(&slots[step->slots[0]], offset);
        switch (step->action) {
        case STEP_LOAD: EACH_VECTOR(A = B); break;
        case STEP_STORE: EACH_VECTOR(store(b + k * LANES, A)); break;
        case DFRUN_NEGATE: EACH_VECTOR(A = -A); break;
        case DFRUN_ABS: EACH_VECTOR(A = absolute(A)); break;
        case DFRUN_SIGN: EACH_VECTOR(A = choose(absolute(A) > 0, with_sign_of(A, splat(1)), A)); break;
        case DFRUN_FLOOR: EACH_VECTOR(A = round_down(A)); break;
        case DFRUN_EXP: EACH_VECTOR(A = exponential(A)); break;
        case DFRUN_SQRT: EACH_VECTOR(A = square_root(A)); break;
        case DFRUN_RSQRT: EACH_VECTOR(A = 1 / square_root(A)); break;
        case DFRUN_TANH: EACH_VECTOR(A = with_sign_of(A, hyperbolic_tangent(A))); break;
        case DFRUN_ERF: EACH_VECTOR(A = error_function(A)); break;
        case DFRUN_SIGMOID: EACH_VECTOR(A = sigmoid(A)); break;
        case DFRUN_RELU: EACH_VECTOR(A = relu(A)); break;
        case DFRUN_ADD: EACH_VECTOR(A += B); break;
        case DFRUN_SUBTRACT: EACH_VECTOR(A -= B); break;
        case STEP_SUBTRACT_FROM: EACH_VECTOR(A = B - A); break;
        case DFRUN_MULTIPLY: EACH_VECTOR(A *= B); break;
        case DFRUN_DIVIDE: EACH_VECTOR(A /= B); break;
        case STEP_DIVIDE_INTO: EACH_VECTOR(A = B / A); break;
        case DFRUN_MIN: EACH_VECTOR(A = choose((A < B) | is_nan(A), A, B)); break;
        case DFRUN_MAX: EACH_VECTOR(A = maximum(A, B)); break;
        case DFRUN_LESS: EACH_VECTOR(A = truth(A < B)); break;
        case DFRUN_LESS_EQUAL: EACH_VECTOR(A = truth(A <= B)); break;
        case STEP_GREATER: EACH_VECTOR(A = truth(A > B)); break;
        case STEP_GREATER_EQUAL: EACH_VECTOR(A = truth(A >= B)); break;
        case DFRUN_EQUAL: EACH_VECTOR(A = truth(A == B)); break;
        case DFRUN_NOT_EQUAL: EACH_VECTOR(A = truth(A != B)); break;
        case DFRUN_SELECT: {
            const float *c = slot_data(&slots[step->slots[1]], offset);
            EACH_VECTOR(A = choose(A != 0, B, load(c + k * LANES)));
            break;
        }
        case STEP_END:
            offset += PIECE;
            if (offset >= count)
                return;
            next = steps;
            break;
        default:
            EACH_VECTOR(store(spilled + k * LANES, A));
            apply_in_memory(step->action, spilled, b);
            EACH_VECTOR(A = load(spilled + k * LANES));
        }
    }
}

#undef A
#undef B

/* Reads an input where it lies if it can, and else from its stage. */
INLINE Slot find_input(const Stream *input, float *stage, int64_t start, int64_t count)
{
    const Walk *walk = &input->walk;
    int64_t offset = start * walk->strides[0][WALK_FIRST], run = count;
    if (walk->rank > 1) {
        Cursor cursor = cursor_at(walk, start);
        offset = cursor.offsets[WALK_FIRST];
        run = cursor_run(walk, &cursor);
    }
    if (run >= count && walk->strides[walk->rank - 1][WALK_FIRST] == 0) {
        fill_piece(stage, fetch(input, input->type, offset, 0));
        return (Slot){stage, 0};
    }
    if (run >= count && input->type == STREAM_F32 && offset + round_up(count, PIECE) <= input->elements)
        return (Slot){(float *)input->at + offset, -1};
    gather(input, start, count, stage);
    return (Slot){stage, -1};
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
        count = min_i64(SPAN, tasks.end - at);
        count -= count > PIECE ? count % PIECE : 0;
        for (int k = job->input_count; k < streams; k++) {
            bool is_direct = job->streams[k].type == STREAM_F32 && count >= PIECE;
            machine.slots[k] =
                (Slot){is_direct ? (float *)job->streams[k].at + at : stage_of(&machine, k), -1};
        }
        evaluate_span(&machine, at, count);
        for (int k = job->input_count; k < streams; k++)
            if (machine.slots[k].at == stage_of(&machine, k))
                scatter(&job->streams[k], at, count, stage_of(&machine, k));
    }
}
