/* Collectives by NCCL. Its communicators are non-blocking, since only those may be aborted at any time. */
#include <dfrun/formula.h>
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <string.h>

#include "devices/cuda/context.h"
#include "devices/cuda/nccl_api.h"

/* clang-format off */
#define NCCL_FUNCTIONS(X) \
    X(ncclGetVersion) X(ncclGetErrorString) X(ncclGetLastError) X(ncclGetUniqueId) X(ncclCommInitRankConfig) \
    X(ncclCommGetAsyncError) X(ncclCommAbort) X(ncclGroupStart) X(ncclGroupEnd) \
    X(ncclAllReduce) X(ncclReduceScatter) X(ncclAllGather) X(ncclReduce) X(ncclBroadcast)
/* clang-format on */

static struct {
    NCCL_FUNCTIONS(FUNCTION_FIELD)
} nccl;

static int loaded_version; /* 0 if it is of no use, and then: */
static DfrunError load_failure;

static void load_once(void)
{
    static const char *const symbols[] = {NCCL_FUNCTIONS(FUNCTION_SYMBOL) NULL};
    void *library = library_find((const char *const[]){"libnccl.so.2", NULL});
    if (!library)
        gpu_report(&load_failure, "libnccl.so.2 is not installed, nor in DFRUN_CUDA_LIBRARY_PATH");
    else if (!library_bind(library, symbols, &nccl) || nccl.ncclGetVersion(&loaded_version) != NCCL_SUCCESS ||
             loaded_version < NCCL_INTERFACE_VERSION)
        gpu_report(&load_failure, "libnccl.so.2 is older than version 2.14");
    if (*load_failure.text)
        loaded_version = 0;
}

static int load(DfrunError *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    if (!loaded_version)
        *error = load_failure;
    return loaded_version;
}

static const char *advice_for(NcclResult result)
{
    switch (result) {
    case NCCL_CUDA_ERROR: return "it needs some free memory on each GPU, and a build for this driver's CUDA";
    case NCCL_SYSTEM_ERROR: return "check the size of /dev/shm, NCCL_SOCKET_IFNAME and any firewall";
    case NCCL_REMOTE_ERROR: return "another rank has gone, or the network has failed";
    default: return "check its installation";
    }
}

static bool check(NcclResult result, const char *call, DfrunError *error)
{
    if (result == NCCL_SUCCESS || result == NCCL_IN_PROGRESS)
        return true;
    const char *detail = nccl.ncclGetLastError(NULL);
    bool has_detail = detail && *detail;
    return gpu_fail(
        error,
        "%s gave NCCL error %d (%s%s%.300s); %s. NCCL_DEBUG=WARN shows more, and DFRUN_NCCL=0 does "
        "without NCCL",
        call, (int)result, nccl.ncclGetErrorString(result), has_detail ? ": " : "", has_detail ? detail : "",
        advice_for(result));
}
#define NCCL_CALL(error, function, ...) check(nccl.function(__VA_ARGS__), #function, error)

/* NCCL, too, tells devices apart by their PCI addresses. */
static bool locate(int index, char *address, int room, DfrunError *error)
{
    CUdevice id;
    return cuda_start(error) && CUDA_CALL(error, cuDeviceGet, &id, index) &&
           CUDA_CALL(error, cuDeviceGetPCIBusId, address, room, id);
}

_Static_assert(sizeof(NcclId) == sizeof(CommunicatorId), "an id is passed on as bytes");

static bool make_id(CommunicatorId *id, DfrunError *error)
{
    return NCCL_CALL(error, ncclGetUniqueId, (NcclId *)id);
}

/* It takes the device whose context is current. */
static GpuCommunicator *join(DfrunDevice *device, const CommunicatorId *id, int members, int member,
                             DfrunError *error)
{
    NcclConfig config = {sizeof config, NCCL_CONFIG_MAGIC, NCCL_INTERFACE_VERSION, .unset = INT_MIN};
    NcclId own;
    NcclComm *comm = NULL;
    memcpy(&own, id, sizeof own);
    if (cuda_enter(device, error) &&
        NCCL_CALL(error, ncclCommInitRankConfig, &comm, members, own, member, &config))
        return (GpuCommunicator *)comm;
    if (comm)
        nccl.ncclCommAbort(comm);
    return NULL;
}

static bool make_call(NcclComm *comm, CUstream stream, const CollectiveCall *call, DfrunError *error)
{
    static const NcclType types[] = {[CARRIES_F32] = NCCL_F32,
                                     [CARRIES_I32] = NCCL_I32,
                                     [CARRIES_F64] = NCCL_F64,
                                     [CARRIES_BF16] = NCCL_BF16,
                                     [CARRIES_F16] = NCCL_F16};
    static const NcclOperation operations[] = {
        [DFRUN_REDUCE_SUM] = NCCL_SUM, [DFRUN_REDUCE_MAX] = NCCL_MAX, [DFRUN_REDUCE_MIN] = NCCL_MIN};
    const void *from = as_pointer(address_of(call->from));
    void *to = as_pointer(address_of(call->to));
    size_t count = (size_t)call->count;
    NcclType type = types[call->type];
    NcclOperation operation = operations[call->operation];
    switch (call->function) {
    case CALL_ALL_REDUCE:
        return NCCL_CALL(error, ncclAllReduce, from, to, count, type, operation, comm, stream);
    case CALL_REDUCE_SCATTER:
        return NCCL_CALL(error, ncclReduceScatter, from, to, count, type, operation, comm, stream);
    case CALL_ALL_GATHER: return NCCL_CALL(error, ncclAllGather, from, to, count, type, comm, stream);
    case CALL_REDUCE:
        return NCCL_CALL(error, ncclReduce, from, to, count, type, operation, call->root, comm, stream);
    default: return NCCL_CALL(error, ncclBroadcast, from, to, count, type, call->root, comm, stream);
    }
}

/* A group must be ended, whatever has failed in it. */
static bool run(DfrunDevice *device, GpuCommunicator *communicator, const CollectiveCall *calls, int count,
                DfrunError *error)
{
    if (!cuda_enter(device, error) || !check(nccl.ncclGroupStart(), "ncclGroupStart", error))
        return false;
    bool ok = true;
    for (int k = 0; ok && k < count; k++)
        ok = make_call((NcclComm *)communicator, device->streams[COLLECTIVE_QUEUE], &calls[k], error);
    NcclResult end = nccl.ncclGroupEnd();
    return ok && check(end, "ncclGroupEnd", error);
}

static CommunicatorState poll_state(DfrunDevice *device, GpuCommunicator *communicator, DfrunError *error)
{
    NcclResult state;
    if (!cuda_enter(device, error) ||
        !NCCL_CALL(error, ncclCommGetAsyncError, (NcclComm *)communicator, &state) ||
        !check(state, "the communicator", error))
        return COMMUNICATOR_FAILED;
    return state == NCCL_IN_PROGRESS ? COMMUNICATOR_BUSY : COMMUNICATOR_READY;
}

/* Also after a good run: ncclCommDestroy would wait for members that may be gone by now. */
static void leave(DfrunDevice *device, GpuCommunicator *communicator)
{
    cuda_enter(device, IGNORED_ERROR);
    nccl.ncclCommAbort((NcclComm *)communicator);
}

const CollectiveLibrary nccl_library = {load, locate, make_id, join, run, poll_state, leave};
