/* A vendor's library of collectives, as NCCL is. A communicator is one device's end of a group of devices, in
 * any processes. Each has one user at a time, and no function waits for another member. */
#pragma once

#include <dfrun/backend.h>

typedef struct GpuCommunicator GpuCommunicator;

/* What the members of a group find each other by. */
typedef struct {
    char bytes[128];
} CommunicatorId;

/* `count` is the size of what one member gives to an all-gather or gets from a reduce-scatter. */
typedef enum {
    CALL_ALL_REDUCE,
    CALL_REDUCE_SCATTER,
    CALL_ALL_GATHER,
    CALL_REDUCE,    /* only the root has `to` */
    CALL_BROADCAST, /* only the root has `from` */
} CollectiveFunction;

typedef enum { CARRIES_F32, CARRIES_I32, CARRIES_F64, CARRIES_BF16, CARRIES_F16 } CarriedType;

typedef struct {
    CollectiveFunction function;
    CarriedType type;
    int operation; /* a DfrunReduction */
    int root;
    int64_t count;
    DfrunRegion from, to;
} CollectiveCall;

typedef enum { COMMUNICATOR_READY, COMMUNICATOR_BUSY, COMMUNICATOR_FAILED } CommunicatorState;

typedef struct {
    /* Loads the library, the first time, and returns its version; 0 if it cannot be used. The others need it
     * loaded. */
    int (*load)(DfrunError *error);
    /* Where on its machine a device is, whatever number a process knows it by. */
    bool (*locate)(int index, char *address, int room, DfrunError *error);
    /* This process must last until all members have joined. */
    bool (*make_id)(CommunicatorId *id, DfrunError *error);

    /* After each of these two, the communicator may be busy for a while. It then takes only `poll` and
     * `leave`. */
    GpuCommunicator *(*join)(DfrunDevice *device, const CommunicatorId *id, int members, int member,
                             DfrunError *error);
    /* Queues the calls as one launch on COLLECTIVE_QUEUE. All members must make the same. */
    bool (*run)(DfrunDevice *device, GpuCommunicator *communicator, const CollectiveCall *calls, int count,
                DfrunError *error);
    /* It also fails if work that is already queued never will end. */
    CommunicatorState (*poll)(DfrunDevice *device, GpuCommunicator *communicator, DfrunError *error);
    /* Breaks off its work, and frees it. This may block until the device's other communicators leave too. */
    void (*leave)(DfrunDevice *device, GpuCommunicator *communicator);
} CollectiveLibrary;
