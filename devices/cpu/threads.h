/* The threads of one device: an OpenMP team whose first member is the device's own thread. */
#pragma once

#include "devices/backend.h"

/* One thread's part of a ParallelLoop: tasks begin … end-1, possibly none. */
typedef struct {
    int64_t begin, end;
    int thread;
} Tasks;

typedef void Loop(const void *job, Tasks tasks);

/* A parallel for with a static schedule: which thread gets which task depends only on these numbers. */
typedef struct {
    Loop *loop;
    const void *job;
    int64_t count;
    int64_t grain;       /* a thread's part starts at a multiple of this */
    int threads;         /* 1, or the whole team: libgomp ends the threads that a smaller region leaves out */
    const bool *only_if; /* NULL, or what an earlier loop sets: whether this one runs */
} ParallelLoop;

typedef struct {
    int threads;
    const int *cpus; /* one for each thread; NULL: they are not pinned */
} Team;

/* Makes the calling thread the team's primary thread. From here on the team flushes denormals to zero. */
void team_start(Team *team, Arena *arena, const DeviceOptions *options);

/* From the primary thread only. Returns when every task is done. */
void team_run(const Team *team, const ParallelLoop *parallel);
