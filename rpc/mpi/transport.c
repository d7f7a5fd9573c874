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

/* MPI moves only while it is polled, on cores that the devices want too. So the pause between two polls is a
 * share of the time for which nothing has happened. A poll that takes a while has moved bytes. */
static const double PAUSE_SHARE = 0.25, SHORTEST_PAUSE = 5e-6, LONGEST_PAUSE = 200e-6, IDLE_PAUSE = 2e-3;
static const double FRUITFUL_POLL_SECONDS = 20e-6;
/* A send cannot be cancelled. This is how long its peer has to take it after an abort. */
static const double GRACE_SECONDS = 0.5;
static const double SIGNAL_POLL_SECONDS = 0.05;

struct Fabric {
    const MpiPlugin *plugin;
    MpiWorld world;
    double patience;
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

static void submit(Fabric *fabric, void (*run)(void *))
{
    fabric->job = (Job){run, fabric, NULL};
    pool_submit(fabric->thread, &fabric->job);
}

/* MPI waits for ever for a rank that never comes. */
static bool run_with_all_ranks(Fabric *fabric, void (*run)(void *), Error *error)
{
    submit(fabric, run);
    fabric->is_stuck = true;
    for (double until = now_seconds() + fabric->patience; fabric->is_stuck;) {
        struct timespec next = deadline_after(SIGNAL_POLL_SECONDS);
        fabric->is_stuck = sem_clockwait(&fabric->job_ended, CLOCK_MONOTONIC, &next) != 0;
        int signal = fabric->is_stuck ? fabric->stop_signal() : 0;
        if (signal)
            return fail(error, STATUS_SIGNALLED + signal, "stopped by SIG%s while waiting for MPI",
                        sigabbrev_np(signal));
        if (fabric->is_stuck && now_seconds() > until)
            return fail(
                error, STATUS_DEVICE,
                "MPI is still waiting for some rank after %g s; give every rank the same --transport, "
                "or raise --peer-wait",
                fabric->patience);
    }
    return !fabric->result || fail(error, STATUS_DEVICE, "MPI has failed: %s", fabric->result);
}

static void start_mpi(void *context)
{
    Fabric *fabric = context;
    prctl(PR_SET_TIMERSLACK, 1000); /* by default, each pause lasts 50 µs longer */
    fabric->result = fabric->plugin->start(&fabric->world);
    sem_post(&fabric->job_ended);
}

static void broadcast(void *context)
{
    Fabric *fabric = context;
    fabric->result = fabric->plugin->broadcast(fabric->broadcast.address, (int)fabric->broadcast.size);
    sem_post(&fabric->job_ended);
}

static void finish_mpi(void *context)
{
    Fabric *fabric = context;
    fabric->plugin->finish();
    sem_post(&fabric->job_ended);
}

Fabric *fabric_open(double patience, int (*stop_signal)(void), MpiWorld *world, Error *error)
{
    const MpiPlugin *plugin = load_plugin(error);
    Pool *thread = plugin ? pool_start("mpi", 1, error) : NULL;
    if (!thread)
        return NULL;
    Fabric *fabric = allocate(1, sizeof *fabric);
    *fabric = (Fabric){plugin,
                       .patience = patience,
                       .stop_signal = stop_signal,
                       .thread = thread,
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .queue_end = &fabric->queue};
    sem_init(&fabric->wake, 0, 0);
    sem_init(&fabric->job_ended, 0, 0);
    if (!run_with_all_ranks(fabric, start_mpi, error)) {
        fabric_close(fabric, false);
        return NULL;
    }
    *world = fabric->world;
    return fabric;
}

bool fabric_broadcast(Fabric *fabric, void *bytes, int size, Error *error)
{
    fabric->broadcast = (Bytes){bytes, (size_t)size};
    return run_with_all_ranks(fabric, broadcast, error);
}

void fabric_close(Fabric *fabric, bool finishes)
{
    Error ignored; /* the results are safe by now */
    if (fabric && finishes && !fabric->is_stuck)
        run_with_all_ranks(fabric, finish_mpi, &ignored);
    if (!fabric || fabric->is_stuck)
        return;
    pool_stop(fabric->thread);
    free(fabric);
}

static void start_transfer(void *context, Transfer *transfer)
{
    Fabric *fabric = context;
    pthread_mutex_lock(&fabric->lock);
    transfer->next = NULL;
    *fabric->queue_end = transfer;
    fabric->queue_end = &transfer->next;
    pthread_mutex_unlock(&fabric->lock);
    sem_post(&fabric->wake);
}

static void abort_transfers(void *context, const Error *failure)
{
    Fabric *fabric = context;
    pthread_mutex_lock(&fabric->lock);
    if (!fabric->is_aborted)
        fabric->failure = *failure;
    fabric->is_aborted = true;
    pthread_mutex_unlock(&fabric->lock);
    sem_post(&fabric->wake);
}

/* The run's failure, if `result` is one. */
static const Error *check(Fabric *fabric, const char *result)
{
    if (!result)
        return NULL;
    Error failure;
    error_set(&failure, STATUS_DEVICE, "MPI has failed: %s; check its network, or use --transport nng",
              result);
    abort_transfers(fabric, &failure);
    return &fabric->failure;
}

static void post_all(Fabric *fabric, Transfer *transfer, const Error *failure)
{
    for (Transfer *next; transfer; transfer = next) {
        next = transfer->next;
        int tag = (int)((fabric->first_tag + transfer->channel) % fabric->world.tags);
        if (failure || (failure = check(fabric, fabric->plugin->post(transfer, tag))))
            transfer->done(transfer, failure);
        else
            fabric->posted++;
    }
}

static void end_all(Fabric *fabric, Transfer *transfer, const Error *failure)
{
    for (Transfer *next; transfer; transfer = next) {
        next = transfer->next;
        fabric->posted--;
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
static bool poll_once(Fabric *fabric, const Error *failure)
{
    Transfer *ended;
    double before = thread_seconds();
    const Error *own = check(fabric, fabric->plugin->poll(&ended));
    bool has_moved = ended || thread_seconds() - before > FRUITFUL_POLL_SECONDS;
    end_all(fabric, ended, own ? own : failure);
    return has_moved;
}

static void give_up_posted(Fabric *fabric, const Error *failure)
{
    fabric->plugin->cancel_recvs();
    for (double until = now_seconds() + GRACE_SECONDS; fabric->posted && now_seconds() < until;)
        if (!poll_once(fabric, failure))
            wait_for_posts(&fabric->wake, LONGEST_PAUSE);
    fabric->has_abandoned = fabric->posted > 0;
    end_all(fabric, fabric->plugin->abandon(), failure);
}

static void pump(void *context)
{
    Fabric *fabric = context;
    double moved_at = now_seconds();
    for (bool is_ending = false; !is_ending;) {
        pthread_mutex_lock(&fabric->lock);
        Transfer *queue = fabric->queue;
        const Error *failure = fabric->is_aborted ? &fabric->failure : NULL;
        is_ending = fabric->is_ending;
        fabric->queue = NULL;
        fabric->queue_end = &fabric->queue;
        pthread_mutex_unlock(&fabric->lock);
        post_all(fabric, queue, failure);
        if (failure && fabric->posted)
            give_up_posted(fabric, failure);
        if ((!failure && poll_once(fabric, NULL)) || queue)
            moved_at = now_seconds();
        else if (!is_ending)
            wait_for_posts(&fabric->wake, fmin(SHORTEST_PAUSE + PAUSE_SHARE * (now_seconds() - moved_at),
                                               fabric->posted ? LONGEST_PAUSE : IDLE_PAUSE));
    }
    sem_post(&fabric->job_ended);
}

int64_t fabric_reserve_tags(Fabric *fabric, int channels)
{
    int64_t first = fabric->reserved_tags;
    fabric->reserved_tags = (first + channels) % fabric->world.tags;
    return first;
}

bool fabric_begin(Fabric *fabric, int64_t first_tag, int channels, Transport *transport, Error *error)
{
    if (fabric->has_abandoned)
        return fail(error, STATUS_DEVICE,
                    "MPI still holds messages of a run that failed; start the job again");
    if (channels > fabric->world.tags)
        return fail(error, STATUS_USAGE,
                    "the plans have %s channels, more than this MPI has tags; use fewer microbatches, or "
                    "--transport nng",
                    format_count(channels).text);
    fabric->first_tag = first_tag;
    fabric->is_aborted = fabric->is_ending = false;
    fabric->is_in_run = true;
    *transport = (Transport){start_transfer, abort_transfers, fabric};
    submit(fabric, pump);
    return true;
}

void fabric_end(Fabric *fabric)
{
    if (!fabric || !fabric->is_in_run)
        return;
    pthread_mutex_lock(&fabric->lock);
    fabric->is_ending = true;
    pthread_mutex_unlock(&fabric->lock);
    sem_post(&fabric->wake);
    while (sem_wait(&fabric->job_ended))
        continue;
    fabric->is_in_run = false;
}
