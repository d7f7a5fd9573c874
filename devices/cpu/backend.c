/* The CPU's table of functions: opening a device, its memory, and launching kernels. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "devices/cpu/compile.h"
#include "devices/cpu/context.h"
#include "devices/program.h"

struct Memory {
    char *bytes;
    void *mapping;
    size_t mapped;
};

/* Narrowest first. */
static const char *const isa_names[] = {"baseline", "avx2", "avx512"};

#if defined(__x86_64__)
/* Older compilers' __builtin_cpu_supports does not know it. */
static bool has_f16c(void)
{
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}
#endif

/* `cap` is an index into isa_names. */
static const Loops *widest_loops(int cap)
{
#if defined(__x86_64__)
    if (cap >= 2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
        return &avx512_loops;
    if (cap >= 1 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c())
        return &avx2_loops;
#endif
    (void)cap;
    return &baseline_loops;
}

static const Loops *choose_loops(Error *error)
{
    const char *cap = getenv("DFRUN_MAX_ISA");
    if (!cap || !*cap)
        return widest_loops(COUNT_OF(isa_names));
    for (int k = 0; k < COUNT_OF(isa_names); k++)
        if (strcmp(cap, isa_names[k]) == 0)
            return widest_loops(k);
    error_set(error, STATUS_USAGE, "DFRUN_MAX_ISA is '%.100s'; set it to baseline, avx2 or avx512", cap);
    return NULL;
}

static const Loops *bf16_loops_for(const Loops *loops)
{
#if defined(__x86_64__)
    if (loops == &avx512_loops && __builtin_cpu_supports("avx512bf16"))
        return &avx512_bf16_loops;
#endif
    (void)loops;
    return NULL;
}

bool cpu_has_bf16(void)
{
    Error ignored;
    return bf16_loops_for(choose_loops(&ignored)) != NULL;
}

static void close_device(Context *context)
{
    if (context->onednn)
        onednn_close(context->onednn);
    arena_free(&context->arena);
    free(context);
}

static Context *open_device(const DeviceOptions *options, Error *error)
{
    const Loops *loops = choose_loops(error);
    if (!loops || !check_headroom(error))
        return NULL;
    Context *context = allocate(1, sizeof *context);
    context->loops = loops;
    context->bf16_loops = options->allows_bf16 ? bf16_loops_for(loops) : NULL;
    context->may_fuse = fusion_is_allowed();
    team_start(&context->team, &context->arena, options);
    context->onednn = onednn_open(&context->arena, loops->lanes, error);
    if (context->onednn)
        return context;
    close_device(context);
    return NULL;
}

enum { HUGE_PAGE = 2 << 20 };

/* Pre-faults the pages, so that no step takes a page fault. */
static void touch_pages(const void *job, Tasks tasks)
{
    const Memory *memory = job;
    int64_t page = sysconf(_SC_PAGESIZE);
    for (int64_t at = tasks.begin; at < tasks.end; at += page)
        ((volatile char *)memory->bytes)[at] = 0;
}

static Memory *allocate_memory(Context *context, size_t bytes, Error *error)
{
    /* Huge pages need whole, aligned ranges; a small block would only waste one. */
    bool is_huge = bytes >= HUGE_PAGE / 2;
    size_t slack = is_huge ? 2 * HUGE_PAGE : BUFFER_ALIGNMENT;
    size_t mapped = bytes > SIZE_MAX / 2 ? bytes : bytes + slack;
    char *mapping = mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) {
        error_set(error, STATUS_DEVICE,
                  "cannot allocate %s of memory (%s); lower batch_size or raise microbatches",
                  format_bytes((double)bytes).text, strerror(errno));
        return NULL;
    }
    Memory *memory = allocate(1, sizeof *memory);
    *memory = (Memory){mapping, mapping, mapped};
    if (is_huge) {
        size_t to_next_huge_page = -(uintptr_t)mapping % HUGE_PAGE;
        memory->bytes += to_next_huge_page;
        (void)madvise(mapping, mapped, MADV_HUGEPAGE);
    }
    ParallelLoop touch = {touch_pages, memory, (int64_t)bytes, HUGE_PAGE,
                          is_huge ? context->team.threads : 1};
    team_run(&context->team, &touch);
    return memory;
}

static void release_memory(Context *context, Memory *memory)
{
    (void)context;
    if (memory)
        munmap(memory->mapping, memory->mapped);
    free(memory);
}

static void *host_address(Region region)
{
    return region.memory->bytes + region.offset;
}

/* Once, since a job that is written at each launch would have to reach every thread's cache again. */
static bool bind_kernel(Context *context, const Kernel *kernel, const Region *regions, Error *error)
{
    (void)context, (void)error;
    const KernelCode *code = kernel->code;
    vec_each (const PointerSlot, pointer, code->pointers) {
        void *address = host_address(regions[pointer->buffer]);
        memcpy(pointer->slot, &address, sizeof address);
    }
    return true;
}

static bool launch(Context *context, const Kernel *kernel, const Region *regions, Error *error)
{
    (void)regions;
    const KernelCode *code = kernel->code;
    if (code->primitive && !onednn_run(context->onednn, code->primitive, code->arguments, error))
        return false;
    vec_each (const ParallelLoop, parallel, code->parallel_loops)
        team_run(&context->team, parallel);
    return true;
}

const Backend cpu_backend = {
    .open = open_device,
    .close = close_device,
    .allocate = allocate_memory,
    .release = release_memory,
    .host_address = host_address,
    .compile = cpu_compile,
    .bind = bind_kernel,
    .launch = launch,
};
