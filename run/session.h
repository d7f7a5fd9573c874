/* Runs steps on all ranks of a run. Steps are submitted asynchronously, a few ahead, and their results come
 * back in order. */
#pragma once

#include "rpc/coordinator.h"
#include "run/setup.h"
#include "run/timeline.h"

typedef struct Session Session;

/* Where and how a command runs, whatever it computes. */
typedef struct {
    int64_t threads;        /* on this machine; 0: all that it allows */
    const char *trace_path; /* NULL: no trace */
    Peers peers;
    int (*stop_signal)(void); /* the number of a signal that asks this process to stop, or 0 */
    IntVec machines; /* by rank: the lowest rank on its machine. Empty unless a launcher has started them */
    const BatchSource *batches; /* NULL, or what feeds rank 0 in place of the setup's data */
} SessionConfig;

typedef struct {
    StepOrder order;
    const MetricSum *totals; /* by layer: each loss and metric, summed over the devices */
    int nonfinite_gradient;  /* a parameter whose gradient is not finite, or NONE */
    double ended;            /* when the last rank finished it */
    WriteTally written;      /* by other ranks than 0 */
} StepResult;

/* Steps that follow each other without a pause. Both functions are called on the caller's thread. */
typedef struct {
    /* Fills in all but the order's `sequence`, or returns false for the end. */
    bool (*next)(void *context, StepOrder *order);
    /* May be NULL. The result lasts until it returns. Failing ends the sequence. */
    bool (*done)(void *context, const StepResult *result, Error *error);
    void *context;
    int most_in_flight; /* steps submitted but not yet collected; 0: as many as keep the devices busy */
} StepSequence;

/* Blocks while every rank binds the setup's plans. Borrows all its arguments. */
Session *session_open(const Setup *setup, const SessionConfig *config, Host host, bool repeats_one_batch,
                      Error *error);
/* Its two halves. The second takes the plans that the setup has by then; close the session if it fails. */
Session *session_connect(const Setup *setup, const SessionConfig *config, Error *error);
bool session_bind(Session *session, Host host, bool repeats_one_batch, Error *error);
/* Between them: see coordinator_offer_folder. */
bool session_offer_folder(Session *session, const char *folder, const char *stem, bool *accepts,
                          Error *error);
/* Takes NULL. */
void session_close(Session *session);

/* All three block. After a failure the session can only be closed. */
bool session_run(Session *session, StepSequence steps, Error *error);
bool session_run_once(Session *session, PlanKind plan, Error *error);
/* Runs the save plan. `written` gets what other ranks have written to that snapshot. */
bool session_save(Session *session, int64_t snapshot, int64_t start, WriteTally *written, Error *error);

/* The number of a signal that asks any rank to stop, or 0. */
int session_stop_signal(const Session *session);
/* After a failure: whether a rank went away, so that a new session might get further. */
bool session_has_lost_peer(const Session *session);

/* Whether to time step `index`, from 0, of `count`: a trace takes a few once they have warmed up. */
bool session_should_trace(const Session *session, int64_t index, int64_t count);
/* Does nothing if no trace was asked for. */
bool session_write_trace(const Session *session, Error *error);
/* Of all timed steps so far. */
Timeline *session_timeline(Session *session);

/* In one step of the plan, on rank 0. */
int session_task_count(const Session *session, PlanKind plan);
/* Zeroed for a place of another rank. */
DeviceUse session_device_use(const Session *session, PlaceId place);
