#include "formats/merged.h"

#include <stdlib.h>
#include <string.h>

#include "base/scalar.h"

MergedModel merged_model_make(Arena *arena, const Net *net, const Weights *weights)
{
    MergedModel model = {net, weights};
    for (int state = 0; state < net->state.count; state++) {
        const StateTensor *tensor = &net->state.items[state];
        if (weights_stored(weights, state) && !tensor->is_adapter)
            vec_push(arena, &model.tensors, (MergedTensor){tensor->name, tensor->shape, state, .factor = 1});
    }
    vec_each (const LoraAdapter, adapter, net->adapters) {
        if (!weights_stored(weights, adapter->a))
            continue;
        const char *name = arena_printf(arena, "%s.weight", net->block.nodes.items[adapter->layer].name);
        if (!merged_find(&model, name)) {
            Shape shape = net->state.items[adapter->weight].shape;
            vec_push(arena, &model.tensors, (MergedTensor){name, shape, adapter->weight, .factor = 1});
            model.is_untied = true;
        }
        merged_find(&model, name)->adapter = adapter;
    }
    return model;
}

MergedTensor *merged_find(const MergedModel *model, const char *name)
{
    vec_each (MergedTensor, tensor, model->tensors)
        if (!strcmp(tensor->name, name))
            return tensor;
    return NULL;
}

/* The caller frees it. */
static float *read_factor(const MergedModel *model, int state, bool transposes)
{
    Shape shape = model->net->state.items[state].shape;
    float *factor = allocate((size_t)shape_elements(shape), sizeof *factor);
    weights_fill(model->weights, state, factor);
    if (!transposes)
        return factor;
    float *transposed = allocate((size_t)shape_elements(shape), sizeof *factor);
    floats_transpose(factor, shape.dims[0], shape.dims[1], transposed);
    free(factor);
    return transposed;
}

static void add_multiple(float *restrict sum, float factor, const float *restrict terms, int64_t count)
{
    VECTOR_LOOP(k, count, sum[k] += factor * terms[k]);
}

/* weight[rows, columns] += scale · left[rows, rank] · right[rank, columns]. The product is summed apart, so
 * that the weight is rounded once. */
static void add_adapter(const MergedModel *model, const LoraAdapter *adapter, Shape shape, float *weight)
{
    bool is_transposed = node_flag(&model->net->block.nodes.items[adapter->layer], "transposed");
    float *left = read_factor(model, is_transposed ? adapter->a : adapter->b, is_transposed);
    float *right = read_factor(model, is_transposed ? adapter->b : adapter->a, is_transposed);
    int64_t rank = model->net->state.items[adapter->a].shape.dims[0], columns = shape.dims[1];
    float *change = allocate((size_t)columns, sizeof *change);
    for (int64_t row = 0; row < shape.dims[0]; row++) {
        memset(change, 0, (size_t)columns * sizeof *change);
        for (int64_t k = 0; k < rank; k++)
            add_multiple(change, left[row * rank + k], right + k * columns, columns);
        add_multiple(weight + row * columns, (float)adapter->scale, change, columns);
    }
    free(change);
    free(left);
    free(right);
}

static bool is_rescaled(const MergedTensor *tensor)
{
    return tensor->factor != 1 || tensor->offset != 0;
}

void merged_fill(const MergedModel *model, const MergedTensor *tensor, float *destination)
{
    weights_fill(model->weights, tensor->state, destination);
    if (tensor->adapter)
        add_adapter(model, tensor->adapter, tensor->shape, destination);
    int64_t count = is_rescaled(tensor) ? shape_elements(tensor->shape) : 0;
    for (int64_t k = 0; k < count; k++)
        destination[k] = (float)(destination[k] * tensor->factor + tensor->offset);
}

const StoredTensor *merged_as_stored(const MergedModel *model, const MergedTensor *tensor)
{
    return tensor->adapter || is_rescaled(tensor) ? NULL : weights_stored(model->weights, tensor->state);
}
