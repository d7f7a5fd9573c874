/* Attention against a KV cache. One kernel appends the new keys and values; in the other, a group takes one
 * head of one query through the filled part. The lowering defines FEATURES, a power of two: the features of y
 * that a group makes. */
#pragma once

#include "devices/gpu/kernels/dialect.h"

/* q, k and v start so many elements into their operands, whose positions are a pitch apart. */
typedef struct {
    int64_t queries, capacity, heads, kv_heads, depth;
    int64_t q_start, k_start, v_start, q_pitch, kv_pitch;
    double scale;
} CacheJob;

#ifdef ON_DEVICE

/* How many positions come before the new ones. */
HELPER Index cached_positions(const CacheJob *job, int32_t first_position)
{
    return first_position < 0 ? 0 : min_index(first_position, (Index)job->capacity - 1);
}

/* Rope, for one feature of a head. */
HELPER float rotated(Stored head, Stored rotation, Index feature, Index depth)
{
    Index pairs = depth / 2, pair = feature < pairs ? feature : feature - pairs;
    float low = load(head, pair), high = load(head, pairs + pair);
    float cosine = load(rotation, pair), sine = load(rotation, pairs + pair);
    return feature < pairs ? low * cosine - high * sine : high * cosine + low * sine;
}

/* Also gives q, rotated and scaled, as floats. */
#ifdef KERNEL_cache_append
KERNEL(cache_append, CacheJob)
{
    enum { QUERIES, KEYS, VALUES, Q, K, V, POSITIONS, ROTATION };
    Index depth = (Index)job.depth, earlier = cached_positions(&job, INTS(POSITIONS)[0]);
    FOR_EACH (k, job.queries * job.heads * job.depth) {
        Index position = k;
        Index feature = divmod(&position, depth), head = divmod(&position, (Index)job.heads);
        Stored rotation = advanced(STORED(ROTATION), position * depth);
        Stored q = advanced(STORED(Q), (Index)(job.q_start + position * job.q_pitch) + head * depth);
        FLOATS(QUERIES)
        [k] = (HAS(ROTATION) ? rotated(q, rotation, feature, depth) : load(q, feature)) * (float)job.scale;
        if (head >= (Index)job.kv_heads || earlier + position >= (Index)job.capacity)
            continue;
        Index from = position * (Index)job.kv_pitch + head * depth;
        Index to = ((earlier + position) * (Index)job.kv_heads + head) * depth + feature;
        Stored key = advanced(STORED(K), (Index)job.k_start + from);
        FLOATS(KEYS)[to] = HAS(ROTATION) ? rotated(key, rotation, feature, depth) : load(key, feature);
        FLOATS(VALUES)[to] = load(STORED(V), (Index)job.v_start + from + feature);
    }
}
#endif

/* For a tile of keys, each thread scores one. Then the threads of each feature split the tile, and each keeps
 * an online softmax of its own; these are joined at the end. */
#ifdef KERNEL_cache_attend
KERNEL(cache_attend, CacheJob)
{
    enum { Y, QUERIES, KEYS, VALUES, POSITIONS };
    enum { SPLITS = GROUP_SIZE / FEATURES };
    SHARED float scores[GROUP_SIZE], maxima[GROUP_SIZE], sums[GROUP_SIZE], outputs[GROUP_SIZE];
    Index depth = (Index)job.depth, pitch = (Index)job.kv_heads * depth, position = GROUP;
    Index feature = FEATURES * divmod(&position, (depth - 1) / FEATURES + 1) + THREAD % FEATURES;
    Index query = position * depth, head = divmod(&position, (Index)job.heads);
    Index kv_start = head / (Index)(job.heads / job.kv_heads) * depth, first = 0;
    Index keys = min_index(cached_positions(&job, INTS(POSITIONS)[0]) + position + 1, (Index)job.capacity);
    float highest = -3e38F, sum = 0, output = 0;
    do {
        int count = (int)min_index(GROUP_SIZE, keys - first);
        float score = 0;
        for (Index at = 0; THREAD < count && at < depth; at++)
            score += FLOATS(QUERIES)[query + at] * FLOATS(KEYS)[(first + THREAD) * pitch + kv_start + at];
        scores[THREAD] = score;
        BARRIER();
        float before = highest;
        for (int k = THREAD / FEATURES; k < count; k += SPLITS)
            highest = greatest(highest, scores[k]);
        sum *= exp(before - highest);
        output *= exp(before - highest);
        for (int k = THREAD / FEATURES; k < count && feature < depth; k += SPLITS) {
            float weight = exp(scores[k] - highest);
            sum += weight;
            output += weight * FLOATS(VALUES)[(first + k) * pitch + kv_start + feature];
        }
        BARRIER();
        first += GROUP_SIZE;
    } while (first < keys);
    maxima[THREAD] = highest;
    sums[THREAD] = sum;
    outputs[THREAD] = output;
    BARRIER();
    if (THREAD < FEATURES && feature < depth) {
        sum = output = 0;
        for (int k = THREAD; k < GROUP_SIZE; k += FEATURES)
            highest = greatest(highest, maxima[k]);
        for (int k = THREAD; k < GROUP_SIZE; k += FEATURES) {
            sum += sums[k] * exp(maxima[k] - highest);
            output += outputs[k] * exp(maxima[k] - highest);
        }
        store(STORED(Y), query + feature, output / sum);
    }
}
#endif

#endif
