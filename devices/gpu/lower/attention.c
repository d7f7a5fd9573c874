/* Attention as matrix products, a block of queries at a time. Scores exist for one block only, so memory is
 * linear in the length, and a causal block leaves out the keys after its last query. */
#include <math.h>

#include "devices/gpu/lowering.h"

enum { QUERY_BLOCK = 256 };

/* [rows, length, heads · depth], within a tensor whose lines are `pitch` floats long. */
typedef struct {
    BufferRef start;
    int64_t length, pitch;
} Sequence;

/* One batch of products: all heads of a row, or all rows of a head, whichever are more. */
typedef struct {
    Lowering *lowering;
    int64_t rows, heads, depth;
    bool spans_heads;
    int64_t batch;
    Sequence q, k, v, y, dq, dk, dv, dy;
    BufferRef logsumexp, scores, slopes;
    float scale;
    /* Where it is now: */
    int64_t row, head, first_query, queries, keys;
} Attention;

static BufferRef start_of(const Attention *at, Sequence of, int64_t position)
{
    return shifted(of.start, (at->row * of.length + position) * of.pitch + at->head * at->depth);
}

static Storage storage_of(const Attention *at, Sequence of, bool is_transposed)
{
    return (Storage){of.pitch, at->spans_heads ? at->depth : of.length * of.pitch, is_transposed};
}

static Storage block_storage(const Attention *at, bool is_transposed)
{
    return (Storage){at->keys, at->queries * at->keys, is_transposed};
}

/* block[query, key] = by_query · by_keyᵀ */
static void match(const Attention *at, BufferRef block, Sequence by_query, Sequence by_key, float factor)
{
    add_gemm(at->lowering,
             (Gemm){at->queries, at->keys, at->depth, at->batch, storage_of(at, by_query, false),
                    storage_of(at, by_key, true), block_storage(at, false), .factor = factor},
             start_of(at, by_query, at->first_query), start_of(at, by_key, 0), block);
}

/* by_query = block · by_key */
static void gather(const Attention *at, Sequence by_query, BufferRef block, Sequence by_key, float factor)
{
    add_gemm(at->lowering,
             (Gemm){at->queries, at->depth, at->keys, at->batch, block_storage(at, false),
                    storage_of(at, by_key, false), storage_of(at, by_query, false), .factor = factor},
             block, start_of(at, by_key, 0), start_of(at, by_query, at->first_query));
}

/* by_key += blockᵀ · by_query */
static void scatter(const Attention *at, Sequence by_key, BufferRef block, Sequence by_query, float factor)
{
    add_gemm(at->lowering,
             (Gemm){at->keys, at->depth, at->queries, at->batch, block_storage(at, true),
                    storage_of(at, by_query, false), storage_of(at, by_key, false), factor,
                    .accumulates = true},
             block, start_of(at, by_query, at->first_query), start_of(at, by_key, 0));
}

static void add_block(const Attention *at)
{
    Lowering *lowering = at->lowering;
    int64_t length = at->q.length;
    ScoreJob job = {lines_of(at->batch * at->queries, at->keys, 1),
                    at->queries,
                    at->first_query,
                    whole(lowering, "causal", 0),
                    at->spans_heads ? length : at->heads * length,
                    storage_of(at, at->y, false).stride,
                    at->y.pitch,
                    at->depth};
    BufferRef logsumexp = shifted(at->logsumexp, (at->row * at->heads + at->head) * length);
    match(at, at->scores, at->q, at->k, at->scale);
    if (!at->dy.start.origin) {
        LAUNCH(lowering, scores_softmax, groups_for_lines(job.lines), job, at->scores, logsumexp);
        gather(at, at->y, at->scores, at->v, 1);
        return;
    }
    match(at, at->slopes, at->dy, at->v, 1);
    LAUNCH(lowering, scores_grad, groups_for_lines(job.lines), job, at->scores, logsumexp, at->slopes,
           start_of(at, at->y, 0), start_of(at, at->dy, 0));
    gather(at, at->dq, at->slopes, at->k, at->scale);
    scatter(at, at->dk, at->slopes, at->q, at->scale);
    scatter(at, at->dv, at->scores, at->dy, 1);
}

/* q, k or v (`which` 0, 1 or 2), from `count` tensors that start at `first`. */
static Sequence part_of(BufferRef first, const DfrunTensor *tensors, int count, int which)
{
    if (count == 1)
        return (Sequence){shifted(first, which * tensors->dims[2] / 3), tensors->dims[1], tensors->dims[2]};
    first.index += which;
    return (Sequence){first, tensors[which].dims[1], tensors[which].dims[2]};
}

static void bind_operands(Attention *at, bool is_gradient)
{
    Lowering *lowering = at->lowering;
    const DfrunNode *node = lowering->node;
    int first = is_gradient ? 3 : 0, count = node->input_count - first;
    Sequence *inputs[] = {&at->q, &at->k, &at->v}, *gradients[] = {&at->dq, &at->dk, &at->dv};
    for (int k = 0; k < 3; k++) {
        *inputs[k] = part_of(input(lowering, first), node->inputs + first, count, k);
        *gradients[k] = part_of(output(lowering, 0), node->inputs + first, count, k);
    }
    at->y = (Sequence){is_gradient ? input(lowering, 1) : output(lowering, 0), at->q.length,
                       at->heads * at->depth};
    at->dy = (Sequence){is_gradient ? input(lowering, 0) : ABSENT, at->y.length, at->y.pitch};
    at->logsumexp = is_gradient ? input(lowering, 2) : output(lowering, 1);
    int64_t bytes = at->batch * min_i64(at->q.length, QUERY_BLOCK) * at->k.length * (int64_t)sizeof(float);
    at->scores = new_scratch(lowering, bytes);
    at->slopes = is_gradient ? new_scratch(lowering, bytes) : ABSENT;
    for (int k = count > 1; is_gradient && k < count; k++)
        add_zeroing(lowering, output(lowering, k), dfrun_elements(&node->outputs[k]));
}

void lower_attention(Lowering *lowering)
{
    bool is_gradient = is_op(lowering, "attention_grad");
    const DfrunTensor *y = is_gradient ? lowering->node->inputs : lowering->node->outputs;
    int64_t rows = y->dims[0], heads = whole(lowering, "num_heads", 0), depth = y->dims[2] / heads;
    Attention at = {
        lowering, rows, heads, depth, heads > rows, max_i64(heads, rows), .scale = 1 / sqrtf((float)depth)};
    bind_operands(&at, is_gradient);
    for (int64_t index = 0; index < min_i64(heads, rows); index++) {
        *(at.spans_heads ? &at.row : &at.head) = index;
        for (at.first_query = 0; at.first_query < at.q.length; at.first_query += QUERY_BLOCK) {
            at.queries = min_i64(QUERY_BLOCK, at.q.length - at.first_query);
            at.keys = whole(lowering, "causal", 0) ? min_i64(at.k.length, at.first_query + at.queries)
                                                   : at.k.length;
            add_block(&at);
        }
    }
}
