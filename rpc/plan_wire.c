#include "rpc/plan_wire.h"

#include <string.h>

#include "graph/op.h"

static void *take_from_arena(void *arena, size_t size)
{
    return arena_allocate(arena, 1, size);
}

static void leave_in_arena(void *arena, void *memory)
{
    (void)arena, (void)memory;
}

void *unpack_into(Arena *arena, const ProtobufCMessageDescriptor *type, const uint8_t *bytes, size_t size)
{
    return protobuf_c_message_unpack(type, &(ProtobufCAllocator){take_from_arena, leave_in_arena, arena},
                                     size, bytes);
}

static Wire__Value *value_to_wire(Arena *arena, const Value *value)
{
    Wire__Value *message = arena_new(arena, Wire__Value, 1);
    wire__value__init(message);
    message->name = (char *)value->name;
    message->type = value->type;
    message->kind = value->kind;
    message->n_dims = (size_t)value->shape.rank;
    message->dims = (int64_t *)value->shape.dims;
    message->classes = value->classes;
    message->input = value->input;
    message->state = value->state;
    message->place = value->place;
    message->slot = value->slot;
    message->view_of = value->base;
    message->offset = value->offset;
    return message;
}

static bool value_from_wire(const Wire__Value *message, Value *value, Error *error)
{
    if (message->n_dims > MAX_RANK)
        return fail(error, STATUS_DEVICE, "the plan's value '%.100s' has too many dimensions", message->name);
    *value = (Value){message->name,
                     (ElementType)message->type,
                     (ValueKind)message->kind,
                     {.rank = (int)message->n_dims},
                     message->classes,
                     message->input,
                     message->state,
                     message->place,
                     message->slot,
                     message->view_of,
                     message->offset};
    for (size_t k = 0; k < message->n_dims; k++)
        value->shape.dims[k] = message->dims[k];
    return true;
}

static void settings_to_wire(Arena *arena, const Node *node, Wire__Node *message)
{
    VEC(double) numbers = {0};
    message->n_setting_counts = (size_t)node->op->attribute_count;
    message->setting_counts = arena_new(arena, int32_t, node->op->attribute_count);
    for (int k = 0; k < node->op->attribute_count; k++) {
        message->setting_counts[k] = node->settings[k].count;
        for (int n = 0; n < node->settings[k].count; n++)
            vec_push(arena, &numbers, node->settings[k].numbers[n]);
    }
    message->n_setting_numbers = (size_t)numbers.count;
    message->setting_numbers = numbers.items;
}

static const Setting *settings_from_wire(Arena *arena, const Op *op, const Wire__Node *message)
{
    if (message->n_setting_counts != (size_t)op->attribute_count)
        return NULL;
    Setting *settings = arena_new(arena, Setting, op->attribute_count);
    size_t used = 0;
    for (int k = 0; k < op->attribute_count; k++) {
        int count = message->setting_counts[k];
        if (count < 0 || (size_t)count > message->n_setting_numbers - used)
            return NULL;
        settings[k] = (Setting){count, count ? message->setting_numbers + used : NULL};
        used += (size_t)count;
    }
    return used == message->n_setting_numbers ? settings : NULL;
}

static Wire__Node *node_to_wire(Arena *arena, const Node *node)
{
    Wire__Node *message = arena_new(arena, Wire__Node, 1);
    wire__node__init(message);
    message->op = (char *)node->op->name;
    settings_to_wire(arena, node, message);
    message->n_in = (size_t)node->in.count;
    message->in = node->in.items;
    message->n_out = (size_t)node->out.count;
    message->out = node->out.items;
    message->n_after = (size_t)node->after.count;
    message->after = node->after.items;
    message->name = (char *)node->name;
    message->layer = node->layer;
    message->state = node->state;
    message->phase = node->phase;
    message->place = node->place;
    message->first_row = node->first_row;
    message->microbatch = node->microbatch;
    message->bucket = node->bucket;
    message->channel = node->channel;
    message->peer = node->peer;
    return message;
}

/* A control message is smaller than 2^31 bytes, so every count fits an int. */
static IntVec ints_from_wire(int32_t *items, size_t count)
{
    return (IntVec){items, (int)count, (int)count};
}

static bool node_from_wire(Arena *arena, const Wire__Node *message, Node *node, Error *error)
{
    const Op *op = op_find(message->op);
    const Setting *settings = op ? settings_from_wire(arena, op, message) : NULL;
    *node = (Node){op,
                   settings,
                   .in = ints_from_wire(message->in, message->n_in),
                   .out = ints_from_wire(message->out, message->n_out),
                   .name = message->name,
                   .layer = message->layer,
                   .state = message->state,
                   .phase = (Phase)message->phase,
                   .place = message->place,
                   .first_row = message->first_row,
                   .microbatch = message->microbatch,
                   .bucket = message->bucket,
                   .channel = message->channel,
                   .peer = message->peer,
                   .after = ints_from_wire(message->after, message->n_after)};
    return settings ||
           fail(error, STATUS_DEVICE,
                "the plan has an op '%.100s' that this dfrun does not know in that form; install the "
                "same version on every machine",
                message->op);
}

static Wire__Loop *loop_to_wire(Arena *arena, const PlanLoop *loop)
{
    Wire__Loop *message = arena_new(arena, Wire__Loop, 1);
    wire__loop__init(message);
    message->begin = loop->begin;
    message->end = loop->end;
    message->count = loop->count;
    message->microbatches = loop->microbatches;
    message->rows = loop->rows;
    message->first_microbatch = loop->first_microbatch;
    message->is_prelude = loop->is_prelude;
    return message;
}

static bool loops_from_wire(const Wire__Plan *message, Plan *plan, Error *error)
{
    if (message->n_loops > MAX_LOOPS)
        return fail(error, STATUS_DEVICE, "the plan has too many loops");
    for (size_t k = 0; k < message->n_loops; k++) {
        const Wire__Loop *loop = message->loops[k];
        plan->loops[plan->loop_count++] = (PlanLoop){loop->begin,        loop->end,  loop->count,
                                                     loop->microbatches, loop->rows, loop->first_microbatch,
                                                     loop->is_prelude};
    }
    return true;
}

Wire__Plan *plan_to_wire(Arena *arena, const Plan *part)
{
    Wire__Plan *message = arena_new(arena, Wire__Plan, 1);
    wire__plan__init(message);
    message->kind = part->kind;
    message->values = arena_new(arena, Wire__Value *, part->block.values.count);
    message->nodes = arena_new(arena, Wire__Node *, part->block.nodes.count);
    vec_each (const Value, value, part->block.values)
        message->values[message->n_values++] = value_to_wire(arena, value);
    vec_each (const Node, node, part->block.nodes)
        message->nodes[message->n_nodes++] = node_to_wire(arena, node);
    message->loops = arena_new(arena, Wire__Loop *, part->loop_count);
    for (int k = 0; k < part->loop_count; k++)
        message->loops[message->n_loops++] = loop_to_wire(arena, &part->loops[k]);
    return message;
}

Plan *plan_from_wire(Arena *arena, const Wire__Plan *message, PlaceVec places, int ranks, Error *error)
{
    Plan *plan = arena_new(arena, Plan, 1);
    *plan = (Plan){(PlanKind)message->kind, STAGE_FINAL, {.arena = arena}, places, .ranks = ranks};
    for (size_t k = 0; k < message->n_values; k++) {
        Value value;
        if (!value_from_wire(message->values[k], &value, error))
            return NULL;
        vec_push(arena, &plan->block.values, value);
    }
    for (size_t k = 0; k < message->n_nodes; k++) {
        Node node;
        if (!node_from_wire(arena, message->nodes[k], &node, error))
            return NULL;
        vec_push(arena, &plan->block.nodes, node);
    }
    return loops_from_wire(message, plan, error) ? plan : NULL;
}
