/* The CUDA back end's table: finding and opening devices, and events. A DfrunEvent is a CUevent. */
#include <stdlib.h>

#include "devices/cuda/context.h"
#include "devices/cuda/dnn.h"

static int count_devices(DfrunError *error)
{
    int count = 0;
    if (!cuda_start(error) || !CUDA_CALL(error, cuDeviceGetCount, &count))
        return 0;
    if (!count)
        cuda_check(CUDA_ERROR_NO_DEVICE, "cuDeviceGetCount", error);
    return count;
}

static int list_devices(DfrunDeviceInfo *devices, int room, DfrunError *error)
{
    int count = count_devices(error);
    for (int k = 0; k < count && k < room; k++) {
        CUdevice id;
        size_t bytes;
        if (!CUDA_CALL(error, cuDeviceGet, &id, k) || !CUDA_CALL(error, cuDeviceTotalMem, &bytes, id) ||
            !CUDA_CALL(error, cuDeviceGetName, devices[k].name, (int)sizeof devices[k].name, id))
            return 0;
        devices[k].memory_bytes = bytes;
    }
    return count;
}

/* A driver runs the machine code of any toolkit of its own major version or an earlier one. */
static bool driver_is_recent(DfrunError *error)
{
    int version;
    if (!CUDA_CALL(error, cuDriverGetVersion, &version))
        return false;
    int driver_major = version / 1000, toolkit_major = CUDA_VERSION / 1000;
    return driver_major >= toolkit_major ||
           gpu_fail(error,
                    "the NVIDIA driver is for CUDA %d, but the plugin was built with CUDA %d; update the "
                    "driver, or build with an older toolkit",
                    driver_major, toolkit_major);
}

/* Also for a device that is only partly open. */
static void close_device(DfrunDevice *device)
{
    if (device->context && cuda_enter(device, IGNORED_ERROR)) {
        const CUstream streams[] = {device->compute, device->copies};
        for (int k = 0; k < 2 && streams[k]; k++)
            cuda.cuStreamSynchronize(streams[k]);
        dnn_close(device);
        blas_close(device);
        staging_close(device);
        for (int k = 0; k < 2 && streams[k]; k++)
            cuda.cuStreamDestroy(streams[k]);
        kernels_close(device);
        cuda.cuCtxSetCurrent(NULL);
    }
    if (device->context)
        cuda.cuDevicePrimaryCtxRelease(device->id);
    pthread_mutex_destroy(&device->copy_lock);
    free(device);
}

static bool start_device(DfrunDevice *device, int index, DfrunError *error)
{
    return CUDA_CALL(error, cuDeviceGet, &device->id, index) &&
           CUDA_CALL(error, cuDevicePrimaryCtxRetain, &device->context, device->id) &&
           cuda_enter(device, error) &&
           CUDA_CALL(error, cuStreamCreate, &device->compute, CU_STREAM_NON_BLOCKING) &&
           CUDA_CALL(error, cuStreamCreate, &device->copies, CU_STREAM_NON_BLOCKING) &&
           kernels_open(device, error) && staging_open(device, error) && blas_open(device, error);
}

static DfrunDevice *open_device(int index, DfrunError *error)
{
    int count = count_devices(error);
    if (count && index >= count)
        gpu_report(error, "CUDA has only %d device%s here; `dfrun devices` lists them", count,
                   count == 1 ? "" : "s");
    if (index >= count || !driver_is_recent(error))
        return NULL;
    DfrunDevice *device = calloc(1, sizeof *device);
    if (!device) {
        gpu_report(error, "out of host memory");
        return NULL;
    }
    pthread_mutex_init(&device->copy_lock, NULL);
    device->allows_tf32 = environment_is("DFRUN_TF32", "1");
    if (start_device(device, index, error))
        return device;
    close_device(device);
    return NULL;
}

static bool record_event(DfrunDevice *device, DfrunEvent **event, DfrunError *error)
{
    CUevent marker = (CUevent)*event;
    if (!cuda_enter(device, error))
        return false;
    if (!marker && !CUDA_CALL(error, cuEventCreate, &marker, CU_EVENT_DISABLE_TIMING))
        return false;
    *event = (DfrunEvent *)marker;
    return CUDA_CALL(error, cuEventRecord, marker, device->compute);
}

static bool wait_for_event(DfrunDevice *device, DfrunEvent *event, DfrunError *error)
{
    return cuda_enter(device, error) && CUDA_CALL(error, cuEventSynchronize, (CUevent)event);
}

static void release_event(DfrunDevice *device, DfrunEvent *event)
{
    if (cuda_enter(device, IGNORED_ERROR))
        cuda.cuEventDestroy((CUevent)event);
}

const DfrunBackend dfrun_backend = {
    .version = DFRUN_BACKEND_VERSION,
    .list = list_devices,
    .open = open_device,
    .close = close_device,
    .allocate = memory_allocate,
    .release = memory_release,
    .prepare = op_prepare,
    .launch = op_launch,
    .discard = op_discard,
    .write = memory_write,
    .read = memory_read,
    .copy = memory_copy,
    .record = record_event,
    .wait = wait_for_event,
    .release_event = release_event,
};
