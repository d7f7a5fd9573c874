/* The test double's libcuda: devices and contexts. */
#include "tests/cuda/double_driver.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_DEVICES = 4 };

pthread_mutex_t double_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
pthread_cond_t double_change = PTHREAD_COND_INITIALIZER;
static struct CUctx_st contexts[MOST_DEVICES] = {{.device = 0}, {.device = 1}, {.device = 2}, {.device = 3}};
static _Thread_local CUcontext current;

static int device_count(void)
{
    return getenv("DOUBLE_FOUR_DEVICES") ? MOST_DEVICES : 2;
}

bool double_pretends(void)
{
    return getenv("DOUBLE_PRETENDS") != NULL;
}

int double_architecture(void)
{
    const char *given = getenv("DOUBLE_ARCHITECTURE");
    return given ? (int)strtol(given, NULL, 10) : 90;
}

size_t double_memory_bytes(void)
{
    return (size_t)(double_pretends() ? 80 : 1) << 30;
}

void double_log(const char *format, ...)
{
    const char *path = getenv("DFRUN_DOUBLE_LOG");
    if (!path)
        return;
    int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    va_list arguments;
    va_start(arguments, format);
    REQUIRE(file >= 0 && vdprintf(file, format, arguments) > 0 && close(file) == 0);
    va_end(arguments);
}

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
    REQUIRE(current);
    return current;
}

void *new_resource(size_t bytes)
{
    double_current()->resources++;
    return double_allocate(bytes);
}

CUresult free_resource(CUcontext owner, void *resource)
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
    *count = device_count();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int index)
{
    REQUIRE(index >= 0 && index < device_count());
    *device = index;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int room, CUdevice device)
{
    snprintf(name, (size_t)room, "test double %d, not a GPU", device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *address, int room, CUdevice device)
{
    snprintf(address, (size_t)room, "0000:%02x:00.0", device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
    REQUIRE(device < device_count());
    *bytes = double_memory_bytes();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    bool is_major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    REQUIRE(device < device_count() &&
            (is_major || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
    int architecture = double_architecture();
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
    drain_context();
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    *context = &contexts[device];
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    current = context;
    return CUDA_SUCCESS;
}
