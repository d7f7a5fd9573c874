#include "devices/cpu_fallback.h"

#include <stdlib.h>

#include "devices/program.h"

struct CpuFallback {
    Arena arena;
    Context *cpu;
    Block block; /* the node alone, with its own copies of its values */
    Program program;
    Memory *memory;
    Region *regions;
};

static bool allocate_buffers(CpuFallback *fallback, Error *error)
{
    const Program *program = &fallback->program;
    Region *regions = arena_new(&fallback->arena, Region, program->buffers.count);
    fallback->regions = regions;
    size_t size = 0;
    for (BufferId id = 0; id < program->buffers.count; id++) {
        regions[id].offset = size;
        size += (size_t)round_up((int64_t)program->buffers.items[id].bytes, BUFFER_ALIGNMENT);
    }
    fallback->memory = cpu_backend.allocate(fallback->cpu, size, error);
    for (BufferId id = 0; id < program->buffers.count; id++) {
        size_t offset = 0;
        BufferId root = program_root(program, id, &offset);
        regions[id] = (Region){fallback->memory, regions[root].offset + offset};
    }
    return fallback->memory != NULL;
}

static bool bind_kernels(const CpuFallback *fallback, Error *error)
{
    vec_each (const Kernel, kernel, fallback->program.kernels)
        if (!cpu_backend.bind(fallback->cpu, kernel, fallback->regions, error))
            return false;
    return true;
}

CpuFallback *cpu_fallback_make(Context *cpu, const Block *block, const Node *node, Error *error)
{
    CpuFallback *fallback = allocate(1, sizeof *fallback);
    fallback->cpu = cpu;
    fallback->block.arena = &fallback->arena;
    Node own = node_copied_to(&fallback->block, block, node);
    own.place = 0;
    vec_each (Value, value, fallback->block.values)
        value->place = 0;
    block_add_node(&fallback->block, own);
    fallback->program = program_make(&fallback->arena, &fallback->block, 0, NULL);
    vec_each (Buffer, buffer, fallback->program.buffers)
        buffer->must_be_plain = true;
    if (cpu_backend.compile(cpu, &fallback->program, error) && allocate_buffers(fallback, error) &&
        bind_kernels(fallback, error))
        return fallback;
    cpu_fallback_free(fallback);
    return NULL;
}

void cpu_fallback_free(CpuFallback *fallback)
{
    if (fallback->memory)
        cpu_backend.release(fallback->cpu, fallback->memory);
    arena_free(&fallback->arena);
    free(fallback);
}

HostBytes cpu_fallback_operand(const CpuFallback *fallback, bool is_output, int index)
{
    const Node *node = fallback->block.nodes.items;
    ValueId id = (is_output ? node->out : node->in).items[index];
    return (HostBytes){cpu_backend.host_address(fallback->regions[id]),
                       value_bytes(&fallback->block.values.items[id])};
}

bool cpu_fallback_run(const CpuFallback *fallback, Error *error)
{
    vec_each (const Kernel, kernel, fallback->program.kernels)
        if (!cpu_backend.launch(fallback->cpu, kernel, fallback->regions, error))
            return false;
    return true;
}
