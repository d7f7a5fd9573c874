/* An accelerator in the form that runner.h needs. */
#pragma once

#include "devices/manager.h"

/* The first OpenCL device. A kernel that falls back to the CPU fails the test. */
Device open_opencl(void);
