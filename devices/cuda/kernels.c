/* Loads the embedded kernels, and launches them. */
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

/* The driver copies the arguments before it returns. */
bool kernels_launch(DfrunDevice *device, CUfunction function, const char *name, const Launch *launch,
                    DfrunError *error)
{
    Offsets offsets;
    CUdeviceptr memories[MAX_OPERANDS];
    void *arguments[2 + MAX_OPERANDS] = {(void *)launch->job, &offsets};
    for (int k = 0; k < MAX_OPERANDS; k++) {
        DfrunRegion operand = launch->operands[k];
        memories[k] = operand.memory ? operand.memory->address : 0;
        offsets.at[k] = operand.memory ? (int64_t)operand.offset : -1;
        arguments[2 + k] = &memories[k];
    }
    return cuda_check(cuda.cuLaunchKernel(function, (unsigned)launch->groups, 1, 1, GROUP_SIZE, 1, 1, 0,
                                          device->compute, arguments, NULL),
                      name, error);
}

bool driver_launch(DfrunDevice *device, const Launch *launch, DfrunError *error)
{
    return kernels_launch(device, device->kernels[launch->kernel], kernel_names[launch->kernel], launch,
                          error);
}
