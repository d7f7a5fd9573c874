/* FlashAttention: for one head, a panel of queries against a block of keys at a time, with an online softmax.
 * The backward pass recomputes the scores from each query's saved logsumexp.
 *
 * Scores are held transposed, [keys, queries]: each query has a lane, so the softmax needs no sums across
 * lanes, and keys and values need no packing. A panel is cut where a segment ends, and each piece meets only
 * the keys of its own segment, so segments need no mask. */
#pragma once

#include "devices/cpu/loops/gemm.h"

/* One head of one row of a Sequence: [length, depth]. */
typedef struct {
    float *at;
    int64_t pitch;
} HeadRows;

/* One panel of one head's queries, or the piece of it that lies in one segment. */
typedef struct {
    const AttentionJob *job;
    int64_t row, head, first, count;
    int64_t columns;            /* `count`, filled up to whole vectors */
    int64_t panel_end;          /* where the last piece ends */
    int64_t first_key, end_key; /* of its segment; equal for padding */
    HeadRows k, v;
    float scale;
    float *panels[ATTENTION_PANELS], *scores, *dscores;
} QueryPanel;

/* Keys begin … end-1. The queries before `column` see none of them. */
typedef struct {
    int64_t begin, end, column;
} KeyBlock;

INLINE HeadRows group_rows(const AttentionJob *job, Sequence sequence, int64_t group)
{
    return (HeadRows){sequence.at + sequence.start + group / job->kv_heads * job->keys * sequence.pitch +
                          group % job->kv_heads * job->depth,
                      sequence.pitch};
}

INLINE int64_t tasks_in_group(const AttentionJob *job)
{
    return job->heads / job->kv_heads * divide_up(job->queries, PANEL_COLUMNS);
}

/* Starts before its first piece. A causal head's later panels cost more, so short and long ones alternate, to
 * balance the threads. */
INLINE QueryPanel query_panel_of(const AttentionJob *job, int64_t task, int thread)
{
    int64_t panels = divide_up(job->queries, PANEL_COLUMNS), turn = task % panels;
    int64_t first = (turn % 2 ? panels - 1 - turn / 2 : turn / 2) * PANEL_COLUMNS;
    int64_t group = task / tasks_in_group(job), size = job->padded_depth * PANEL_COLUMNS;
    QueryPanel queries = {.job = job,
                          .row = task / panels / job->heads,
                          .head = task / panels % job->heads,
                          .first = first,
                          .panel_end = min_i64(first + PANEL_COLUMNS, job->queries),
                          .end_key = job->keys,
                          .k = group_rows(job, job->k, group),
                          .v = group_rows(job, job->v, group),
                          .scale = 1 / sqrtf((float)job->depth)};
    float *next = job->scratch + thread * (ATTENTION_PANELS * size + 2 * PANEL_COLUMNS * KEY_BLOCK);
    for (int k = 0; k < ATTENTION_PANELS; k++, next += size)
        queries.panels[k] = next;
    queries.scores = next;
    queries.dscores = next + PANEL_COLUMNS * KEY_BLOCK;
    return queries;
}

/* Finds the keys of the first query's segment, and returns where that ends. It looks no further than the
 * queries can see. */
static int64_t find_segment(QueryPanel *queries)
{
    const AttentionJob *job = queries->job;
    const int32_t *ids = job->segments + queries->row * job->queries;
    int32_t id = ids[queries->first];
    int64_t begin = queries->first, end = begin + 1;
    int64_t limit = id == 0 || job->is_causal ? queries->panel_end : job->keys;
    while (id != 0 && begin > 0 && ids[begin - 1] == id)
        begin--;
    while (end < limit && ids[end] == id)
        end++;
    queries->first_key = begin;
    queries->end_key = id == 0 ? begin : end;
    return end;
}

/* False after the last. */
INLINE bool next_piece(QueryPanel *queries)
{
    queries->first += queries->count;
    int64_t end = queries->panel_end;
    if (queries->first == end)
        return false;
    if (queries->job->segments)
        end = min_i64(end, find_segment(queries));
    queries->count = end - queries->first;
    queries->columns = round_up(queries->count, LANES);
    return true;
}

INLINE bool is_padding(const QueryPanel *queries)
{
    return queries->first_key == queries->end_key;
}

static void zero_head_rows(HeadRows rows, int64_t count, int64_t depth)
{
    for (int64_t k = 0; k < count; k++)
        for (int64_t at = 0; at < depth; at += LANES)
            store_some(rows.at + k * rows.pitch + at, splat(0), depth - at);
}

INLINE float *query_rows(const QueryPanel *queries, Sequence sequence)
{
    const AttentionJob *job = queries->job;
    return sequence.at + sequence.start + (queries->row * job->queries + queries->first) * sequence.pitch +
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
    if (!queries->job->is_causal)
        return (KeyBlock){begin, min_i64(begin + KEY_BLOCK, queries->end_key), 0};
    int64_t own = queries->job->earlier_keys + queries->first;
    int64_t end = begin < own ? min_i64(begin + KEY_BLOCK, own) : begin + PANEL_COLUMNS / 2;
    return (KeyBlock){begin, min_i64(min_i64(end, queries->end_key), own + queries->count),
                      max_i64(begin - own, 0)};
}

INLINE Mask is_visible(const QueryPanel *queries, int64_t key, int64_t column)
{
    int64_t hidden = queries->job->is_causal ? key - queries->job->earlier_keys - queries->first - column : 0;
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
static void gemm_over_features(const QueryPanel *queries, KeyBlock keys, HeadRows of, const float *panel,
                               float *block)
{
    gemm_panel((GemmArgs){of.at + keys.begin * of.pitch, panel + keys.column, block + keys.column,
                          queries->job->depth, queries->columns - keys.column, .a_row_stride = of.pitch,
                          .a_depth_stride = 1, .b_depth_stride = PANEL_COLUMNS,
                          .c_row_stride = PANEL_COLUMNS},
               keys.end - keys.begin);
}

/* panel[feature, query] += of[key, feature] · block[key, query] */
static void gemm_over_keys(const QueryPanel *queries, KeyBlock keys, HeadRows of, const float *block,
                           float *panel)
{
    gemm_panel((GemmArgs){of.at + keys.begin * of.pitch, block + keys.column, panel + keys.column,
                          keys.end - keys.begin, queries->columns - keys.column, .a_row_stride = 1,
                          .a_depth_stride = of.pitch, .b_depth_stride = PANEL_COLUMNS,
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
    if (keys.begin != queries->first_key)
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
    for (KeyBlock keys = key_block_at(queries, queries->first_key); keys.begin < keys.end;
         keys = key_block_at(queries, keys.end)) {
        gemm_over_features(queries, keys, queries->k, packed, queries->scores);
        for (int64_t column = keys.column; column < queries->columns; column += LANES)
            online_softmax_step(queries, keys, column, output, &maxima[column / LANES],
                                &sums[column / LANES]);
        gemm_over_keys(queries, keys, queries->v, queries->scores, output);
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

static void zero_queries(const QueryPanel *queries, Sequence to)
{
    zero_head_rows((HeadRows){query_rows(queries, to), to.pitch}, queries->count, queries->job->depth);
}

static void loop_attention(const void *data, Tasks tasks)
{
    const AttentionJob *job = data;
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        for (QueryPanel queries = query_panel_of(job, task, tasks.thread); next_piece(&queries);) {
            if (!is_padding(&queries)) {
                attention_forward(&queries);
                continue;
            }
            zero_queries(&queries, job->y);
            if (job->logsumexp)
                memset(head_logsumexp(&queries), 0, (size_t)queries.count * sizeof(float));
        }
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
                              HeadRows to)
{
    const AttentionJob *job = queries->job;
    for (int64_t feature = 0; feature < job->depth; feature += PANEL_COLUMNS)
        gemm_panel((GemmArgs){block + keys.column, rows + keys.column * job->padded_depth + feature,
                              to.at + keys.begin * to.pitch + feature, queries->count - keys.column,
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

static void attention_backward(const QueryPanel *queries, HeadRows dk, HeadRows dv)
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
    for (KeyBlock keys = key_block_at(queries, queries->first_key); keys.begin < keys.end;
         keys = key_block_at(queries, keys.end)) {
        gemm_over_features(queries, keys, queries->k, q, queries->scores);
        gemm_over_features(queries, keys, queries->v, dy, queries->dscores);
        for (int64_t column = keys.column; column < queries->columns; column += LANES)
            softmax_backward(queries, keys, column, deltas[column / LANES]);
        gemm_over_queries(queries, keys, queries->scores, dy_rows, dv);
        gemm_over_queries(queries, keys, queries->dscores, q_rows, dk);
        gemm_over_keys(queries, keys, queries->k, queries->dscores, dq);
    }
    unpack_queries(queries, dq, ones, job->dq);
}

/* A thread's own dk or dv (`which` 0 or 1). */
INLINE HeadRows partial_key_sums(const AttentionJob *job, int thread, int which)
{
    return (HeadRows){job->partial_sums + (2L * thread + which) * job->keys * job->padded_depth,
                      job->padded_depth};
}

static void loop_attention_grad(const void *data, Tasks tasks)
{
    const AttentionJob *job = data;
    int64_t size = tasks_in_group(job);
    if (job->partial_groups)
        job->partial_groups[tasks.thread] =
            tasks.begin < tasks.end && tasks.begin % size ? tasks.begin / size : NONE;
    for (int64_t task = tasks.begin; task < tasks.end;) {
        int64_t group = task / size, end = min_i64((group + 1) * size, tasks.end);
        HeadRows dk = task % size ? partial_key_sums(job, tasks.thread, 0) : group_rows(job, job->dk, group);
        HeadRows dv = task % size ? partial_key_sums(job, tasks.thread, 1) : group_rows(job, job->dv, group);
        zero_head_rows(dk, job->keys, job->depth);
        zero_head_rows(dv, job->keys, job->depth);
        for (; task < end; task++) {
            for (QueryPanel queries = query_panel_of(job, task, tasks.thread); next_piece(&queries);) {
                if (is_padding(&queries))
                    zero_queries(&queries, job->dq);
                else
                    attention_backward(&queries, dk, dv);
            }
        }
    }
}

INLINE void add_head_rows(HeadRows to, HeadRows from, Tasks keys, int64_t depth)
{
    for (int64_t key = keys.begin; key < keys.end; key++) {
        float *sums = to.at + key * to.pitch;
        const float *terms = from.at + key * from.pitch;
        for (int64_t at = 0; at < depth; at += LANES)
            store_some(sums + at, load_some(sums + at, depth - at) + load_some(terms + at, depth - at),
                       depth - at);
    }
}

/* Adds the partial sums to their groups' dk and dv, in the order of the threads. */
static void loop_attention_grad_reduce(const void *data, Tasks tasks)
{
    const AttentionJob *job = data;
    for (int thread = 0; thread < job->threads; thread++) {
        int64_t group = job->partial_groups[thread];
        if (group == NONE)
            continue;
        add_head_rows(group_rows(job, job->dk, group), partial_key_sums(job, thread, 0), tasks, job->depth);
        add_head_rows(group_rows(job, job->dv, group), partial_key_sums(job, thread, 1), tasks, job->depth);
    }
}
