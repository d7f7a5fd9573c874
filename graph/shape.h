/* Element types and shapes. Tensors are dense and row-major, as PyTorch's contiguous ones are. */
#pragma once

#include "base/text.h"

/* Classes are I32. F64 is for small sums that must not lose digits: statistics, losses, counts. BF16 and
 * F16 are only ways to store floats: arithmetic on them is fp32's. */
typedef enum { TYPE_F32, TYPE_I32, TYPE_F64, TYPE_BF16, TYPE_F16, TYPE_COUNT } ElementType;

/* Seven dimensions a sample, and the batch. */
enum { MAX_RANK = 8 };

/* No tensor has more, so sizes in bytes, and sums of them, cannot overflow. */
#define MAX_ELEMENTS ((int64_t)1 << 44)

typedef struct {
    int rank;
    int64_t dims[MAX_RANK];
} Shape;

#define SHAPE(...) ((Shape){COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

size_t type_size(ElementType type);
const char *type_name(ElementType type);

static inline bool is_16_bit(ElementType type)
{
    return type == TYPE_BF16 || type == TYPE_F16;
}

/* The product of dimensions begin … end-1. Anything above MAX_ELEMENTS is given as MAX_ELEMENTS + 1. */
int64_t shape_product(Shape shape, int begin, int end);
int64_t shape_elements(Shape shape);
bool shape_equal(Shape a, Shape b);

/* A batch of `rows` samples, and back. */
Shape shape_with_rows(int64_t rows, Shape sample);
Shape shape_of_sample(Shape batch);
/* With leading dimensions of size 1, up to `rank`. */
Shape shape_padded(Shape shape, int rank);

/* What both broadcast to, if they can be combined at all. */
Shape shape_union(Shape a, Shape b);

/* "[3, 224, 224]" */
Label format_shape(Shape shape);
