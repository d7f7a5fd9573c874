/* The CUDA driver: finding and opening devices, and its table. */
#include <stdlib.h>

#include "devices/cuda/context.h"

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

static void release_resources(DfrunDevice *device)
{
    begin_quiet(device);
    for (const LibrarySlot *slot = device->libraries; slot < device->libraries + SLOT_COUNT; slot++)
        if (slot->close)
            slot->close(device, slot->state);
    for (DeviceQueue queue = 0; queue < DEVICE_QUEUE_COUNT; queue++) {
        if (device->ends[queue])
            release_event(device, device->ends[queue]);
        if (device->streams[queue])
            cuda.cuStreamDestroy(device->streams[queue]);
    }
    end_quiet();
}

/* Also for a device that is only partly open. */
static void close_device(DfrunDevice *device)
{
    if (device->context)
        release_resources(device);
    free(device);
}

/* The context is never released: that would reset it under the libraries, which stay loaded, and making it
 * again is slow. A stream that is not "non-blocking" would wait for the default one, which also invalidates a
 * capture. */
static bool start_device(DfrunDevice *device, int index, DfrunError *error)
{
    bool ok = CUDA_CALL(error, cuDeviceGet, &device->id, index) &&
              CUDA_CALL(error, cuDevicePrimaryCtxRetain, &device->context, device->id) &&
              cuda_enter(device, error);
    for (DeviceQueue queue = 0; ok && queue < DEVICE_QUEUE_COUNT; queue++)
        ok = CUDA_CALL(error, cuStreamCreate, &device->streams[queue], CU_STREAM_NON_BLOCKING);
    return ok;
}

/* Every net needs NVRTC, so a device is of no use without it. */
static DfrunDevice *open_device(int index, DfrunError *error)
{
    int count = count_devices(error);
    if (count && index >= count)
        gpu_report(error, "CUDA has only %d device%s here; `dfrun devices` lists them", count,
                   count == 1 ? "" : "s");
    if (index >= count || !load_nvrtc(error))
        return NULL;
    DfrunDevice *device = calloc(1, sizeof *device);
    if (!device) {
        gpu_report(error, "out of host memory");
        return NULL;
    }
    device->allows_tf32 = environment_is("DFRUN_TF32", "1");
    if (start_device(device, index, error))
        return device;
    close_device(device);
    return NULL;
}

static size_t largest_allocation(DfrunDevice *device)
{
    (void)device;
    return (size_t)1 << 60; /* only its memory limits it */
}

const GpuDriver gpu_driver = {
    .interface = driver_interface,
    .list = list_devices,
    .open = open_device,
    .close = close_device,
    .allocate = allocate_memory,
    .release = release_memory,
    .largest_allocation = largest_allocation,
    .allocate_pinned = allocate_pinned,
    .release_pinned = release_pinned,
    .write = write_memory,
    .read = read_memory,
    .copy = copy_memory,
    .joins_devices = true,
    .record = record_event,
    .queue_wait = queue_wait,
    .wait = wait_for_event,
    .finish = finish_queue,
    .seconds_between = seconds_between,
    .release_event = release_event,
    .build = build_kernel,
    .builds_in_parallel = true,
    .release_kernel = release_kernel,
    .launch = launch_kernel,
    .begin_capture = begin_capture,
    .end_capture = end_capture,
    .replay = replay_graph,
    .release_graph = release_graph,
    .libraries[PROBLEM_GEMM] = &cublaslt_library,
    .libraries[PROBLEM_CONVOLUTION] = &cudnn_convolution,
    .libraries[PROBLEM_ATTENTION] = &cudnn_attention,
    .libraries[PROBLEM_RECURRENCE] = &cudnn_recurrence,
    .collectives = &nccl_library,
};
