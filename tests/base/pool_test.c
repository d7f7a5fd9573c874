#include "base/pool.h"

#include <criterion/criterion.h>
#include <signal.h>

static Error error;

TestSuite(pool, .timeout = 120);

typedef struct {
    Job job;
    Pool *pool;
    int runs, turn;
} Task;

static void take_turn(void *context)
{
    static int turns;
    ((Task *)context)->turn = ++turns;
}

Test(pool, one_thread_runs_every_job_in_order_before_it_stops)
{
    static Task tasks[1000];
    Pool *pool = pool_start("test", 1, &error);
    for (int k = 0; k < COUNT_OF(tasks); k++) {
        tasks[k].job = (Job){.run = take_turn, .context = &tasks[k]};
        pool_submit(pool, &tasks[k].job);
    }
    pool_stop(pool);
    for (int k = 0; k < COUNT_OF(tasks); k++)
        cr_assert_eq(tasks[k].turn, k + 1);
}

enum { RUNS = 500, THREADS = 4 };

static void run_again(void *context)
{
    Task *task = context;
    if (++task->runs < RUNS)
        pool_submit(task->pool, &task->job);
}

Test(pool, a_job_may_submit_itself_even_while_the_pool_stops)
{
    Task tasks[2 * THREADS];
    Pool *pool = pool_start("test", THREADS, &error);
    for (int k = 0; k < COUNT_OF(tasks); k++) {
        tasks[k] = (Task){{.run = run_again, .context = &tasks[k]}, .pool = pool};
        pool_submit(pool, &tasks[k].job);
    }
    pool_stop(pool);
    for (int k = 0; k < COUNT_OF(tasks); k++)
        cr_assert_eq(tasks[k].runs, RUNS);
}

static pthread_barrier_t barrier;

static void meet_the_others(void *context)
{
    pthread_barrier_wait(&barrier);
    ((Task *)context)->runs++;
}

Test(pool, runs_as_many_jobs_at_once_as_it_has_threads)
{
    Task tasks[THREADS];
    pthread_barrier_init(&barrier, NULL, THREADS + 1);
    Pool *pool = pool_start("test", THREADS, &error);
    for (int k = 0; k < THREADS; k++) {
        tasks[k] = (Task){.job = {.run = meet_the_others, .context = &tasks[k]}};
        pool_submit(pool, &tasks[k].job);
    }
    pthread_barrier_wait(&barrier);
    pool_stop(pool);
    for (int k = 0; k < THREADS; k++)
        cr_assert_eq(tasks[k].runs, 1);
}

static void *wait_and_read_signal_mask(void *mask)
{
    pthread_barrier_wait(&barrier);
    pthread_sigmask(SIG_SETMASK, NULL, mask);
    return NULL;
}

Test(pool, a_thread_is_named_and_blocks_signals_that_its_starter_still_gets)
{
    pthread_t thread;
    sigset_t inside, outside;
    char name[16] = "";
    sigemptyset(&outside);
    pthread_sigmask(SIG_SETMASK, &outside, NULL);
    pthread_barrier_init(&barrier, NULL, 2);
    cr_assert(thread_start(&thread, "a name that is too long", wait_and_read_signal_mask, &inside, &error));
    pthread_getname_np(thread, name, sizeof name);
    pthread_barrier_wait(&barrier);
    pthread_join(thread, NULL);
    pthread_sigmask(SIG_SETMASK, NULL, &outside);
    cr_assert_str_eq(name, "a name that is ");
    cr_assert(sigismember(&inside, SIGINT) && sigismember(&inside, SIGTERM) &&
              !sigismember(&outside, SIGINT));
}
