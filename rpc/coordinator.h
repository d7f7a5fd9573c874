/* Rank 0's side of a run with several ranks: it reaches the others, hands them their parts, passes on orders
 * and gathers reports. One thread makes all these calls. */
#pragma once

#include "data/feed.h"
#include "engine/rank.h"
#include "formats/piece_writer.h"

typedef struct Coordinator Coordinator;
typedef struct ProcessGroup ProcessGroup;
struct Wire__SurveyReply;

/* How to find the other ranks. Zeroes mean the defaults. */
typedef struct {
    StringVec addresses; /* of running workers, for ranks 1, 2, …; none: start them on this machine */
    double timeout;      /* seconds of silence, or of breaks without progress, after which a peer is lost */
    double connect_timeout; /* seconds in which a peer must first answer */
    const char *authority;  /* a PEM file, for TLS */
    bool is_unsealed;       /* frames over TCP travel in the clear */
    ProcessGroup *group; /* gathered by a launcher, in place of either; a run takes as many as it has ranks */
    bool uses_mpi;       /* for tensors; it takes a process group */
} Peers;

typedef struct {
    Peers peers;
    int threads; /* for each group of ranks that share cores; 0: all that it allows */
    const DataSpec *data;
    const FeedOptions *feed;
    const Notes *notes;
    int (*stop_signal)(void); /* a signal's number ends the wait for peers */
} CoordinatorOptions;

/* Starts or dials the other ranks of this plan. */
Coordinator *coordinator_open(const CoordinatorOptions *options, const Plan *main, Error *error);
/* At most once: blocks until each rank above 0 has answered rpc/survey.h's questions. `replies` is by rank,
 * and they last until the coordinator closes. */
bool coordinator_survey(Coordinator *coordinator, const struct Wire__SurveyReply **replies, Error *error);
/* At most once, before the next: blocks until each rank has said whether it can write to the snapshots of
 * this stem, in a folder that has their probe. `accepts` is by rank. */
bool coordinator_offer_folder(Coordinator *coordinator, const char *folder, const char *stem, bool *accepts,
                              Error *error);
/* Blocks until every rank has answered and has been sent its assignment. `run` is rank 0's own: this sets its
 * transport, and its share of the cores. */
bool coordinator_assign(Coordinator *coordinator, RankOptions *run, Error *error);
/* Blocks until every rank has bound its plans. From then on, a failure anywhere aborts `own`. */
bool coordinator_begin(Coordinator *coordinator, Rank *own, Error *error);
/* Closes rank 0's own rank too. Blocks while it says goodbye, and until local ranks have ended. Takes NULL.
 */
void coordinator_close(Coordinator *coordinator);

/* Neither blocks. Orders are coalesced, so send them before waiting for any. At most MAX_STEPS_IN_FLIGHT may
 * be uncollected. */
void coordinator_order(Coordinator *coordinator, const StepOrder *order);
void coordinator_send_orders(Coordinator *coordinator);

/* It lasts until the next call. Times are by rank 0's clock. */
typedef struct {
    const MetricSum *reports;
    double ended;
    int task_count;
    const TaskLabel *labels;
    const TaskTime *times;
    WriteTally written;
} RemoteStep;

/* Blocks until the rank has done that order. */
bool coordinator_collect(Coordinator *coordinator, int rank, int64_t sequence, int report_count,
                         RemoteStep *step, Error *error);

/* The number of a stop signal that another rank has had, or 0. */
int coordinator_signal(Coordinator *coordinator);
/* Likewise for launched ranks, in or out of a run. */
int peers_signal(const Peers *peers);
/* Whether the first failure was the loss of a peer, which a restart might cure. */
bool coordinator_has_lost_peer(Coordinator *coordinator);
