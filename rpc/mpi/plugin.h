/* What dfrun asks of libdfrun-transport-mpi.so, which alone links MPI and exports one MpiPlugin under the
 * name `dfrun_mpi`. One thread makes all calls. Those that return a text give NULL, or why they failed. */
#pragma once

#include "engine/transport.h"

enum { MPI_PLUGIN_VERSION = 1 };

typedef struct {
    int rank, ranks;
    bool is_on_one_machine;
    int64_t tags; /* how many MPI has */
} MpiWorld;

typedef struct {
    int version;
    /* These three block until every rank has called them. */
    const char *(*start)(MpiWorld *world);
    const char *(*broadcast)(void *bytes, int size); /* from rank 0 */
    void (*finish)(void);

    /* Messages with one peer and tag arrive in the order of their posting. */
    const char *(*post)(Transfer *transfer, int tag);
    /* Moves messages along, and lists the transfers that have ended, through their `next`. */
    const char *(*poll)(Transfer **ended);
    /* The recvs that no message has reached yet will end without one. */
    void (*cancel_recvs)(void);
    /* Lists all that are left. MPI may touch their memory if it is polled again. */
    Transfer *(*abandon)(void);
} MpiPlugin;
