/* protobuf-c packs the whole model into a ProtobufCBuffer, and hands that each `bytes` field by its pointer,
 * unread. A weight's field points to a placeholder, for which the buffer streams the weight's elements. */
#include "formats/onnx/file.h"

#include "base/file.h"

_Static_assert(PROTOBUF_C_VERSION_NUMBER >= 1004000, "older versions copy nested messages, placeholders too");

enum { LARGEST_MESSAGE = INT32_MAX, CHUNK_ELEMENTS = 1 << 18 };

static uint8_t weight_placeholder;

typedef struct {
    ProtobufCBuffer base;
    AtomicFile *file;
    Text pending;                  /* the small appends since the last weight */
    const OnnxWeight *next_weight; /* they are packed in order */
    float *chunk;                  /* [CHUNK_ELEMENTS] */
    bool ok;                       /* after a failure, nothing more is written */
    Error *error;
} OnnxWriter;

static size_t bytes_of(const OnnxWeight *weight)
{
    return (size_t)shape_elements(weight->stored->shape) * sizeof(float);
}

static Onnx__Tensor *weight_message(Arena *arena, const OnnxWeight *weight)
{
    Onnx__Tensor *tensor = onnx_tensor(arena, weight->name, ONNX__ELEMENT__FLOAT, weight->stored->shape);
    tensor->has_bytes = true;
    tensor->bytes = (ProtobufCBinaryData){bytes_of(weight), &weight_placeholder};
    return tensor;
}

static Onnx__Property *property_of(Arena *arena, const char *key, const Json *value)
{
    Onnx__Property *property = arena_new(arena, Onnx__Property, 1);
    onnx__property__init(property);
    Text text = {0};
    json_write(&text, value, JSON_EXACT_DIGITS);
    property->key = arena_string(arena, key);
    property->value = arena_string(arena, json_as_text(value) ? json_as_text(value) : text_string(&text));
    text_free(&text);
    return property;
}

static Onnx__OperatorSet *operator_set(Arena *arena, const char *domain, int version)
{
    Onnx__OperatorSet *operators = arena_new(arena, Onnx__OperatorSet, 1);
    onnx__operator_set__init(operators);
    operators->domain = arena_string(arena, domain);
    operators->version = version;
    return operators;
}

static Onnx__Model model_message(Arena *arena, Onnx__Graph *graph, int version, const Json *metadata)
{
    VEC(Onnx__Property *) properties = {0};
    for (const char *key = json_next_key(metadata, NULL); key; key = json_next_key(metadata, key))
        vec_push(arena, &properties, property_of(arena, key, json_member(metadata, key)));
    VEC(Onnx__OperatorSet *) sets = {0};
    vec_push(arena, &sets, operator_set(arena, "", version));
    for (size_t k = 0; k < graph->n_nodes && sets.count == 1; k++)
        if (graph->nodes[k]->domain)
            vec_push(arena, &sets, operator_set(arena, ONNX_ML_DOMAIN, ONNX_ML_OPERATOR_SET));
    Onnx__Model model = ONNX__MODEL__INIT;
    model.ir_version = ONNX_IR_VERSION;
    model.producer = arena_string(arena, "dfrun");
    model.graph = graph;
    model.n_operator_sets = (size_t)sets.count;
    model.operator_sets = sets.items;
    model.n_metadata = (size_t)properties.count;
    model.metadata = properties.items;
    return model;
}

static Onnx__Graph graph_message(const OnnxGraph *graph, const char *name, OnnxWeightVec weights)
{
    VEC(Onnx__Tensor *) initializers = {0};
    vec_each (Onnx__Tensor *, constant, graph->constants)
        vec_push(graph->arena, &initializers, *constant);
    vec_each (const OnnxWeight, weight, weights)
        vec_push(graph->arena, &initializers, weight_message(graph->arena, weight));
    Onnx__Graph message = ONNX__GRAPH__INIT;
    message.name = arena_string(graph->arena, *name ? name : "model");
    message.n_nodes = (size_t)graph->nodes.count;
    message.nodes = graph->nodes.items;
    message.n_initializers = (size_t)initializers.count;
    message.initializers = initializers.items;
    message.n_inputs = (size_t)graph->inputs.count;
    message.inputs = graph->inputs.items;
    message.n_outputs = (size_t)graph->outputs.count;
    message.outputs = graph->outputs.items;
    return message;
}

static void write_bytes(OnnxWriter *writer, const void *bytes, size_t size)
{
    if (writer->ok)
        writer->ok = atomic_write(writer->file, bytes, size, writer->error);
}

static void write_pending(OnnxWriter *writer)
{
    write_bytes(writer, writer->pending.bytes, writer->pending.size);
    text_free(&writer->pending);
}

static void write_weight(OnnxWriter *writer, const OnnxWeight *weight)
{
    int64_t elements = shape_elements(weight->stored->shape);
    for (int64_t first = 0; writer->ok && first < elements; first += CHUNK_ELEMENTS) {
        int64_t count = min_i64(elements - first, CHUNK_ELEMENTS);
        stored_read_piece(weight->stored, (Piece){.offset = first, .count = count}, false, writer->chunk);
        write_bytes(writer, writer->chunk, (size_t)count * sizeof *writer->chunk);
    }
}

static void append_packed(ProtobufCBuffer *buffer, size_t size, const uint8_t *bytes)
{
    OnnxWriter *writer = (OnnxWriter *)buffer;
    if (bytes == &weight_placeholder) {
        write_pending(writer);
        write_weight(writer, writer->next_weight++);
    } else {
        text_append(&writer->pending, bytes, size);
    }
}

static bool write_model(Arena *arena, const char *path, const Onnx__Model *model, OnnxWeightVec weights,
                        const Weights *source, Error *error)
{
    AtomicFile *file = atomic_open(path, error);
    if (!file)
        return false;
    OnnxWriter writer = {.base = {append_packed},
                         .file = file,
                         .next_weight = weights.items,
                         .chunk = arena_new(arena, float, CHUNK_ELEMENTS),
                         .ok = true,
                         .error = error};
    onnx__model__pack_to_buffer(model, &writer.base);
    write_pending(&writer);
    if (writer.ok && weights_check_unchanged(source, error))
        return atomic_commit(file, error);
    atomic_abandon(file);
    return false;
}

bool onnx_check_size(const char *path, double bytes, Error *error)
{
    return bytes <= LARGEST_MESSAGE ||
           fail(error, STATUS_USAGE,
                "%s would take %s, past ONNX's limit of 2 GiB for one file; make the net smaller, or export "
                "a part of it with --output",
                path, format_bytes(bytes).text);
}

bool onnx_write_file(const char *path, const OnnxGraph *graph, const char *name, OnnxWeightVec weights,
                     const Weights *source, const Json *metadata, size_t *size, Error *error)
{
    Onnx__Graph message = graph_message(graph, name, weights);
    Onnx__Model model = model_message(graph->arena, &message, onnx_operator_set(graph), metadata);
    *size = onnx__model__get_packed_size(&model);
    return onnx_check_size(path, (double)*size, error) &&
           write_model(graph->arena, path, &model, weights, source, error);
}
