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
    bool batches_heads;
    int64_t batch;
    Sequence q, k, v, y, dq, dk, dv, dy;
    BufferRef logsumexp, scores, score_grads;
    float scale;
    /* Where it is now: */
    int64_t row, head, first_query, queries, keys;
} Attention;

static BufferRef start_of(const Attention *attn, Sequence sequence, int64_t position)
{
    return offset_by(sequence.start,
                     (attn->row * sequence.length + position) * sequence.pitch + attn->head * attn->depth);
}

static MatrixLayout layout_of(const Attention *attn, Sequence sequence, bool is_transposed)
{
    return (MatrixLayout){
        sequence.pitch, attn->batches_heads ? attn->depth : sequence.length * sequence.pitch, is_transposed};
}

static MatrixLayout block_layout(const Attention *attn, bool is_transposed)
{
    return (MatrixLayout){attn->keys, attn->queries * attn->keys, is_transposed};
}

/* block[query, key] = by_query · by_keyᵀ */
static void add_score_gemm(const Attention *attn, BufferRef block, Sequence by_query, Sequence by_key,
                           float alpha)
{
    add_gemm(attn->lowering,
             (Gemm){attn->queries, attn->keys, attn->depth, attn->batch, layout_of(attn, by_query, false),
                    layout_of(attn, by_key, true), block_layout(attn, false), .alpha = alpha},
             start_of(attn, by_query, attn->first_query), start_of(attn, by_key, 0), block);
}

/* by_query = block · by_key */
static void add_query_gemm(const Attention *attn, Sequence by_query, BufferRef block, Sequence by_key,
                           float alpha)
{
    add_gemm(attn->lowering,
             (Gemm){attn->queries, attn->depth, attn->keys, attn->batch, block_layout(attn, false),
                    layout_of(attn, by_key, false), layout_of(attn, by_query, false), .alpha = alpha},
             block, start_of(attn, by_key, 0), start_of(attn, by_query, attn->first_query));
}

/* by_key += blockᵀ · by_query */
static void add_key_gemm(const Attention *attn, Sequence by_key, BufferRef block, Sequence by_query,
                         float alpha)
{
    add_gemm(attn->lowering,
             (Gemm){attn->keys, attn->depth, attn->queries, attn->batch, block_layout(attn, true),
                    layout_of(attn, by_query, false), layout_of(attn, by_key, false), alpha,
                    .accumulates = true},
             block, start_of(attn, by_query, attn->first_query), start_of(attn, by_key, 0));
}

static void add_block(const Attention *attn)
{
    Lowering *lowering = attn->lowering;
    int64_t length = attn->q.length;
    ScoreJob job = {lines_of(attn->batch * attn->queries, attn->keys, 1),
                    attn->queries,
                    attn->first_query,
                    int_attribute(lowering, "causal", 0),
                    attn->batches_heads ? length : attn->heads * length,
                    layout_of(attn, attn->y, false).stride,
                    attn->y.pitch,
                    attn->depth};
    BufferRef logsumexp = offset_by(attn->logsumexp, (attn->row * attn->heads + attn->head) * length);
    add_score_gemm(attn, attn->scores, attn->q, attn->k, attn->scale);
    if (!attn->dy.start.source) {
        LAUNCH(lowering, scores_softmax, groups_for_lines(job.lines), job, attn->scores, logsumexp);
        add_query_gemm(attn, attn->y, attn->scores, attn->v, 1);
        return;
    }
    add_score_gemm(attn, attn->score_grads, attn->dy, attn->v, 1);
    LAUNCH(lowering, scores_grad, groups_for_lines(job.lines), job, attn->scores, logsumexp,
           attn->score_grads, start_of(attn, attn->y, 0), start_of(attn, attn->dy, 0));
    add_query_gemm(attn, attn->dq, attn->score_grads, attn->k, attn->scale);
    add_key_gemm(attn, attn->dk, attn->score_grads, attn->q, attn->scale);
    add_key_gemm(attn, attn->dv, attn->scores, attn->dy, 1);
}

/* q, k or v (`which` 0, 1 or 2), from `count` tensors that start at `first`. */
static Sequence qkv_part(BufferRef first, const DfrunTensor *tensors, int count, int which)
{
    if (count == 1)
        return (Sequence){offset_by(first, which * tensors->dims[2] / 3), tensors->dims[1], tensors->dims[2]};
    first.index += which;
    return (Sequence){first, tensors[which].dims[1], tensors[which].dims[2]};
}

static void find_operands(Attention *attn, bool is_gradient)
{
    Lowering *lowering = attn->lowering;
    const DfrunNode *node = lowering->node;
    int first = is_gradient ? 3 : 0, count = node->input_count - first;
    Sequence *inputs[] = {&attn->q, &attn->k, &attn->v}, *gradients[] = {&attn->dq, &attn->dk, &attn->dv};
    for (int k = 0; k < 3; k++) {
        *inputs[k] = qkv_part(input(lowering, first), node->inputs + first, count, k);
        *gradients[k] = qkv_part(output(lowering, 0), node->inputs + first, count, k);
    }
    attn->y = (Sequence){is_gradient ? input(lowering, 1) : output(lowering, 0), attn->q.length,
                         attn->heads * attn->depth};
    attn->dy = (Sequence){is_gradient ? input(lowering, 0) : ABSENT, attn->y.length, attn->y.pitch};
    attn->logsumexp = is_gradient ? input(lowering, 2) : output(lowering, 1);
    int64_t bytes =
        attn->batch * min_i64(attn->q.length, QUERY_BLOCK) * attn->k.length * (int64_t)sizeof(float);
    attn->scores = new_scratch(lowering, bytes);
    attn->score_grads = is_gradient ? new_scratch(lowering, bytes) : ABSENT;
    for (int k = count > 1; is_gradient && k < count; k++)
        add_zeroing(lowering, output(lowering, k), dfrun_elements(&node->outputs[k]));
}

void lower_attention(Lowering *lowering)
{
    bool is_gradient = lowering->variant.direction != FORWARD;
    const DfrunTensor *y = is_gradient ? lowering->node->inputs : lowering->node->outputs;
    int64_t rows = y->dims[0], heads = int_attribute(lowering, "num_heads", 0), depth = y->dims[2] / heads;
    Attention attn = {
        lowering, rows, heads, depth, heads > rows, max_i64(heads, rows), .scale = 1 / sqrtf((float)depth)};
    find_operands(&attn, is_gradient);
    for (int64_t index = 0; index < min_i64(heads, rows); index++) {
        *(attn.batches_heads ? &attn.row : &attn.head) = index;
        for (attn.first_query = 0; attn.first_query < attn.q.length; attn.first_query += QUERY_BLOCK) {
            attn.queries = min_i64(QUERY_BLOCK, attn.q.length - attn.first_query);
            attn.keys = int_attribute(lowering, "causal", 0)
                            ? min_i64(attn.k.length, attn.first_query + attn.queries)
                            : attn.k.length;
            add_block(&attn);
        }
    }
}
