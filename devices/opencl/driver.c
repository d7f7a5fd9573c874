/* The OpenCL 1.2 driver: a context for each device, with one queue for kernels and one for transfers, and
 * CLBlast for GEMMs. Memory is a cl_mem, and an event a cl_event. */
#include <pthread.h>
#include <stdlib.h>

#include "devices/opencl/context.h"

#include <clblast_c.h>

enum { MOST_PLATFORMS = 16, MOST_DEVICES = 64 };

const char driver_gemm_method[] = "clblast";

static const char *meaning_of(cl_int status)
{
    switch (status) {
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_OUT_OF_RESOURCES:
    case CL_OUT_OF_HOST_MEMORY: return ", out of memory";
    case CL_INVALID_BUFFER_SIZE: return ", more than the device allows in one piece";
    default: return "";
    }
}

bool opencl_check(cl_int status, const char *call, DfrunError *error)
{
    return status == CL_SUCCESS ||
           gpu_fail(error, "%s gave OpenCL error %d%s", call, status, meaning_of(status));
}

/* Every platform's, in the loader's order. Some platforms start up wrongly if two threads ask at once. */
static int find_devices(cl_device_id ids[MOST_DEVICES], DfrunError *error)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint platform_count = 0, count = 0, found;
    pthread_mutex_lock(&lock);
    if (clGetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count) != CL_SUCCESS)
        platform_count = 0;
    for (cl_uint k = 0; k < platform_count && k < MOST_PLATFORMS && count < MOST_DEVICES; k++)
        if (clGetDeviceIDs(platforms[k], CL_DEVICE_TYPE_ALL, MOST_DEVICES - count, ids + count, &found) ==
            CL_SUCCESS)
            count += found;
    pthread_mutex_unlock(&lock);
    if (!count)
        gpu_report(error, "OpenCL finds no %s; install your hardware's OpenCL driver, or PoCL for the CPU",
                   platform_count ? "device" : "platform");
    return count < MOST_DEVICES ? (int)count : MOST_DEVICES;
}

static int list_devices(DfrunDeviceInfo *devices, int room, DfrunError *error)
{
    cl_device_id ids[MOST_DEVICES];
    int count = find_devices(ids, error);
    for (int k = 0; k < count && k < room; k++) {
        devices[k] = (DfrunDeviceInfo){"unnamed", 0};
        clGetDeviceInfo(ids[k], CL_DEVICE_NAME, sizeof devices[k].name, devices[k].name, NULL);
        clGetDeviceInfo(ids[k], CL_DEVICE_GLOBAL_MEM_SIZE, sizeof(cl_ulong), &devices[k].memory_bytes, NULL);
    }
    return count;
}

static void close_device(DfrunDevice *device)
{
    programs_close(device);
    cl_command_queue queues[] = {device->compute, device->transfers};
    for (int k = 0; k < 2 && queues[k]; k++) {
        clFinish(queues[k]);
        clReleaseCommandQueue(queues[k]);
    }
    if (device->context)
        clReleaseContext(device->context);
    free(device);
}

static bool is_capable(cl_device_id id, DfrunError *error)
{
    cl_device_fp_config doubles = 0;
    size_t group_size = 0;
    clGetDeviceInfo(id, CL_DEVICE_DOUBLE_FP_CONFIG, sizeof doubles, &doubles, NULL);
    clGetDeviceInfo(id, CL_DEVICE_MAX_WORK_GROUP_SIZE, sizeof group_size, &group_size, NULL);
    return (doubles && group_size >= GROUP_SIZE) ||
           gpu_fail(error,
                    "it lacks double precision or work groups of %d, and dfrun's sums need both; use another "
                    "device",
                    GROUP_SIZE);
}

static bool start_device(DfrunDevice *device, DfrunError *error)
{
    cl_int status;
    device->context = clCreateContext(NULL, 1, &device->id, NULL, NULL, &status);
    if (!opencl_check(status, "clCreateContext", error))
        return false;
    device->compute = clCreateCommandQueue(device->context, device->id, 0, &status);
    if (status == CL_SUCCESS)
        device->transfers = clCreateCommandQueue(device->context, device->id, 0, &status);
    return opencl_check(status, "clCreateCommandQueue", error) && programs_open(device, error);
}

static DfrunDevice *open_device(int index, DfrunError *error)
{
    cl_device_id ids[MOST_DEVICES];
    int count = find_devices(ids, error);
    if (count && index >= count)
        gpu_report(error, "OpenCL has only %d device%s here; `dfrun devices` lists them", count,
                   count == 1 ? "" : "s");
    if (index >= count || !is_capable(ids[index], error))
        return NULL;
    DfrunDevice *device = calloc(1, sizeof *device);
    if (!device) {
        gpu_report(error, "out of host memory");
        return NULL;
    }
    device->id = ids[index];
    if (start_device(device, error))
        return device;
    close_device(device);
    return NULL;
}

/* Drivers allocate lazily. Writing a byte makes a shortage show now, and not in the first step. */
static DfrunMemory *allocate_memory(DfrunDevice *device, size_t bytes, DfrunError *error)
{
    cl_int status;
    cl_mem buffer = clCreateBuffer(device->context, CL_MEM_READ_WRITE, bytes, NULL, &status);
    if (!opencl_check(status, "clCreateBuffer", error))
        return NULL;
    if (dfrun_backend.write(device, (DfrunRegion){(DfrunMemory *)buffer, bytes - 1}, "", 1, error))
        return (DfrunMemory *)buffer;
    clReleaseMemObject(buffer);
    return NULL;
}

static void release_memory(DfrunDevice *device, DfrunMemory *memory)
{
    clFinish(device->compute);
    clReleaseMemObject((cl_mem)memory);
}

/* A blocking write only promises that its source is free again, hence the finish. */
static bool write_memory(DfrunDevice *device, DfrunRegion to, const void *from, size_t bytes,
                         DfrunError *error)
{
    return opencl_check(clEnqueueWriteBuffer(device->transfers, (cl_mem)to.memory, CL_FALSE, to.offset, bytes,
                                             from, 0, NULL, NULL),
                        "clEnqueueWriteBuffer", error) &&
           opencl_check(clFinish(device->transfers), "clFinish", error);
}

static bool read_memory(DfrunDevice *device, void *to, DfrunRegion from, size_t bytes, DfrunError *error)
{
    return opencl_check(clEnqueueReadBuffer(device->transfers, (cl_mem)from.memory, CL_TRUE, from.offset,
                                            bytes, to, 0, NULL, NULL),
                        "clEnqueueReadBuffer", error);
}

static cl_kernel kernel_of(DfrunDevice *device, const Launch *launch, cl_int *status)
{
    if (launch->generated)
        return launch->generated->function;
    cl_kernel *kernel = &device->kernels[launch->kernel];
    if (!*kernel)
        *kernel = clCreateKernel(device->program, kernel_names[launch->kernel], status);
    return *kernel;
}

bool driver_launch(DfrunDevice *device, const Launch *launch, const DfrunRegion *operands, DfrunError *error)
{
    cl_int status = CL_SUCCESS;
    cl_kernel kernel = kernel_of(device, launch, &status);
    int64_t offsets[DFRUN_MAX_FORMULA_OPERANDS];
    cl_uint count = (cl_uint)launch->operand_count;
    for (cl_uint k = 0; k < count && status == CL_SUCCESS; k++) {
        cl_mem buffer = (cl_mem)operands[k].memory;
        offsets[k] = buffer ? (int64_t)operands[k].offset : -1;
        status = clSetKernelArg(kernel, 2 + k, sizeof buffer, &buffer);
    }
    size_t threads = (size_t)launch->groups * GROUP_SIZE, group_size = GROUP_SIZE;
    if (status == CL_SUCCESS)
        status = clSetKernelArg(kernel, 0, launch->job_size, launch->job);
    if (status == CL_SUCCESS)
        status = clSetKernelArg(kernel, 1, count * sizeof *offsets, offsets);
    if (status == CL_SUCCESS)
        status =
            clEnqueueNDRangeKernel(device->compute, kernel, 1, NULL, &threads, &group_size, 0, NULL, NULL);
    return opencl_check(status, launch->generated ? GENERATED_KERNEL_NAME : kernel_names[launch->kernel],
                        error);
}

#define MATRIX(matrix, region)                                                                               \
    (cl_mem)(region).memory, (region).offset / sizeof(float), (size_t)(matrix).pitch, (size_t)(matrix).stride

static CLBlastTranspose transposition(MatrixLayout matrix)
{
    return matrix.is_transposed ? CLBlastTransposeYes : CLBlastTransposeNo;
}

/* CLBlast passes offsets and strides to its kernels as ints. */
static bool offsets_fit_ints(const Gemm *gemm, const DfrunRegion operands[3])
{
    const MatrixLayout layouts[] = {gemm->a, gemm->b, gemm->c};
    const int64_t stored_rows[] = {gemm->a.is_transposed ? gemm->depth : gemm->rows,
                                   gemm->b.is_transposed ? gemm->columns : gemm->depth, gemm->rows};
    for (int k = 0; k < 3; k++) {
        int64_t start = (int64_t)(operands[k].offset / sizeof(float));
        int64_t last_matrix = start + (gemm->batch - 1) * layouts[k].stride;
        if (last_matrix + stored_rows[k] * layouts[k].pitch > INT32_MAX)
            return false;
    }
    return true;
}

bool driver_gemm(DfrunDevice *device, Gemm *gemm, const DfrunRegion operands[3], DfrunError *error)
{
    if (!offsets_fit_ints(gemm, operands))
        return gpu_fail(error, "its matrices lie past CLBlast's limit of 8 GiB; raise train.microbatches");
    if (gemm->c.stride == 0)
        gemm->c.stride = 1; /* CLBlast refuses 0 even for a batch of one */
    /* All devices share CLBlast's caches, which two threads can corrupt. The call only queues the work. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    CLBlastStatusCode status = CLBlastSgemmStridedBatched(
        CLBlastLayoutRowMajor, transposition(gemm->a), transposition(gemm->b), (size_t)gemm->rows,
        (size_t)gemm->columns, (size_t)gemm->depth, gemm->alpha, MATRIX(gemm->a, operands[0]),
        MATRIX(gemm->b, operands[1]), gemm->accumulates, MATRIX(gemm->c, operands[2]), (size_t)gemm->batch,
        &device->compute, NULL);
    pthread_mutex_unlock(&lock);
    return opencl_check(status, "CLBlastSgemmStridedBatched", error);
}

void driver_release_gemm(DfrunDevice *device, Gemm *gemm)
{
    (void)device, (void)gemm;
}

static void release_event(DfrunDevice *device, DfrunEvent *event)
{
    (void)device;
    clReleaseEvent((cl_event)event);
}

static bool record_event(DfrunDevice *device, DfrunEvent **event, DfrunError *error)
{
    if (*event)
        release_event(device, *event);
    cl_event marker = NULL;
    cl_int status = clEnqueueMarkerWithWaitList(device->compute, 0, NULL, &marker);
    *event = (DfrunEvent *)marker;
    return opencl_check(status, "clEnqueueMarkerWithWaitList", error) &&
           opencl_check(clFlush(device->compute), "clFlush", error);
}

static bool wait_for_event(DfrunDevice *device, DfrunEvent *event, DfrunError *error)
{
    (void)device;
    return opencl_check(clWaitForEvents(1, &(cl_event){(cl_event)event}), "clWaitForEvents", error);
}

const DfrunBackend dfrun_backend = {
    DFRUN_BACKEND_VERSION,       .list = list_devices,
    .open = open_device,         .close = close_device,
    .allocate = allocate_memory, .release = release_memory,
    .prepare = gpu_prepare,      .launch = gpu_launch,
    .discard = gpu_discard,      .write = write_memory,
    .read = read_memory,         .record = record_event,
    .wait = wait_for_event,      .release_event = release_event,
};
