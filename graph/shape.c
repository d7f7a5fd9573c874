#include "graph/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

size_t type_size(ElementType type)
{
    static const size_t sizes[] = {
        [TYPE_F32] = 4, [TYPE_I32] = 4, [TYPE_F64] = 8, [TYPE_BF16] = 2, [TYPE_F16] = 2};
    return sizes[type];
}

const char *type_name(ElementType type)
{
    static const char *const names[] = {
        [TYPE_F32] = "f32", [TYPE_I32] = "i32", [TYPE_F64] = "f64", [TYPE_BF16] = "bf16", [TYPE_F16] = "f16"};
    return names[type];
}

int64_t shape_product(Shape shape, int begin, int end)
{
    int64_t product = 1;
    for (int k = begin; k < end; k++)
        if (__builtin_mul_overflow(product, shape.dims[k], &product) || product > MAX_ELEMENTS)
            return MAX_ELEMENTS + 1;
    return product;
}

int64_t shape_elements(Shape shape)
{
    return shape_product(shape, 0, shape.rank);
}

bool shape_equal(Shape a, Shape b)
{
    return a.rank == b.rank && !memcmp(a.dims, b.dims, (size_t)a.rank * sizeof *a.dims);
}

Shape shape_with_rows(int64_t rows, Shape sample)
{
    Shape batch = shape_padded(sample, sample.rank + 1);
    batch.dims[0] = rows;
    return batch;
}

Shape shape_of_sample(Shape batch)
{
    Shape sample = {0};
    for (int k = 1; k < batch.rank; k++)
        sample.dims[sample.rank++] = batch.dims[k];
    return sample;
}

Shape shape_padded(Shape shape, int rank)
{
    Shape padded = {.rank = rank};
    for (int k = 0, added = rank - shape.rank; k < rank; k++)
        padded.dims[k] = k < added ? 1 : shape.dims[k - added];
    return padded;
}

Shape shape_union(Shape a, Shape b)
{
    int rank = a.rank > b.rank ? a.rank : b.rank;
    a = shape_padded(a, rank);
    b = shape_padded(b, rank);
    for (int d = 0; d < rank; d++)
        a.dims[d] = max_i64(a.dims[d], b.dims[d]);
    return a;
}

Label format_shape(Shape shape)
{
    Label sizes = {""};
    for (int k = 0; k < shape.rank; k++)
        sizes = label_printf("%s%s%" PRId64, sizes.text, k ? ", " : "", shape.dims[k]);
    return label_printf("[%s]", sizes.text);
}
