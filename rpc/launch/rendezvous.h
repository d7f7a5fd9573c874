/* The rendezvous: how the ranks that a launcher has started find each other.
 *
 * Rank 0 keeps the rank table (rank_table.h). Each other rank, a follower (follower.h), dials it, registers
 * the address of a listener of its own, and then serves there as a worker does, for as many runs as rank 0
 * begins. That first link stays up throughout, so that either side notices a loss between runs too, until
 * rank 0 shuts all ranks down with its exit status. */
#pragma once

#include "rpc/launch/launcher.h"
#include "rpc/link/token.h"
#include "rpc/mpi/transport.h"

/* Its settings, which the rank table or the follower borrows. */
typedef struct Rendezvous {
    LaunchRole role;
    Token token;
    double timeout, connect_timeout;
    bool is_unsealed;
    MpiTransport *mpi; /* NULL: tensors go over the links */
    const Notes *notes;
    int (*stop_signal)(void);
} Rendezvous;
