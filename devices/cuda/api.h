/* The calls into libcuda, which comes with the GPU's driver. */
#pragma once

#include <cuda.h>

#include "devices/cuda/library.h"
#include "devices/gpu/driver/driver.h"

/* Later headers rename this to a function that drivers before CUDA 12.8 lack. */
#ifdef cuEventElapsedTime
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);
#endif

/* clang-format off */
#define CUDA_FUNCTIONS(X) \
    X(cuInit) X(cuDriverGetVersion) X(cuGetErrorString) \
    X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceTotalMem) X(cuDeviceGetAttribute) \
    X(cuDeviceCanAccessPeer) X(cuDeviceGetPCIBusId) \
    X(cuDevicePrimaryCtxRetain) X(cuCtxSetCurrent) X(cuCtxEnablePeerAccess) \
    X(cuCtxSynchronize) X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuLaunchKernel) \
    X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamWaitEvent) X(cuStreamBeginCapture) X(cuStreamEndCapture) \
    X(cuGraphInstantiateWithFlags) X(cuGraphDestroy) X(cuGraphLaunch) X(cuGraphExecDestroy) \
    X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery) X(cuEventSynchronize) \
    X(cuEventElapsedTime) X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost) X(cuMemsetD32Async) \
    X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpyDtoDAsync) X(cuMemcpyPeerAsync)
/* clang-format on */

typedef struct {
    CUDA_FUNCTIONS(FUNCTION_FIELD)
} CudaFunctions;

/* Usable once cuda_start has succeeded. */
extern CudaFunctions cuda;
/* The driver's version, 12.0 or later. It runs no library of a later major version. */
extern int cuda_major_version, cuda_minor_version;

/* Loads and starts the driver, the first time. Any thread may call it. */
bool cuda_start(DfrunError *error);

/* Whether `status` is success; if not, the error names the call and says what to do. */
bool cuda_check(CUresult status, const char *call, DfrunError *error);
#define CUDA_CALL(error, function, ...) cuda_check(cuda.function(__VA_ARGS__), #function, error)
