/* Lowering linear layers and matmul to GEMM. All work on plain tensors. */
#include "devices/cpu/lower/gemm.h"

#include "devices/cpu/lower/formulas.h"
#include "devices/cpu/lower/ops.h"
#include "devices/cpu/lower/strided.h"

Matrix transposed_if(bool condition, Matrix m)
{
    return condition ? (Matrix){m.columns, m.rows, m.column_stride, m.row_stride} : m;
}

Matrix flat_matrix(Shape shape)
{
    int64_t columns = shape.dims[shape.rank - 1];
    return (Matrix){shape_elements(shape) / columns, columns, columns, 1};
}

/* Packing a column block of b costs as much as multiplying this many rows by it. */
enum { PACKING_ROWS = 12 };
/* Taller blocks of a (BLIS's MC) no longer stay in cache from one column block to the next. */
enum { MAX_BLOCK_ROWS = 768 };
/* A transposed a that outgrows L2 is slow to read in place. It is packed where a block has several panels. */
enum { CACHED_FLOATS = 1 << 18, PACKED_A_PANELS = 4 };

/* The number of row blocks that lets the last thread finish soonest. */
static int64_t count_row_blocks(const GemmJob *job, int64_t matrices, int64_t block_columns, int threads)
{
    int64_t column_blocks = divide_up(job->columns, block_columns),
            fewest = divide_up(job->rows, MAX_BLOCK_ROWS);
    int64_t best = fewest, best_cost = INT64_MAX;
    for (int64_t row_blocks = fewest; row_blocks < fewest + threads && row_blocks <= job->rows;
         row_blocks++) {
        int64_t tasks = divide_up(matrices * row_blocks * column_blocks, threads);
        int64_t columns = tasks / column_blocks * job->columns + tasks % column_blocks * block_columns;
        int64_t cost = columns * (divide_up(job->rows, row_blocks) + PACKING_ROWS);
        if (cost < best_cost) {
            best = row_blocks;
            best_cost = cost;
        }
    }
    return best;
}

PackBf16Job *add_packing(Lowering *lowering, GemmJob *job, Matrix *a)
{
    use_bf16_if(lowering, a->rows >= PACKING_ROWS);
    if (!lowering->is_bf16)
        return NULL;
    PackBf16Job *pairs = new_job(lowering, PackBf16Job);
    bool is_transposed = a->column_stride != 1;
    int64_t lanes = lowering->loops->lanes, words = divide_up(a->columns, 2),
            lines = is_transposed ? words : a->rows;
    /* An odd number of cache lines, so that lines do not compete for a cache's sets. */
    int64_t pitch = (divide_up(is_transposed ? a->rows : words, lanes) | 1) * lanes;
    *pairs = (PackBf16Job){.lines = is_transposed ? a->columns : a->rows,
                           .length = is_transposed ? a->rows : a->columns,
                           .pitch = pitch,
                           .is_transposed = is_transposed};
    BufferId packed = write_new_buffer(lowering, &pairs->pairs, lines * pitch * (int64_t)sizeof(float));
    write_buffer(lowering, &job->a, packed);
    add_loop(lowering, lowering->compiler->context->bf16_loops->pack_bf16, pairs, lines,
             a->rows * a->columns);
    *a = (Matrix){a->rows, a->columns, is_transposed ? 1 : pitch, is_transposed ? pitch : 1};
    return pairs;
}

/* Attaches the node's input as the job's a, and returns the matrix that GEMM will find there. */
static Matrix attach_gemm_a(Lowering *lowering, GemmJob *job, int input, Matrix a)
{
    PackBf16Job *pairs = add_packing(lowering, job, &a);
    attach_input(lowering, pairs ? &pairs->a : &job->a, lowering->node, input, PLAIN);
    return a;
}

/* An epilogue's operands come from memory, which is quick only in long runs. So its column blocks are as wide
 * as L2 allows, unless that leaves a thread too few rows to repay packing one. */
static void widen_for_epilogue(const Lowering *lowering, GemmJob *job, int64_t matrices)
{
    enum { FEW_ROWS = 2 * PACKING_ROWS, AMPLE_ROWS = 8 * PACKING_ROWS, PACKED_FLOATS = 1 << 16 };
    if (job->rows < FEW_ROWS)
        return;
    int64_t row_blocks = matrices * max_i64(job->rows / AMPLE_ROWS, 1);
    int64_t widest = min_i64(SPAN, PACKED_FLOATS / job->panel_depth);
    int64_t blocks = max_i64(divide_up(job->columns, widest),
                             divide_up(lowering->compiler->context->team.threads, row_blocks));
    job->block_columns = max_i64(job->block_columns,
                                 round_up(divide_up(job->columns, blocks), lowering->loops->panel_columns));
}

/* AVX-512's panels stream from L2 at any depth, and deeper ones spare passes over c. A transposed a is packed
 * only PANEL_DEPTH deep. */
static int64_t deepest_panel(const Lowering *lowering, Matrix a)
{
    bool is_deep = lowering->loops->lanes == 16 && a.column_stride == 1 && !lowering->is_bf16;
    return is_deep ? 3 * PANEL_DEPTH : PANEL_DEPTH;
}

static void set_sizes(GemmJob *job, Matrix a, Matrix b)
{
    job->rows = a.rows;
    job->depth = a.columns;
    job->columns = b.columns;
    job->a_row_stride = a.row_stride;
    job->a_depth_stride = a.column_stride;
    job->b_depth_stride = b.row_stride;
    job->b_column_stride = b.column_stride;
}

/* A weight seldom stays in cache from one step to the next, so even a small one is worth all threads. */
static void add_gemv(Lowering *lowering, GemmJob *job, Matrix a, Matrix b)
{
    set_sizes(job, a, b);
    add_flat_loop(lowering, lowering->loops->gemv, job, b.columns, b.rows * b.columns);
    lowering->kernel.method =
        arena_printf(lowering->compiler->program->arena, "gemv:%s", lowering->loops->name);
}

void add_gemm(Lowering *lowering, GemmJob *job, Matrix a, Matrix b, int64_t matrices)
{
    set_sizes(job, a, b);
    job->panel_depth = min_i64(round_up(job->depth, lowering->loops->lanes), deepest_panel(lowering, a));
    job->block_columns = lowering->loops->block_columns;
    if (!lowering->is_bf16 && a.column_stride != 1 && a.rows * a.columns > CACHED_FLOATS)
        job->block_columns =
            max_i64(job->block_columns, (int64_t)PACKED_A_PANELS * lowering->loops->panel_columns);
    if (lowering->group->epilogue)
        widen_for_epilogue(lowering, job, matrices);
    int64_t width = job->block_columns, column_blocks = divide_up(b.columns, width);
    double multiplications =
        (double)matrices * (double)(a.rows + PACKING_ROWS) * (double)(a.columns * b.columns);
    int64_t work = multiplications < 1e18 ? (int64_t)multiplications / 4 : INT64_MAX;
    int threads = threads_for(lowering, work);
    job->row_blocks = count_row_blocks(job, matrices, width, threads);
    write_new_buffer(lowering, &job->packed_b, width * job->panel_depth * threads * (int64_t)sizeof(float));
    add_loop(lowering, lowering->loops->gemm, job, matrices * job->row_blocks * column_blocks, work);
}

/* After add_gemm. `node` is the last member that the micro-kernel does. */
static void attach_product(Lowering *lowering, GemmJob *job, const Node *node)
{
    job->epilogue = attach_epilogue(lowering, &job->c, node);
    job->map_tile = lowering->loops->map_tile;
}

/* c = input 0 · input 1, where the second is one matrix for the whole batch. */
static void lower_by_weight(Lowering *lowering, bool transposes_weight)
{
    const Node *node = lowering->node, *relu = fused_node(lowering, &op_relu),
               *relu_grad = fused_node(lowering, &op_relu_grad);
    GemmJob *job = new_job(lowering, GemmJob);
    Matrix x = attach_gemm_a(lowering, job, 0, flat_matrix(input_shape(lowering, node, 0)));
    attach_input(lowering, &job->b, node, 1, PLAIN);
    job->b_type = node_input(lowering->compiler->block, node, 1)->type;
    attach_input(lowering, &job->bias, node, 2, PLAIN);
    if (relu_grad)
        attach_input(lowering, &job->relu_output, relu_grad, 1, PLAIN);
    job->fuses_relu = relu != NULL;
    Matrix weight = transposed_if(transposes_weight, flat_matrix(input_shape(lowering, node, 1)));
    if (x.rows <= GEMV_ROWS)
        add_gemv(lowering, job, x, weight);
    else
        add_gemm(lowering, job, x, weight, 1);
    const Node *activation = relu ? relu : relu_grad;
    attach_product(lowering, job, activation ? activation : node);
}

void lower_linear(Lowering *lowering)
{
    lower_by_weight(lowering, !node_flag(lowering->node, "transposed"));
}

void lower_linear_grad_input(Lowering *lowering)
{
    lower_by_weight(lowering, node_flag(lowering->node, "transposed"));
}

/* dweight = dyᵀ · x, or xᵀ · dy when it is stored transposed. */
void lower_linear_grad_weight(Lowering *lowering)
{
    const Node *node = lowering->node;
    int left = node_flag(node, "transposed") ? 1 : 0, right = 1 - left;
    GemmJob *job = new_job(lowering, GemmJob);
    Matrix a = attach_gemm_a(lowering, job, left,
                             transposed_if(true, flat_matrix(input_shape(lowering, node, left))));
    attach_input(lowering, &job->b, node, right, PLAIN);
    attach_output(lowering, &job->c, node, 0, PLAIN);
    add_gemm(lowering, job, a, flat_matrix(input_shape(lowering, node, right)), 1);
    if (node->out.count > 1) {
        Matrix dy = flat_matrix(input_shape(lowering, node, 0));
        add_column_sums(lowering, buffer_in(lowering, node->in.items[0], PLAIN), dy.rows, dy.columns, 1);
    }
}

void add_column_sums(Lowering *lowering, BufferId x, int64_t rows, int64_t columns, int output)
{
    ColumnSumJob *job = new_job(lowering, ColumnSumJob);
    *job = (ColumnSumJob){.rows = rows, .columns = columns};
    read_buffer(lowering, &job->x, x);
    attach_output(lowering, &job->out, lowering->node, output, PLAIN);
    add_flat_loop(lowering, lowering->loops->column_sums, job, columns, rows * columns);
}

/* Makes `operand` step from matrix to matrix of a tensor, and gives one of them. */
static Matrix batch_of_matrices(Walk *batch, int operand, Shape shape)
{
    int64_t rows = shape.dims[shape.rank - 2], columns = shape.dims[shape.rank - 1];
    shape.rank -= 2;
    walk_through(batch, operand, shape, rows * columns);
    return (Matrix){rows, columns, columns, 1};
}

void lower_matmul(Lowering *lowering)
{
    const Node *node = lowering->node;
    if (input_shape(lowering, node, 1).rank == 2) {
        lower_by_weight(lowering, node_flag(node, "transpose_b"));
        return;
    }
    GemmJob *job = new_job(lowering, GemmJob);
    attach_input(lowering, &job->a, node, 0, PLAIN);
    attach_input(lowering, &job->b, node, 1, PLAIN);
    job->b_type = node_input(lowering->compiler->block, node, 1)->type;
    Shape batch = output_shape(lowering, node, 0);
    batch.rank -= 2;
    job->batch = walk_over(batch);
    batch_of_matrices(&job->batch, WALK_OUT, output_shape(lowering, node, 0));
    Matrix a = batch_of_matrices(&job->batch, WALK_FIRST, input_shape(lowering, node, 0));
    Matrix b = batch_of_matrices(&job->batch, WALK_SECOND, input_shape(lowering, node, 1));
    add_gemm(lowering, job, transposed_if(node_flag(node, "transpose_a"), a),
             transposed_if(node_flag(node, "transpose_b"), b), shape_elements(batch));
    attach_product(lowering, job, node);
}
