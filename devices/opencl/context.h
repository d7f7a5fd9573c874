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
};

/* Whether `status` is success; if not, the error names the call. */
bool opencl_check(cl_int status, const char *call, DfrunError *error);

/* Builds the shared kernels, or takes them from the user's cache folder. */
cl_program opencl_program(const DfrunDevice *device, DfrunError *error);
