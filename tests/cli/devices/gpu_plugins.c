#include "tests/cli/devices/gpu_plugins.h"

#include <criterion/criterion.h>
#include <dlfcn.h>
#include <stdlib.h>

#include "base/file.h"
#include "tests/cli/plugin_paths.h"

void use_cuda_double(void)
{
    if (!path_exists(built_path("tests/cuda/libcuda.so.1")))
        cr_skip_test("the CUDA back end is not built");
    setenv("LD_LIBRARY_PATH", built_path("tests/cuda"), 1);
    setenv("XDG_CACHE_HOME", built_path("tests/cuda/cache"), 1);
    static const char *const variables[] = {"DFRUN_CUDA_LIBRARY_PATH", "DFRUN_CUBLAS", "DFRUN_CUDNN",
                                            "DFRUN_TF32", "DFRUN_CUDA_GRAPHS"};
    for (int k = 0; k < COUNT_OF(variables); k++)
        unsetenv(variables[k]);
    setenv("DFRUN_NCCL", "0", 1);
}

static const GpuDriver *load_plugin(const char *name)
{
    void *plugin = dlopen(built_path(name), RTLD_NOW);
    cr_assert(plugin, "%s", dlerror());
    return dlsym(plugin, "gpu_driver");
}

const GpuDriver *load_opencl(void)
{
    return load_plugin("libdfrun-opencl.so");
}

/* This process has read LD_LIBRARY_PATH already, so the double is loaded by its path. */
static const GpuDriver *load_cuda(void)
{
    use_cuda_double();
    cr_assert(dlopen(built_path("tests/cuda/libcuda.so.1"), RTLD_NOW), "%s", dlerror());
    return load_plugin("libdfrun-cuda.so");
}

const GpuDriver *load_cuda_with_double(void)
{
    const GpuDriver *driver = load_cuda();
    setenv("DFRUN_CUDA_LIBRARY_PATH", built_path("tests/cuda"), 1);
    return driver;
}

const GpuDriver *load_cuda_with_real_nvrtc(void)
{
    const GpuDriver *driver = load_cuda();
    setenv("DFRUN_CUDA_LIBRARY_PATH", built_path("tests/cuda/toolkit"), 1);
    return driver;
}
