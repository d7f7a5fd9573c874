/* Attention for one head, a panel of queries against a block of keys at a time. Scores are held transposed,
 * [keys, queries]: each query has a lane, so the softmax needs no sums across lanes, and keys and values are
 * read where they lie. */
#pragma once

#include "devices/cpu/loops/gemm.h"

/* One panel of one head's queries. */
typedef struct {
    const AttentionJob *job;
    int64_t row, head, first, count;
    int64_t columns; /* `count`, filled up to whole vectors */
    float scale;
    float *panels[ATTENTION_PANELS], *scores, *slopes;
} Queries;

/* Keys begin … end-1. The queries before `column` see none of them. */
typedef struct {
    int64_t begin, end, column;
} Keys;

INLINE Queries queries_at(const AttentionJob *job, int64_t pair, int64_t first, int thread)
{
    int64_t count = min_i64(PANEL_COLUMNS, job->queries - first), panel = job->padded_depth * PANEL_COLUMNS;
    Queries queries = {job,
                       pair / job->heads,
                       pair % job->heads,
                       first,
                       count,
                       round_up(count, LANES),
                       .scale = 1 / sqrtf((float)job->depth)};
    float *next = job->scratch + thread * (ATTENTION_PANELS * panel + 2 * PANEL_COLUMNS * KEY_BLOCK);
    for (int k = 0; k < ATTENTION_PANELS; k++, next += panel)
        queries.panels[k] = next;
    queries.scores = next;
    queries.slopes = next + PANEL_COLUMNS * KEY_BLOCK;
    return queries;
}

INLINE float *query_rows(const Queries *queries, Sequence of)
{
    const AttentionJob *job = queries->job;
    return of.at + of.start + (queries->row * job->queries + queries->first) * of.pitch +
           queries->head * job->depth;
}

INLINE float *key_rows(const Queries *queries, Sequence of, int64_t first)
{
    const AttentionJob *job = queries->job;
    return of.at + of.start + (queries->row * job->keys + first) * of.pitch + queries->head * job->depth;
}

INLINE float *head_logsumexp(const Queries *queries)
{
    const AttentionJob *job = queries->job;
    return job->logsumexp + (queries->row * job->heads + queries->head) * job->queries + queries->first;
}

/* Along the mask's edge, blocks are half a panel, and leave out the queries that they cannot reach. */
INLINE Keys keys_from(const Queries *queries, int64_t begin)
{
    const AttentionJob *job = queries->job;
    if (!job->is_causal)
        return (Keys){begin, min_i64(begin + KEY_BLOCK, job->keys), 0};
    int64_t end =
        begin < queries->first ? min_i64(begin + KEY_BLOCK, queries->first) : begin + PANEL_COLUMNS / 2;
    return (Keys){begin, min_i64(min_i64(end, job->keys), queries->first + queries->count),
                  max_i64(begin - queries->first, 0)};
}

INLINE Mask sees(const Queries *queries, int64_t key, int64_t column)
{
    int64_t hidden = queries->job->is_causal ? key - queries->first - column : 0;
    return (Ints){LANE_NUMBERS} >= (int32_t)max_i64(hidden, 0);
}

static void pack_queries(const Queries *queries, float *panel, Sequence from)
{
    pack_transposed_panel(panel, query_rows(queries, from), from.pitch, queries->job->depth, queries->count);
}

/* to[query, feature] = panel[feature, query] · factors[query] */
static void unpack_queries(const Queries *queries, const float *panel, const Floats *factors, Sequence to)
{
    int64_t depth = queries->job->depth;
    float *rows = query_rows(queries, to);
    for (int64_t column = 0; column < queries->count; column += LANES) {
        for (int64_t feature = 0; feature < depth; feature += LANES) {
            Floats square[LANES];
            UNROLLED
            for (int k = 0; k < LANES; k++)
                square[k] = load(panel + (feature + k) * PANEL_COLUMNS + column) * factors[column / LANES];
            transpose(square);
            UNROLLED
            for (int k = 0; k < LANES; k++)
                if (column + k < queries->count)
                    store_some(rows + (column + k) * to.pitch + feature, square[k], depth - feature);
        }
    }
}

/* block[key, query] = of[key, feature] · panel[feature, query] */
static void match_keys(const Queries *queries, Keys keys, Sequence of, const float *panel, float *block)
{
    multiply_rows((Tile){key_rows(queries, of, keys.begin), panel + keys.column, block + keys.column,
                         queries->job->depth, queries->columns - keys.column, .a_row_stride = of.pitch,
                         .a_depth_stride = 1, .b_depth_stride = PANEL_COLUMNS, .c_row_stride = PANEL_COLUMNS},
                  keys.end - keys.begin);
}

/* panel[feature, query] += of[key, feature] · block[key, query] */
static void gather_keys(const Queries *queries, Keys keys, Sequence of, const float *block, float *panel)
{
    multiply_rows((Tile){key_rows(queries, of, keys.begin), block + keys.column, panel + keys.column,
                         keys.end - keys.begin, queries->columns - keys.column, .a_row_stride = 1,
                         .a_depth_stride = of.pitch, .b_depth_stride = PANEL_COLUMNS,
                         .c_row_stride = PANEL_COLUMNS, .accumulates = true},
                  queries->job->depth);
}

/* Turns a vector's scores into powers of e below the highest score so far, and brings what was summed under
 * an earlier peak down to the new one. */
INLINE void raise_scores(const Queries *queries, Keys keys, int64_t column, float *mixed, Floats *peak,
                         Floats *sum)
{
    float *scores = queries->scores + column;
    Floats highest = *peak, total = {0};
    for (int64_t key = keys.begin; key < keys.end; key++)
        highest = at_least(
            choose(sees(queries, key, column), load(scores + (key - keys.begin) * PANEL_COLUMNS), highest),
            highest);
    for (int64_t key = keys.begin; key < keys.end; key++, scores += PANEL_COLUMNS) {
        Floats power =
            keep(sees(queries, key, column), exponential((load(scores) - highest) * queries->scale));
        store(scores, power);
        total += power;
    }
    Floats shrink = exponential((*peak - highest) * queries->scale);
    for (int64_t feature = 0; keys.begin && feature < queries->job->depth; feature++)
        store(mixed + feature * PANEL_COLUMNS + column,
              load(mixed + feature * PANEL_COLUMNS + column) * shrink);
    *sum = *sum * shrink + total;
    *peak = highest;
}

static void attend(const Queries *queries)
{
    const AttentionJob *job = queries->job;
    float *packed = queries->panels[0], *mixed = queries->panels[1];
    Floats peaks[TILE_VECTORS], sums[TILE_VECTORS] = {0}, shares[TILE_VECTORS];
    for (int k = 0; k < TILE_VECTORS; k++)
        peaks[k] = splat(-INFINITY);
    pack_queries(queries, packed, job->q);
    memset(mixed, 0, (size_t)(job->padded_depth * PANEL_COLUMNS) * sizeof(float));
    for (Keys keys = keys_from(queries, 0); keys.begin < keys.end; keys = keys_from(queries, keys.end)) {
        match_keys(queries, keys, job->k, packed, queries->scores);
        for (int64_t column = keys.column; column < queries->columns; column += LANES)
            raise_scores(queries, keys, column, mixed, &peaks[column / LANES], &sums[column / LANES]);
        gather_keys(queries, keys, job->v, queries->scores, mixed);
    }
    for (int k = 0; k < TILE_VECTORS; k++)
        shares[k] = 1 / sums[k];
    unpack_queries(queries, mixed, shares, job->y);
    for (int64_t k = 0; job->logsumexp && k < queries->count; k++)
        head_logsumexp(queries)[k] =
            peaks[k / LANES][k % LANES] * queries->scale + logf(sums[k / LANES][k % LANES]);
}

/* A causal head's later panels cost more, so short and long ones take turns. */
static void loop_attention(const void *data, Tasks tasks)
{
    const AttentionJob *job = data;
    int64_t panels = divide_up(job->queries, PANEL_COLUMNS);
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        int64_t turn = task % panels, panel = turn % 2 ? panels - 1 - turn / 2 : turn / 2;
        Queries queries = queries_at(job, task / panels, panel * PANEL_COLUMNS, tasks.thread);
        attend(&queries);
    }
}

/* rows[query, padded_depth], whose ends a product may read. */
static void copy_queries(const Queries *queries, float *rows, Sequence from)
{
    const AttentionJob *job = queries->job;
    const float *source = query_rows(queries, from);
    for (int64_t query = 0; query < queries->count; query++)
        for (int64_t at = 0; at < job->depth; at += LANES)
            store(rows + query * job->padded_depth + at,
                  load_some(source + query * from.pitch + at, job->depth - at));
}

/* to[key, feature] += block[key, query] · rows[query, feature] */
static void scatter_to_keys(const Queries *queries, Keys keys, const float *block, const float *rows,
                            Sequence to)
{
    const AttentionJob *job = queries->job;
    for (int64_t feature = 0; feature < job->depth; feature += PANEL_COLUMNS)
        multiply_rows((Tile){block + keys.column, rows + keys.column * job->padded_depth + feature,
                             key_rows(queries, to, keys.begin) + feature, queries->count - keys.column,
                             min_i64(PANEL_COLUMNS, job->depth - feature), .a_row_stride = PANEL_COLUMNS,
                             .a_depth_stride = 1, .b_depth_stride = job->padded_depth,
                             .c_row_stride = to.pitch, .accumulates = true},
                      keys.end - keys.begin);
}

/* Scores become probabilities p, and `slopes` goes from p's gradient to the unscaled scores':
 * scale · p · (dp - Σ p·dp), where that sum is the query's dy · y. */
INLINE void differentiate_scores(const Queries *queries, Keys keys, int64_t column, Floats mean_slope)
{
    Floats logsumexp = load_some(head_logsumexp(queries) + column, queries->count - column);
    for (int64_t key = keys.begin, at = column; key < keys.end; key++, at += PANEL_COLUMNS) {
        Floats p = keep(sees(queries, key, column),
                        exponential(load(queries->scores + at) * queries->scale - logsumexp));
        store(queries->scores + at, p);
        store(queries->slopes + at, p * queries->scale * (load(queries->slopes + at) - mean_slope));
    }
}

static void attend_backward(const Queries *queries)
{
    const AttentionJob *job = queries->job;
    float *q = queries->panels[0], *dy = queries->panels[1], *dq = queries->panels[2];
    float *q_rows = queries->panels[3], *dy_rows = queries->panels[4];
    Floats mean_slopes[TILE_VECTORS] = {0}, ones[TILE_VECTORS];
    pack_queries(queries, q, job->q);
    pack_queries(queries, dy, job->dy);
    pack_queries(queries, dq, job->y);
    for (int64_t column = 0; column < queries->columns; column += LANES) {
        ones[column / LANES] = splat(1);
        for (int64_t at = column; at < job->depth * PANEL_COLUMNS; at += PANEL_COLUMNS)
            mean_slopes[column / LANES] += load(dy + at) * load(dq + at);
    }
    memset(dq, 0, (size_t)(job->padded_depth * PANEL_COLUMNS) * sizeof(float));
    copy_queries(queries, q_rows, job->q);
    copy_queries(queries, dy_rows, job->dy);
    for (Keys keys = keys_from(queries, 0); keys.begin < keys.end; keys = keys_from(queries, keys.end)) {
        match_keys(queries, keys, job->k, q, queries->scores);
        match_keys(queries, keys, job->v, dy, queries->slopes);
        for (int64_t column = keys.column; column < queries->columns; column += LANES)
            differentiate_scores(queries, keys, column, mean_slopes[column / LANES]);
        scatter_to_keys(queries, keys, queries->scores, dy_rows, job->dv);
        scatter_to_keys(queries, keys, queries->slopes, q_rows, job->dk);
        gather_keys(queries, keys, job->k, queries->slopes, dq);
    }
    unpack_queries(queries, dq, ones, job->dq);
}

static void loop_attention_grad(const void *data, Tasks tasks)
{
    const AttentionJob *job = data;
    for (int64_t pair = tasks.begin; pair < tasks.end; pair++) {
        Queries queries = queries_at(job, pair, 0, tasks.thread);
        for (int64_t key = 0; key < job->keys; key++) {
            for (int64_t at = 0; at < job->depth; at += LANES) {
                store_some(key_rows(&queries, job->dk, key) + at, splat(0), job->depth - at);
                store_some(key_rows(&queries, job->dv, key) + at, splat(0), job->depth - at);
            }
        }
        for (int64_t first = 0; first < job->queries; first += PANEL_COLUMNS) {
            queries = queries_at(job, pair, first, tasks.thread);
            attend_backward(&queries);
        }
    }
}
