/* Device memory and transfers. Host bytes are double-buffered through pinned memory, so that the host copies
 * one piece while the GPU moves the other. All transfers use the copy stream, and leave it empty. */
#include <stdlib.h>

#include "devices/cuda/context.h"

enum { STAGING_BYTES = 2 << 20 };

bool staging_open(DfrunDevice *device, DfrunError *error)
{
    for (StagingBuffer *staging = device->staging; staging < device->staging + 2; staging++)
        if (!CUDA_CALL(error, cuMemHostAlloc, &staging->bytes, STAGING_BYTES, 0) ||
            !CUDA_CALL(error, cuEventCreate, &staging->used, CU_EVENT_DISABLE_TIMING))
            return false;
    return true;
}

void staging_close(DfrunDevice *device)
{
    for (StagingBuffer *staging = device->staging; staging < device->staging + 2; staging++) {
        if (staging->bytes)
            cuda.cuMemFreeHost(staging->bytes);
        if (staging->used)
            cuda.cuEventDestroy(staging->used);
    }
}

DfrunMemory *memory_allocate(DfrunDevice *device, size_t bytes, DfrunError *error)
{
    DfrunMemory *memory = malloc(sizeof *memory);
    if (!memory)
        gpu_report(error, "out of host memory");
    else if (cuda_enter(device, error) && CUDA_CALL(error, cuMemAlloc, &memory->address, bytes ? bytes : 1))
        return memory;
    free(memory);
    return NULL;
}

void memory_release(DfrunDevice *device, DfrunMemory *memory)
{
    if (cuda_enter(device, IGNORED_ERROR)) {
        cuda.cuStreamSynchronize(device->compute);
        cuda.cuMemFree(memory->address);
    }
    free(memory);
}

/* Whatever it returns, end_transfer must follow. */
static bool begin_transfer(DfrunDevice *device, DfrunError *error)
{
    pthread_mutex_lock(&device->copy_lock);
    return cuda_enter(device, error);
}

/* It waits after a failure too, so that no queued piece outlives the call. */
static bool end_transfer(DfrunDevice *device, bool ok, DfrunError *error)
{
    bool is_drained = CUDA_CALL(ok ? error : IGNORED_ERROR, cuStreamSynchronize, device->copies);
    pthread_mutex_unlock(&device->copy_lock);
    return ok && is_drained;
}

static const StagingBuffer *staging_at(const DfrunDevice *device, size_t start)
{
    return &device->staging[start / STAGING_BYTES % 2];
}

static size_t piece_size(size_t start, size_t bytes)
{
    return bytes - start < STAGING_BYTES ? bytes - start : STAGING_BYTES;
}

/* Waiting for an event that was never recorded returns at once. */
static bool write_piece(DfrunDevice *device, const StagingBuffer *staging, CUdeviceptr to, const char *from,
                        size_t bytes, DfrunError *error)
{
    if (!CUDA_CALL(error, cuEventSynchronize, staging->used))
        return false;
    memcpy(staging->bytes, from, bytes);
    return CUDA_CALL(error, cuMemcpyHtoDAsync, to, staging->bytes, bytes, device->copies) &&
           CUDA_CALL(error, cuEventRecord, staging->used, device->copies);
}

bool memory_write(DfrunDevice *device, DfrunRegion to, const void *from, size_t bytes, DfrunError *error)
{
    bool ok = begin_transfer(device, error);
    for (size_t start = 0; ok && start < bytes; start += STAGING_BYTES)
        ok = write_piece(device, staging_at(device, start), address_of(to) + start,
                         (const char *)from + start, piece_size(start, bytes), error);
    return end_transfer(device, ok, error);
}

/* Past the end, it does nothing. */
static bool request_piece(DfrunDevice *device, DfrunRegion from, size_t start, size_t bytes,
                          DfrunError *error)
{
    if (start >= bytes)
        return true;
    const StagingBuffer *staging = staging_at(device, start);
    return CUDA_CALL(error, cuMemcpyDtoHAsync, staging->bytes, address_of(from) + start,
                     piece_size(start, bytes), device->copies) &&
           CUDA_CALL(error, cuEventRecord, staging->used, device->copies);
}

bool memory_read(DfrunDevice *device, void *to, DfrunRegion from, size_t bytes, DfrunError *error)
{
    bool ok = begin_transfer(device, error) && request_piece(device, from, 0, bytes, error);
    for (size_t start = 0; ok && start < bytes; start += STAGING_BYTES) {
        const StagingBuffer *staging = staging_at(device, start);
        ok = request_piece(device, from, start + STAGING_BYTES, bytes, error) &&
             CUDA_CALL(error, cuEventSynchronize, staging->used);
        if (ok)
            memcpy((char *)to + start, staging->bytes, piece_size(start, bytes));
    }
    return end_transfer(device, ok, error);
}

/* Where this fails, the driver takes peer copies through the host, which is only slower. */
static void enable_peer_access(DfrunDevice *device, const DfrunDevice *peer)
{
    uint64_t bit = UINT64_C(1) << (peer->id & 63);
    if (device->tried_peers & bit)
        return;
    device->tried_peers |= bit;
    int can_access = 0;
    if (cuda.cuDeviceCanAccessPeer(&can_access, device->id, peer->id) == CUDA_SUCCESS && can_access)
        cuda.cuCtxEnablePeerAccess(peer->context, 0);
}

bool memory_copy(DfrunDevice *device, DfrunRegion to, DfrunDevice *source, DfrunRegion from, size_t bytes,
                 DfrunError *error)
{
    bool ok = begin_transfer(device, error);
    if (ok && source->context == device->context) {
        ok = CUDA_CALL(error, cuMemcpyDtoDAsync, address_of(to), address_of(from), bytes, device->copies);
    } else if (ok) {
        enable_peer_access(device, source);
        ok = CUDA_CALL(error, cuMemcpyPeerAsync, address_of(to), device->context, address_of(from),
                       source->context, bytes, device->copies);
    }
    return end_transfer(device, ok, error);
}
