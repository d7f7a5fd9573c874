/* For tests that call a GPU plugin themselves, or run it on the test double in tests/cuda/. */
#pragma once

#include <dfrun/backend.h>

/* Programs that the test starts get the double for all of NVIDIA's libraries. Skips the test without it. */
void use_cuda_double(void);

/* These load a plugin into the test's own process. */
const DfrunBackend *load_opencl(void);
const DfrunBackend *load_cuda_with_double(void);
/* The double stands in only for the driver, and cannot run what NVRTC makes. */
const DfrunBackend *load_cuda_with_real_nvrtc(void);
