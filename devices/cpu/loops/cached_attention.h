/* Attention against a KV cache, of which only the filled part is read. Many new positions go through
 * FlashAttention. A single one would fill just one of its lanes, so there the threads split the keys, as in
 * Flash-Decoding: each reads its part of the cache once, in order, for all heads. */
#pragma once

#include <float.h>

#include "devices/cpu/loops/attention.h"

/* How many positions come before the new ones. */
INLINE int64_t cached_positions(const CacheJob *job)
{
    return min_i64(max_i64(job->positions[0], 0), job->attention.keys - 1);
}

/* Rope, for the heads of one new position. */
static void rotate_heads(const CacheJob *job, Sequence from, int64_t position, int64_t heads, float *to)
{
    int64_t depth = job->attention.depth, half = depth / 2;
    const float *x = from.at + from.start + position * from.pitch;
    const float *cosines = job->rotation + position * depth, *sines = cosines + half;
    for (int64_t head = 0; head < heads; head++, x += depth, to += depth) {
        for (int64_t at = 0; at < half; at += LANES) {
            int64_t count = half - at;
            Floats low = load_some(x + at, count), high = load_some(x + half + at, count);
            Floats c = load_some(cosines + at, count), s = load_some(sines + at, count);
            store_some(to + at, rounded(low * c) - rounded(high * s), count);
            store_some(to + half + at, rounded(high * c) + rounded(low * s), count);
        }
    }
}

static void copy_position(Sequence from, int64_t position, Sequence to, int64_t to_position)
{
    memcpy(to.at + to_position * to.pitch, from.at + from.start + position * from.pitch,
           (size_t)to.pitch * sizeof(float));
}

static void loop_cache_append(const void *data, Tasks tasks)
{
    const CacheJob *job = data;
    const AttentionJob *attention = &job->attention;
    for (int64_t position = tasks.begin; position < tasks.end; position++) {
        int64_t at = cached_positions(job) + position;
        if (job->rotation)
            rotate_heads(job, job->new_q, position, attention->heads,
                         attention->q.at + position * attention->q.pitch);
        if (at >= attention->keys)
            continue;
        if (job->rotation)
            rotate_heads(job, job->new_k, position, attention->kv_heads,
                         attention->k.at + at * attention->k.pitch);
        else
            copy_position(job->new_k, position, attention->k, at);
        copy_position(job->new_v, position, attention->v, at);
    }
}

static void loop_cache_attend_many(const void *data, Tasks tasks)
{
    const CacheJob *job = data;
    AttentionJob attention = job->attention;
    attention.earlier_keys = cached_positions(job);
    loop_attention(&attention, tasks);
}

/* An online softmax of one head over some of the keys. */
typedef struct {
    float *output; /* [depth], not yet divided by the sum */
    float *max, *sum;
} PartialHead;

INLINE PartialHead partial_head(const CacheJob *job, int64_t part, int64_t head)
{
    int64_t depth = job->attention.padded_depth;
    float *output = job->partials + (part * job->attention.heads + head) * (depth + PARTIAL_HEAD_EXTRA);
    return (PartialHead){output, output + depth, output + depth + 1};
}

/* Lane k gets q · key k. The lanes from `count` on repeat the last key. */
INLINE Floats scores_of_keys(const float *q, HeadRows keys, int64_t count, int64_t depth)
{
    Floats products[LANES] = {0};
    for (int64_t at = 0; at < depth; at += LANES) {
        Floats query = load_some(q + at, depth - at);
        UNROLLED
        for (int k = 0; k < LANES; k++)
            products[k] += query * load_some(keys.at + min_i64(k, count - 1) * keys.pitch + at, depth - at);
    }
    /* A transposition that adds the halves as it zips them. */
    UNROLLED
    for (int round = 1; round <= __builtin_ctzl(LANES); round++) {
        UNROLLED
        for (int k = 0; k < LANES / 2; k++) {
            if (k >= LANES >> round)
                continue;
            Floats first = products[k], second = products[k + (LANES >> round)];
            products[k] = SHUFFLE(first, second, ZIP_LOW) + SHUFFLE(first, second, ZIP_HIGH);
        }
    }
    return products[0];
}

/* output = output · rescale + Σ weights[k] · values[k], in two chains of additions. */
INLINE void mix_values(float *output, float rescale, Floats weights, HeadRows values, int64_t count,
                       int64_t depth)
{
    float each[LANES];
    store(each, weights);
    for (int64_t at = 0; at < depth; at += LANES) {
        Floats sums[2] = {load(output + at) * rescale};
        UNROLLED
        for (int k = 0; k < LANES; k++)
            if (k < count)
                sums[k % 2] += each[k] * load_some(values.at + k * values.pitch + at, depth - at);
        store(output + at, sums[0] + sums[1]);
    }
}

/* One step of the online softmax, over `count` keys from `first` on; at most LANES. */
INLINE void attend_to_keys(const AttentionJob *job, PartialHead partial, int64_t head, int64_t first,
                           int64_t count)
{
    int64_t depth = job->depth, start = first * job->k.pitch + head / (job->heads / job->kv_heads) * depth;
    Floats scores = scores_of_keys(job->q.at + job->q.start + head * depth,
                                   (HeadRows){job->k.at + start, job->k.pitch}, count, depth) *
                    (1 / sqrtf((float)depth));
    float rescale = 1;
    if (any_lane(scores > *partial.max)) {
        float max = *partial.max;
        for (int lane = 0; lane < LANES; lane++)
            max = scores[lane] > max ? scores[lane] : max;
        rescale = exponential(splat(*partial.max - max))[0];
        *partial.max = max;
    }
    Floats weights = keep(first_lanes(count), exponential(scores - *partial.max));
    *partial.sum = *partial.sum * rescale + (float)lane_sum(weights);
    mix_values(partial.output, rescale, weights, (HeadRows){job->v.at + start, job->v.pitch}, count, depth);
}

/* The weights have pushed the cache out to memory since the last step. */
INLINE void prefetch_keys(const AttentionJob *job, int64_t first, int64_t head)
{
    enum { LINE = 64 / sizeof(float) };
    int64_t share = divide_up(LANES * job->k.pitch, job->heads), start = first * job->k.pitch + head * share;
    for (int64_t at = start; at < min_i64(start + share, job->keys * job->k.pitch); at += LINE) {
        prefetch(job->k.at + at);
        prefetch(job->v.at + at);
    }
}

static void loop_cache_attend_one(const void *data, Tasks tasks)
{
    const CacheJob *job = data;
    const AttentionJob *attention = &job->attention;
    int64_t keys = cached_positions(job) + 1, blocks = divide_up(keys, LANES);
    for (int64_t part = tasks.begin; part < tasks.end; part++) {
        for (int64_t head = 0; head < attention->heads; head++) {
            PartialHead partial = partial_head(job, part, head);
            memset(partial.output, 0, (size_t)attention->padded_depth * sizeof(float));
            *partial.max = -FLT_MAX;
            *partial.sum = 0;
        }
        int64_t end = min_i64(blocks * (part + 1) / job->parts * LANES, keys);
        for (int64_t first = blocks * part / job->parts * LANES; first < end; first += LANES) {
            for (int64_t head = 0; head < attention->heads; head++) {
                if (first + LANES < end)
                    prefetch_keys(attention, first + LANES, head);
                if (first + LANES <= end)
                    attend_to_keys(attention, partial_head(job, part, head), head, first, LANES);
                else
                    attend_to_keys(attention, partial_head(job, part, head), head, first, end - first);
            }
        }
    }
}

static void loop_cache_join_parts(const void *data, Tasks tasks)
{
    const CacheJob *job = data;
    int64_t depth = job->attention.depth;
    for (int64_t head = tasks.begin; head < tasks.end; head++) {
        PartialHead whole = partial_head(job, 0, head);
        for (int64_t part = 1; part < job->parts; part++) {
            PartialHead other = partial_head(job, part, head);
            float max = *other.max > *whole.max ? *other.max : *whole.max;
            Floats own = exponential(splat(*whole.max - max)), theirs = exponential(splat(*other.max - max));
            for (int64_t at = 0; at < depth; at += LANES)
                store(whole.output + at, load(whole.output + at) * own + load(other.output + at) * theirs);
            *whole.sum = *whole.sum * own[0] + *other.sum * theirs[0];
            *whole.max = max;
        }
        for (int64_t at = 0; at < depth; at += LANES)
            store_some(job->attention.y.at + head * depth + at, load(whole.output + at) / *whole.sum,
                       depth - at);
    }
}
