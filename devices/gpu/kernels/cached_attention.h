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

/* A team of threads takes a key, and each of them a vector of its features, so that loads are coalesced. Each
 * team keeps an online softmax over its own keys, IN_FLIGHT at a time; these are joined at the end. */
#ifdef KERNEL_cache_attend
enum { TEAM = FEATURES / VECTOR, TEAMS = GROUP_SIZE / TEAM, IN_FLIGHT = 8 };

/* One head of the cache: `keys` positions, a pitch apart. */
typedef struct {
    Index start, pitch, keys;
} CachedHead;

/* Past the last key it loads that one, since a branch around each load would have it wait for the one before.
 */
HELPER Vector load_cached(Stored cache, CachedHead head, Index key, Index feature)
{
    return load_vector(cache, head.start + min_index(key, head.keys - 1) * head.pitch + feature);
}

/* Of the team's keys from `first` on, which are TEAMS apart. `shared` is [IN_FLIGHT, GROUP_SIZE]. */
HELPER void score_keys(float *scores, LOCAL float *shared, Stored query, Stored cache, CachedHead head,
                       Index first, Index depth)
{
    float parts[IN_FLIGHT] = {0};
    for (Index feature = THREAD % TEAM * VECTOR; feature < depth; feature += FEATURES) {
        Vector q = load_vector(query, feature);
        UNROLL
        for (int k = 0; k < IN_FLIGHT; k++) {
            Vector key = load_cached(cache, head, first + k * TEAMS, feature);
            FOR_LANES (lane)
                parts[k] += q.at[lane] * key.at[lane];
        }
    }
    UNROLL
    for (int k = 0; k < IN_FLIGHT; k++) {
        shared[k * GROUP_SIZE + THREAD] = parts[k];
        scores[k] = first + k * TEAMS < head.keys ? 0 : -INFINITY;
    }
    BARRIER();
    for (int member = 0; member < TEAM; member++) {
        UNROLL
        for (int k = 0; k < IN_FLIGHT; k++)
            scores[k] += shared[k * GROUP_SIZE + THREAD / TEAM * TEAM + member];
    }
    BARRIER();
}

/* y = output / sum, where both are relative to e^highest. */
typedef struct {
    float highest, sum;
    Vector output;
} Attended;

HELPER void raise_to(Attended *attended, float highest)
{
    float rescale = exp(attended->highest - highest);
    attended->highest = highest;
    attended->sum *= rescale;
    FOR_LANES (lane)
        attended->output.at[lane] *= rescale;
}

HELPER void add_weighted(Attended *attended, float score, float count, Vector value)
{
    float weight = exp(score - attended->highest);
    attended->sum += weight * count;
    FOR_LANES (lane)
        attended->output.at[lane] += weight * value.at[lane];
}

KERNEL(cache_attend, CacheJob)
{
    enum { Y, QUERIES, KEYS, VALUES, POSITIONS };
    SHARED float shared[IN_FLIGHT * GROUP_SIZE];
    SHARED Attended of_threads[GROUP_SIZE];
    Index depth = (Index)job.depth, position = GROUP;
    Index feature = FEATURES * divmod(&position, (depth - 1) / FEATURES + 1) + THREAD % TEAM * VECTOR;
    Index query = position * depth, own_head = divmod(&position, (Index)job.heads), first = 0;
    CachedHead head = {
        own_head / (Index)(job.heads / job.kv_heads) * depth, (Index)job.kv_heads * depth,
        min_index(cached_positions(&job, INTS(POSITIONS)[0]) + position + 1, (Index)job.capacity)};
    Attended own = {-3e38F, 0, splat(0)};
    do {
        Index key = first + THREAD / TEAM;
        Vector values[IN_FLIGHT];
        float scores[IN_FLIGHT], highest = own.highest;
        UNROLL
        for (int k = 0; k < IN_FLIGHT; k++)
            values[k] = load_cached(STORED(VALUES), head, key + k * TEAMS, feature < depth ? feature : 0);
        score_keys(scores, shared, advanced(STORED(QUERIES), query), STORED(KEYS), head, key, depth);
        UNROLL
        for (int k = 0; k < IN_FLIGHT; k++)
            highest = greatest(highest, scores[k]);
        raise_to(&own, highest);
        UNROLL
        for (int k = 0; k < IN_FLIGHT; k++)
            add_weighted(&own, scores[k], 1, values[k]);
        first += IN_FLIGHT * TEAMS;
    } while (first < head.keys);
    of_threads[THREAD] = own;
    BARRIER();
    if (THREAD >= TEAM || feature >= depth)
        return;
    float highest = own.highest;
    for (int k = THREAD + TEAM; k < GROUP_SIZE; k += TEAM)
        highest = greatest(highest, of_threads[k].highest);
    raise_to(&own, highest);
    for (int k = THREAD + TEAM; k < GROUP_SIZE; k += TEAM)
        add_weighted(&own, of_threads[k].highest, of_threads[k].sum, of_threads[k].output);
    FOR_LANES (lane)
        own.output.at[lane] /= own.sum;
    store_vector(STORED(Y), query + feature, own.output);
}
#endif

#endif
