/* The part of NCCL's binary interface that dfrun uses, which has not changed since version 2.14. The CUDA
 * toolkit does not have NCCL's header, so no build may need it. */
#pragma once

#include <cuda.h>
#include <stddef.h>

enum { NCCL_INTERFACE_VERSION = 21400 };

typedef struct NcclComm NcclComm;

typedef struct {
    char bytes[128];
} NcclId;

typedef enum {
    NCCL_SUCCESS,
    NCCL_CUDA_ERROR,
    NCCL_SYSTEM_ERROR,
    NCCL_INTERNAL_ERROR,
    NCCL_INVALID_ARGUMENT,
    NCCL_INVALID_USAGE,
    NCCL_REMOTE_ERROR,
    NCCL_IN_PROGRESS,
} NcclResult;

typedef enum { NCCL_I32 = 2, NCCL_F16 = 6, NCCL_F32 = 7, NCCL_F64 = 8, NCCL_BF16 = 9 } NcclType;
typedef enum { NCCL_SUM = 0, NCCL_MAX = 2, NCCL_MIN = 3 } NcclOperation;

/* Later versions read only `size` bytes, and give the members that they have added their defaults. */
typedef struct {
    size_t size;
    unsigned magic, version;
    int blocking;
    int unset; /* where a later member would lie in this struct's padding: INT_MIN */
} NcclConfig;
#define NCCL_CONFIG_MAGIC 0xcafebeef

NcclResult ncclGetVersion(int *version);
const char *ncclGetErrorString(NcclResult result);
const char *ncclGetLastError(NcclComm *comm);
NcclResult ncclGetUniqueId(NcclId *id);
NcclResult ncclCommInitRankConfig(NcclComm **comm, int ranks, NcclId id, int rank, NcclConfig *config);
NcclResult ncclCommGetAsyncError(NcclComm *comm, NcclResult *state);
NcclResult ncclCommAbort(NcclComm *comm);
NcclResult ncclGroupStart(void);
NcclResult ncclGroupEnd(void);
NcclResult ncclAllReduce(const void *from, void *to, size_t count, NcclType type, NcclOperation operation,
                         NcclComm *comm, CUstream stream);
NcclResult ncclReduceScatter(const void *from, void *to, size_t count, NcclType type, NcclOperation operation,
                             NcclComm *comm, CUstream stream);
NcclResult ncclAllGather(const void *from, void *to, size_t count, NcclType type, NcclComm *comm,
                         CUstream stream);
NcclResult ncclReduce(const void *from, void *to, size_t count, NcclType type, NcclOperation operation,
                      int root, NcclComm *comm, CUstream stream);
NcclResult ncclBroadcast(const void *from, void *to, size_t count, NcclType type, int root, NcclComm *comm,
                         CUstream stream);
