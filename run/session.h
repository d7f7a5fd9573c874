/* All ranks of a run, driven as one: orders go out a few steps ahead, and outcomes come back in order. */
#pragma once

#include "rpc/coordinator.h"
#include "run/setup.h"
#include "run/timeline.h"

typedef struct Crew Crew;

/* Where and how a command runs, whatever it computes. */
typedef struct {
    int64_t threads;        /* on this machine; 0: all that it allows */
    const char *trace_path; /* NULL: no trace */
    Peers peers;
    int (*stop_signal)(void); /* the number of a signal that asks this process to stop, or 0 */
    IntVec machines; /* by rank: the lowest rank on its machine. Empty unless a launcher has started them */
} Launch;

typedef struct {
    Order order;
    const Report *totals; /* by layer: each loss and metric, summed over the devices */
    int unsound_state;    /* a parameter whose gradient is not finite, or NONE */
    double ended;         /* on the last rank to end it */
} Outcome;

/* Steps that follow each other without a pause. Both functions are called on the caller's thread. */
typedef struct {
    /* Fills in all but the order's `sequence`, or returns false for the end. */
    bool (*next)(void *context, Order *order);
    /* May be NULL. The outcome lasts until it returns. Failing ends the series. */
    bool (*done)(void *context, const Outcome *outcome, Error *error);
    void *context;
    int most_ahead; /* orders without an outcome yet; 0: as many as keep the devices busy */
} Series;

/* Blocks while every rank binds the setup's plans. Borrows all its arguments. */
Crew *crew_open(const Setup *setup, const Launch *launch, Host host, bool repeats_one_batch, Error *error);
/* Takes NULL. */
void crew_close(Crew *crew);

/* Both block. After a failure the crew can only be closed. */
bool crew_run(Crew *crew, Series series, Error *error);
bool crew_run_once(Crew *crew, PlanKind plan, Error *error);

/* The number of a signal that asks any rank to stop, or 0. */
int crew_stop_signal(const Crew *crew);
/* After a failure: whether a rank went away, so that a new crew might get further. */
bool crew_has_lost_peer(const Crew *crew);

/* Whether to time step `index`, from 0, of `count`: a trace takes a few once they have warmed up. */
bool crew_traces(const Crew *crew, int64_t index, int64_t count);
/* Does nothing if no trace was asked for. */
bool crew_write_trace(const Crew *crew, Error *error);
/* Of all timed orders so far. */
Timeline *crew_timeline(Crew *crew);

/* Zeroed for a place of another rank. */
DeviceUse crew_device_use(const Crew *crew, PlaceId place);
