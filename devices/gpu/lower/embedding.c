/* Lowers embedding and its gradient, which takes in the `accumulate` of a tied weight or of a microbatch. */
#include "devices/gpu/kernels/embedding.h"

#include "devices/gpu/lower/tables.h"

static void lower_embedding(GpuLowering *lowering)
{
    Tensor ids = read_input(lowering, 0), table = read_input(lowering, 1), y = write_output(lowering, 0);
    EmbeddingJob job = {shape_elements(ids.shape), table.shape.dims[0], table.shape.dims[1]};
    int width = vector_width(job.width, TENSORS(y, table));
    specialise(lowering, "VECTOR", width);
    LAUNCH(lowering, embedding, groups_for(job.tokens * job.width / width), job, y, ids, table);
}

static void lower_shift(GpuLowering *lowering)
{
    Tensor ids = read_input(lowering, 0), shifted = write_output(lowering, 0);
    ShiftJob job = {shape_elements(ids.shape), int_attribute(lowering, "by", 0)};
    LAUNCH(lowering, shift_ids, groups_for(job.tokens), job, shifted, ids);
}

/* Ids in ascending order, and the token that each came from. */
typedef struct {
    Tensor ids, tokens;
} SortedIds;

/* Radix sort from the lowest digit. Each group reads the counts of all, so there are only so many. */
static SortedIds sort_ids(GpuLowering *lowering, Tensor ids, int64_t entries)
{
    enum { MOST_GROUPS = 256 };
    int64_t tokens = shape_elements(ids.shape);
    SortJob job = {tokens, entries, round_up(divide_up(tokens, MOST_GROUPS), GROUP_SIZE)};
    int64_t groups = divide_up(tokens, job.span);
    Tensor counts = new_scratch(lowering, TYPE_I32, SHAPE(groups, RADIX));
    SortedIds from = {ids};
    for (; entries >> job.shift; job.shift += RADIX_BITS) {
        SortedIds to = {new_scratch(lowering, TYPE_I32, SHAPE(tokens)),
                        new_scratch(lowering, TYPE_I32, SHAPE(tokens))};
        LAUNCH(lowering, count_digits, groups, job, counts, from.ids);
        LAUNCH(lowering, sort_by_digit, groups, job, to.ids, to.tokens, counts, from.ids, from.tokens);
        from = to;
    }
    return from;
}

/* Adds levels until one has few enough terms for a thread, and leaves the highest in the job. */
static Tensor add_levels(GpuLowering *lowering, EmbeddingJob *job, Tensor dy, SortedIds sorted)
{
    Tensor blocks =
        new_scratch(lowering, TYPE_F32, SHAPE(divide_up(job->tokens, BLOCK_TERMS - 1), job->width));
    int width = vector_width(job->width, TENSORS(blocks, dy));
    for (int64_t terms = job->tokens; terms > 2 * (int64_t)BLOCK_TERMS;) {
        terms /= BLOCK_TERMS;
        job->level++;
        specialise(lowering, "VECTOR", width);
        LAUNCH(lowering, add_blocks, groups_for(terms * job->width / width), *job, blocks, dy, sorted.tokens,
               sorted.ids);
    }
    return blocks;
}

static void lower_embedding_grad(GpuLowering *lowering)
{
    ValueId result = output_of(lowering->node, 0), other = NONE;
    const Node *sum = only_reader(lowering, result);
    TensorLayout layout = LAYOUT_PLAIN;
    if (sum && sum->op == &op_accumulate && sum->in.count == 2 && absorb(lowering, sum)) {
        other = input_of(sum, input_of(sum, 0) == result);
        result = output_of(sum, 0);
        layout = layout_of_value(lowering, other) & LAYOUT_PADDED_OUTER;
    }
    Tensor dy = read_input(lowering, 0), ids = read_input(lowering, 1);
    Tensor base = read_value(lowering, other, layout), dtable = write_value(lowering, result, layout);
    EmbeddingJob job = {shape_elements(ids.shape), dtable.shape.dims[0], dtable.shape.dims[1],
                        padded_shape(dtable.shape, layout).dims[0]};

    SortedIds sorted = sort_ids(lowering, ids, job.entries);
    Tensor starts = new_scratch(lowering, TYPE_I32, SHAPE(job.rows + 1));
    LAUNCH(lowering, find_runs, groups_for(job.rows + 1), job, starts, sorted.ids);
    Tensor blocks = add_levels(lowering, &job, dy, sorted);
    int width = vector_width(job.width, TENSORS(dtable, dy, base));
    specialise(lowering, "VECTOR", width);
    LAUNCH(lowering, embedding_grad, groups_for(job.rows * job.width / width), job, dtable, blocks, dy,
           sorted.tokens, starts, base);
    work_in_place(lowering, dtable, base);
}

const GpuOp gpu_embedding_ops[] = {
    {&op_embedding, lower_embedding},
    {&op_embedding_grad, lower_embedding_grad},
    {&op_shift, lower_shift},
    {0},
};
