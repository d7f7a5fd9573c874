/* For tests that call a GPU's driver themselves, or run it on the test double in tests/cuda/. */
#pragma once

#include "devices/gpu/driver/driver.h"

/* Programs that the test starts get the double for all of NVIDIA's libraries. Skips the test without it.
 * They leave NCCL alone until DFRUN_NCCL is unset. */
void use_cuda_double(void);

/* These load a driver into the test's own process. */
const GpuDriver *load_opencl(void);
const GpuDriver *load_cuda_with_double(void);
/* The double stands in only for the driver, and cannot run what NVRTC makes. */
const GpuDriver *load_cuda_with_real_nvrtc(void);
