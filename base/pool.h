/* A fixed set of threads that run jobs in the order given. No call but pool_start starts a thread. */
#pragma once

#include <pthread.h>

#include "base/error.h"

typedef struct Pool Pool;

/* The caller owns a job, and leaves it alone from pool_submit until its `run` begins. */
typedef struct Job {
    void (*run)(void *context);
    void *context;
    struct Job *next;
} Job;

Pool *pool_start(const char *name, int threads, Error *error);
/* Never blocks; any thread may call it, a job too. */
void pool_submit(Pool *pool, Job *job);
/* Blocks until every job has run, then frees the pool. Takes NULL. */
void pool_stop(Pool *pool);

/* A named thread with all signals blocked, so that they reach the main thread alone. */
bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *context, Error *error);
/* Whether this many more can run at once. Blocks while it tries. */
bool threads_can_start(int count);
