#include "formats/onnx/graph.h"

#include <string.h>

const char *onnx_new_name(OnnxGraph *graph, const char *wanted)
{
    /* A name's entry is the next number to try after it. */
    int number = map_get(&graph->taken_names, wanted);
    const char *name = arena_string(graph->arena, wanted);
    while (map_get(&graph->taken_names, name) != NONE)
        name = arena_printf(graph->arena, "%s_%d", wanted, number++);
    map_put(graph->arena, &graph->taken_names, wanted, number);
    map_put(graph->arena, &graph->taken_names, name, 1);
    return name;
}

static char *scoped_name(OnnxGraph *graph, const char *leaf)
{
    return (char *)onnx_new_name(graph, arena_printf(graph->arena, "%s/%s", graph->scope, leaf));
}

const char *onnx_add_node(OnnxGraph *graph, const char *operation, const char *const *operands)
{
    Onnx__Node *node = arena_new(graph->arena, Onnx__Node, 1);
    onnx__node__init(node);
    while (operands[node->n_inputs])
        node->n_inputs++;
    node->inputs = arena_new(graph->arena, char *, node->n_inputs);
    for (size_t k = 0; operands[k]; k++)
        node->inputs[k] = arena_string(graph->arena, operands[k]);
    node->operation = arena_string(graph->arena, operation);
    node->name = scoped_name(graph, operation);
    node->n_outputs = 1;
    node->outputs = arena_copy(graph->arena, (const void *)&node->name, sizeof node->name);
    vec_push(graph->arena, &graph->nodes, node);
    return node->name;
}

const char *onnx_add_result(OnnxGraph *graph)
{
    Onnx__Node *node = vec_last(graph->nodes);
    char **all = arena_new(graph->arena, char *, node->n_outputs + 1);
    for (size_t k = 0; k < node->n_outputs; k++)
        all[k] = node->outputs[k];
    node->outputs = all;
    return all[node->n_outputs++] = scoped_name(graph, node->operation);
}

bool onnx_rename(OnnxGraph *graph, int kept_nodes, const char *x, const char *name)
{
    if (graph->nodes.count == kept_nodes || strcmp(vec_last(graph->nodes)->outputs[0], x) != 0)
        return false;
    vec_last(graph->nodes)->outputs[0] = arena_string(graph->arena, name);
    return true;
}

static Onnx__Attribute *add_attribute(OnnxGraph *graph, const char *name, Onnx__Attribute__Kind kind)
{
    Onnx__Attribute *attribute = arena_new(graph->arena, Onnx__Attribute, 1);
    onnx__attribute__init(attribute);
    attribute->name = arena_string(graph->arena, name);
    attribute->kind = kind;

    Onnx__Node *node = vec_last(graph->nodes);
    Onnx__Attribute **all = arena_new(graph->arena, Onnx__Attribute *, node->n_attributes + 1);
    for (size_t k = 0; k < node->n_attributes; k++)
        all[k] = node->attributes[k];
    node->attributes = all;
    return all[node->n_attributes++] = attribute;
}

void onnx_set_int(OnnxGraph *graph, const char *attribute, int64_t value)
{
    Onnx__Attribute *added = add_attribute(graph, attribute, ONNX__ATTRIBUTE__KIND__INTEGER);
    added->has_integer = true;
    added->integer = value;
}

static int64_t *copy_ints(Arena *arena, Shape values)
{
    int64_t *copy = arena_new(arena, int64_t, values.rank);
    for (int k = 0; k < values.rank; k++)
        copy[k] = values.dims[k];
    return copy;
}

void onnx_set_int_list(OnnxGraph *graph, const char *attribute, const int64_t *values, int64_t count)
{
    Onnx__Attribute *added = add_attribute(graph, attribute, ONNX__ATTRIBUTE__KIND__INTEGERS);
    added->n_integers = (size_t)count;
    added->integers = arena_copy(graph->arena, values, (size_t)count * sizeof *values);
}

void onnx_set_ints(OnnxGraph *graph, const char *attribute, Shape values)
{
    onnx_set_int_list(graph, attribute, values.dims, values.rank);
}

void onnx_set_float(OnnxGraph *graph, const char *attribute, double value)
{
    Onnx__Attribute *added = add_attribute(graph, attribute, ONNX__ATTRIBUTE__KIND__NUMBER);
    added->has_number = true;
    added->number = (float)value;
}

void onnx_set_text(OnnxGraph *graph, const char *attribute, const char *value)
{
    add_attribute(graph, attribute, ONNX__ATTRIBUTE__KIND__TEXT)->text = arena_string(graph->arena, value);
}

static char **copy_texts(Arena *arena, StringVec texts)
{
    char **copy = arena_new(arena, char *, texts.count);
    for (int k = 0; k < texts.count; k++)
        copy[k] = arena_string(arena, texts.items[k]);
    return copy;
}

void onnx_set_texts(OnnxGraph *graph, const char *attribute, StringVec values)
{
    Onnx__Attribute *added = add_attribute(graph, attribute, ONNX__ATTRIBUTE__KIND__TEXTS);
    added->n_texts = (size_t)values.count;
    added->texts = copy_texts(graph->arena, values);
}

void onnx_set_domain(OnnxGraph *graph, const char *domain)
{
    vec_last(graph->nodes)->domain = arena_string(graph->arena, domain);
}

Onnx__Tensor *onnx_tensor(Arena *arena, const char *name, Onnx__Element element, Shape shape)
{
    Onnx__Tensor *tensor = arena_new(arena, Onnx__Tensor, 1);
    onnx__tensor__init(tensor);
    tensor->name = name ? arena_string(arena, name) : NULL;
    tensor->element = element;
    tensor->n_dims = (size_t)shape.rank;
    tensor->dims = copy_ints(arena, shape);
    return tensor;
}

static Onnx__Tensor *with_bytes(Onnx__Tensor *tensor, void *bytes, size_t size)
{
    tensor->has_bytes = true;
    tensor->bytes = (ProtobufCBinaryData){size, bytes};
    return tensor;
}

static Onnx__Tensor *float_tensor(Arena *arena, Shape shape, const double *values)
{
    int64_t count = shape_elements(shape);
    float *floats = arena_new(arena, float, count);
    for (int64_t k = 0; k < count; k++)
        floats[k] = (float)values[k];
    return with_bytes(onnx_tensor(arena, NULL, ONNX__ELEMENT__FLOAT, shape), floats, count * sizeof *floats);
}

static Onnx__Tensor *int_tensor(Arena *arena, Shape shape, const int64_t *values)
{
    size_t size = (size_t)shape_elements(shape) * sizeof *values;
    return with_bytes(onnx_tensor(arena, NULL, ONNX__ELEMENT__INT64, shape), arena_copy(arena, values, size),
                      size);
}

void onnx_set_float_tensor(OnnxGraph *graph, const char *attribute, double value)
{
    add_attribute(graph, attribute, ONNX__ATTRIBUTE__KIND__TENSOR)->tensor =
        float_tensor(graph->arena, SHAPE(1), &value);
}

static const char *add_constant(OnnxGraph *graph, Onnx__Tensor *tensor)
{
    tensor->name = scoped_name(graph, "constant");
    vec_push(graph->arena, &graph->constants, tensor);
    return tensor->name;
}

const char *onnx_floats(OnnxGraph *graph, Shape shape, const double *values)
{
    return add_constant(graph, float_tensor(graph->arena, shape, values));
}

const char *onnx_float(OnnxGraph *graph, double value)
{
    return onnx_floats(graph, (Shape){0}, &value);
}

const char *onnx_doubles(OnnxGraph *graph, Shape shape, const double *values)
{
    size_t size = (size_t)shape_elements(shape) * sizeof *values;
    Onnx__Tensor *tensor = onnx_tensor(graph->arena, NULL, ONNX__ELEMENT__DOUBLE, shape);
    return add_constant(graph, with_bytes(tensor, arena_copy(graph->arena, values, size), size));
}

const char *onnx_double(OnnxGraph *graph, double value)
{
    return onnx_doubles(graph, (Shape){0}, &value);
}

static const char *text_constant(OnnxGraph *graph, Shape shape, StringVec texts)
{
    Onnx__Tensor *tensor = onnx_tensor(graph->arena, NULL, ONNX__ELEMENT__STRING, shape);
    tensor->n_texts = (size_t)texts.count;
    tensor->texts = copy_texts(graph->arena, texts);
    return add_constant(graph, tensor);
}

const char *onnx_text(OnnxGraph *graph, const char *text)
{
    return text_constant(graph, (Shape){0}, (StringVec){&text, 1, 1});
}

const char *onnx_texts(OnnxGraph *graph, StringVec texts)
{
    return text_constant(graph, SHAPE(texts.count), texts);
}

const char *onnx_int_tensor(OnnxGraph *graph, Shape shape, const int64_t *values)
{
    return add_constant(graph, int_tensor(graph->arena, shape, values));
}

const char *onnx_int(OnnxGraph *graph, int64_t value)
{
    return onnx_int_tensor(graph, (Shape){0}, &value);
}

const char *onnx_int_list(OnnxGraph *graph, const int64_t *values, int64_t count)
{
    return onnx_int_tensor(graph, SHAPE(count), values);
}

const char *onnx_ints(OnnxGraph *graph, Shape values)
{
    return onnx_int_list(graph, values.dims, values.rank);
}

static const char *count_rows(OnnxGraph *graph)
{
    if (!graph->rows) {
        graph->rows = onnx_apply(graph, "Shape", graph->inputs.items[0]->name);
        onnx_set_int(graph, "end", 1);
    }
    return graph->rows;
}

const char *onnx_shape(OnnxGraph *graph, Shape shape)
{
    int dim = 0;
    while (dim < shape.rank && shape.dims[dim] != ONNX_ROWS)
        dim++;
    if (dim == shape.rank)
        return onnx_ints(graph, shape);
    if (shape.rank == 1)
        return count_rows(graph);
    const char *parts[4] = {0}, **next = parts;
    if (dim > 0)
        *next++ = onnx_int_list(graph, shape.dims, dim);
    *next++ = count_rows(graph);
    if (dim + 1 < shape.rank)
        *next = onnx_int_list(graph, &shape.dims[dim + 1], shape.rank - dim - 1);
    const char *sizes = onnx_add_node(graph, "Concat", parts);
    onnx_set_int(graph, "axis", 0);
    return sizes;
}

const char *onnx_reshape(OnnxGraph *graph, const char *x, Shape shape)
{
    enum { SAME_SIZE = 0 };
    for (int k = 0; k < shape.rank; k++)
        if (shape.dims[k] == ONNX_ROWS)
            shape.dims[k] = SAME_SIZE;
    return onnx_apply(graph, "Reshape", x, onnx_ints(graph, shape));
}

const char *onnx_transpose(OnnxGraph *graph, const char *x, Shape order)
{
    const char *y = onnx_apply(graph, "Transpose", x);
    onnx_set_ints(graph, "perm", order);
    return y;
}

const char *onnx_slice(OnnxGraph *graph, const char *x, int64_t dim, int64_t start, int64_t end)
{
    const char *starts = onnx_ints(graph, SHAPE(start)), *ends = onnx_ints(graph, SHAPE(end));
    return onnx_apply(graph, "Slice", x, starts, ends, onnx_ints(graph, SHAPE(dim)));
}

const char *onnx_gather(OnnxGraph *graph, const char *x, int64_t dim, const char *indices)
{
    const char *y = onnx_apply(graph, "Gather", x, indices);
    onnx_set_int(graph, "axis", dim);
    return y;
}

const char *onnx_convert(OnnxGraph *graph, const char *x, Onnx__Element element)
{
    const char *y = onnx_apply(graph, "Cast", x);
    onnx_set_int(graph, "to", element);
    return y;
}

/* From set 18 on, every reduction takes its axes as an operand. No other operator in use has changed its
 * form. */
void onnx_upgrade_nodes(OnnxGraph *graph)
{
    for (int k = 0; graph->handles_text && k < graph->nodes.count; k++) {
        Onnx__Node *node = graph->nodes.items[k];
        if (strncmp(node->operation, "Reduce", strlen("Reduce")) != 0 || !node->n_attributes ||
            strcmp(node->attributes[0]->name, "axes") != 0)
            continue;
        const Onnx__Attribute *axes = *node->attributes++;
        node->n_attributes--;
        const char *operands[] = {node->inputs[0],
                                  onnx_int_list(graph, axes->integers, (int64_t)axes->n_integers)};
        node->inputs = copy_texts(graph->arena, (StringVec){operands, 2, 2});
        node->n_inputs = 2;
    }
}

Onnx__Element onnx_element(ElementType type)
{
    return type == TYPE_I32 ? ONNX__ELEMENT__INT64 : ONNX__ELEMENT__FLOAT;
}

Onnx__Port *onnx_port(Arena *arena, const char *name, Onnx__Element element, Shape sample)
{
    struct Parts {
        Onnx__Port port;
        Onnx__Type type;
        Onnx__TensorType tensor;
        Onnx__Shape shape;
        Onnx__Dimension dims[MAX_RANK], *list[MAX_RANK];
    } *parts = arena_new(arena, struct Parts, 1);
    *parts = (struct Parts){ONNX__PORT__INIT, ONNX__TYPE__INIT, ONNX__TENSOR_TYPE__INIT,
                            .shape = ONNX__SHAPE__INIT};
    for (int k = 0; k <= sample.rank; k++) {
        Onnx__Dimension *dim = parts->list[k] = &parts->dims[k];
        onnx__dimension__init(dim);
        dim->symbol = k ? NULL : arena_string(arena, "batch");
        dim->has_size = k > 0;
        dim->size = k ? sample.dims[k - 1] : 0;
    }
    parts->shape.n_dims = (size_t)sample.rank + 1;
    parts->shape.dims = parts->list;
    parts->tensor.element = element;
    parts->tensor.shape = &parts->shape;
    parts->type.tensor = &parts->tensor;
    parts->port.type = &parts->type;
    parts->port.name = arena_string(arena, name);
    return &parts->port;
}
