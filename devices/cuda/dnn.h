/* cuDNN's graph API, for the libraries that are built on it. A Library's `plan` calls dnn_begin, describes
 * tensors and operations, and ends with dnn_finish; its `run` and `release` are dnn_run and dnn_release.
 *
 * The first failure puts cuDNN's reason into the answer. Every later call then does nothing and gives NULL,
 * so a graph is described without checks. A graph owns its descriptors. */
#pragma once

#include <cudnn.h>

#include "base/common.h"
#include "devices/cuda/context.h"

typedef struct DnnGraph DnnGraph;
typedef cudnnBackendDescriptor_t DnnDescriptor;

/* One without values is left out. */
typedef struct {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    const void *values;
} DnnAttribute;

#define DNN_ATTRIBUTE(name, type, count, values)                                                             \
    ((DnnAttribute){CUDNN_ATTR_##name, CUDNN_TYPE_##type, count, values})
#define DNN_INTEGER(name, value) DNN_ATTRIBUTE(name, INT64, 1, &(int64_t){value})
#define DNN_CHOICE(name, type, value) DNN_ATTRIBUTE(name, type, 1, &(int){value})
#define DNN_LINK(name, descriptor) DNN_ATTRIBUTE(name, BACKEND_DESCRIPTOR, 1, &(DnnDescriptor){descriptor})
#define DNN_ATTRIBUTES(...)                                                                                  \
    (DnnAttribute[]){__VA_ARGS__}, (int)(sizeof((DnnAttribute[]){__VA_ARGS__}) / sizeof(DnnAttribute))

/* NULL, with a reason, if there is no cuDNN. */
DnnGraph *dnn_begin(DfrunDevice *device, LibraryAnswer *answer);

DnnDescriptor dnn_describe(DnnGraph *graph, cudnnBackendDescriptorType_t type, const DnnAttribute *attributes,
                           int count);
#define DNN_DESCRIBE(graph, type, ...)                                                                       \
    dnn_describe(graph, CUDNN_BACKEND_##type##_DESCRIPTOR, DNN_ATTRIBUTES(__VA_ARGS__))
/* Operations are added in an order in which they could run. */
void dnn_add_operation(DnnGraph *graph, DnnDescriptor operation);
#define DNN_OPERATION(graph, type, ...)                                                                      \
    dnn_add_operation(graph, DNN_DESCRIBE(graph, OPERATION_##type, __VA_ARGS__))

enum { DNN_RANK = 4 };

typedef struct {
    cudnnDataType_t type;
    int64_t dims[DNN_RANK], strides[DNN_RANK]; /* in elements */
    int alignment;                             /* of an operand, in bytes; 0 stands for VECTOR_BYTES */
} DnnTensor;

/* It lies `offset` bytes into that operand of the library's call. */
DnnDescriptor dnn_operand(DnnGraph *graph, DnnTensor tensor, int operand, int64_t offset);
/* It passes from one operation to another, and is never stored. */
DnnDescriptor dnn_virtual(DnnGraph *graph, DnnTensor tensor);
/* Of shape [1, 1, 1, 1], and passed by value. */
DnnDescriptor dnn_float(DnnGraph *graph, float number);

/* Engines that are nondeterministic, or sum in less than fp32, are never taken. */
typedef struct {
    bool allows_tensor_cores; /* which take floats as TF32 */
    int64_t most_workspace_bytes;
    bool zeroes_workspace; /* before each run */
} DnnLimits;

/* Chooses an engine. The graph becomes the answer's plan, or is freed; it may be NULL. */
void dnn_finish(DnnGraph *graph, DnnLimits limits);

bool dnn_run(DfrunDevice *device, void *plan, const DfrunRegion *operands, DfrunRegion workspace,
             DfrunError *error);
void dnn_release(DfrunDevice *device, void *plan);

/* For cuDNN's other interfaces: */

enum { DNN_WORKSPACE_ALIGNMENT = 256 };

/* That far past the workspace's first aligned byte. */
static inline void *dnn_workspace(DfrunRegion workspace, size_t offset)
{
    return as_pointer((CUdeviceptr)round_up((int64_t)address_of(workspace), DNN_WORKSPACE_ALIGNMENT) +
                      offset);
}

/* Enters the device. NULL, with a reason, if there is no cuDNN. The device keeps it until it closes. */
cudnnHandle_t dnn_handle(DfrunDevice *device, LibraryAnswer *answer);
/* Such as 91900 for 9.19.0, once there is a handle or a graph. */
size_t dnn_version(void);
/* What dlopen gave, once there is a handle. */
void *dnn_library(void);
/* Gives the answer this reason, unless it has one. Always false. */
bool dnn_decline(LibraryAnswer *answer, const char *reason);
/* Whether the status is success; if not, the answer gets cuDNN's reason, unless it has one. */
bool dnn_accepts(cudnnStatus_t status, LibraryAnswer *answer);
/* Likewise for an error, which says what to do. */
bool dnn_check(cudnnStatus_t status, DfrunError *error);
