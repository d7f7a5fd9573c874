/* Lowers attention against a KV cache. */
#include "devices/gpu/kernels/cached_attention.h"

#include <math.h>

#include "devices/gpu/lower/tables.h"
#include "graph/ops/cached_attention.h"

static void lower_cached_attention(GpuLowering *lowering)
{
    AttentionSizes sizes = cached_attention_sizes(lowering->block, lowering->node);
    AttentionPart parts[] = {attention_part(sizes, 0), attention_part(sizes, 1), attention_part(sizes, 2)};
    Tensor q = read_input(lowering, parts[0].input), k = read_input(lowering, parts[1].input),
           v = read_input(lowering, parts[2].input);
    Tensor positions = read_input(lowering, cached_operand(sizes, CACHED_POSITIONS));
    Tensor rotation = read_input(lowering, cached_operand(sizes, CACHED_ROTATION));
    read_input(lowering, cached_operand(sizes, CACHED_KEYS));
    read_input(lowering, cached_operand(sizes, CACHED_VALUES));
    Tensor y = write_output(lowering, 0), keys = write_output(lowering, 1),
           values = write_output(lowering, 2);
    Tensor queries = new_scratch(lowering, TYPE_F32, y.shape);
    CacheJob job = {.queries = sizes.queries,
                    .capacity = sizes.keys,
                    .heads = sizes.heads,
                    .kv_heads = sizes.kv_heads,
                    .depth = sizes.depth,
                    .q_start = parts[0].start,
                    .k_start = parts[1].start,
                    .v_start = parts[2].start,
                    .q_pitch = q.shape.dims[2],
                    .kv_pitch = k.shape.dims[2],
                    .scale = 1 / sqrt((double)sizes.depth)};
    LAUNCH(lowering, cache_append, groups_for(tensor_elements(y)), job, queries, keys, values, q, k, v,
           positions, rotation);
    int64_t features = power_of_two_for(max_i64(sizes.depth, WARP_SIZE), GROUP_SIZE);
    specialise(lowering, "VECTOR", min_i64(vector_width(sizes.depth, TENSORS(y, queries, keys, values)), 4));
    specialise(lowering, "FEATURES", features);
    LAUNCH(lowering, cache_attend, sizes.queries * sizes.heads * divide_up(sizes.depth, features), job, y,
           queries, keys, values, positions);
}

const GpuOp gpu_cache_ops[] = {{&op_cached_attention, lower_cached_attention}, {0}};
