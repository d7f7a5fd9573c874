/* What a rank needs from whatever links it to the others. */
#pragma once

#include "base/error.h"
#include "base/vec.h"

typedef struct {
    void *address;
    size_t size;
} Bytes;

/* One `send` or `recv` of one step. Both ends name it by (sequence, channel), and agree on its size. The
 * sequence grows with the step, and within a step with a loop's iteration. */
typedef struct Transfer {
    bool is_send;
    int peer, channel;
    int64_t sequence;
    VEC(Bytes) parts;
    size_t size;
    /* Called exactly once for each start, from any thread and with no lock held. The parts may then be
     * touched again. */
    void (*done)(struct Transfer *transfer, const Error *failure);
    void *context;
    struct Transfer *next; /* the transport's own */
} Transfer;

/* Neither function blocks, and any thread may call them. */
typedef struct {
    void (*start)(void *context, Transfer *transfer);
    /* Ends every transfer, under way or to come, with this failure. */
    void (*abort)(void *context, const Error *failure);
    void *context;
} Transport;
