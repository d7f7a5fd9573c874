/* A coordinator's private state. coordinator_lifecycle.c starts and ends the run; coordinator.c handles the
 * control messages in between. */
#pragma once

#include <pthread.h>
#include <wire.pb-c.h>

#include "rpc/coordinator.h"
#include "rpc/link/peer_links.h"
#include "rpc/local_rank.h"
#include "rpc/mpi/transport.h"

typedef struct {
    const char *address, *title;
    int cores; /* the lowest rank that has the same; NONE if it has its own */
    LocalRank local;
    bool is_ready, is_lost;
    Wire__SurveyReply *survey;
    bool has_replied, accepts_folder;
    Wire__Report *reports[MAX_STEPS_IN_FLIGHT]; /* by sequence */
    int64_t reported;
    /* What must be added to its clock to give rank 0's lies between these: */
    double least_offset, most_offset;
} RemoteRank;

typedef enum { RANKS_LOCAL, RANKS_WORKERS, RANKS_LAUNCHED } RankOrigin;

struct Coordinator {
    Arena arena, step_arena;
    CoordinatorOptions options;
    int ranks;
    RankOrigin origin;
    const Plan *main;
    RemoteRank *remotes; /* by rank; the first is unused */
    const char *authority;
    PeerLinks *links;
    MpiTransport *mpi; /* NULL: tensors go over the links */
    Transport transport;
    sem_t wake;

    pthread_mutex_t lock; /* of all below, and of what changes in `remotes` */
    Rank *own;
    int64_t ordered;
    double ordered_at[MAX_STEPS_IN_FLIGHT];
    int signal;
    bool has_failed, has_lost_peer;
    Error failure;
};

/* The callbacks of its links. */
bool coordinator_on_control(void *context, const ControlMessage *control);
void coordinator_on_loss(void *context, int peer, const Error *failure);

/* Fails the run. The lock must be held. */
void coordinator_lose_rank(Coordinator *coordinator, int rank, const Error *reason);
/* Gives the run's first failure, if there is one. Takes the lock. */
bool coordinator_check(Coordinator *coordinator, Error *error);
