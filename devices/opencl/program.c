/* Compiles the shared kernels for a device, and caches the binary on disk. */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "devices/opencl/context.h"

#define BUILD_OPTIONS "-cl-std=CL1.2 -w"

/* devices/gpu/kernels/all.h, preprocessed. */
extern const char kernel_source[];

/* FNV-1a. */
static uint64_t add_to_hash(uint64_t hash, const void *bytes, size_t size)
{
    for (size_t k = 0; k < size; k++)
        hash = (hash ^ ((const uint8_t *)bytes)[k]) * 0x100000001B3U;
    return hash;
}

#define HASH_START 0xCBF29CE484222325U

/* Named by all that a binary depends on. Makes the folders. */
static bool find_cache_file(const DfrunDevice *device, char path[PATH_MAX])
{
    uint64_t hash = add_to_hash(HASH_START, kernel_source, strlen(kernel_source));
    static const cl_device_info facts[] = {CL_DEVICE_NAME, CL_DEVICE_VERSION, CL_DRIVER_VERSION};
    for (size_t k = 0; k < sizeof facts / sizeof *facts; k++) {
        char text[1024] = BUILD_OPTIONS;
        if (clGetDeviceInfo(device->id, facts[k], sizeof text - 32, text + strlen(text), NULL) != CL_SUCCESS)
            return false;
        hash = add_to_hash(hash, text, strlen(text));
    }
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    bool has_cache = cache && *cache;
    if (!has_cache && !(home && *home))
        return false;
    int length = snprintf(path, PATH_MAX, "%s%s/dfrun/opencl-%016" PRIx64, has_cache ? cache : home,
                          has_cache ? "" : "/.cache", hash);
    for (char *slash = strchr(path + 1, '/'); slash && length < PATH_MAX; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    return length < PATH_MAX - 16;
}

/* A file is its binary and then a hash of that, since drivers do not survive a damaged one. */
static cl_program load_cached(const DfrunDevice *device, const char *path)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return NULL;
    struct stat status;
    uint64_t hash;
    size_t size = 0;
    if (fstat(fileno(file), &status) == 0 && status.st_size > (off_t)sizeof hash)
        size = (size_t)status.st_size - sizeof hash;
    unsigned char *binary = size ? malloc(size) : NULL;
    cl_program program = NULL;
    bool is_read = binary && fread(binary, size, 1, file) == 1 && fread(&hash, sizeof hash, 1, file) == 1;
    if (is_read && hash == add_to_hash(HASH_START, binary, size))
        program = clCreateProgramWithBinary(device->context, 1, &device->id, &size,
                                            &(const unsigned char *){binary}, NULL, NULL);
    free(binary);
    fclose(file);
    if (!program || clBuildProgram(program, 1, &device->id, BUILD_OPTIONS, NULL, NULL) == CL_SUCCESS)
        return program;
    clReleaseProgram(program);
    return NULL;
}

/* A cache that cannot be written only costs time. */
static void store_cached(cl_program program, const char *path)
{
    size_t size = 0;
    clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
    unsigned char *binary = size ? malloc(size) : NULL;
    char temporary[PATH_MAX + 8];
    snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);
    bool has_binary =
        binary && clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL) == CL_SUCCESS;
    int file = has_binary ? mkstemp(temporary) : -1;
    if (file >= 0) {
        uint64_t hash = add_to_hash(HASH_START, binary, size);
        bool is_whole =
            write(file, binary, size) == (ssize_t)size && write(file, &hash, sizeof hash) == sizeof hash;
        bool is_closed = close(file) == 0;
        if (!is_whole || !is_closed || rename(temporary, path) != 0)
            unlink(temporary);
    }
    free(binary);
}

static cl_program build_source(const DfrunDevice *device, DfrunError *error)
{
    cl_int status;
    cl_program program =
        clCreateProgramWithSource(device->context, 1, &(const char *){kernel_source}, NULL, &status);
    if (!opencl_check(status, "clCreateProgramWithSource", error))
        return NULL;
    if (clBuildProgram(program, 1, &device->id, BUILD_OPTIONS, NULL, NULL) == CL_SUCCESS)
        return program;
    size_t size = 0;
    clGetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = calloc(size + 1, 1);
    if (log)
        clGetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    gpu_report(error, "its OpenCL compiler refuses dfrun's kernels; please report this:\n%.1500s",
               log ? log : "");
    free(log);
    clReleaseProgram(program);
    return NULL;
}

cl_program opencl_program(const DfrunDevice *device, DfrunError *error)
{
    char path[PATH_MAX];
    bool has_cache = find_cache_file(device, path);
    cl_program program = has_cache ? load_cached(device, path) : NULL;
    if (program)
        return program;
    program = build_source(device, error);
    if (program && has_cache)
        store_cached(program, path);
    return program;
}
