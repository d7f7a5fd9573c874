/* The test double's kernels: the plugin's own CUDA source, compiled for the CPU. A group's threads are
 * coroutines, which yield at each barrier. Groups and threads run from last to first, so that a kernel which
 * relies on the natural order fails. */
#include <math.h>
#include <string.h>
#include <ucontext.h>

#include "tests/cuda/double.h"

GridIndex threadIdx, blockIdx, gridDim;

#include "devices/cuda/module.cu"

#define HOST_KERNEL(name, Job)                                                                               \
    {"kernel_" #name, sizeof(Job), MAX_OPERANDS, [](const void *job, const void *offsets, char *const *at) { \
         kernel_##name(*(const Job *)job, *(const Offsets *)offsets, at[0], at[1], at[2], at[3], at[4],      \
                       at[5], at[6], at[7]);                                                                 \
     }},
static const HostKernel kernels[] = {EVERY_KERNEL(HOST_KERNEL) HOST_KERNEL(tiled_gemm, TileJob)};

const HostKernel *host_kernel(const char *name)
{
    for (const HostKernel &kernel : kernels)
        if (strcmp(kernel.name, name) == 0)
            return &kernel;
    return nullptr;
}

static struct {
    const HostKernel *kernel;
    const void *job, *offsets;
    char *const *memories;
    bool is_at_barrier;
} launch;

/* Where each thread resumes. The compiler's own jumps save the system call that swapcontext makes;
 * `noipa` keeps it from assuming that memory stays the same across them. */
typedef void *JumpBuffer[5];
static JumpBuffer scheduler, threads[GROUP_SIZE];

__attribute__((noipa)) static void jump(JumpBuffer to)
{
    __builtin_longjmp(to, 1);
}

__attribute__((noipa)) static void switch_to(JumpBuffer from, JumpBuffer to)
{
    if (!__builtin_setjmp(from))
        jump(to);
}

void __syncthreads()
{
    launch.is_at_barrier = true;
    switch_to(threads[threadIdx.x], scheduler);
}

static void thread_main()
{
    for (;;) {
        switch_to(threads[threadIdx.x], scheduler);
        launch.kernel->run_thread(launch.job, launch.offsets, launch.memories);
    }
}

__attribute__((noipa)) static void start_thread()
{
    static char stacks[GROUP_SIZE][32 << 10];
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[threadIdx.x];
    context.uc_stack.ss_size = sizeof stacks[0];
    makecontext(&context, thread_main, 0);
    if (!__builtin_setjmp(scheduler))
        setcontext(&context);
}

/* Takes each thread to its next barrier or to its end. Returns whether they are at a barrier. */
static bool advance_group()
{
    int at_barrier = 0;
    for (threadIdx.x = GROUP_SIZE; threadIdx.x-- > 0;) {
        if (!threads[threadIdx.x][1])
            start_thread();
        launch.is_at_barrier = false;
        switch_to(scheduler, threads[threadIdx.x]);
        at_barrier += launch.is_at_barrier;
    }
    REQUIRE(at_barrier == 0 || at_barrier == GROUP_SIZE);
    return at_barrier;
}

void host_kernel_run(const HostKernel *kernel, unsigned groups, const void *job, const void *offsets,
                     char *const *memories)
{
    launch = {kernel, job, offsets, memories, false};
    gridDim.x = groups;
    for (blockIdx.x = groups; blockIdx.x-- > 0;)
        while (advance_group())
            continue;
}
