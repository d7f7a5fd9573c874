#include "devices/gpu/unpack.h"

#include "devices/gpu/compiler/compiler.h"
#include "devices/gpu/kernels/unpack.h"

static Tensor whole_buffer(BufferId buffer, ElementType type, Shape shape)
{
    return (Tensor){true, buffer, .alignment = BUFFER_ALIGNMENT, type, .shape = shape};
}

bool gpu_compile_unpack(Gpu *gpu, Program *program, PackedInput input, Kernel *kernel, Error *error)
{
    Arena arena = {0};
    GpuCompiler compiler = {gpu, program, &arena, .error = error};
    const Node *node = &program->block->nodes.items[input.node];
    GpuLowering lowering = begin_kernel(&compiler, node);
    int64_t count = shape_elements(node_output(program->block, node, 0)->shape);
    Tensor floats = whole_buffer(node->out.items[0], TYPE_F32, SHAPE(count));
    Tensor bytes = whole_buffer(input.bytes, TYPE_I32, SHAPE(count / 4));
    Tensor table =
        upload_constants(&lowering, input.values, (size_t)input.channels * UNPACK_VALUES * sizeof(float));
    int width = input.channel_size % UNPACK_BYTES ? 1 : UNPACK_BYTES;
    UnpackJob job = {count / width, input.channels, input.channel_size / width};
    specialise(&lowering, "VECTOR", width > 1 ? 4 : 1);
    LAUNCH(&lowering, unpack, groups_for(job.count), job, floats, bytes, table);
    *kernel = lowering.kernel;
    kernel->name = node->op->name;
    kernel->method = "bytes";
    vec_push(program->arena, &kernel->reads, bytes.buffer);
    vec_push(program->arena, &kernel->writes, floats.buffer);
    bool ok = finish_launches(&compiler);
    arena_free(&arena);
    return ok;
}
