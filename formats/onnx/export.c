#include "formats/onnx/export.h"

#include "formats/onnx/columns.h"
#include "formats/onnx/file.h"
#include "formats/onnx/numbers.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/results.h"
#include "graph/decompose.h"

typedef struct {
    const OnnxExport *export;
    Block block;           /* the net's layers, decomposed where ONNX lacks them; with the net's ValueIds */
    const bool *is_needed; /* by value */
    OnnxGraph graph;
    OnnxValue *values;         /* by value */
    const char **output_names; /* by value; NULL for the others, and for all under `has_columns` */
    const char **input_names;  /* by input; NULL unless it is fed as a tensor */
    OnnxColumns columns;
    OnnxWeightVec weights;
} Exporter;

static bool lacks_translation(const Block *block, const Node *node, const void *context)
{
    (void)block, (void)context;
    return !onnx_can_translate(node);
}

static Block decompose_layers(Arena *arena, const Net *net)
{
    Block block = {.arena = arena};
    vec_each (const Value, value, net->block.values)
        block_add_value(&block, *value);
    Builder builder = builder_make(&block, NULL);
    for (NodeId id = net->input_count; id < net->block.nodes.count; id++)
        if (!op_is_reported(net->block.nodes.items[id].op))
            emit_or_decompose(&builder, net->block.nodes.items[id], lacks_translation, NULL);
    return block;
}

static ValueId input_value(const OnnxExport *export, int input)
{
    return export->net->block.nodes.items[input].out.items[0];
}

static const bool *find_needed(const Block *block, const OnnxExport *export)
{
    bool *is_needed = arena_new(block->arena, bool, block->values.count), reads_input = false;
    for (int k = 0; k < export->output_count; k++)
        is_needed[export->outputs[k].value] = true;
    for (NodeId id = block->nodes.count - 1; id >= 0; id--)
        if (any_flagged(is_needed, block->nodes.items[id].out))
            vec_each (const int, input, block->nodes.items[id].in)
                is_needed[*input] = true;
    for (int k = 0; k < export->net->input_count; k++)
        reads_input |= is_needed[input_value(export, k)];
    /* Even an output of parameters alone needs an input, to say how many samples there are. */
    if (!reads_input)
        is_needed[input_value(export, 0)] = true;
    return is_needed;
}

static Exporter exporter_make(Arena *arena, const OnnxExport *export)
{
    Block block = decompose_layers(arena, export->net);
    return (Exporter){export,
                      block,
                      find_needed(&block, export),
                      {.arena = arena},
                      .values = arena_new(arena, OnnxValue, block.values.count),
                      .output_names = arena_new(arena, const char *, block.values.count),
                      .input_names = arena_new(arena, const char *, export->net->input_count)};
}

static bool check_needed(const Exporter *exporter, const char *path, Error *error)
{
    const Net *net = exporter->export->net;
    vec_each (const Node, node, exporter->block.nodes)
        if (any_flagged(exporter->is_needed, node->out) && !onnx_can_translate(node))
            return fail_at(error, net->layers.items[node->layer].span,
                           "%s has no form in ONNX; export a node before it with --output", node->op->name);
    double bytes = 0;
    vec_each (const StateTensor, tensor, net->state)
        if (exporter->is_needed[tensor->value])
            bytes += (double)value_bytes(&net->block.values.items[tensor->value]);
    return onnx_check_size(path, bytes, error);
}

bool onnx_check_export(const OnnxExport *export, const char *path, Error *error)
{
    Arena scratch = {0};
    Exporter exporter = exporter_make(&scratch, export);
    bool ok = check_needed(&exporter, path, error);
    arena_free(&scratch);
    return ok;
}

/* Columns, other inputs and then outputs have the first claim on their names: those are what a server's
 * clients see. */
static void add_ports(Exporter *exporter)
{
    const OnnxExport *export = exporter->export;
    OnnxGraph *graph = &exporter->graph;
    const InputSpec *inputs = export->data->inputs.items;
    bool *reads_cells = arena_new(graph->arena, bool, export->net->input_count);
    for (int k = 0; k < export->net->input_count; k++)
        reads_cells[k] = export->has_columns && exporter->is_needed[input_value(export, k)] &&
                         onnx_reads_cells(export->data, &inputs[k]);
    exporter->columns = onnx_add_columns(graph, export->data, reads_cells);
    for (int k = 0; k < export->net->input_count; k++) {
        if (!exporter->is_needed[input_value(export, k)] || reads_cells[k])
            continue;
        const char *name = exporter->input_names[k] = onnx_new_name(graph, inputs[k].name);
        vec_push(graph->arena, &graph->inputs,
                 onnx_port(graph->arena, name, onnx_element(input_type(&inputs[k])), inputs[k].shape));
    }
    for (int k = 0; !export->has_columns && k < export->output_count; k++) {
        OnnxOutput output = export->outputs[k];
        const Value *value = &exporter->block.values.items[output.value];
        const char *name = exporter->output_names[output.value] = onnx_new_name(graph, output.name);
        vec_push(graph->arena, &graph->outputs,
                 onnx_port(graph->arena, name, onnx_element(value->type), shape_of_sample(value->shape)));
    }
}

/* Gives an output its name, its type and its whole shape. */
static void finish_output(Exporter *exporter, ValueId id, int kept_nodes)
{
    OnnxGraph *graph = &exporter->graph;
    const Value *value = &exporter->block.values.items[id];
    const char *name = exporter->output_names[id], *dense = onnx_dense(graph, &exporter->values[id], value);
    if (!onnx_rename(graph, kept_nodes, dense, name))
        onnx_rename(graph, kept_nodes, onnx_apply(graph, "Identity", dense), name);
    exporter->values[id] = onnx_value(name, value);
}

static void add_inputs(Exporter *exporter)
{
    OnnxGraph *graph = &exporter->graph;
    for (int k = 0; k < exporter->export->net->input_count; k++) {
        const InputSpec *input = &exporter->export->data->inputs.items[k];
        ValueId id = input_value(exporter->export, k);
        if (!exporter->is_needed[id])
            continue;
        graph->scope = input->name;
        const char *fed = exporter->input_names[k];
        if (!fed)
            fed = onnx_read_columns(&exporter->columns, input);
        else if (!input->classes)
            fed = onnx_normalise(graph, input, fed, ONNX__ELEMENT__FLOAT);
        exporter->values[id] = onnx_value(fed, &exporter->block.values.items[id]);
        if (exporter->output_names[id])
            finish_output(exporter, id, graph->nodes.count);
    }
}

static void add_weights(Exporter *exporter)
{
    StateVec state = exporter->export->net->state;
    for (int k = 0; k < state.count; k++) {
        ValueId id = state.items[k].value;
        if (!exporter->is_needed[id])
            continue;
        const char *name = onnx_new_name(&exporter->graph, state.items[k].name);
        exporter->values[id] = onnx_value(name, &exporter->block.values.items[id]);
        vec_push(exporter->graph.arena, &exporter->weights,
                 (OnnxWeight){name, weights_stored(exporter->export->weights, k)});
    }
}

static bool is_output(const OnnxExport *export, ValueId id)
{
    for (int k = 0; k < export->output_count; k++)
        if (export->outputs[k].value == id)
            return true;
    return false;
}

static void add_node(Exporter *exporter, const Node *node)
{
    OnnxGraph *graph = &exporter->graph;
    int kept_nodes = graph->nodes.count;
    graph->scope = node->name;
    onnx_translate(graph, &exporter->block, node, exporter->values);
    /* Several results may be one tensor, which only an Identity can give a further name. */
    if (node->out.count > 1)
        kept_nodes = graph->nodes.count;
    vec_each (const int, id, node->out) {
        if (exporter->output_names[*id]) {
            finish_output(exporter, *id, kept_nodes);
            kept_nodes = graph->nodes.count;
        } else if (*id < exporter->export->net->block.values.count && !is_output(exporter->export, *id)) {
            const char *name = onnx_new_name(graph, exporter->block.values.items[*id].name);
            if (onnx_rename(graph, kept_nodes, exporter->values[*id].name, name))
                exporter->values[*id].name = name;
        }
    }
}

static void add_results(Exporter *exporter)
{
    OnnxGraph *graph = &exporter->graph;
    for (int k = 0; k < exporter->export->output_count; k++) {
        const OnnxOutput *output = &exporter->export->outputs[k];
        const Value *value = &exporter->block.values.items[output->value];
        graph->scope = output->name;
        onnx_add_results(graph, output, value, onnx_dense(graph, &exporter->values[output->value], value),
                         exporter->columns.is_dropped);
    }
}

static const char *element_name(Onnx__Element element)
{
    switch (element) {
    case ONNX__ELEMENT__INT64: return "int64";
    case ONNX__ELEMENT__DOUBLE: return "float64";
    case ONNX__ELEMENT__STRING: return "string";
    default: return "float32";
    }
}

static Json *describe_ports(PortVec ports)
{
    Json *all = json_new_object();
    for (int k = 0; k < ports.count; k++) {
        const Onnx__TensorType *tensor = ports.items[k]->type->tensor;
        Json *port = json_put(all, ports.items[k]->name, json_new_object());
        json_put(port, "type", json_new_text(element_name(tensor->element)));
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
    json_put(file, "operator_set", json_new_int(onnx_operator_set(graph)));
    json_put(file, "inputs", describe_ports(graph->inputs));
    json_put(file, "outputs", describe_ports(graph->outputs));
    return file;
}

static Json *write_export(Exporter *exporter, const char *path, Error *error)
{
    const OnnxExport *export = exporter->export;
    add_ports(exporter);
    add_weights(exporter);
    add_inputs(exporter);
    vec_each (const Node, node, exporter->block.nodes)
        if (any_flagged(exporter->is_needed, node->out))
            add_node(exporter, node);
    Json *metadata = json_clone(export->metadata);
    if (export->has_columns) {
        add_results(exporter);
        json_put(metadata, "dfrun.columns", onnx_describe_columns(&exporter->columns));
    }
    onnx_upgrade_nodes(&exporter->graph);
    size_t size;
    bool ok = onnx_write_file(path, &exporter->graph, export->name, exporter->weights, export->weights,
                              metadata, &size, error);
    json_free(metadata);
    return ok ? describe_file(&exporter->graph, path, size) : NULL;
}

Json *onnx_export(const OnnxExport *export, const char *path, Error *error)
{
    Arena arena = {0};
    Exporter exporter = exporter_make(&arena, export);
    Json *file = check_needed(&exporter, path, error) ? write_export(&exporter, path, error) : NULL;
    arena_free(&arena);
    return file;
}
