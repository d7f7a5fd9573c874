/* The test double's libcuda. */
#include <dfrun/formula.h>
#include <dlfcn.h>
#include <elf.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "devices/gpu/jobs.h"
#include "tests/cuda/double.h"

enum { DEVICES = 2, MEMORY_BYTES = 1 << 30, LARGEST_JOB = 1024, FAT_BINARY_MAGIC = 0x55ED50 };

typedef struct Block {
    struct Block *next;
    char *start;
    size_t bytes;
    bool is_pinned;
} Block;

struct CUctx_st {
    _Atomic int users, resources;
    Block *blocks;
};

typedef struct Work {
    struct Work *next;
    void (*run)(void *arguments);
    int64_t arguments[];
} Work;

struct CUstream_st {
    CUcontext context;
    Work *first, *last;
    int64_t queued, done;
};

struct CUevent_st {
    CUcontext context;
    CUstream stream;
    int64_t position;
};

struct CUfunc_st {
    CUcontext context;
    const HostKernel *kernel; /* NULL for the real NVRTC's code, which cannot run */
};

struct CUmod_st {
    bool is_embedded;
    void *host_image; /* from dlopen */
    struct CUfunc_st functions[64];
    int count;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for blocks, queues and running work */
static struct CUctx_st contexts[DEVICES];
static _Thread_local CUcontext current;

void double_complain(const char *rule)
{
    fprintf(stderr, "CUDA test double: this does not hold: %s\n", rule);
    abort();
}

void *double_allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    REQUIRE(memory);
    return memory;
}

CUcontext double_current(void)
{
    REQUIRE(current && current->users);
    return current;
}

static void *new_resource(size_t bytes)
{
    double_current()->resources++;
    return double_allocate(bytes);
}

static CUresult free_resource(CUcontext owner, void *resource)
{
    REQUIRE(owner == double_current());
    owner->resources--;
    free(resource);
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags)
{
    REQUIRE(flags == 0);
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
    const char *given = getenv("DOUBLE_DRIVER_VERSION");
    *version = given ? (int)strtol(given, NULL, 10) : CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult status, const char **text)
{
    *text = status == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : NULL;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = DEVICES;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int index)
{
    REQUIRE(index >= 0 && index < DEVICES);
    *device = index;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int room, CUdevice device)
{
    snprintf(name, (size_t)room, "test double %d, not a GPU", device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
    REQUIRE(device < DEVICES);
    *bytes = MEMORY_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    bool is_major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    REQUIRE(device < DEVICES && (is_major || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
    const char *given = getenv("DOUBLE_ARCHITECTURE");
    int architecture = given ? (int)strtol(given, NULL, 10) : 90;
    *value = is_major ? architecture / 10 : architecture % 10;
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can_access, CUdevice device, CUdevice peer)
{
    *can_access = device < peer;
    return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
    REQUIRE(double_current() < peer && flags == 0);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    *context = &contexts[device];
    contexts[device].users++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    int users = --contexts[device].users;
    REQUIRE(users > 0 || (users == 0 && contexts[device].resources == 0));
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    current = context;
    return CUDA_SUCCESS;
}

static char *new_block(size_t bytes, bool is_pinned)
{
    Block *block = new_resource(sizeof *block);
    void *start = NULL;
    REQUIRE(bytes > 0 && posix_memalign(&start, 256, bytes) == 0);
    memset(start, 0xFF, bytes); /* NaNs */
    pthread_mutex_lock(&lock);
    *block = (Block){current->blocks, start, bytes, is_pinned};
    current->blocks = block;
    pthread_mutex_unlock(&lock);
    return start;
}

static CUresult free_block(void *start, bool is_pinned)
{
    pthread_mutex_lock(&lock);
    Block **link = &double_current()->blocks;
    while (*link && (*link)->start != start)
        link = &(*link)->next;
    Block *block = *link;
    REQUIRE(block && block->is_pinned == is_pinned);
    *link = block->next;
    pthread_mutex_unlock(&lock);
    free(start);
    return free_resource(current, block);
}

static bool holds(CUcontext context, const char *start, size_t bytes, bool is_pinned)
{
    pthread_mutex_lock(&lock);
    const Block *block = context->blocks;
    while (block && !(start >= block->start && start + bytes <= block->start + block->bytes))
        block = block->next;
    bool is_held = block && block->is_pinned == is_pinned;
    pthread_mutex_unlock(&lock);
    return is_held;
}

bool double_is_on_device(const void *start, size_t bytes)
{
    return holds(double_current(), start, bytes, false);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes)
{
    if (bytes > MEMORY_BYTES)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *address = (CUdeviceptr)new_block(bytes, false);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address)
{
    return free_block((void *)address, false);
}

CUresult cuMemHostAlloc(void **start, size_t bytes, unsigned flags)
{
    REQUIRE(flags == 0);
    *start = new_block(bytes, true);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *start)
{
    return free_block(start, true);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    REQUIRE(flags == CU_STREAM_NON_BLOCKING);
    *stream = new_resource(sizeof **stream);
    (*stream)->context = current;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
    REQUIRE(!stream->first);
    return free_resource(stream->context, stream);
}

void double_queue(CUstream stream, void (*run)(void *arguments), const void *arguments, size_t size)
{
    REQUIRE(stream && stream->context == double_current());
    Work *work = double_allocate(sizeof *work + size);
    work->run = run;
    memcpy(work->arguments, arguments, size);
    pthread_mutex_lock(&lock);
    if (stream->first)
        stream->last->next = work;
    else
        stream->first = work;
    stream->last = work;
    stream->queued++;
    pthread_mutex_unlock(&lock);
}

static CUresult run_until(CUstream stream, int64_t position)
{
    REQUIRE(stream->context == double_current());
    pthread_mutex_lock(&lock);
    for (; stream->done < position && stream->first; stream->done++) {
        Work *work = stream->first;
        stream->first = work->next;
        work->run(work->arguments);
        free(work);
    }
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    return run_until(stream, INT64_MAX);
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    REQUIRE(flags & CU_EVENT_DISABLE_TIMING);
    *event = new_resource(sizeof **event);
    (*event)->context = current;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    return free_resource(event->context, event);
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    REQUIRE(event->context == stream->context && stream->context == double_current());
    pthread_mutex_lock(&lock);
    event->stream = stream;
    event->position = stream->queued;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event)
{
    return event->stream ? run_until(event->stream, event->position) : CUDA_SUCCESS;
}

typedef struct {
    char *to;
    const char *from;
    size_t bytes;
} Copy;

static void run_copy(void *arguments)
{
    const Copy *copy = arguments;
    memcpy(copy->to, copy->from, copy->bytes);
}

static CUresult queue_copy(CUstream stream, Copy copy)
{
    REQUIRE(copy.to + copy.bytes <= copy.from || copy.from + copy.bytes <= copy.to);
    double_queue(stream, run_copy, &copy, sizeof copy);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    REQUIRE(double_is_on_device((char *)to, bytes) && holds(current, from, bytes, true));
    return queue_copy(stream, (Copy){(char *)to, from, bytes});
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    REQUIRE(double_is_on_device((char *)from, bytes) && holds(current, to, bytes, true));
    return queue_copy(stream, (Copy){to, (char *)from, bytes});
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext destination, CUdeviceptr from, CUcontext source,
                           size_t bytes, CUstream stream)
{
    REQUIRE(holds(destination, (char *)to, bytes, false) && holds(source, (char *)from, bytes, false));
    return queue_copy(stream, (Copy){(char *)to, (char *)from, bytes});
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    return cuMemcpyPeerAsync(to, double_current(), from, double_current(), bytes, stream);
}

static void *open_host_image(const HostImage *image)
{
    char path[PATH_MAX];
    double_write_temporary(path, image->bytes, image->size);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    unlink(path);
    if (!library)
        double_complain(dlerror());
    return library;
}

/* A cubin, or PTX. */
static bool is_from_real_nvrtc(const void *image)
{
    if (memcmp(image, ELFMAG, SELFMAG) == 0)
        return ((const Elf64_Ehdr *)image)->e_machine == EM_CUDA;
    return strstr(image, ".entry kernel_formula(") != NULL;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    REQUIRE((uintptr_t)image % 8 == 0);
    uint32_t magic = *(const uint32_t *)image;
    *module = new_resource(sizeof **module);
    if ((magic & 0xFFFFFF) == FAT_BINARY_MAGIC)
        (*module)->is_embedded = true;
    else if (magic == HOST_IMAGE_MAGIC)
        (*module)->host_image = open_host_image(image);
    else
        REQUIRE(is_from_real_nvrtc(image));
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module)
{
    if (module->host_image)
        dlclose(module->host_image);
    return free_resource(module->functions[0].context, module);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    REQUIRE((size_t)module->count < sizeof module->functions / sizeof **function);
    const HostKernel *kernel = NULL;
    if (module->is_embedded || module->host_image) {
        kernel = module->is_embedded ? host_kernel(name) : dlsym(module->host_image, "generated_kernel");
        REQUIRE(kernel && strcmp(kernel->name, name) == 0);
    }
    *function = &module->functions[module->count++];
    **function = (struct CUfunc_st){double_current(), kernel};
    return CUDA_SUCCESS;
}

typedef struct {
    const HostKernel *kernel;
    unsigned groups;
    int64_t offsets[DFRUN_MAX_FORMULA_OPERANDS];
    char *memories[DFRUN_MAX_FORMULA_OPERANDS];
    int64_t job[LARGEST_JOB / sizeof(int64_t)];
} Grid;

static void run_grid(void *arguments)
{
    const Grid *grid = arguments;
    host_kernel_run(grid->kernel, grid->groups, grid->job, grid->offsets, grid->memories);
}

CUresult cuLaunchKernel(CUfunction function, unsigned groups_x, unsigned groups_y, unsigned groups_z,
                        unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                        CUstream stream, void **arguments, void **extra)
{
    const HostKernel *kernel = function->kernel;
    REQUIRE(function->context == double_current() && kernel && kernel->job_size <= LARGEST_JOB);
    REQUIRE(groups_x >= 1 && groups_x <= INT32_MAX && groups_y == 1 && groups_z == 1);
    REQUIRE(threads_x == GROUP_SIZE && threads_y == 1 && threads_z == 1 && !shared_bytes && !extra);
    Grid grid = {kernel, groups_x};
    memcpy(grid.job, arguments[0], (size_t)kernel->job_size);
    for (int k = 0; k < kernel->operand_count; k++) {
        grid.memories[k] = (char *)*(const CUdeviceptr *)arguments[2 + k];
        int64_t offset = grid.offsets[k] = ((const int64_t *)arguments[1])[k];
        REQUIRE(offset < 0 || (offset % 4 == 0 && double_is_on_device(grid.memories[k] + offset, 4)));
    }
    double_queue(stream, run_grid, &grid, sizeof grid);
    return CUDA_SUCCESS;
}
