/* Lowering turns an op into a list of calls, each a kernel launch or a GEMM. The list is worked out once from
 * the shapes, and replayed at every launch.
 *
 * An op with a formula or a decomposition needs nothing here. For another, write a LowerOp in lower/ and give
 * it a row in dispatch.c. A new kernel goes in kernels/, and is listed in jobs.h. */
#pragma once

#include "base/common.h"
#include "devices/gpu/driver.h"

typedef enum { FROM_NOWHERE, FROM_INPUT, FROM_OUTPUT, FROM_SCRATCH, FROM_CONSTANTS } BufferSource;

/* A buffer whose address is known only at the launch. A zeroed one is absent. */
typedef struct {
    BufferSource source;
    int index;
    int64_t offset; /* in bytes */
} BufferRef;

#define ABSENT ((BufferRef){FROM_NOWHERE, 0, 0})

enum { SCRATCH_ALIGNMENT = 64, MAX_CONSTANTS = 4 };

/* Whether an op is a forward pass, or the gradient with respect to its input or its weight. */
typedef enum { FORWARD, GRAD_INPUT, GRAD_WEIGHT } Direction;

/* What tells apart the ops that share a lower_* function. Each reads only the fields that it needs. */
typedef struct {
    Direction direction;
    int formula;         /* one of the UPDATE_* in jobs.h */
    bool averages;       /* average pooling */
    bool is_log;         /* log-softmax */
    bool subtracts_mean; /* layer norm, as opposed to RMS norm */
    bool is_weighted;    /* takes a weight for each row */
} OpVariant;

typedef struct GpuCall GpuCall;

/* One node's calls, and what it takes to add them. */
typedef struct {
    DfrunDevice *device;
    const DfrunNode *node;
    OpVariant variant;
    DfrunKernel *kernel;
    DfrunError *error;
    bool has_failed;
    GpuCall *first, *last;
    DfrunMemory *constants[MAX_CONSTANTS];
    int constant_count;
} Lowering;

/* Adds the calls that compute `lowering->node`. */
typedef void LowerOp(Lowering *lowering);

/* A row of the table in dispatch.c. */
typedef struct {
    const char *name;
    LowerOp *lower;
    OpVariant variant;
} GpuOp;

/* NULL if the table has no op of exactly this name. */
const GpuOp *gpu_find_op(const char *name);
/* Fills in `kernel`, but for its code. The result is for gpu_launch and gpu_discard, or NULL on failure. Its
 * scratch space follows the `kernel->scratch_bytes` that the caller has taken, a multiple of
 * SCRATCH_ALIGNMENT. */
Lowering *gpu_lower(DfrunDevice *device, const GpuOp *op, const DfrunNode *node, DfrunKernel *kernel,
                    DfrunError *error);

/* Both are absent if the node has no such operand. */
BufferRef input(const Lowering *lowering, int index);
BufferRef output(const Lowering *lowering, int index);
BufferRef new_scratch(Lowering *lowering, int64_t bytes);
/* Copies a table to the device, and frees it; NULL fails the lowering. At most MAX_CONSTANTS for a node. */
BufferRef upload_constants(Lowering *lowering, void *table, size_t bytes);
/* Likewise an attribute's numbers, as floats; absent if it has none. */
BufferRef upload_attribute(Lowering *lowering, const char *attribute);
/* The same buffer, from `floats` elements further on. */
BufferRef offset_by(BufferRef operand, int64_t floats);
/* The type and shape of one of the node's inputs or outputs. */
const DfrunTensor *tensor_of(const DfrunNode *node, BufferRef operand);
/* Where a buffer lies at a launch. An absent one has no memory. */
DfrunRegion region_of(const Lowering *lowering, const DfrunOperands *operands, BufferRef operand);

/* 0 where the op has no such attribute. */
double float_attribute(const Lowering *lowering, const char *attribute);
int64_t int_attribute(const Lowering *lowering, const char *attribute, int index);
/* The product of dimensions begin … end-1. */
int64_t dims_product(const DfrunTensor *tensor, int begin, int end);

void add_launch(Lowering *lowering, KernelId kernel, int64_t groups, const void *job, size_t job_size,
                const BufferRef operands[MAX_OPERANDS]);
#define LAUNCH(lowering, kernel, groups, job, ...)                                                           \
    add_launch(lowering, KERNEL_##kernel, groups, &(job), sizeof(job), (BufferRef[MAX_OPERANDS]){__VA_ARGS__})
/* `source` is from generator.h; NULL fails the lowering. */
void add_generated_launch(Lowering *lowering, const char *source, int64_t groups, const FormulaJob *job,
                          const BufferRef *operands, int count);
void add_gemm(Lowering *lowering, Gemm gemm, BufferRef a, BufferRef b, BufferRef c);

/* For a kernel with a grid-stride loop (FOR_EACH) over `count` elements. */
int64_t groups_for(int64_t count);
/* The least power of two that is not below `count`, or `most`. */
int64_t power_of_two_for(int64_t count, int64_t most);
Lines lines_of(int64_t count, int64_t length, int64_t inner);
/* Those of the first input. */
Lines lines_along(const Lowering *lowering, int dim);
int64_t groups_for_lines(Lines lines);

/* The rest is in lower/. */

/* Of floats, with the given sizes. */
#define TENSOR(...) ((DfrunTensor){DFRUN_F32, COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})
/* A dimension's bit in a set of them. */
#define DIM(dim) (1U << (dim))

/* out = factor · the reduction, or out plus that. */
typedef struct {
    int64_t operation; /* a REDUCE_* */
    double factor;
    bool accumulates;
} Reduction;

/* strided.c */
LowerOp lower_accumulate, lower_global_pool, lower_global_pool_grad;
LowerOp lower_assign, lower_concat, lower_slice, lower_slice_grad, lower_transpose,
    lower_positional_embedding, lower_positional_embedding_grad;
void add_zeroing(Lowering *lowering, BufferRef out, int64_t count);
/* Adds up terms F64[count, width] into the first output. */
void add_total(Lowering *lowering, BufferRef terms, int64_t count, int64_t width);
/* Of x, which has this shape, along the `summed` dimensions. */
void add_reduction(Lowering *lowering, BufferRef out, BufferRef x, const DfrunTensor *shape, unsigned summed,
                   Reduction reduction);
/* out[outer, length, inner] += bias[length], if the bias is present. */
void add_bias(Lowering *lowering, BufferRef out, BufferRef bias, int64_t outer, int64_t length,
              int64_t inner);
/* out[length] = the sum of x[outer, length, inner], or out plus that. Nothing if `out` is absent. */
void add_sum(Lowering *lowering, BufferRef out, BufferRef x, int64_t outer, int64_t length, int64_t inner,
             bool accumulates);
/* A loop for each of a tensor's dimensions, with all strides 0. */
LoopNest nest_over(const DfrunTensor *tensor);
/* Sets the strides of tensor `which` to those of a dense `tensor` that is broadcast to the nest, and whose
 * items are `unit` elements each. */
void nest_set_strides(LoopNest *nest, int which, const DfrunTensor *tensor, int64_t unit);
/* The same iterations in as few loops as can be, but at least one. */
LoopNest nest_coalesce(LoopNest nest);

/* pooling.c */
LowerOp lower_pool;
WindowJob window_job(const Lowering *lowering, const DfrunTensor *x, const DfrunTensor *y);

/* convolution.c. lower_convolution_bias adds only the bias or its gradient, for a driver whose library does
 * the rest. */
LowerOp lower_convolution, lower_convolution_bias;
/* Which of the node's operands is a convolution's x, weight or y, or else its gradient. */
enum { CONV_X, CONV_WEIGHT, CONV_Y, CONV_TENSORS };
BufferRef convolution_operand(Direction direction, int which);

/* A line for each of the other files. */
LowerOp lower_attention;
LowerOp lower_batch_norm, lower_batch_norm_grad_frozen, lower_batch_norm_sums, lower_batch_norm_apply,
    lower_batch_norm_track, lower_batch_norm_grad_sums, lower_batch_norm_grad_input;
LowerOp lower_embedding, lower_embedding_grad;
LowerOp lower_map, lower_reduce;
LowerOp lower_linear, lower_linear_grad_input, lower_linear_grad_weight, lower_matmul;
LowerOp lower_layer_norm, lower_layer_norm_grad;
LowerOp lower_cross_entropy, lower_cross_entropy_count, lower_cross_entropy_grad, lower_accuracy;
LowerOp lower_dropout, lower_uniform;
LowerOp lower_softmax, lower_softmax_grad;
LowerOp lower_update;
LowerOp lower_upsample;
