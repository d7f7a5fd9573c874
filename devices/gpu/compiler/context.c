#include "devices/gpu/compiler/context.h"

#include "base/machine.h"
#include "devices/gpu/compiler/sources.h"

/* A net has a few dozen kernels, and each compiler takes memory. */
enum { MOST_BUILDERS = 8 };

static void build_kernel(void *context)
{
    KernelBuild *build = context;
    Text whole = {0};
    append_with_includes(&whole, build->source.text);
    KernelSource source = {build->source.entry, text_string(&whole), build->source.may_contract};
    build->kernel = build->gpu->driver->build(build->gpu->device, &source, &build->reason);
    text_free(&whole);
}

/* NULL if no thread can start, and then the caller builds. */
static Pool *start_builders(void)
{
    Arena arena = {0};
    int threads = (int)min_i64(machine_cores(&arena).usable, MOST_BUILDERS);
    arena_free(&arena);
    return pool_start("compile", threads, &(Error){0});
}

const KernelBuild *gpu_start_build(Gpu *gpu, KernelSource source)
{
    int known = map_get(&gpu->kernel_of_source, source.text);
    if (known != NONE)
        return gpu->kernels.items[known];
    source.entry = arena_string(&gpu->arena, source.entry);
    source.text = arena_string(&gpu->arena, source.text);
    KernelBuild *build = arena_new(&gpu->arena, KernelBuild, 1);
    *build = (KernelBuild){{build_kernel, build}, gpu, source};
    map_put(&gpu->arena, &gpu->kernel_of_source, source.text, gpu->kernels.count);
    vec_push(&gpu->arena, &gpu->kernels, build);
    if (!gpu->builders && gpu->driver->builds_in_parallel)
        gpu->builders = start_builders();
    if (gpu->builders)
        pool_submit(gpu->builders, &build->job);
    else
        build_kernel(build);
    return build;
}

void gpu_await_builds(Gpu *gpu)
{
    pool_stop(gpu->builders);
    gpu->builders = NULL;
}

DfrunMemory *gpu_constants(Gpu *gpu, const void *bytes, size_t size, Error *error)
{
    DfrunError reason;
    DfrunMemory *memory = gpu->driver->allocate(gpu->device, size, &reason);
    if (!check_plugin(memory, &reason, error))
        return NULL;
    vec_push(&gpu->arena, &gpu->constants, memory);
    bool ok = CALL_DRIVER(gpu, write, error, KERNEL_QUEUE, (DfrunRegion){memory, 0}, bytes, size) &&
              CALL_DRIVER(gpu, finish, error, KERNEL_QUEUE);
    return ok ? memory : NULL;
}

void gpu_release_code(Gpu *gpu)
{
    gpu->driver->finish(gpu->device, KERNEL_QUEUE, &(DfrunError){""});
    vec_each (const LibraryPlan, planned, gpu->plans)
        planned->library->release(gpu->device, planned->plan);
    vec_each (KernelBuild *, build, gpu->kernels)
        if ((*build)->kernel)
            gpu->driver->release_kernel(gpu->device, (*build)->kernel);
    vec_each (DfrunMemory *, memory, gpu->constants)
        gpu->driver->release(gpu->device, *memory);
}
