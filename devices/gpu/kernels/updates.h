/* SGD and Adam, with weight decay and clipping by the global norm, and the moving average. One launch takes
 * many tensors, and each group a chunk of one. */
#pragma once

#include "devices/gpu/kernels/reductions.h"

/* The macro FORMULA is one of these. UPDATE_NONE changes no weight, and only sums the squares of the
 * gradient. */
enum { UPDATE_NONE, UPDATE_SGD, UPDATE_MOMENTUM, UPDATE_ADAM };

enum { UPDATE_CHUNK = GROUP_SIZE * 32 };

/* The launch's table has these for each tensor. */
enum {
    UPDATED_GRAD,
    UPDATED_WEIGHT,
    UPDATED_FIRST_MOMENT,
    UPDATED_SECOND_MOMENT,
    UPDATED_ROUNDED,
    UPDATED_OPERANDS
};

typedef struct {
    int64_t count, first_chunk;
    double weight_decay;
} UpdatedTensor;

typedef struct {
    int64_t is_nesterov, is_decoupled;
    double momentum, beta1, beta2, eps, max_norm;
} UpdateJob;

/* The same for a moving average. */
enum { EMA_VALUE, EMA_AVERAGE, EMA_OPERANDS };

typedef struct {
    double share; /* of the value: 1 - decay */
} EmaJob;

#if defined(KERNEL_update) || defined(KERNEL_ema_update)
/* One of a chunk's tensors. The last vector may be cut short. */
typedef struct {
    Stored stored;
    int count;
} Chunk;

HELPER Chunk chunk_at(GLOBAL char *tensor, bool is_bf16, Index first, int count)
{
    Chunk chunk = {advanced(stored_at(tensor, is_bf16), first), count};
    return chunk;
}

HELPER Vector load_from(Chunk chunk, int first)
{
    if (first + VECTOR <= chunk.count)
        return load_vector(chunk.stored, first);
    Vector vector;
    FOR_LANES (lane)
        vector.at[lane] = first + lane < chunk.count ? load(chunk.stored, first + lane) : 0;
    return vector;
}

HELPER void store_to(Chunk chunk, int first, Vector vector)
{
    if (first + VECTOR <= chunk.count)
        store_vector(chunk.stored, first, vector);
    else
        FOR_LANES (lane)
            if (first + lane < chunk.count)
                store(chunk.stored, first + lane, vector.at[lane]);
}
#endif

#ifdef KERNEL_update
/* What is the same for all of a tensor's elements. Decoupled weight decay (AdamW) scales the weight; the L2
 * kind adds to the gradient. */
typedef struct {
    float lr, clip, decay, decay_factor;
    float corrections[2]; /* Adam's bias corrections, 1 - β^step */
} Rates;

HELPER float updated_weight(const UpdateJob *job, const Rates *rates, float grad, float weight, float *m,
                            float *v)
{
    grad = grad * rates->clip + rates->decay * weight;
    float change = grad;
    if (FORMULA == UPDATE_ADAM) {
        *m += (float)(1 - job->beta1) * (grad - *m);
        *v = *v * (float)job->beta2 + (float)(1 - job->beta2) * grad * grad;
        change = *m / rates->corrections[0] / (sqrt(*v / rates->corrections[1]) + (float)job->eps);
    } else if (FORMULA == UPDATE_MOMENTUM) {
        *m = *m * (float)job->momentum + grad;
        change = job->is_nesterov ? grad + (float)job->momentum * *m : *m;
    }
    return weight * rates->decay_factor - rates->lr * change;
}

KERNEL(update, UpdateJob)
{
    enum { CHUNK_SQUARES, TENSOR_OF_CHUNK, UPDATED, LR, STEP, ALL_SQUARES };
    SHARED double shared[GROUP_SIZE];
    SHARED float corrections[2];
    if (FORMULA == UPDATE_ADAM && THREAD < 2)
        corrections[THREAD] = (float)(1 - pow(THREAD ? job.beta2 : job.beta1, (double)*INTS(STEP)));
    BARRIER();
    int index = INTS(TENSOR_OF_CHUNK)[GROUP];
    UpdatedTensor tensor = OPERAND(UpdatedTensor, UPDATED)[index];
    double lr = HAS(LR) ? *FLOATS(LR) : 0, squares = 0;
    Rates rates = {
        (float)lr,
        HAS(ALL_SQUARES) ? (float)fmin(1.0, job.max_norm / (sqrt(*DOUBLES(ALL_SQUARES)) + 1e-6)) : 1,
        job.is_decoupled ? 0 : (float)tensor.weight_decay,
        (float)(job.is_decoupled ? 1 - lr * tensor.weight_decay : 1),
        {FORMULA == UPDATE_ADAM ? corrections[0] : 1, FORMULA == UPDATE_ADAM ? corrections[1] : 1}};
    Index start = (GROUP - (Index)tensor.first_chunk) * UPDATE_CHUNK;
    int count = (int)min_index((Index)tensor.count - start, UPDATE_CHUNK);
    Chunk chunks[UPDATED_OPERANDS];
    UNROLL
    for (int k = 0; k < UPDATED_OPERANDS; k++) {
        TableEntry entry = TABLE_ENTRY(index * UPDATED_OPERANDS + k);
        chunks[k] =
            chunk_at(TABLE_OPERAND(char, entry), k == UPDATED_ROUNDED, start, entry.memory < 0 ? 0 : count);
    }
    for (int first = THREAD * VECTOR; first < count; first += GROUP_SIZE * VECTOR) {
        Vector grad = load_from(chunks[UPDATED_GRAD], first);
        FOR_LANES (lane)
            squares += (double)grad.at[lane] * grad.at[lane];
        if (FORMULA == UPDATE_NONE)
            continue;
        Vector weight = load_from(chunks[UPDATED_WEIGHT], first);
        Vector m = FORMULA >= UPDATE_MOMENTUM ? load_from(chunks[UPDATED_FIRST_MOMENT], first) : splat(0);
        Vector v = FORMULA == UPDATE_ADAM ? load_from(chunks[UPDATED_SECOND_MOMENT], first) : splat(0);
        FOR_LANES (lane)
            weight.at[lane] =
                updated_weight(&job, &rates, grad.at[lane], weight.at[lane], &m.at[lane], &v.at[lane]);
        store_to(chunks[UPDATED_WEIGHT], first, weight);
        store_to(chunks[UPDATED_ROUNDED], first, weight);
        if (FORMULA >= UPDATE_MOMENTUM)
            store_to(chunks[UPDATED_FIRST_MOMENT], first, m);
        if (FORMULA == UPDATE_ADAM)
            store_to(chunks[UPDATED_SECOND_MOMENT], first, v);
    }
    squares = tree_sum(shared, squares, GROUP_SIZE);
    if (THREAD == 0)
        DOUBLES(CHUNK_SQUARES)[GROUP] = squares;
}
#endif

/* A group for each tensor adds up its chunks' squares, into the table's entry. */
#ifdef KERNEL_tensor_squares
KERNEL(tensor_squares, UpdateJob)
{
    enum { CHUNK_SQUARES, UPDATED };
    SHARED double shared[GROUP_SIZE];
    UpdatedTensor tensor = OPERAND(UpdatedTensor, UPDATED)[GROUP];
    double squares = 0;
    for (int64_t chunk = THREAD; chunk * UPDATE_CHUNK < tensor.count; chunk += GROUP_SIZE)
        squares += DOUBLES(CHUNK_SQUARES)[tensor.first_chunk + chunk];
    squares = tree_sum(shared, squares, GROUP_SIZE);
    TableEntry entry = TABLE_ENTRY(GROUP);
    if (THREAD == 0)
        *TABLE_OPERAND(double, entry) = squares;
}
#endif

#ifdef KERNEL_ema_update
KERNEL(ema_update, EmaJob)
{
    enum { TENSOR_OF_CHUNK, UPDATED };
    int index = INTS(TENSOR_OF_CHUNK)[GROUP];
    UpdatedTensor tensor = OPERAND(UpdatedTensor, UPDATED)[index];
    Index start = (GROUP - (Index)tensor.first_chunk) * UPDATE_CHUNK;
    int count = (int)min_index((Index)tensor.count - start, UPDATE_CHUNK);
    Chunk chunks[EMA_OPERANDS];
    UNROLL
    for (int k = 0; k < EMA_OPERANDS; k++) {
        TableEntry entry = TABLE_ENTRY(index * EMA_OPERANDS + k);
        chunks[k] = chunk_at(TABLE_OPERAND(char, entry), false, start, count);
    }
    for (int first = THREAD * VECTOR; first < count; first += GROUP_SIZE * VECTOR) {
        Vector value = load_from(chunks[EMA_VALUE], first), average = load_from(chunks[EMA_AVERAGE], first);
        FOR_LANES (lane)
            average.at[lane] += (value.at[lane] - average.at[lane]) * (float)job.share;
        store_to(chunks[EMA_AVERAGE], first, average);
    }
}
#endif
