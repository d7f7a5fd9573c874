/* The jobs of embeddings, layer norms and attention; see jobs.h. */
#pragma once

#include "base/common.h"
#include "devices/cpu/formula_jobs.h"
#include "graph/shape.h"

/* Tasks are ids; for the gradient, entries of the table. */
typedef struct {
    const int32_t *ids;
    void *table; /* or its gradient, which is f32 */
    ElementType type;
    float *vectors; /* or their gradients */
    int64_t id_count, entries, width;
    /* Of a gradient that is added to `base`, which may be `table` itself. Lists of each entry's ids: */
    const float *base;
    int32_t *first, *next; /* by entry, and by id */
} LookupJob;

/* Tasks are ids. */
typedef struct {
    const int32_t *ids;
    int32_t *shifted;
    uint32_t by;
} ShiftJob;

/* y[rows, length] = x + table[length]. Tasks are rows; for the gradient, elements of the table. */
typedef struct {
    const float *x;
    float *table, *y;
    int64_t rows, length;
} PositionJob;

/* x[positions, heads, 2, half], by angles of [positions, half]. Tasks are positions. */
typedef struct {
    const float *x, *cosines, *sines;
    float *y;
    int64_t heads, half;
} RotationJob;

/* Layer norm or RMS norm of x[rows, width]. Tasks are its rows; for `reduce`, its columns. */
typedef struct {
    const float *x, *weight, *bias, *dy;
    const float *addend;                   /* to dx */
    const FormulaJob *prologue, *epilogue; /* forward: one writes x, and the other reads `out` */
    float *out, *dweight, *dbias;
    float *partial_sums; /* scratch: [threads, 2, padded_width] */
    int64_t width, padded_width;
    int threads;
    float eps;
    bool subtracts_mean;
} LayerNormJob;

/* Keys are taken this many at a time, against one panel of queries. */
enum { KEY_BLOCK = 96 };

/* [rows, length, heads · depth], as columns `start` … of a tensor whose rows are `pitch` floats long. */
typedef struct {
    float *at;
    int64_t start, pitch;
} Sequence;

/* Tasks are [rows, heads, panels of queries]; for `reduce`, keys. A group is the query heads of one row that
 * share a key head. A thread whose tasks start within a group adds that group's dk and dv to partial sums. */
typedef struct {
    Sequence q, k, v, y, dq, dk, dv, dy;
    const int32_t *segments; /* [rows, queries], or absent */
    float *logsumexp;        /* [rows, heads, queries]; may be absent forward */
    int64_t heads, kv_heads, queries, keys, depth, padded_depth;
    bool is_causal;
    int64_t earlier_keys; /* under that mask: those before the first query's own */
    int threads;
    float *scratch; /* for each thread, ATTENTION_PANELS of padded_depth rows and two of KEY_BLOCK */

    /* Scratch, absent if threads get whole groups: */
    float *partial_sums;     /* [threads, 2, keys, padded_depth] */
    int64_t *partial_groups; /* [threads]: whose they are, or NONE */
} AttentionJob;

enum { ATTENTION_PANELS = 5 };

/* Tasks are new positions for `append`, and as above for `attend_many`. For a single new position they are
 * parts of the keys, and then heads. */
typedef struct {
    AttentionJob attention; /* its k and v are the cache; its q is scratch, if there is a rotation */
    Sequence new_q, new_k, new_v;
    const int32_t *positions;
    const float *rotation; /* or absent */
    float *partials;       /* scratch: [parts, heads, padded_depth + PARTIAL_HEAD_EXTRA] */
    int64_t parts;
} CacheJob;

/* A maximum and a sum, in a cache line of their own. */
enum { PARTIAL_HEAD_EXTRA = 16 };

/* clang-format off */
#define EVERY_ATTENTION_LOOP(X) \
    X(attention) X(attention_grad) X(attention_grad_reduce) \
    X(cache_append) X(cache_attend_many) X(cache_attend_one) X(cache_join_parts)
/* clang-format on */
