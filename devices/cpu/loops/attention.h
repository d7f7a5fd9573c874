/* FlashAttention: for one head, a panel of queries against a block of keys at a time, with an online softmax.
 * The backward pass recomputes the scores from each query's saved logsumexp.
 *
 * Scores are held transposed, [keys, queries]: each query has a lane, so the softmax needs no sums across
 * lanes, and keys and values need no packing. */
#pragma once

#include "devices/cpu/loops/gemm.h"

/* One panel of one head's queries. */
typedef struct {
    const AttentionJob *job;
    int64_t row, head, first, count;
    int64_t columns; /* `count`, filled up to whole vectors */
    float scale;
    float *panels[ATTENTION_PANELS], *scores, *dscores;
} QueryPanel;

/* Keys begin … end-1. The queries before `column` see none of them. */
typedef struct {
    int64_t begin, end, column;
} KeyBlock;

INLINE QueryPanel query_panel_at(const AttentionJob *job, int64_t row_and_head, int64_t first, int thread)
{
    int64_t count = min_i64(PANEL_COLUMNS, job->queries - first), panel = job->padded_depth * PANEL_COLUMNS;
    QueryPanel queries = {job,
                          row_and_head / job->heads,
                          row_and_head % job->heads,
                          first,
                          count,
                          round_up(count, LANES),
                          .scale = 1 / sqrtf((float)job->depth)};
    float *next = job->scratch + thread * (ATTENTION_PANELS * panel + 2 * PANEL_COLUMNS * KEY_BLOCK);
    for (int k = 0; k < ATTENTION_PANELS; k++, next += panel)
        queries.panels[k] = next;
    queries.scores = next;
    queries.dscores = next + PANEL_COLUMNS * KEY_BLOCK;
    return queries;
}

INLINE float *query_rows(const QueryPanel *queries, Sequence sequence)
{
    const AttentionJob *job = queries->job;
    return sequence.at + sequence.start + (queries->row * job->queries + queries->first) * sequence.pitch +
           queries->head * job->depth;
}

INLINE float *key_rows(const QueryPanel *queries, Sequence sequence, int64_t first)
{
    const AttentionJob *job = queries->job;
    return sequence.at + sequence.start + (queries->row * job->keys + first) * sequence.pitch +
           queries->head * job->depth;
}

INLINE float *head_logsumexp(const QueryPanel *queries)
{
    const AttentionJob *job = queries->job;
    return job->logsumexp + (queries->row * job->heads + queries->head) * job->queries + queries->first;
}

/* Along the causal mask's diagonal, blocks are half a panel, and leave out the queries that cannot see
 * them. */
INLINE KeyBlock key_block_at(const QueryPanel *queries, int64_t begin)
{
    const AttentionJob *job = queries->job;
    if (!job->is_causal)
        return (KeyBlock){begin, min_i64(begin + KEY_BLOCK, job->keys), 0};
    int64_t end =
        begin < queries->first ? min_i64(begin + KEY_BLOCK, queries->first) : begin + PANEL_COLUMNS / 2;
    return (KeyBlock){begin, min_i64(min_i64(end, job->keys), queries->first + queries->count),
                      max_i64(begin - queries->first, 0)};
}

INLINE Mask is_visible(const QueryPanel *queries, int64_t key, int64_t column)
{
    int64_t hidden = queries->job->is_causal ? key - queries->first - column : 0;
    return (Ints){LANE_NUMBERS} >= (int32_t)max_i64(hidden, 0);
}

static void pack_queries(const QueryPanel *queries, float *panel, Sequence from)
{
    pack_transposed_panel(panel, query_rows(queries, from), from.pitch, queries->job->depth, queries->count);
}

/* to[query, feature] = panel[feature, query] · factors[query] */
static void unpack_queries(const QueryPanel *queries, const float *panel, const Floats *factors, Sequence to)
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
static void gemm_over_features(const QueryPanel *queries, KeyBlock keys, Sequence sequence,
                               const float *panel, float *block)
{
    gemm_panel((GemmArgs){key_rows(queries, sequence, keys.begin), panel + keys.column, block + keys.column,
                          queries->job->depth, queries->columns - keys.column, .a_row_stride = sequence.pitch,
                          .a_depth_stride = 1, .b_depth_stride = PANEL_COLUMNS,
                          .c_row_stride = PANEL_COLUMNS},
               keys.end - keys.begin);
}

/* panel[feature, query] += of[key, feature] · block[key, query] */
static void gemm_over_keys(const QueryPanel *queries, KeyBlock keys, Sequence sequence, const float *block,
                           float *panel)
{
    gemm_panel((GemmArgs){key_rows(queries, sequence, keys.begin), block + keys.column, panel + keys.column,
                          keys.end - keys.begin, queries->columns - keys.column, .a_row_stride = 1,
                          .a_depth_stride = sequence.pitch, .b_depth_stride = PANEL_COLUMNS,
                          .c_row_stride = PANEL_COLUMNS, .accumulates = true},
               queries->job->depth);
}

/* Online softmax, for one vector of queries: turns the block's scores into exponentials relative to the new
 * running maximum, and rescales the running sum and the output from the old maximum to the new. */
INLINE void online_softmax_step(const QueryPanel *queries, KeyBlock keys, int64_t column, float *output,
                                Floats *running_max, Floats *running_sum)
{
    float *scores = queries->scores + column;
    Floats new_max = *running_max, block_sum = {0};
    for (int64_t key = keys.begin; key < keys.end; key++) {
        Floats score = load(scores + (key - keys.begin) * PANEL_COLUMNS);
        new_max = at_least(choose(is_visible(queries, key, column), score, new_max), new_max);
    }
    for (int64_t key = keys.begin; key < keys.end; key++, scores += PANEL_COLUMNS) {
        Floats p =
            keep(is_visible(queries, key, column), exponential((load(scores) - new_max) * queries->scale));
        store(scores, p);
        block_sum += p;
    }
    Floats rescale = exponential((*running_max - new_max) * queries->scale);
    if (keys.begin != 0)
        for (int64_t feature = 0; feature < queries->job->depth; feature++)
            store(output + feature * PANEL_COLUMNS + column,
                  load(output + feature * PANEL_COLUMNS + column) * rescale);
    *running_sum = *running_sum * rescale + block_sum;
    *running_max = new_max;
}

static void attention_forward(const QueryPanel *queries)
{
    const AttentionJob *job = queries->job;
    float *packed = queries->panels[0], *output = queries->panels[1];
    Floats maxima[PANEL_VECTORS], sums[PANEL_VECTORS] = {0}, inverse_sums[PANEL_VECTORS];
    for (int k = 0; k < PANEL_VECTORS; k++)
        maxima[k] = splat(-INFINITY);
    pack_queries(queries, packed, job->q);
    memset(output, 0, (size_t)(job->padded_depth * PANEL_COLUMNS) * sizeof(float));
    for (KeyBlock keys = key_block_at(queries, 0); keys.begin < keys.end;
         keys = key_block_at(queries, keys.end)) {
        gemm_over_features(queries, keys, job->k, packed, queries->scores);
        for (int64_t column = keys.column; column < queries->columns; column += LANES)
            online_softmax_step(queries, keys, column, output, &maxima[column / LANES],
                                &sums[column / LANES]);
        gemm_over_keys(queries, keys, job->v, queries->scores, output);
    }
    for (int k = 0; k < PANEL_VECTORS; k++)
        inverse_sums[k] = 1 / sums[k];
    unpack_queries(queries, output, inverse_sums, job->y);
    if (!job->logsumexp)
        return;
    for (int64_t k = 0; k < queries->count; k++)
        head_logsumexp(queries)[k] =
            maxima[k / LANES][k % LANES] * queries->scale + logf(sums[k / LANES][k % LANES]);
}

/* A causal head's later panels cost more, so short and long ones alternate, to balance the threads. */
static void loop_attention(const void *data, Tasks tasks)
{
    const AttentionJob *job = data;
    int64_t panels = divide_up(job->queries, PANEL_COLUMNS);
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        int64_t turn = task % panels, panel = turn % 2 ? panels - 1 - turn / 2 : turn / 2;
        QueryPanel queries = query_panel_at(job, task / panels, panel * PANEL_COLUMNS, tasks.thread);
        attention_forward(&queries);
    }
}

/* Copies to rows[query, padded_depth], since GEMM reads b's rows to the end of their last vector. */
static void copy_queries(const QueryPanel *queries, float *rows, Sequence from)
{
    const AttentionJob *job = queries->job;
    const float *source = query_rows(queries, from);
    for (int64_t query = 0; query < queries->count; query++)
        for (int64_t at = 0; at < job->depth; at += LANES)
            store(rows + query * job->padded_depth + at,
                  load_some(source + query * from.pitch + at, job->depth - at));
}

/* to[key, feature] += block[key, query] · rows[query, feature] */
static void gemm_over_queries(const QueryPanel *queries, KeyBlock keys, const float *block, const float *rows,
                              Sequence to)
{
    const AttentionJob *job = queries->job;
    for (int64_t feature = 0; feature < job->depth; feature += PANEL_COLUMNS)
        gemm_panel((GemmArgs){block + keys.column, rows + keys.column * job->padded_depth + feature,
                              key_rows(queries, to, keys.begin) + feature, queries->count - keys.column,
                              min_i64(PANEL_COLUMNS, job->depth - feature), .a_row_stride = PANEL_COLUMNS,
                              .a_depth_stride = 1, .b_depth_stride = job->padded_depth,
                              .c_row_stride = to.pitch, .accumulates = true},
                   keys.end - keys.begin);
}

/* Scores become probabilities p, and `dscores` goes from p's gradient to the unscaled scores': scale · p ·
 * (dp - delta), where delta = Σ p·dp is the query's dy · y. */
INLINE void softmax_backward(const QueryPanel *queries, KeyBlock keys, int64_t column, Floats delta)
{
    Floats logsumexp = load_some(head_logsumexp(queries) + column, queries->count - column);
    for (int64_t key = keys.begin, at = column; key < keys.end; key++, at += PANEL_COLUMNS) {
        Floats p = keep(is_visible(queries, key, column),
                        exponential(load(queries->scores + at) * queries->scale - logsumexp));
        store(queries->scores + at, p);
        store(queries->dscores + at, p * queries->scale * (load(queries->dscores + at) - delta));
    }
}

static void attention_backward(const QueryPanel *queries)
{
    const AttentionJob *job = queries->job;
    float *q = queries->panels[0], *dy = queries->panels[1], *dq = queries->panels[2];
    float *q_rows = queries->panels[3], *dy_rows = queries->panels[4];
    Floats deltas[PANEL_VECTORS] = {0}, ones[PANEL_VECTORS];
    pack_queries(queries, q, job->q);
    pack_queries(queries, dy, job->dy);
    pack_queries(queries, dq, job->y);
    for (int64_t column = 0; column < queries->columns; column += LANES) {
        ones[column / LANES] = splat(1);
        for (int64_t at = column; at < job->depth * PANEL_COLUMNS; at += PANEL_COLUMNS)
            deltas[column / LANES] += load(dy + at) * load(dq + at);
    }
    memset(dq, 0, (size_t)(job->padded_depth * PANEL_COLUMNS) * sizeof(float));
    copy_queries(queries, q_rows, job->q);
    copy_queries(queries, dy_rows, job->dy);
    for (KeyBlock keys = key_block_at(queries, 0); keys.begin < keys.end;
         keys = key_block_at(queries, keys.end)) {
        gemm_over_features(queries, keys, job->k, q, queries->scores);
        gemm_over_features(queries, keys, job->v, dy, queries->dscores);
        for (int64_t column = keys.column; column < queries->columns; column += LANES)
            softmax_backward(queries, keys, column, deltas[column / LANES]);
        gemm_over_queries(queries, keys, queries->scores, dy_rows, job->dv);
        gemm_over_queries(queries, keys, queries->dscores, q_rows, job->dk);
        gemm_over_keys(queries, keys, job->k, queries->dscores, dq);
    }
    unpack_queries(queries, dq, ones, job->dq);
}

static void loop_attention_grad(const void *data, Tasks tasks)
{
    const AttentionJob *job = data;
    for (int64_t row_and_head = tasks.begin; row_and_head < tasks.end; row_and_head++) {
        QueryPanel queries = query_panel_at(job, row_and_head, 0, tasks.thread);
        for (int64_t key = 0; key < job->keys; key++) {
            for (int64_t at = 0; at < job->depth; at += LANES) {
                store_some(key_rows(&queries, job->dk, key) + at, splat(0), job->depth - at);
                store_some(key_rows(&queries, job->dv, key) + at, splat(0), job->depth - at);
            }
        }
        for (int64_t first = 0; first < job->queries; first += PANEL_COLUMNS) {
            queries = query_panel_at(job, row_and_head, first, tasks.thread);
            attention_backward(&queries);
        }
    }
}
