/* Lowers attention and its gradient: in bf16 to the driver's library, and otherwise to the tiled kernels.
 * Also rope's rotation. */
#include "graph/ops/attention.h"

#include <math.h>

#include "devices/gpu/driver/attention.h"
#include "devices/gpu/kernels/attention.h"
#include "devices/gpu/kernels/rope.h"
#include "devices/gpu/lower/tables.h"

/* A library's gradient keeps a bf16 for each score, in whole tiles, so that it needs no atomics. A call takes
 * few enough rows and heads for MOST_SCORES, where it can. The rows are a dimension of the library's grid. */
enum { SCORE_TILE = 128, MOST_SCORES = 1 << 29, MOST_LIBRARY_ROWS = 65535 };

typedef struct {
    GpuLowering *lowering;
    AttentionSizes sizes;
    Tensor operands[ATTENTION_OPERANDS]; /* the tiled kernels take them in this order too */
} Attention;

static Tensor read_sequence(GpuLowering *lowering, int index, bool is_rounded)
{
    ValueId value = input_of(lowering->node, index);
    return read_value_as(lowering, value, (Format){is_rounded ? TYPE_BF16 : type_of_value(lowering, value)});
}

static Tensor write_sequence(GpuLowering *lowering, int index, bool is_rounded)
{
    ValueId value = output_of(lowering->node, index);
    return write_value_as(lowering, value, (Format){is_rounded ? TYPE_BF16 : type_of_value(lowering, value)});
}

static void find_operands(Attention *attention, bool are_rounded)
{
    GpuLowering *lowering = attention->lowering;
    AttentionSizes sizes = attention->sizes;
    Tensor *operands = attention->operands;
    for (int k = 0; k < 3; k++) {
        AttentionPart part = attention_part(sizes, k);
        operands[ATTENTION_Q + k] = offset_by(read_sequence(lowering, part.input, are_rounded), part.start);
        if (sizes.is_gradient)
            operands[ATTENTION_DQ + k] =
                offset_by(write_sequence(lowering, part.input - sizes.first_input, are_rounded), part.start);
    }
    Shape statistics = SHAPE(sizes.rows, sizes.heads, sizes.queries);
    if (sizes.is_gradient) {
        operands[ATTENTION_DY] = read_sequence(lowering, 0, are_rounded);
        operands[ATTENTION_Y] = read_sequence(lowering, 1, are_rounded);
        operands[ATTENTION_LOGSUMEXP] = read_input(lowering, 2);
        operands[ATTENTION_DELTAS] = new_scratch(lowering, TYPE_F32, statistics);
    } else {
        /* Always with a logsumexp, so that evaluation compiles nothing anew. */
        operands[ATTENTION_Y] = write_sequence(lowering, 0, are_rounded);
        operands[ATTENTION_LOGSUMEXP] = lowering->node->out.count > 1
                                            ? write_output(lowering, 1)
                                            : new_scratch(lowering, TYPE_F32, statistics);
    }
}

static ValueId ids_of(const Attention *attention)
{
    return input_of(attention->lowering->node, attention->sizes.segments);
}

/* Layers and their gradients share what is made of the same ids: spans, which are I32, or a mask. */
static Tensor made_earlier(const Attention *attention, ElementType type)
{
    const Op *const ops[] = {&op_grouped_attention, &op_grouped_attention_grad};
    for (int k = 0; k < COUNT_OF(ops); k++) {
        Saved saved = find_saved(attention->lowering, ids_of(attention), ops[k]);
        if (saved.node && saved.tensor.type == type)
            return read_saved(attention->lowering, saved);
    }
    return ABSENT;
}

static Tensor spans_of(const Attention *attention)
{
    GpuLowering *lowering = attention->lowering;
    AttentionSizes sizes = attention->sizes;
    Tensor spans = made_earlier(attention, TYPE_I32);
    if (spans.is_present)
        return spans;
    SpanJob job = {sizes.keys};
    spans =
        new_scratch(lowering, TYPE_I32, SHAPE(sizes.rows, sizes.keys, sizeof(SegmentSpan) / sizeof(int32_t)));
    LAUNCH(lowering, segment_spans, sizes.rows, job, spans, read_input(lowering, sizes.segments));
    save_for_gradient(lowering, lowering->node, ids_of(attention), spans);
    return spans;
}

static void launch_tiles(const Attention *attention, const char *kernel, bool owns_keys)
{
    AttentionSizes sizes = attention->sizes;
    const Tensor *operands = attention->operands;
    AttentionJob job = {sizes.queries,
                        sizes.keys,
                        sizes.heads,
                        sizes.kv_heads,
                        sizes.depth,
                        .q_pitch = operands[ATTENTION_Q].shape.dims[2],
                        .kv_pitch = operands[ATTENTION_K].shape.dims[2],
                        .is_causal = sizes.is_causal,
                        .has_segments = sizes.segments != NONE,
                        .is_aligned = vector_width(sizes.depth, operands, ATTENTION_OPERANDS) > 1,
                        .scale = 1 / sqrt((double)sizes.depth)};
    int64_t features = sizes.depth > FLASH_FEWEST_FEATURES ? FLASH_MOST_FEATURES : FLASH_FEWEST_FEATURES;
    int64_t tiles = owns_keys ? sizes.kv_heads * divide_up(sizes.keys, FLASH_TILE)
                              : sizes.heads * divide_up(sizes.queries, FLASH_TILE);
    specialise(attention->lowering, "VECTOR", 4);
    specialise(attention->lowering, "FEATURES", features);
    /* Where 128 registers do, one group computes while another loads. */
    specialise(attention->lowering, "RESIDENT_GROUPS", features == FLASH_FEWEST_FEATURES ? 2 : 1);
    add_launch(attention->lowering, kernel, sizes.rows * tiles * divide_up(sizes.depth, features), &job,
               sizeof job, operands, ATTENTION_OPERANDS);
}

static void lower_to_tiles(Attention *attention)
{
    /* These take spans for a mask. Without segments, a stand-in that is never read lets the same kernels
     * serve. */
    attention->operands[ATTENTION_MASK] =
        attention->sizes.segments == NONE ? attention->operands[ATTENTION_LOGSUMEXP] : spans_of(attention);
    launch_tiles(attention, attention->sizes.is_gradient ? "attention_query_grad" : "attention", false);
    if (attention->sizes.is_gradient)
        launch_tiles(attention, "attention_key_grad", true);
}

/* For a kernel that takes every position of a bf16 tensor [rows, length, width] in vectors. */
static void launch_on_lines(const Attention *attention, const char *kernel, const Tensor *operands, int count)
{
    Shape shape = operands[0].shape;
    SegmentLinesJob job = {shape.dims[0] * shape.dims[1], shape.dims[1], shape.dims[2] / PITCH_MULTIPLE,
                           attention->sizes.heads};
    specialise(attention->lowering, "VECTOR", PITCH_MULTIPLE);
    add_launch(attention->lowering, kernel, groups_for(job.lines * job.vectors), &job, sizeof job, operands,
               count);
}

/* Libraries can also take segments as a batch of sequences of unequal lengths. But the batch's size is fixed
 * in advance, and would have to allow for a segment at each position. */
static Tensor mask_of(const Attention *attention, int64_t pitch)
{
    Tensor mask = made_earlier(attention, TYPE_BF16);
    if (mask.is_present)
        return mask;
    Tensor spans = spans_of(attention);
    mask = new_scratch(attention->lowering, TYPE_BF16,
                       SHAPE(attention->sizes.rows, attention->sizes.queries, pitch));
    launch_on_lines(attention, "segment_mask", TENSORS(mask, spans));
    save_for_gradient(attention->lowering, attention->lowering->node, ids_of(attention), mask);
    return mask;
}

/* The least size that cuts `count` into as few pieces as `most` does; at least 1. */
static int64_t piece_size(int64_t count, int64_t most)
{
    return divide_up(count, divide_up(count, max_i64(most, 1)));
}

/* That of one call. Only single rows are cut by heads, so a piece of the logsumexp is contiguous. */
static AttentionProblem problem_of(const Attention *attention)
{
    AttentionSizes sizes = attention->sizes;
    const Tensor *operands = attention->operands;
    int64_t sharing = sizes.heads / sizes.kv_heads, most_rows = MOST_LIBRARY_ROWS, kv_heads = sizes.kv_heads;
    if (sizes.is_gradient) {
        int64_t most_kv_heads =
            MOST_SCORES / round_up(sizes.queries, SCORE_TILE) / round_up(sizes.keys, SCORE_TILE) / sharing;
        most_rows = min_i64(most_rows, most_kv_heads / sizes.kv_heads);
        kv_heads = piece_size(sizes.kv_heads, most_kv_heads);
    }
    return (AttentionProblem){piece_size(sizes.rows, most_rows),
                              sizes.queries,
                              sizes.keys,
                              kv_heads * sharing,
                              kv_heads,
                              sizes.depth,
                              .q_pitch = operands[ATTENTION_Q].shape.dims[2],
                              .kv_pitch = operands[ATTENTION_K].shape.dims[2],
                              .y_pitch = operands[ATTENTION_Y].shape.dims[2],
                              .mask_pitch = sizes.segments == NONE ? 0 : round_up(sizes.keys, PITCH_MULTIPLE),
                              .is_gradient = sizes.is_gradient,
                              .is_causal = sizes.is_causal,
                              .is_aligned =
                                  vector_width(sizes.depth, operands, ATTENTION_OPERANDS) == PITCH_MULTIPLE};
}

/* In elements, from a key head, or from the query heads that share it, to the next. */
static int64_t kv_head_stride(AttentionSizes sizes, int operand)
{
    int64_t sharing = sizes.heads / sizes.kv_heads;
    switch (operand) {
    case ATTENTION_Q:
    case ATTENTION_Y:
    case ATTENTION_DY:
    case ATTENTION_DQ: return sharing * sizes.depth;
    case ATTENTION_LOGSUMEXP:
    case ATTENTION_DELTAS: return sharing * sizes.queries;
    case ATTENTION_MASK: return 0;
    default: return sizes.depth;
    }
}

static void add_piece(const Attention *attention, LibrarySolution solution, int64_t row, int64_t kv_head)
{
    Tensor piece[ATTENTION_OPERANDS] = {0};
    for (int k = 0; k < ATTENTION_OPERANDS; k++) {
        Tensor whole = attention->operands[k];
        if (whole.is_present)
            piece[k] = offset_by(whole, row * tensor_stride(whole, 0) +
                                            kv_head * kv_head_stride(attention->sizes, k));
    }
    add_library_call(attention->lowering, solution, piece, ATTENTION_OPERANDS);
}

static bool lower_to_library(Attention *attention)
{
    AttentionSizes sizes = attention->sizes;
    Tensor *operands = attention->operands;
    AttentionProblem problem = problem_of(attention);
    /* A mask grows with the square of the length, while the tiled kernels skip what segments hide. */
    if (problem.mask_pitch > MOST_SCORES / sizes.rows / sizes.queries)
        return false;
    LibrarySolution solution = ask_library(attention->lowering, PROBLEM_ATTENTION, &problem);
    if (!solution.planned.plan)
        return false;
    if (problem.mask_pitch)
        operands[ATTENTION_MASK] = mask_of(attention, problem.mask_pitch);
    /* So that one plan serves all, the last piece may do again some of the one before. */
    for (int64_t row = 0; row < sizes.rows; row += problem.rows)
        for (int64_t kv_head = 0; kv_head < sizes.kv_heads; kv_head += problem.kv_heads)
            add_piece(attention, solution, min_i64(row, sizes.rows - problem.rows),
                      min_i64(kv_head, sizes.kv_heads - problem.kv_heads));
    if (problem.mask_pitch && !sizes.is_gradient)
        launch_on_lines(attention, "segment_clear_padding",
                        TENSORS(operands[ATTENTION_Y], operands[ATTENTION_LOGSUMEXP],
                                read_input(attention->lowering, sizes.segments)));
    return true;
}

static void lower_attention(GpuLowering *lowering)
{
    Attention attention = {lowering, attention_sizes(lowering->block, lowering->node)};
    bool is_for_library = has_library(lowering, PROBLEM_ATTENTION) && has_bf16_operand(lowering);
    find_operands(&attention, is_for_library);
    if (!is_for_library || !lower_to_library(&attention))
        lower_to_tiles(&attention);
}

static void lower_rotation(GpuLowering *lowering)
{
    Tensor x = read_input(lowering, 0), cosines = read_input(lowering, 1), sines = read_input(lowering, 2);
    Tensor y = write_output(lowering, 0);
    int64_t half = cosines.shape.dims[4];
    int width = vector_width(half, TENSORS(y, x, cosines, sines));
    RotationJob job = {shape_product(x.shape, 0, 2), x.shape.dims[2] / half / 2, half / width};
    specialise(lowering, "VECTOR", width);
    LAUNCH(lowering, rotate_halves, groups_for(tensor_elements(x) / width / 2), job, y, x, cosines, sines);
    work_in_place(lowering, y, x);
}

const GpuOp gpu_attention_ops[] = {
    {&op_attention, lower_attention},         {&op_attention_grad, lower_attention},
    {&op_grouped_attention, lower_attention}, {&op_grouped_attention_grad, lower_attention},
    {&op_rotate_halves, lower_rotation},      {0},
};
