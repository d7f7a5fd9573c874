/* A message's fields may come in any order, and a nested one is only a key, a size and bytes. So each message
 * that holds weights is packed without them, and they follow it. */
#include "formats/onnx/file.h"

#include <stdlib.h>

#include "base/file.h"

enum { LARGEST_MESSAGE = INT32_MAX, PIECE_ELEMENTS = 1 << 18, SIZED_FIELD = 2 };

static void append_varint(Text *bytes, uint64_t number)
{
    do {
        uint8_t byte = (number & 0x7F) | (number > 0x7F ? 0x80 : 0);
        text_append(bytes, &byte, 1);
    } while (number >>= 7);
}

static void open_field(Text *bytes, const ProtobufCMessageDescriptor *message, const char *field, size_t size)
{
    append_varint(bytes,
                  protobuf_c_message_descriptor_get_field_by_name(message, field)->id << 3 | SIZED_FIELD);
    append_varint(bytes, size);
}

static void append_message(Arena *arena, Text *bytes, const ProtobufCMessage *message)
{
    uint8_t *packed = arena_new(arena, uint8_t, protobuf_c_message_get_packed_size(message));
    text_append(bytes, packed, protobuf_c_message_pack(message, packed));
}

static size_t bytes_of(const OnnxWeight *weight)
{
    return (size_t)shape_elements(weight->stored->shape) * sizeof(float);
}

/* All that comes before the weight's elements. */
static Text weight_heading(Arena *arena, const OnnxWeight *weight)
{
    Text tensor = {0}, heading = {0};
    append_message(arena, &tensor,
                   &onnx_tensor(arena, weight->name, ONNX__ELEMENT__FLOAT, weight->stored->shape)->base);
    open_field(&tensor, &onnx__tensor__descriptor, "bytes", bytes_of(weight));
    open_field(&heading, &onnx__graph__descriptor, "initializers", tensor.size + bytes_of(weight));
    text_append(&heading, tensor.bytes, tensor.size);
    text_free(&tensor);
    return heading;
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

static void append_model(Arena *arena, Text *bytes, const Json *metadata)
{
    VEC(Onnx__Property *) properties = {0};
    for (const char *key = json_next_key(metadata, NULL); key; key = json_next_key(metadata, key))
        vec_push(arena, &properties, property_of(arena, key, json_member(metadata, key)));
    Onnx__OperatorSet operators = ONNX__OPERATOR_SET__INIT;
    operators.domain = arena_string(arena, "");
    operators.version = ONNX_OPERATOR_SET;
    Onnx__Model model = ONNX__MODEL__INIT;
    model.ir_version = ONNX_IR_VERSION;
    model.producer = arena_string(arena, "dfrun");
    model.operator_set = &operators;
    model.n_metadata = (size_t)properties.count;
    model.metadata = properties.items;
    append_message(arena, bytes, &model.base);
}

static Onnx__Graph graph_message(const OnnxGraph *graph, const char *name)
{
    Onnx__Graph message = ONNX__GRAPH__INIT;
    message.name = arena_string(graph->arena, *name ? name : "model");
    message.n_nodes = (size_t)graph->nodes.count;
    message.nodes = graph->nodes.items;
    message.n_initializers = (size_t)graph->constants.count;
    message.initializers = graph->constants.items;
    message.n_inputs = (size_t)graph->inputs.count;
    message.inputs = graph->inputs.items;
    message.n_outputs = (size_t)graph->outputs.count;
    message.outputs = graph->outputs.items;
    return message;
}

static bool write_weight(Arena *arena, AtomicFile *file, const OnnxWeight *weight, float *piece, Error *error)
{
    Text heading = weight_heading(arena, weight);
    bool ok = atomic_write(file, heading.bytes, heading.size, error);
    text_free(&heading);
    int64_t elements = shape_elements(weight->stored->shape);
    for (int64_t first = 0; ok && first < elements; first += PIECE_ELEMENTS) {
        int64_t count = min_i64(elements - first, PIECE_ELEMENTS);
        stored_read(weight->stored, first, count, piece);
        ok = atomic_write(file, piece, (size_t)count * sizeof *piece, error);
    }
    return ok;
}

static bool write_parts(Arena *arena, const char *path, Text start, OnnxWeightVec weights,
                        const Weights *source, Error *error)
{
    AtomicFile *file = atomic_open(path, error);
    float *piece = arena_new(arena, float, PIECE_ELEMENTS);
    bool ok = file && atomic_write(file, start.bytes, start.size, error);
    for (int k = 0; ok && k < weights.count; k++)
        ok = write_weight(arena, file, &weights.items[k], piece, error);
    if (ok && weights_check_unchanged(source, error))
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
    size_t weight_bytes = 0;
    vec_each (const OnnxWeight, weight, weights) {
        Text heading = weight_heading(graph->arena, weight);
        weight_bytes += heading.size + bytes_of(weight);
        text_free(&heading);
    }
    Onnx__Graph message = graph_message(graph, name);
    Text start = {0};
    append_model(graph->arena, &start, metadata);
    open_field(&start, &onnx__model__descriptor, "graph",
               onnx__graph__get_packed_size(&message) + weight_bytes);
    append_message(graph->arena, &start, &message.base);
    *size = start.size + weight_bytes;
    bool ok = onnx_check_size(path, (double)*size, error) &&
              write_parts(graph->arena, path, start, weights, source, error);
    text_free(&start);
    return ok;
}
