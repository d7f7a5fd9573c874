/* How the ranks that a launcher has started find each other and stay together.
 *
 * Rank 0 keeps the rank table. Each other rank, a follower, dials it, enrols with the address of a listener
 * of its own, and then serves there as a worker does, for as many runs as rank 0 begins. That first link
 * stays up throughout, so that either side notices a loss between runs too, until rank 0 dismisses everyone
 * with its exit status. One thread makes all these calls. */
#pragma once

#include "rpc/launch/enrolment.h"
#include "rpc/launch/launcher.h"
#include "rpc/link/peer_links.h"
#include "rpc/mpi/transport.h"

/* Both sides borrow it. */
typedef struct Rendezvous {
    LaunchRole role;
    Token token;
    double timeout, patience;
    bool is_unsealed;
    MpiTransport *mpi; /* NULL: tensors go over the links */
    const Notes *notes;
    int (*stop_signal)(void);
} Rendezvous;

typedef struct RankTable RankTable;

/* Takes the listener. Close the rank table whatever rank_table_gather comes to. */
RankTable *rank_table_open(const Rendezvous *rendezvous, nng_stream_listener *listener, Error *error);
/* Blocks until every rank has enrolled. The seats are by rank, and last as long as the rank table. */
const RankInfo *rank_table_gather(RankTable *table, Error *error);
/* Fails once a rank is lost. */
bool rank_table_check(RankTable *table, Error *error);
/* The number of a stop signal that a follower has had, or 0. */
int rank_table_signal(RankTable *table);
/* Blocks while it dismisses the followers. Returns whether all end well, as they are told too. Takes NULL. */
bool rank_table_close(RankTable *table, Status status);

/* Blocks until the dismissal. If that has a status, it fails with it and an empty message. */
bool follow(const Rendezvous *rendezvous, bool *all_end_well, Error *error);
