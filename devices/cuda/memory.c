/* Device memory and transfers. Host bytes pass through two pinned stages in turn, so that the host copies one
 * piece while the GPU moves the other. All transfers use the copy stream, and leave it empty. */
#include <stdlib.h>

#include "devices/cuda/context.h"

enum { STAGE_BYTES = 2 << 20 };

bool staging_open(DfrunDevice *device, DfrunError *error)
{
    for (StagingBuffer *stage = device->staging; stage < device->staging + 2; stage++)
        if (!CUDA_CALL(error, cuMemHostAlloc, &stage->bytes, STAGE_BYTES, 0) ||
            !CUDA_CALL(error, cuEventCreate, &stage->used, CU_EVENT_DISABLE_TIMING))
            return false;
    return true;
}

void staging_close(DfrunDevice *device)
{
    for (StagingBuffer *stage = device->staging; stage < device->staging + 2; stage++) {
        if (stage->bytes)
            cuda.cuMemFreeHost(stage->bytes);
        if (stage->used)
            cuda.cuEventDestroy(stage->used);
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
    if (cuda_enter(device, UNHEARD)) {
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
    ok = CUDA_CALL(ok ? error : UNHEARD, cuStreamSynchronize, device->copies) && ok;
    pthread_mutex_unlock(&device->copy_lock);
    return ok;
}

static const StagingBuffer *stage_at(const DfrunDevice *device, size_t start)
{
    return &device->staging[start / STAGE_BYTES % 2];
}

static size_t piece_at(size_t start, size_t bytes)
{
    return bytes - start < STAGE_BYTES ? bytes - start : STAGE_BYTES;
}

/* Waiting for an event that was never recorded returns at once. */
static bool write_piece(DfrunDevice *device, const StagingBuffer *stage, CUdeviceptr to, const char *from,
                        size_t bytes, DfrunError *error)
{
    if (!CUDA_CALL(error, cuEventSynchronize, stage->used))
        return false;
    memcpy(stage->bytes, from, bytes);
    return CUDA_CALL(error, cuMemcpyHtoDAsync, to, stage->bytes, bytes, device->copies) &&
           CUDA_CALL(error, cuEventRecord, stage->used, device->copies);
}

bool memory_write(DfrunDevice *device, DfrunRegion to, const void *from, size_t bytes, DfrunError *error)
{
    bool ok = begin_transfer(device, error);
    for (size_t start = 0; ok && start < bytes; start += STAGE_BYTES)
        ok = write_piece(device, stage_at(device, start), address_of(to) + start, (const char *)from + start,
                         piece_at(start, bytes), error);
    return end_transfer(device, ok, error);
}

/* Past the end, it does nothing. */
static bool request_piece(DfrunDevice *device, DfrunRegion from, size_t start, size_t bytes,
                          DfrunError *error)
{
    const StagingBuffer *stage = stage_at(device, start);
    return start >= bytes || (CUDA_CALL(error, cuMemcpyDtoHAsync, stage->bytes, address_of(from) + start,
                                        piece_at(start, bytes), device->copies) &&
                              CUDA_CALL(error, cuEventRecord, stage->used, device->copies));
}

bool memory_read(DfrunDevice *device, void *to, DfrunRegion from, size_t bytes, DfrunError *error)
{
    bool ok = begin_transfer(device, error) && request_piece(device, from, 0, bytes, error);
    for (size_t start = 0; ok && start < bytes; start += STAGE_BYTES) {
        const StagingBuffer *stage = stage_at(device, start);
        ok = request_piece(device, from, start + STAGE_BYTES, bytes, error) &&
             CUDA_CALL(error, cuEventSynchronize, stage->used);
        if (ok)
            memcpy((char *)to + start, stage->bytes, piece_at(start, bytes));
    }
    return end_transfer(device, ok, error);
}

/* Where this fails, the driver takes peer copies through the host, which is only slower. */
static void greet_peer(DfrunDevice *device, const DfrunDevice *peer)
{
    uint64_t bit = UINT64_C(1) << (peer->id & 63);
    int can_access = 0;
    if (!(device->greeted_peers & bit) &&
        cuda.cuDeviceCanAccessPeer(&can_access, device->id, peer->id) == CUDA_SUCCESS && can_access)
        cuda.cuCtxEnablePeerAccess(peer->context, 0);
    device->greeted_peers |= bit;
}

bool memory_copy(DfrunDevice *device, DfrunRegion to, DfrunDevice *source, DfrunRegion from, size_t bytes,
                 DfrunError *error)
{
    bool ok = begin_transfer(device, error);
    if (ok && source->context == device->context) {
        ok = CUDA_CALL(error, cuMemcpyDtoDAsync, address_of(to), address_of(from), bytes, device->copies);
    } else if (ok) {
        greet_peer(device, source);
        ok = CUDA_CALL(error, cuMemcpyPeerAsync, address_of(to), device->context, address_of(from),
                       source->context, bytes, device->copies);
    }
    return end_transfer(device, ok, error);
}
