#include "formats/onnx/export.h"

#include "formats/onnx/file.h"
#include "formats/onnx/operators.h"

typedef struct {
    const OnnxExport *export;
    const Block *block;
    OnnxGraph graph;
    const bool *is_needed; /* by value */
    const char **names;    /* by value; NULL until it has one */
    OnnxWeightVec weights;
} Exporter;

static bool is_computed(const Node *node, const bool *is_needed)
{
    return node->out.count && is_needed[node->out.items[0]];
}

static const bool *find_needed(Arena *arena, const OnnxExport *export)
{
    const Block *block = &export->net->block;
    bool *is_needed = arena_new(arena, bool, block->values.count), reads_input = false;
    for (int k = 0; k < export->output_count; k++)
        is_needed[export->outputs[k].value] = true;
    for (NodeId id = block->nodes.count - 1; id >= 0; id--) {
        if (!is_computed(&block->nodes.items[id], is_needed))
            continue;
        reads_input |= id < export->net->input_count;
        vec_each (const int, input, block->nodes.items[id].in)
            is_needed[*input] = true;
    }
    /* Even an output of parameters alone needs an input, to say how many samples there are. */
    if (!reads_input)
        is_needed[block->nodes.items[0].out.items[0]] = true;
    return is_needed;
}

static bool check_needed(const Net *net, const bool *is_needed, const char *path, Error *error)
{
    for (NodeId id = net->input_count; id < net->block.nodes.count; id++) {
        const Node *node = &net->block.nodes.items[id];
        if (is_computed(node, is_needed) && !onnx_can_translate(node->op))
            return fail_at(error, net->layers.items[id].span,
                           "%s has no form in ONNX; export a node before it with --output", node->op->name);
    }
    double bytes = 0;
    vec_each (const StateTensor, tensor, net->state)
        bytes += is_needed[tensor->value] ? (double)value_bytes(&net->block.values.items[tensor->value]) : 0;
    return onnx_check_size(path, bytes, error);
}

bool onnx_check_export(const OnnxExport *export, const char *path, Error *error)
{
    Arena scratch = {0};
    bool ok = check_needed(export->net, find_needed(&scratch, export), path, error);
    arena_free(&scratch);
    return ok;
}

/* Skipped where it would change nothing. Several numbers go along a sample's first dimension. */
static const char *apply_per_channel(OnnxGraph *graph, const char *operation, const char *x,
                                     NumberVec numbers, int rank, double neutral)
{
    Shape shape = {.rank = numbers.count > 1 ? rank : 0};
    for (int k = 0; k < shape.rank; k++)
        shape.dims[k] = k ? 1 : numbers.count;
    vec_each (const double, number, numbers)
        if (*number != neutral)
            return onnx_apply(graph, operation, x, onnx_floats(graph, shape, numbers.items));
    return x;
}

static const char *normalise(OnnxGraph *graph, const InputSpec *input, const char *x)
{
    if (input->fills.count) {
        const char *fills =
            onnx_floats(graph, input->fills.count > 1 ? input->shape : (Shape){0}, input->fills.items);
        x = onnx_apply(graph, "Where", onnx_apply(graph, "IsNaN", x), fills, x);
    }
    if (input->log1p)
        x = onnx_apply(graph, "Log", onnx_apply(graph, "Add", x, onnx_float(graph, 1)));
    if (input->scale != 1)
        x = onnx_apply(graph, "Mul", x, onnx_float(graph, input->scale));
    x = apply_per_channel(graph, "Sub", x, input->mean, input->shape.rank, 0);
    return apply_per_channel(graph, "Div", x, input->std, input->shape.rank, 1);
}

static ValueId input_value(const Exporter *exporter, int input)
{
    return exporter->block->nodes.items[input].out.items[0];
}

/* Inputs, then outputs, have the first claim on their names: those are what a server's clients see. */
static void add_ports(Exporter *exporter)
{
    const OnnxExport *export = exporter->export;
    OnnxGraph *graph = &exporter->graph;
    for (int k = 0; k < export->net->input_count; k++) {
        const InputSpec *input = &export->data->inputs.items[k];
        if (exporter->is_needed[input_value(exporter, k)])
            vec_push(
                graph->arena, &graph->inputs,
                onnx_port(graph->arena, onnx_new_name(graph, input->name), input_type(input), input->shape));
    }
    for (int k = 0; k < export->output_count; k++) {
        NamedValue output = export->outputs[k];
        const Value *value = &exporter->block->values.items[output.value];
        const char *name = exporter->names[output.value] = onnx_new_name(graph, output.name);
        vec_push(graph->arena, &graph->outputs,
                 onnx_port(graph->arena, name, value->type, shape_of_sample(value->shape)));
    }
}

static void add_inputs(Exporter *exporter)
{
    OnnxGraph *graph = &exporter->graph;
    for (int k = 0; k < exporter->export->net->input_count; k++) {
        const InputSpec *input = &exporter->export->data->inputs.items[k];
        const char **name = &exporter->names[input_value(exporter, k)];
        if (!exporter->is_needed[input_value(exporter, k)])
            continue;
        graph->scope = input->name;
        const char *fed = input->classes ? input->name : normalise(graph, input, input->name);
        if (*name) {
            onnx_apply(graph, "Identity", fed);
            onnx_name_result(graph, *name);
        } else {
            *name = fed;
        }
    }
}

static void add_weights(Exporter *exporter)
{
    StateVec state = exporter->export->net->state;
    for (int k = 0; k < state.count; k++) {
        ValueId value = state.items[k].value;
        if (!exporter->is_needed[value])
            continue;
        exporter->names[value] = onnx_new_name(&exporter->graph, state.items[k].name);
        vec_push(exporter->graph.arena, &exporter->weights,
                 (OnnxWeight){exporter->names[value], weights_stored(exporter->export->weights, k)});
    }
}

static void add_layer(Exporter *exporter, const Node *node)
{
    OnnxGraph *graph = &exporter->graph;
    const char **in = arena_new(graph->arena, const char *, node->in.count + 1);
    for (int k = 0; k < node->in.count; k++)
        in[k] = exporter->names[node->in.items[k]];
    graph->scope = node->name;
    onnx_translate(&(Translation){graph, exporter->block, node, in});
    const char **name = &exporter->names[node->out.items[0]];
    if (!*name)
        *name = onnx_new_name(graph, node->name);
    onnx_name_result(graph, *name);
}

static Json *describe_ports(PortVec ports)
{
    Json *all = json_new_object();
    for (int k = 0; k < ports.count; k++) {
        const Onnx__TensorType *tensor = ports.items[k]->type->tensor;
        Json *port = json_put(all, ports.items[k]->name, json_new_object());
        json_put(port, "type", json_new_text(tensor->element == ONNX__ELEMENT__INT64 ? "int64" : "float32"));
        Json *shape = json_put(port, "shape", json_new_array());
        for (size_t d = 0; d < tensor->shape->n_dims; d++) {
            const Onnx__Dimension *dim = tensor->shape->dims[d];
            json_push(shape, dim->symbol ? json_new_text(dim->symbol) : json_new_int(dim->size));
        }
    }
    return all;
}

static Json *describe_file(const OnnxGraph *graph, const char *path, size_t size)
{
    Json *file = json_new_object();
    json_put(file, "file", json_new_text(path));
    json_put(file, "bytes", json_new_int((int64_t)size));
    json_put(file, "operator_set", json_new_int(ONNX_OPERATOR_SET));
    json_put(file, "inputs", describe_ports(graph->inputs));
    json_put(file, "outputs", describe_ports(graph->outputs));
    return file;
}

Json *onnx_export(const OnnxExport *export, const char *path, Error *error)
{
    if (!onnx_check_export(export, path, error))
        return NULL;
    Arena arena = {0};
    const Block *block = &export->net->block;
    Exporter exporter = {export,
                         block,
                         {.arena = &arena},
                         find_needed(&arena, export),
                         .names = arena_new(&arena, const char *, block->values.count)};
    add_ports(&exporter);
    add_weights(&exporter);
    add_inputs(&exporter);
    for (NodeId id = export->net->input_count; id < block->nodes.count; id++)
        if (is_computed(&block->nodes.items[id], exporter.is_needed))
            add_layer(&exporter, &block->nodes.items[id]);
    size_t size;
    bool ok = onnx_write_file(path, &exporter.graph, export->name, exporter.weights, export->weights,
                              export->metadata, &size, error);
    Json *file = ok ? describe_file(&exporter.graph, path, size) : NULL;
    arena_free(&arena);
    return file;
}
