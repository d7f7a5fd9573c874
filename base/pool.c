#include "base/pool.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"

struct Pool {
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    Job *first, *last;
    bool is_stopping;
    int thread_count;
    pthread_t threads[];
};

bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *context, Error *error)
{
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGBUS); /* a blocked fault kills; see base/mapping.h */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int problem = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (problem)
        return fail(error, STATUS_DEVICE,
                    "cannot start a thread for %s: %s; check `ulimit -u` and `ulimit -v`", name,
                    strerror(problem));
    char short_name[16];
    snprintf(short_name, sizeof short_name, "%s", name);
    pthread_setname_np(*thread, short_name);
    return true;
}

static void *pass_gate(void *gate)
{
    pthread_mutex_lock(gate);
    pthread_mutex_unlock(gate);
    return NULL;
}

bool threads_can_start(int count)
{
    pthread_t *threads = allocate((size_t)count, sizeof *threads);
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    Error ignored;
    int started = 0;
    pthread_mutex_lock(&gate);
    while (started < count && thread_start(&threads[started], "trial", pass_gate, &gate, &ignored))
        started++;
    pthread_mutex_unlock(&gate);
    for (int k = 0; k < started; k++)
        pthread_join(threads[k], NULL);
    free(threads);
    return started == count;
}

static void *worker_main(void *context)
{
    Pool *pool = context;
    pthread_mutex_lock(&pool->lock);
    while (pool->first || !pool->is_stopping) {
        if (!pool->first) {
            pthread_cond_wait(&pool->has_work, &pool->lock);
            continue;
        }
        Job job = *pool->first;
        pool->first = job.next;
        pthread_mutex_unlock(&pool->lock);
        job.run(job.context);
        pthread_mutex_lock(&pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

Pool *pool_start(const char *name, int threads, Error *error)
{
    Pool *pool = allocate(1, sizeof *pool + (size_t)threads * sizeof(pthread_t));
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->has_work, NULL);
    for (; pool->thread_count < threads; pool->thread_count++) {
        if (!thread_start(&pool->threads[pool->thread_count], name, worker_main, pool, error)) {
            pool_stop(pool);
            return NULL;
        }
    }
    return pool;
}

void pool_submit(Pool *pool, Job *job)
{
    job->next = NULL;
    pthread_mutex_lock(&pool->lock);
    if (pool->first)
        pool->last->next = job;
    else
        pool->first = job;
    pool->last = job;
    pthread_cond_signal(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
}

void pool_stop(Pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->is_stopping = true;
    pthread_cond_broadcast(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
    for (int k = 0; k < pool->thread_count; k++)
        pthread_join(pool->threads[k], NULL);
    pthread_cond_destroy(&pool->has_work);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}
