#include "devices/cpu_fallback.h"

#include <stdlib.h>

#include "devices/program.h"

struct StandIn {
    Arena arena;
    Context *cpu;
    Block block; /* the node alone, with its own copies of its values */
    Program program;
    Memory *memory;
    Region *regions;
};

static IntVec adopt_values(StandIn *stand_in, const Block *block, IntVec ids, IntVec *adopted)
{
    IntVec own = {0};
    vec_each (const int, id, ids) {
        if (ints_find(*adopted, *id) == NONE) {
            const Value *original = &block->values.items[*id];
            Value value = value_make(original->name, original->type, original->kind, original->shape);
            value.place = 0;
            block_add_value(&stand_in->block, value);
            vec_push(&stand_in->arena, adopted, *id);
        }
        vec_push(&stand_in->arena, &own, ints_find(*adopted, *id));
    }
    return own;
}

static bool give_memory(StandIn *stand_in, Error *error)
{
    const Program *program = &stand_in->program;
    Region *regions = stand_in->regions = arena_new(&stand_in->arena, Region, program->buffers.count);
    size_t size = 0;
    for (BufferId id = 0; id < program->buffers.count; id++) {
        regions[id].offset = size;
        size += (size_t)round_up((int64_t)program->buffers.items[id].bytes, BUFFER_ALIGNMENT);
    }
    stand_in->memory = cpu_backend.allocate(stand_in->cpu, size, error);
    for (BufferId id = 0; id < program->buffers.count; id++) {
        size_t offset = 0;
        BufferId root = program_root(program, id, &offset);
        regions[id] = (Region){stand_in->memory, regions[root].offset + offset};
    }
    return stand_in->memory != NULL;
}

StandIn *stand_in_make(Context *cpu, const Block *block, const Node *node, Error *error)
{
    StandIn *stand_in = allocate(1, sizeof *stand_in);
    stand_in->cpu = cpu;
    stand_in->block.arena = &stand_in->arena;
    IntVec adopted = {0};
    Node own = *node;
    own.place = 0;
    own.in = adopt_values(stand_in, block, node->in, &adopted);
    own.out = adopt_values(stand_in, block, node->out, &adopted);
    block_add_node(&stand_in->block, own);
    stand_in->program = program_make(&stand_in->arena, &stand_in->block, 0, NULL);
    vec_each (Buffer, buffer, stand_in->program.buffers)
        buffer->must_be_plain = true;
    if (cpu_backend.compile(cpu, &stand_in->program, error) && give_memory(stand_in, error))
        return stand_in;
    stand_in_free(stand_in);
    return NULL;
}

void stand_in_free(StandIn *stand_in)
{
    if (stand_in->memory)
        cpu_backend.release(stand_in->cpu, stand_in->memory);
    arena_free(&stand_in->arena);
    free(stand_in);
}

HostBytes stand_in_operand(const StandIn *stand_in, bool is_output, int index)
{
    const Node *node = stand_in->block.nodes.items;
    ValueId id = (is_output ? node->out : node->in).items[index];
    return (HostBytes){cpu_backend.host_address(stand_in->regions[id]),
                       value_bytes(&stand_in->block.values.items[id])};
}

bool stand_in_run(const StandIn *stand_in, Error *error)
{
    vec_each (const Kernel, kernel, stand_in->program.kernels)
        if (!cpu_backend.launch(stand_in->cpu, kernel, stand_in->regions, error))
            return false;
    return true;
}
