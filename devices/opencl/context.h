/* An OpenCL device, shared by the files of its driver. */
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "devices/gpu/driver.h"

struct DfrunDevice {
    cl_device_id id;
    cl_context context;
    cl_command_queue compute, transfers;
    cl_program program;
    cl_kernel kernels[KERNEL_COUNT]; /* each made when it is first launched */
    GeneratedKernel *generated;      /* a cl_program and a cl_kernel each */
};

/* Whether `status` is success; if not, the error names the call. */
bool opencl_check(cl_int status, const char *call, DfrunError *error);

/* program.c. The first builds the shared kernels, or takes them from the user's cache folder. The second also
 * releases those that were generated since. */
bool programs_open(DfrunDevice *device, DfrunError *error);
void programs_close(DfrunDevice *device);
