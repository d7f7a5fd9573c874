#include "rpc/mpi/transport.h"

#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/clock.h"
#include "base/pool.h"
#include "devices/plugins.h"
#include "rpc/link/handshake.h"

#define PLUGIN_NAME "transport-mpi"

/* Polling with backoff. MPI makes progress only while it is polled, on cores that the devices want too. So
 * the pause between two polls is a share of the time for which nothing has happened. A poll that takes a
 * while has moved bytes. */
static const double PAUSE_SHARE = 0.25, SHORTEST_PAUSE = 5e-6, LONGEST_PAUSE = 200e-6, IDLE_PAUSE = 2e-3;
static const double BUSY_POLL_SECONDS = 20e-6;
/* A send cannot be cancelled. This is how long its peer has to take it after an abort. */
static const double GRACE_SECONDS = 0.5;
static const double SIGNAL_POLL_SECONDS = 0.05;

struct MpiTransport {
    const MpiPlugin *plugin;
    MpiWorld world;
    double connect_timeout;
    int (*stop_signal)(void);
    Pool *thread;
    Job job;
    sem_t wake, job_ended;
    bool is_in_run, is_stuck;
    int64_t reserved_tags;

    /* The thread's, while it has a job: */
    const char *result;
    Bytes broadcast;
    int64_t first_tag;
    int posted;
    bool has_abandoned;

    pthread_mutex_t lock; /* of all below */
    Transfer *queue, **queue_end;
    bool is_aborted, is_ending;
    Error failure;
};

static const MpiPlugin *load_plugin(Error *error)
{
    Arena arena = {0};
    const char *path = plugin_find(&arena, PLUGIN_NAME);
    /* Global, because some MPIs load parts of their own that look for its symbols. */
    void *library = path ? dlopen(path, RTLD_NOW | RTLD_GLOBAL) : NULL;
    const MpiPlugin *plugin = library ? dlsym(library, "dfrun_mpi") : NULL;
    if (!path)
        error_set(error, STATUS_DEVICE,
                  "there is no libdfrun-" PLUGIN_NAME
                  ".so beside the program or in DFRUN_PLUGIN_PATH; `make` "
                  "builds it where it finds mpicc");
    else if (!plugin || plugin->version != MPI_PLUGIN_VERSION)
        error_set(error, STATUS_DEVICE,
                  "cannot load %s (%s); install the MPI that it was built with, or build it again with this "
                  "machine's mpicc",
                  path, plugin ? "it is from another version" : dlerror());
    arena_free(&arena);
    return plugin && plugin->version == MPI_PLUGIN_VERSION ? plugin : NULL;
}

static void submit(MpiTransport *mpi, void (*run)(void *))
{
    mpi->job = (Job){run, mpi, NULL};
    pool_submit(mpi->thread, &mpi->job);
}

/* A collective call with a timeout, since MPI waits for ever for a rank that never comes. */
static bool run_with_all_ranks(MpiTransport *mpi, void (*run)(void *), Error *error)
{
    submit(mpi, run);
    mpi->is_stuck = true;
    for (double until = now_seconds() + mpi->connect_timeout; mpi->is_stuck;) {
        struct timespec next = deadline_after(SIGNAL_POLL_SECONDS);
        mpi->is_stuck = sem_clockwait(&mpi->job_ended, CLOCK_MONOTONIC, &next) != 0;
        int signal = mpi->is_stuck ? mpi->stop_signal() : 0;
        if (signal)
            return fail(error, STATUS_SIGNALLED + signal, "stopped by SIG%s while waiting for MPI",
                        sigabbrev_np(signal));
        if (mpi->is_stuck && now_seconds() > until)
            return fail(
                error, STATUS_DEVICE,
                "MPI is still waiting for some rank after %g s; give every rank the same --transport, "
                "or raise --peer-wait",
                mpi->connect_timeout);
    }
    return !mpi->result || fail(error, STATUS_DEVICE, "MPI has failed: %s", mpi->result);
}

static void start_mpi(void *context)
{
    MpiTransport *mpi = context;
    prctl(PR_SET_TIMERSLACK, 1000); /* by default, each pause lasts 50 µs longer */
    mpi->result = mpi->plugin->start(&mpi->world);
    sem_post(&mpi->job_ended);
}

static void broadcast(void *context)
{
    MpiTransport *mpi = context;
    mpi->result = mpi->plugin->broadcast(mpi->broadcast.address, (int)mpi->broadcast.size);
    sem_post(&mpi->job_ended);
}

static void finish_mpi(void *context)
{
    MpiTransport *mpi = context;
    mpi->plugin->finish();
    sem_post(&mpi->job_ended);
}

MpiTransport *mpi_transport_open(double connect_timeout, int (*stop_signal)(void), MpiWorld *world,
                                 Error *error)
{
    const MpiPlugin *plugin = load_plugin(error);
    Pool *thread = plugin ? pool_start("mpi", 1, error) : NULL;
    if (!thread)
        return NULL;
    MpiTransport *mpi = allocate(1, sizeof *mpi);
    *mpi = (MpiTransport){plugin,           .connect_timeout = connect_timeout, .stop_signal = stop_signal,
                          .thread = thread, .lock = PTHREAD_MUTEX_INITIALIZER,  .queue_end = &mpi->queue};
    sem_init(&mpi->wake, 0, 0);
    sem_init(&mpi->job_ended, 0, 0);
    if (!run_with_all_ranks(mpi, start_mpi, error)) {
        mpi_transport_close(mpi, false);
        return NULL;
    }
    *world = mpi->world;
    return mpi;
}

bool mpi_transport_broadcast(MpiTransport *mpi, void *bytes, int size, Error *error)
{
    mpi->broadcast = (Bytes){bytes, (size_t)size};
    return run_with_all_ranks(mpi, broadcast, error);
}

void mpi_transport_close(MpiTransport *mpi, bool finishes)
{
    Error ignored; /* the results are safe by now */
    if (mpi && finishes && !mpi->is_stuck)
        run_with_all_ranks(mpi, finish_mpi, &ignored);
    if (!mpi || mpi->is_stuck)
        return;
    pool_stop(mpi->thread);
    free(mpi);
}

static void start_transfer(void *context, Transfer *transfer)
{
    MpiTransport *mpi = context;
    pthread_mutex_lock(&mpi->lock);
    transfer->next = NULL;
    *mpi->queue_end = transfer;
    mpi->queue_end = &transfer->next;
    pthread_mutex_unlock(&mpi->lock);
    sem_post(&mpi->wake);
}

static void abort_transfers(void *context, const Error *failure)
{
    MpiTransport *mpi = context;
    pthread_mutex_lock(&mpi->lock);
    if (!mpi->is_aborted)
        mpi->failure = *failure;
    mpi->is_aborted = true;
    pthread_mutex_unlock(&mpi->lock);
    sem_post(&mpi->wake);
}

/* The run's failure, if `result` is one. */
static const Error *check(MpiTransport *mpi, const char *result)
{
    if (!result)
        return NULL;
    Error failure;
    error_set(&failure, STATUS_DEVICE, "MPI has failed: %s; check its network, or use --transport nng",
              result);
    abort_transfers(mpi, &failure);
    return &mpi->failure;
}

static void post_all(MpiTransport *mpi, Transfer *transfer, const Error *failure)
{
    for (Transfer *next; transfer; transfer = next) {
        next = transfer->next;
        int tag = (int)((mpi->first_tag + transfer->channel) % mpi->world.tags);
        if (!failure)
            failure = check(mpi, mpi->plugin->post(transfer, tag));
        if (failure)
            transfer->done(transfer, failure);
        else
            mpi->posted++;
    }
}

static void end_all(MpiTransport *mpi, Transfer *transfer, const Error *failure)
{
    for (Transfer *next; transfer; transfer = next) {
        next = transfer->next;
        mpi->posted--;
        transfer->done(transfer, failure);
    }
}

static double thread_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Returns whether anything moved. */
static bool poll_once(MpiTransport *mpi, const Error *failure)
{
    Transfer *ended;
    double before = thread_seconds();
    const Error *own = check(mpi, mpi->plugin->poll(&ended));
    bool has_moved = ended || thread_seconds() - before > BUSY_POLL_SECONDS;
    end_all(mpi, ended, own ? own : failure);
    return has_moved;
}

static void give_up_posted(MpiTransport *mpi, const Error *failure)
{
    mpi->plugin->cancel_recvs();
    for (double until = now_seconds() + GRACE_SECONDS; mpi->posted && now_seconds() < until;)
        if (!poll_once(mpi, failure))
            wait_for_posts(&mpi->wake, LONGEST_PAUSE);
    mpi->has_abandoned = mpi->posted > 0;
    end_all(mpi, mpi->plugin->abandon(), failure);
}

static void run_progress_loop(void *context)
{
    MpiTransport *mpi = context;
    double moved_at = now_seconds();
    for (bool is_ending = false; !is_ending;) {
        pthread_mutex_lock(&mpi->lock);
        Transfer *queue = mpi->queue;
        const Error *failure = mpi->is_aborted ? &mpi->failure : NULL;
        is_ending = mpi->is_ending;
        mpi->queue = NULL;
        mpi->queue_end = &mpi->queue;
        pthread_mutex_unlock(&mpi->lock);
        post_all(mpi, queue, failure);
        if (failure && mpi->posted)
            give_up_posted(mpi, failure);
        bool has_moved = !failure && poll_once(mpi, NULL);
        if (has_moved || queue)
            moved_at = now_seconds();
        else if (!is_ending)
            wait_for_posts(&mpi->wake, fmin(SHORTEST_PAUSE + PAUSE_SHARE * (now_seconds() - moved_at),
                                            mpi->posted ? LONGEST_PAUSE : IDLE_PAUSE));
    }
    sem_post(&mpi->job_ended);
}

int64_t mpi_transport_reserve_tags(MpiTransport *mpi, int channels)
{
    int64_t first = mpi->reserved_tags;
    mpi->reserved_tags = (first + channels) % mpi->world.tags;
    return first;
}

bool mpi_transport_begin(MpiTransport *mpi, int64_t first_tag, int channels, Transport *transport,
                         Error *error)
{
    if (mpi->has_abandoned)
        return fail(error, STATUS_DEVICE,
                    "MPI still holds messages of a run that failed; start the job again");
    if (channels > mpi->world.tags)
        return fail(error, STATUS_USAGE,
                    "the plans have %s channels, more than this MPI has tags; use fewer microbatches, or "
                    "--transport nng",
                    format_count(channels).text);
    mpi->first_tag = first_tag;
    mpi->is_aborted = mpi->is_ending = false;
    mpi->is_in_run = true;
    *transport = (Transport){start_transfer, abort_transfers, mpi};
    submit(mpi, run_progress_loop);
    return true;
}

void mpi_transport_end(MpiTransport *mpi)
{
    if (!mpi || !mpi->is_in_run)
        return;
    pthread_mutex_lock(&mpi->lock);
    mpi->is_ending = true;
    pthread_mutex_unlock(&mpi->lock);
    sem_post(&mpi->wake);
    while (sem_wait(&mpi->job_ended))
        continue;
    mpi->is_in_run = false;
}
