/* The back end's own loops, and the job (the struct of arguments) that each is given. A job's sizes are fixed
 * when it is compiled, and its pointers when bound. An optional operand is NULL when absent.
 *
 * `lanes` is the number of floats in a vector, and `rows` are the samples of a batch. A blocked image is
 * oneDNN's nChw16c, nChw8c or nChw4c: [rows, blocks, positions, lanes], with zeros in the lanes past its last
 * channel. A plane is one [positions, lanes] of it. */
#pragma once

#include "devices/cpu/formula_jobs.h"
#include "devices/cpu/recurrent_jobs.h"
#include "devices/cpu/sequence_jobs.h"
#include "devices/cpu/threads.h"

/* An element of a blocked image. The loops that touch these are compiled once more for bf16. */
#ifdef BF16_PIXELS
typedef uint16_t Pixel;
#else
typedef float Pixel;
#endif

/* Tasks are elements. Without `in`, for `zero`. */
typedef struct {
    const Pixel *in;
    Pixel *out;
} CopyJob;

/* Copies a weight of 16 bits, or widens it to floats. Tasks are elements. */
typedef struct {
    const uint16_t *in;
    ElementType type;
    void *out;
    bool widens;
} StoredCopyJob;

/* out = Σ terms, added from the left. Tasks are elements. */
typedef struct {
    const void **terms;
    int count;
    void *out;
} SumJob;

/* Dropout; or, without x, y is the draws themselves. Tasks are elements. */
typedef struct {
    const float *x;
    const int32_t *step;
    float *y;
    uint64_t key, first_index;
    uint64_t row_size; /* 0, or else step[1] is a number of rows to add to first_index */
    float p, factor;
} RandomJob;

/* A strided copy. It moves bits, so it serves integers too. Tasks are elements. */
typedef struct {
    const float *first;
    float *out;
    int64_t first_start, out_start;
    Walk walk;
} StridedJob;

/* The sums down the columns of x[rows, columns]. Tasks are columns. */
typedef struct {
    const float *x;
    float *out;
    int64_t rows, columns;
} ColumnSumJob;

/* One axis of a tensor, which is seen as [outer, length, inner]. Tasks are its outer · inner fibers: the 1-D
 * slices along that axis. */
typedef struct {
    int64_t length, inner;
} Axis;

typedef struct {
    const float *x; /* or, in a gradient, the forward result */
    const float *dy;
    float *out;
    Axis axis;
} SoftmaxJob;

/* Each thread's partial sums, and where `total_thread_sums` puts their totals. */
typedef struct {
    double (*parts)[2];
    int threads;
    double *total;
} ThreadSums;

/* Tasks are targets. */
typedef struct {
    const float *x;
    const int32_t *target, *valid_rows;
    const void *row_weights;
    bool has_integer_weights;
    int64_t first_row, targets_in_row;
    ThreadSums thread_sums;
    float *dx;
    float factor;
    Axis axis;
    int64_t ignored, top_k;
    const float *class_weights;
    float smoothing, weight_sum;
    const double *count;
} LossJob;

/* Enough rows to repay packing the weight, and one slice of a GEMM's depth. It divides the usual windows: a
 * last piece of a few rows would cost all the passes over the weight again. */
enum { LOSS_PIECE_ROWS = 256 };

typedef struct {
    int64_t next; /* the first target that no piece has seen */
    int64_t rows, positions[LOSS_PIECE_ROWS];
    bool has_rows;
} LossPiece;

/* Cross-entropy of x[targets, width] times a weight, a piece at a time. */
typedef struct {
    LossJob loss;
    const float *x;
    float *dx, *dbias;
    float *gathered; /* scratch: [most_rows, width], of x and then of dx */
    float *logits;   /* scratch: [most_rows, classes], which become their gradient */
    int64_t targets, width, most_rows;
    LossPiece *piece;
    int64_t *sizes[6]; /* in the jobs that pack and multiply, those that follow the piece's rows */
    int size_count;
} LinearLossJob;

/* Tasks are elements. */
typedef struct {
    const float *grad, *lr;
    const int32_t *step;
    const double *all_squares;
    float *weight, *first_moment, *second_moment;
    ThreadSums squares;
    double momentum, beta1, beta2, eps, weight_decay, max_norm;
    bool is_nesterov, is_decoupled;
} UpdateJob;

/* Tasks are elements. */
typedef struct {
    const float *value;
    float *average;
    float share; /* of the value: 1 - decay */
} EmaJob;

/* GEMM's blocking. The micro-kernel computes MICRO_ROWS rows (BLIS's MR) of one panel's columns (NR), and a
 * packed panel of b is `panel_depth` terms deep (KC), mostly at most PANEL_DEPTH. */
enum { MICRO_ROWS = 6, PANEL_DEPTH = 256 };
/* With so few rows, a product with a weight is a GEMV. */
enum { GEMV_ROWS = 4 };

/* Batched GEMM: c[rows, columns] = a[rows, depth] · b[depth, columns] for each index of `batch`. One of b's
 * strides is 1. Tasks are [batch, row blocks, column blocks]. */
typedef struct {
    const float *a;
    const void *b;
    ElementType b_type; /* f32, or a weight's bf16 or f16, which is widened as it is read */
    float *c;
    const float *bias;        /* [columns] */
    const float *relu_output; /* fuses relu_grad: shaped as c, which is 0 where this is not above 0 */
    bool fuses_relu;
    bool accumulates;           /* adds to what c holds */
    const FormulaJob *epilogue; /* runs after those, on each tile of c that is finished */
    MapTile *map_tile;
    float *packed_b; /* scratch: [threads, a column block's panels, panel_depth, a panel's columns] */
    int64_t rows, columns, depth, row_blocks, block_columns, panel_depth;
    int64_t a_row_stride, a_depth_stride, b_depth_stride, b_column_stride;
    Walk batch;
} GemmJob;

/* Packs a GEMM's a[lines, length] as bf16, two neighbouring terms to a word. The terms run along the lines,
 * which are then the tasks; or, if it is transposed, across them, and the tasks are pairs of lines. `pitch`
 * is in words, a multiple of the lanes. Tasks past the last line do nothing. */
typedef struct {
    const float *a;
    float *pairs;
    int64_t lines, length, pitch;
    bool is_transposed;
} PackBf16Job;

/* The sizes of a blocked image. */
typedef struct {
    int64_t rows, channels, blocks, positions;
} Image;

/* Height, then width. */
typedef struct {
    int64_t in[2], out[2], size[2], stride[2], padding[2], dilation[2];
} Window;

/* One bit for each lane of a vector. */
typedef uint16_t LaneBits;

/* Winograd's F(4×4, 3×3): a tile of OUTPUT_TILE² results depends on INPUT_TILE² inputs, and has TILE_POINTS
 * elements in the Winograd domain. */
enum { OUTPUT_TILE = 4, INPUT_TILE = OUTPUT_TILE + 2, TILE_POINTS = INPUT_TILE * INPUT_TILE };

/* A blocked image, as if it had `padding` zeros above and to the left. */
typedef struct {
    Pixel *at;
    int64_t channels, blocks, height, width, padding[2];
} PaddedImage;

/* Scratch for tiles or filters in the Winograd domain: a matrix for each of the TILE_POINTS, whose columns
 * are channels in panels. Strides are in floats. */
typedef struct {
    float *at;
    int64_t thread_stride, point_stride, panel_stride, row_stride;
} WinogradDomain;

/* Exact zeros (loops/winograd_zeros.h) are sought in cells of CELL_SIZE² results, which depend on
 * CELL_INPUTS² inputs; or, in the weight's gradient, in bundles of x's channels, one for each bit of a
 * word. */
enum { CELL_SIZE = 3, CELL_INPUTS = CELL_SIZE + 2, BUNDLE_CHANNELS = 32 };

/* What a thread knows about the channels of a block of `in`. Each of these has a cache line to itself. */
typedef struct {
    _Alignas(BUFFER_ALIGNMENT) bool is_read;    /* `dense` and the block's weight_masks are known */
    LaneBits dense;                             /* those that have no zero weight */
    LaneBits inputs[CELL_INPUTS * CELL_INPUTS]; /* those that are nonzero, around the cell at hand */
} BlockSparsity;

/* A position of dy that may give a weight a nonzero term, and its window's corner in the padded x. */
typedef struct {
    int32_t position, corner;
} TermPosition;

/* A convolution from `in` to `out`; or, in the _grad_ loops, the weight's gradient from both. The weight is
 * in blocked_weight_layout. */
typedef struct {
    PaddedImage in, out;
    float *weight, *bias;
    bool is_flipped; /* for the input's gradient: the weight is that of the convolution from `out` to `in` */
    int64_t rows, tiles[2], tile_count;
    WinogradDomain inputs, filters, outputs;
    int64_t chunk_tiles, chunk_blocks; /* how many tiles, and blocks of `in`, are taken at a time */
    int threads;

    /* Scratch for exact zeros. */
    BlockSparsity *sparsity;  /* [threads, in blocks] */
    int32_t *weight_masks;    /* [threads, in blocks, out blocks, 9, lanes]: in lanes with nonzero weights */
    uint32_t *maybe_zero;     /* [threads, out blocks, 9, lanes]: a bundle's channels without a term so far */
    uint32_t *x_masks;        /* [threads, padded_positions]: a bundle's nonzero channels in the padded x */
    TermPosition *candidates; /* [threads, padded_positions] */
    int64_t padded_positions;
} WinogradJob;

/* A weight's gradient by direct convolution, from a plain x and a blocked dy. A tap is one of an output
 * channel's weights. */
typedef struct {
    const float *x, *dy;
    float *dweight;
    float *samples; /* scratch: [threads, in channels, padded height, padded width] */
    float *parts;   /* scratch: [rows, blocks, taps, lanes] */
    Image image;    /* of dy */
    Window window;
    int64_t in_channels, taps, padded[2];
} DirectWeightGradJob;

/* Max pooling's argmax: each maximum's index in its window, as a byte, or an int32_t if that is too small. */
typedef struct {
    void *indices;
    bool is_int32;
} Argmax;

/* Tasks are planes. `in` and `out` are those of the loop, so for a gradient they are dy and dx. */
typedef struct {
    const Pixel *in;
    Pixel *out;  /* where either has no positions, it holds plain floats */
    Image image; /* of the forward input */
    Window window;
    Argmax argmax;
    const LaneBits *relu_mask; /* of a gradient: the lanes of dy that count */
} PoolJob;

typedef struct {
    int64_t source;
    float weight;
} Tap;

/* A sparse matrix: position k of `out` is the sum over taps starts[k] … starts[k + 1] - 1. */
typedef struct {
    int64_t in, out;
    const int64_t *starts;
    const Tap *taps;
} ResampledAxis;

/* Upsampling, or its gradient. Tasks are the lines of the planes of `out`. */
typedef struct {
    const Pixel *in;
    Pixel *out;
    ResampledAxis axes[2];
} ResampleJob;

/* Batch norm in both directions, with whatever is fused to it. Tasks are [blocks, parts of the rows]. */
typedef struct {
    Image image;
    int64_t parts;
    double eps, momentum;
    const Pixel *x;
    const float *weight, *bias;
    float *running_mean, *running_var;
    double *sums, *grad_sums;
    double *partial_sums; /* scratch: [blocks, parts, 2, lanes] */

    const Pixel *addend; /* added to y, or to dy */
    bool fuses_relu;
    LaneBits *relu_mask; /* where y is above 0 */
    Pixel *y;

    bool fuses_pool; /* y, dy and relu_mask are then of the pooled size */
    Window window;
    Argmax argmax;
    Pixel *x_at_argmax; /* x where each maximum came from, saved for the gradient's sums */

    const Pixel *dy;
    Pixel *masked_dy; /* dy after the addend and the ReLU mask; may be in dy's memory */
    Pixel *dx;
    float *dweight, *dbias;
} BatchNormJob;

/* clang-format off */
#define EVERY_PIXEL_LOOP(X) \
    /* CopyJob, SumJob, ResampleJob */ \
    X(copy) X(zero) X(sum_floats) X(resample) \
    /* PoolJob */ \
    X(max_pool) X(max_pool_grad) X(avg_pool) X(avg_pool_grad) X(global_avg_pool) X(global_avg_pool_grad) \
    X(channel_sums) \
    /* WinogradJob */ \
    X(winograd_by_tiles) X(winograd_inputs) X(winograd_by_channels) \
    X(winograd_grad_by_tiles) X(winograd_grad_by_channels) \
    X(winograd_zeros) X(winograd_grad_zeros) \
    /* BatchNormJob. The last two do all of a block's steps */ \
    X(batch_norm_sums) X(batch_norm_apply) X(batch_norm_grad_sums) X(batch_norm_grad_apply) \
    X(batch_norm_forward) X(batch_norm_backward)

#define EVERY_LOOP(X) \
    EVERY_PIXEL_LOOP(X) EVERY_RECURRENT_LOOP(X) \
    /* SumJob, RandomJob, StridedJob, ColumnSumJob, GemmJob, ThreadSums */ \
    X(sum_doubles) X(random) X(strided) X(column_sums) X(gemm) X(gemv) X(total_thread_sums) \
    /* StoredCopyJob */ \
    X(copy_stored) \
    /* LookupJob, ShiftJob, PositionJob, RotationJob, LayerNormJob, AttentionJob */ \
    X(embedding) X(embedding_grad) X(add_embedding_grad) X(shift) \
    X(add_positions) X(add_positions_grad) X(rotate_halves) \
    X(layer_norm) X(layer_norm_grad) X(layer_norm_grad_reduce) EVERY_ATTENTION_LOOP(X) \
    /* FormulaJob, ReduceJob */ \
    X(map) X(reduce) X(reduce_partials) \
    /* SoftmaxJob */ \
    X(softmax) X(softmax_grad) X(log_softmax) X(log_softmax_grad) \
    /* LossJob */ \
    X(cross_entropy) X(cross_entropy_count) X(cross_entropy_grad) X(accuracy) \
    /* LinearLossJob */ \
    X(begin_pieces) X(gather_piece) X(piece_loss) X(piece_bias_grad) X(scatter_piece) \
    /* UpdateJob, EmaJob */ \
    X(sum_of_squares) X(sgd_update) X(adam_update) X(ema_update) \
    /* WinogradJob */ \
    X(winograd_filters) X(winograd_grad_filters) \
    /* DirectWeightGradJob */ \
    X(direct_weight_grad) X(direct_weight_grad_reduce) \
    /* BatchNormJob. `reduce` and `track` have one task a block */ \
    X(batch_norm_count) X(batch_norm_reduce) X(batch_norm_track) X(batch_norm_grad_reduce)
/* clang-format on */

/* The loops as compiled for one instruction set. */
typedef struct {
    const char *name;
    int lanes;
    int panel_columns, block_columns;
    int piece; /* the floats in a formula's accumulator */
    MapTile *map_tile;
#define DECLARE_LOOP(name) Loop *name; /* NOLINT(bugprone-macro-parentheses) */
    EVERY_LOOP(DECLARE_LOOP)
#undef DECLARE_LOOP
    Loop *pack_bf16; /* only in the bf16 table */
} Loops;

extern const Loops baseline_loops;
#if defined(__x86_64__)
extern const Loops avx2_loops, avx512_loops;
extern const Loops avx512_bf16_loops; /* only GEMM, and the loops over pixels */
#endif
