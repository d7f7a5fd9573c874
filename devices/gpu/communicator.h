/* A GPU's end of a group that runs collectives through its driver's library. A collective waits on the device
 * for all members, and nothing but leaving the group ends that wait if one is gone. So each communicator has
 * a watchdog thread, which looks for errors, and leaves once it is told to. */
#pragma once

#include "devices/gpu/driver/collectives.h"
#include "devices/manager.h"

typedef struct Communicator Communicator;

/* CUDA's, loaded. NULL if it cannot be used; the error says why. `version` may be NULL. */
const CollectiveLibrary *collective_library(int *version, Error *error);

typedef struct {
    const Device *device; /* an open CUDA device */
    int members, member;
    /* How long an error is held back, so that whatever watches the members' processes may name its cause. */
    double grace_seconds;
    /* On the watchdog's thread: work that is queued will never end. It is called again until it is true. */
    bool (*on_error)(void *context, const Error *error);
    void *context;
} CommunicatorOptions;

/* It has not joined yet. */
Communicator *communicator_open(const CommunicatorOptions *options, Error *error);
/* Never blocks, and any thread may call it. Its queued work then ends, with any results, and calls fail. */
void communicator_abort(Communicator *communicator);
/* Blocks, once. All of the process's communicators must have been aborted, since they wait for each other. */
void communicator_await_leaving(Communicator *communicator);
/* After that. */
void communicator_free(Communicator *communicator);

/* Blocks until all members have joined, or for `seconds`, or until `stop_signal`, which may be NULL, gives a
 * signal's number. */
bool communicator_join(Communicator *communicator, const CommunicatorId *id, double seconds,
                       int (*stop_signal)(void), Error *error);
/* Blocks until the calls are in COLLECTIVE_QUEUE, which may take until the other members make theirs. */
bool communicator_run(Communicator *communicator, const CollectiveCall *calls, int count, Error *error);
/* Whether it has met no error so far. */
bool communicator_is_sound(Communicator *communicator, Error *error);
