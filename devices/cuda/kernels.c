/* Loads the embedded kernels, and launches those and the generated ones. */
#include <stdlib.h>

#include "devices/cuda/context.h"

/* module.cu as a fat binary, from which the driver takes the code for its GPU. */
extern const unsigned char cuda_module[];

bool kernels_open(DfrunDevice *device, DfrunError *error)
{
    if (!CUDA_CALL(error, cuModuleLoadData, &device->module, cuda_module))
        return false;
    for (int k = 0; k < KERNEL_COUNT; k++)
        if (!CUDA_CALL(error, cuModuleGetFunction, &device->kernels[k], device->module, kernel_names[k]))
            return false;
    return CUDA_CALL(error, cuModuleGetFunction, &device->tiled_gemm, device->module, "kernel_tiled_gemm");
}

void kernels_close(DfrunDevice *device)
{
    for (GeneratedKernel *kernel = device->generated, *next; kernel; kernel = next) {
        next = kernel->next;
        if (kernel->module)
            cuda.cuModuleUnload(kernel->module);
        free(kernel);
    }
    if (device->module)
        cuda.cuModuleUnload(device->module);
}

/* The driver copies the arguments before it returns. */
bool kernels_launch(DfrunDevice *device, CUfunction function, const char *name, const Launch *launch,
                    const DfrunRegion *operands, DfrunError *error)
{
    int64_t offsets[DFRUN_MAX_FORMULA_OPERANDS];
    CUdeviceptr memories[DFRUN_MAX_FORMULA_OPERANDS];
    void *arguments[2 + DFRUN_MAX_FORMULA_OPERANDS] = {(void *)launch->job, offsets};
    for (int k = 0; k < launch->operand_count; k++) {
        memories[k] = operands[k].memory ? operands[k].memory->address : 0;
        offsets[k] = operands[k].memory ? (int64_t)operands[k].offset : -1;
        arguments[2 + k] = &memories[k];
    }
    return cuda_check(cuda.cuLaunchKernel(function, (unsigned)launch->groups, 1, 1, GROUP_SIZE, 1, 1, 0,
                                          device->compute, arguments, NULL),
                      name, error);
}

bool driver_launch(DfrunDevice *device, const Launch *launch, const DfrunRegion *operands, DfrunError *error)
{
    if (launch->generated)
        return kernels_launch(device, launch->generated->function, GENERATED_KERNEL_NAME, launch, operands,
                              error);
    return kernels_launch(device, device->kernels[launch->kernel], kernel_names[launch->kernel], launch,
                          operands, error);
}
