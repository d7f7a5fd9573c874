/* Lowering linear_cross_entropy. The kernel has loops for as many pieces as there would be if every label
 * counted, and those of an empty piece are skipped. */
#include "devices/cpu/lower/gemm.h"
#include "devices/cpu/lower/losses.h"
#include "devices/cpu/lower/ops.h"

enum { X, TARGET, WEIGHT, BIAS };
enum { TOTAL, DX, DWEIGHT, DBIAS };

/* What the GEMMs of a piece work on. */
typedef struct {
    BufferId gathered, logits;
    Matrix rows, scores, weight; /* [piece, width], [piece, classes] and [classes, width] */
} PieceOperands;

static BufferId add_zeros(Lowering *lowering, int output)
{
    if (output >= lowering->node->out.count)
        return NONE;
    CopyJob *job = new_job(lowering, CopyJob);
    int64_t elements = shape_elements(output_shape(lowering, lowering->node, output));
    add_flat_loop(lowering, lowering->loops->zero, job, elements, elements);
    return attach_output(lowering, &job->out, lowering->node, output, PLAIN);
}

/* Makes `from`, which has a line for each row of the piece, the GEMM's a. Returns the matrix that it finds.
 */
static Matrix attach_piece(Lowering *lowering, LinearLossJob *job, GemmJob *gemm, BufferId from, Matrix a)
{
    PackBf16Job *pairs = add_packing(lowering, gemm, &a);
    write_buffer(lowering, pairs ? &pairs->a : &gemm->a, from);
    if (pairs)
        job->sizes[job->size_count++] = &pairs->lines;
    return a;
}

/* to = from · weight */
static GemmJob *add_product(Lowering *lowering, LinearLossJob *job, BufferId from, Matrix a, Matrix weight,
                            BufferId to)
{
    GemmJob *gemm = new_job(lowering, GemmJob);
    a = attach_piece(lowering, job, gemm, from, a);
    attach_input(lowering, &gemm->b, lowering->node, WEIGHT, PLAIN);
    gemm->b_type = node_input(lowering->compiler->block, lowering->node, WEIGHT)->type;
    write_buffer(lowering, &gemm->c, to);
    add_gemm(lowering, gemm, a, weight, 1);
    job->sizes[job->size_count++] = &gemm->rows;
    return gemm;
}

/* dweight += dlogitsᵀ · x, or xᵀ · dlogits when it is stored transposed. */
static void add_weight_grad(Lowering *lowering, LinearLossJob *job, PieceOperands piece, BufferId dweight)
{
    bool is_transposed = node_flag(lowering->node, "transposed");
    GemmJob *gemm = new_job(lowering, GemmJob);
    gemm->accumulates = true;
    Matrix a = attach_piece(lowering, job, gemm, is_transposed ? piece.gathered : piece.logits,
                            transposed_if(true, is_transposed ? piece.rows : piece.scores));
    write_buffer(lowering, &gemm->b, is_transposed ? piece.logits : piece.gathered);
    write_buffer(lowering, &gemm->c, dweight);
    add_gemm(lowering, gemm, a, is_transposed ? piece.scores : piece.rows, 1);
    job->sizes[job->size_count++] = &gemm->depth;
}

/* `results` are the buffers of the node's outputs. */
static void add_gradients(Lowering *lowering, LinearLossJob *job, PieceOperands piece,
                          const BufferId *results)
{
    const Loops *loops = lowering->loops;
    if (results[DWEIGHT] != NONE)
        add_weight_grad(lowering, job, piece, results[DWEIGHT]);
    if (results[DBIAS] != NONE) {
        write_buffer(lowering, &job->dbias, results[DBIAS]);
        add_flat_loop(lowering, loops->piece_bias_grad, job, piece.scores.columns,
                      piece.scores.rows * piece.scores.columns);
    }
    add_product(lowering, job, piece.logits, piece.scores, piece.weight, piece.gathered);
    write_buffer(lowering, &job->dx, results[DX]);
    add_loop(lowering, loops->scatter_piece, job, 1, 0);
}

static void add_piece(Lowering *lowering, LinearLossJob *job, Matrix weight, const BufferId *results)
{
    const Node *node = lowering->node;
    int64_t rows = job->most_rows, classes = weight.rows;
    PieceOperands piece = {.rows = flat_matrix(SHAPE(rows, job->width)),
                           .scores = flat_matrix(SHAPE(rows, classes)),
                           .weight = weight};
    piece.gathered = write_new_buffer(lowering, &job->gathered, rows * job->width * (int64_t)sizeof(float));
    piece.logits = write_new_buffer(lowering, &job->logits, rows * classes * (int64_t)sizeof(float));
    add_loop(lowering, lowering->loops->gather_piece, job, 1, 0);

    GemmJob *gemm =
        add_product(lowering, job, piece.gathered, piece.rows, transposed_if(true, weight), piece.logits);
    if (node_flag(node, "bias"))
        attach_input(lowering, &gemm->bias, node, BIAS, PLAIN);
    add_loop(lowering, lowering->loops->piece_loss, job, rows, rows * classes * EXP_COST);
    make_thread_sums(lowering, &job->loss.thread_sums);
    if (results[DX] != NONE)
        add_gradients(lowering, job, piece, results);
}

/* The loops from `first` on are one piece's: its gathering, and what depends on that finding rows. */
static void repeat_piece(Lowering *lowering, const LinearLossJob *job, int first)
{
    KernelCode *code = lowering->code;
    int count = code->parallel_loops.count - first;
    for (int k = 1; k < count; k++)
        code->parallel_loops.items[first + k].only_if = &job->piece->has_rows;
    for (int64_t k = 0; k < (divide_up(job->targets, job->most_rows) - 1) * count; k++) {
        ParallelLoop again = code->parallel_loops.items[first + k];
        vec_push(lowering->compiler->program->arena, &code->parallel_loops, again);
    }
}

void lower_linear_loss(Lowering *lowering)
{
    const Node *node = lowering->node;
    Matrix weight =
        transposed_if(node_flag(node, "transposed"), flat_matrix(input_shape(lowering, node, WEIGHT)));
    LinearLossJob *job = new_job(lowering, LinearLossJob);
    job->piece = new_job(lowering, LossPiece);
    job->targets = shape_elements(input_shape(lowering, node, TARGET));
    job->most_rows = min_i64(job->targets, LOSS_PIECE_ROWS);
    job->width = weight.columns;
    job->loss.axis = (Axis){weight.rows, 1};
    job->loss.factor = (float)node_number(node, "weight");
    read_class_attributes(lowering, &job->loss);
    attach_input(lowering, &job->x, node, X, PLAIN);
    attach_target(lowering, &job->loss, TARGET);
    attach_input(lowering, node->out.count > DX ? (void *)&job->loss.count : (void *)&job->loss.valid_rows,
                 node, BIAS + node_flag(node, "bias"), PLAIN);

    BufferId results[DBIAS + 1];
    results[TOTAL] = attach_output(lowering, &job->loss.thread_sums.total, node, TOTAL, PLAIN);
    for (int output = DX; output <= DBIAS; output++)
        results[output] = add_zeros(lowering, output);
    add_loop(lowering, lowering->loops->begin_pieces, job, 1, 0);
    int first = lowering->code->parallel_loops.count;
    add_piece(lowering, job, weight, results);
    repeat_piece(lowering, job, first);
    add_loop(lowering, lowering->loops->total_thread_sums, &job->loss.thread_sums, 2, 0);
}
