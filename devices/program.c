#include "devices/program.h"

#include <stdlib.h>

#include "graph/op.h"

static Buffer buffer_for(const Value *value, StateLayout *slots)
{
    bool is_view = value->base != NONE;
    return (Buffer){
        .bytes = value_bytes(value),
        .base = value->base,
        .offset = (size_t)value->offset * type_size(value->type),
        .state = value->slot != NONE && !is_view ? &slots[value->slot] : NULL,
    };
}

/* Returns whether any of the operands is on the place. */
static bool mark_operands(Program *program, const Node *node, IntVec operands, PlaceId place)
{
    bool is_here = false;
    vec_each (const int, id, operands) {
        const Value *value = &program->block->values.items[*id];
        if (value->place != place)
            continue;
        is_here = true;
        if (node->op->role == ROLE_ENGINE || value->base != NONE) {
            program->buffers.items[*id].must_be_plain = true;
            program->buffers.items[value_root(program->block, *id)].must_be_plain = true;
        }
    }
    return is_here;
}

Program program_make(Arena *arena, const Block *block, PlaceId place, StateLayout *slots)
{
    Program program = {.arena = arena, .block = block};
    program.buffers.items = arena_new(arena, Buffer, block->values.count);
    program.buffers.count = program.buffers.capacity = block->values.count;
    for (ValueId id = 0; id < block->values.count; id++)
        program.buffers.items[id] = buffer_for(&block->values.items[id], slots);
    for (NodeId id = 0; id < block->nodes.count; id++) {
        const Node *node = &block->nodes.items[id];
        bool reads_here = mark_operands(&program, node, node->in, place);
        bool writes_here = mark_operands(&program, node, node->out, place);
        if (reads_here || writes_here)
            vec_push(arena, &program.nodes, id);
    }
    vec_each (const Buffer, buffer, program.buffers)
        if (buffer->state && buffer->must_be_plain)
            buffer->state->is_settled = true;
    return program;
}

BufferId program_add_buffer(Program *program, size_t bytes)
{
    vec_push(program->arena, &program->buffers, (Buffer){.bytes = bytes, .base = NONE});
    return program->buffers.count - 1;
}

void program_pack(Program *program, BufferId pack, BufferId buffer, size_t alignment)
{
    Buffer *whole = &program->buffers.items[pack], *part = &program->buffers.items[buffer];
    part->base = pack;
    part->offset = (size_t)round_up((int64_t)whole->bytes, (int64_t)alignment);
    whole->bytes = part->offset + part->bytes;
}

BufferId program_root(const Program *program, BufferId buffer, size_t *offset)
{
    for (; program->buffers.items[buffer].base != NONE; buffer = program->buffers.items[buffer].base)
        *offset += program->buffers.items[buffer].offset;
    return buffer;
}

static const Buffer *root_of(const Program *program, BufferId buffer)
{
    size_t offset = 0;
    return &program->buffers.items[program_root(program, buffer, &offset)];
}

bool program_may_overwrite(const Program *program, BufferId written, BufferId read)
{
    const Buffer *old = root_of(program, read), *next = &program->buffers.items[written];
    bool is_whole = old->bytes == program->buffers.items[read].bytes;
    return is_whole && !old->state && !next->state && next->base == NONE && next->bytes == old->bytes;
}

bool program_alias(Program *program, BufferId target, BufferId source)
{
    Buffer *buffer = &program->buffers.items[target];
    if (root_of(program, source)->state || buffer->state || buffer->base != NONE)
        return false;
    buffer->base = source;
    return true;
}

bool program_finds_state_plain(const Program *program, Error *error)
{
    vec_each (const Buffer, buffer, program->buffers)
        if (buffer->state && buffer->must_be_plain && buffer->state->layout != 0)
            return fail(
                error, STATUS_DEVICE,
                "a plan copies or splits state that an earlier plan keeps in the device's own layout");
    return true;
}

const ValueUses *program_uses(Arena *arena, const Program *program)
{
    const Block *block = program->block;
    ValueUses *values = arena_new(arena, ValueUses, block->values.count);
    for (ValueId id = 0; id < block->values.count; id++)
        values[id].writer = NONE;
    vec_each (const int, id, program->nodes) {
        const Node *node = &block->nodes.items[*id];
        vec_each (const int, value, node->in) {
            vec_push(arena, &values[*value].readers, *id);
            vec_push(arena, &values[value_root(block, *value)].accessors, *id);
        }
        vec_each (const int, value, node->out) {
            values[*value].writer = *id;
            vec_push(arena, &values[value_root(block, *value)].writers, *id);
            vec_push(arena, &values[value_root(block, *value)].accessors, *id);
        }
    }
    return values;
}

size_t buffer_bytes(const Buffer *buffer)
{
    return buffer->state ? buffer->state->bytes : buffer->bytes;
}

bool fusion_is_allowed(void)
{
    const char *fuse = getenv("DFRUN_FUSE");
    return !fuse || strcmp(fuse, "0") != 0;
}

bool same_pooling(const Node *a, const Node *b)
{
    static const char *const sizes[] = {"kernel_size", "stride", "padding"};
    for (int k = 0; k < COUNT_OF(sizes); k++)
        for (int axis = 0; axis < 2; axis++)
            if (node_size(a, sizes[k], axis) != node_size(b, sizes[k], axis))
                return false;
    return true;
}
