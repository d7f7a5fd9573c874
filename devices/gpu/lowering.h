/* An op becomes a recipe: a list of kernel launches and products, worked out once from its shapes. */
#pragma once

#include "base/common.h"
#include "devices/gpu/driver.h"

typedef enum { FROM_NOWHERE, FROM_INPUT, FROM_OUTPUT, FROM_SCRATCH, FROM_CONSTANTS } Origin;

/* A zeroed Operand is absent. */
typedef struct {
    Origin origin;
    int index;
    int64_t offset; /* in bytes */
} Operand;

#define ABSENT ((Operand){FROM_NOWHERE, 0, 0})

typedef struct Step Step;

typedef struct {
    DfrunDevice *device;
    const DfrunNode *node;
    DfrunKernel *kernel;
    DfrunError *error;
    bool has_failed;
    Step *first, *last;
    DfrunMemory *constants;
} Recipe;

/* Both are absent if the node has no such operand. */
Operand input(const Recipe *recipe, int index);
Operand output(const Recipe *recipe, int index);
Operand new_scratch(Recipe *recipe, int64_t bytes);
/* An attribute's numbers as floats on the device; absent if it has none. Once for a recipe. */
Operand constants(Recipe *recipe, const char *attribute);
/* `floats` further on. */
Operand shifted(Operand operand, int64_t floats);

bool is_op(const Recipe *recipe, const char *name);
double number(const Recipe *recipe, const char *attribute);
int64_t whole(const Recipe *recipe, const char *attribute, int index);
/* The product of dimensions begin … end-1. */
int64_t span(const DfrunTensor *tensor, int begin, int end);

void add_launch(Recipe *recipe, KernelId kernel, int64_t groups, const void *job, size_t job_size,
                const Operand operands[MAX_OPERANDS]);
#define LAUNCH(recipe, kernel, groups, job, ...)                                                             \
    add_launch(recipe, KERNEL_##kernel, groups, &(job), sizeof(job), (Operand[MAX_OPERANDS]){__VA_ARGS__})
void add_product(Recipe *recipe, Product product, Operand a, Operand b, Operand c);

/* For a kernel whose threads stride over `count` elements. */
int64_t groups_for(int64_t count);
/* The least power of two that is not below `count`, or `most`. */
int64_t power_of_two_for(int64_t count, int64_t most);

/* Each op's recipe is written by one of these. */
typedef void Cook(Recipe *recipe);

/* elementwise.c */
Cook cook_map, cook_dropout, cook_update;
void add_zeroing(Recipe *recipe, Operand out, int64_t count);
/* Adds up terms F64[count, width] into the first output. */
void add_total(Recipe *recipe, Operand terms, int64_t count, int64_t width);

/* strided.c */
Cook cook_arithmetic, cook_accumulate, cook_broadcast, cook_reduction, cook_global_pool,
    cook_global_pool_grad;
Cook cook_assign, cook_concat, cook_slice, cook_transpose, cook_positions, cook_positions_grad;
/* out[outer, length, inner] += bias[length] */
void add_bias(Recipe *recipe, Operand out, Operand bias, int64_t outer, int64_t length, int64_t inner);
/* out[length] = the sum of x[outer, length, inner], or out plus that. */
void add_sum(Recipe *recipe, Operand out, Operand x, int64_t outer, int64_t length, int64_t inner,
             bool accumulates);
/* A walk over a tensor's dimensions that stands still. */
Walk walk_over(const DfrunTensor *tensor);
/* Makes one of the walk's three step through a tensor that is broadcast to it, of items of `unit`. */
void walk_through(Walk *walk, int which, const DfrunTensor *tensor, int64_t unit);
/* The same way in as few dimensions as can be, but at least one. */
Walk simplified(Walk walk);

/* lines.c */
Cook cook_softmax, cook_classes, cook_class_count, cook_line_norm, cook_line_norm_grad, cook_embedding;
Lines lines_of(int64_t count, int64_t length, int64_t inner);
int64_t groups_for_lines(Lines lines);

/* gemm.c, attention.c, windows.c, batch_norm.c */
Cook cook_linear, cook_linear_grad_input, cook_linear_grad_weight, cook_matmul, cook_attention;
Cook cook_convolution, cook_pool;
Cook cook_norm_sums, cook_norm, cook_norm_track;
