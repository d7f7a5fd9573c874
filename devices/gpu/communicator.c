#include "devices/gpu/communicator.h"

#include <math.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/pool.h"
#include "devices/gpu/compiler/context.h"
#include "devices/plugins.h"

/* Queueing takes microseconds once the members are connected, so a wait spins at first. */
static const double SPIN_SECONDS = 1e-3, WATCH_SECONDS = 0.1;
enum { NAP_MICROSECONDS = 200 };

struct Communicator {
    CommunicatorOptions options;
    const CollectiveLibrary *library;
    DfrunDevice *device;
    pthread_t watchdog;
    sem_t wake; /* the watchdog's */
    atomic_bool is_aborted;

    pthread_mutex_t lock;    /* around every call into the library */
    GpuCommunicator *handle; /* NULL before it joins, and once it has left */
};

const CollectiveLibrary *collective_library(int *version, Error *error)
{
    const Plugin *plugin = plugin_load(DEVICE_CUDA, error);
    if (!plugin)
        return NULL;
    DfrunError reason;
    int loaded = plugin->driver->collectives->load(&reason);
    if (version)
        *version = loaded;
    return check_plugin(loaded, &reason, error) ? plugin->driver->collectives : NULL;
}

static bool is_alive(Communicator *self, Error *error)
{
    return !atomic_load(&self->is_aborted) || fail(error, STATUS_DEVICE, "it was broken off");
}

static CommunicatorState poll_state(Communicator *self, Error *error)
{
    DfrunError reason;
    pthread_mutex_lock(&self->lock);
    CommunicatorState state =
        self->handle ? self->library->poll(self->device, self->handle, &reason) : COMMUNICATOR_READY;
    pthread_mutex_unlock(&self->lock);
    return check_plugin(state != COMMUNICATOR_FAILED, &reason, error) && is_alive(self, error)
               ? state
               : COMMUNICATOR_FAILED;
}

static void hold_error_back(Communicator *self)
{
    double until = now_seconds() + self->options.grace_seconds;
    while (!atomic_load(&self->is_aborted) && now_seconds() < until)
        usleep(NAP_MICROSECONDS);
}

static void *watch(void *context)
{
    Communicator *self = context;
    for (bool has_told = false; !atomic_load(&self->is_aborted);) {
        struct timespec deadline = deadline_after(WATCH_SECONDS);
        sem_clockwait(&self->wake, CLOCK_MONOTONIC, &deadline);
        Error error;
        if (has_told || poll_state(self, &error) != COMMUNICATOR_FAILED)
            continue;
        hold_error_back(self);
        has_told = atomic_load(&self->is_aborted) || self->options.on_error(self->options.context, &error);
    }
    pthread_mutex_lock(&self->lock);
    GpuCommunicator *handle = self->handle;
    self->handle = NULL;
    pthread_mutex_unlock(&self->lock);
    if (handle)
        self->library->leave(self->device, handle);
    return NULL;
}

Communicator *communicator_open(const CommunicatorOptions *options, Error *error)
{
    const CollectiveLibrary *library = collective_library(NULL, error);
    if (!library)
        return NULL;
    Communicator *self = allocate(1, sizeof *self);
    self->options = *options;
    self->library = library;
    self->device = ((const Gpu *)options->device->context)->device;
    sem_init(&self->wake, 0, 0);
    pthread_mutex_init(&self->lock, NULL);
    if (thread_start(&self->watchdog, "watchdog", watch, self, error))
        return self;
    free(self);
    return NULL;
}

void communicator_abort(Communicator *communicator)
{
    atomic_store(&communicator->is_aborted, true);
    sem_post(&communicator->wake);
}

void communicator_await_leaving(Communicator *communicator)
{
    pthread_join(communicator->watchdog, NULL);
}

void communicator_free(Communicator *communicator)
{
    free(communicator);
}

static bool await_ready(Communicator *self, double seconds, int (*stop_signal)(void), Error *error)
{
    double began = now_seconds();
    CommunicatorState state;
    while ((state = poll_state(self, error)) == COMMUNICATOR_BUSY) {
        double waited = now_seconds() - began;
        int signal = stop_signal ? stop_signal() : 0;
        if (signal)
            return fail(error, STATUS_SIGNALLED + signal, "stopped by SIG%s while NCCL connected the GPUs",
                        sigabbrev_np(signal));
        if (waited > seconds)
            return fail(error, STATUS_DEVICE,
                        "NCCL has not connected the GPUs within %g s (--peer-wait); check NCCL_SOCKET_IFNAME "
                        "and any firewall, or do without it by DFRUN_NCCL=0",
                        seconds);
        if (waited < SPIN_SECONDS)
            sched_yield();
        else
            usleep(NAP_MICROSECONDS);
    }
    if (state == COMMUNICATOR_FAILED)
        hold_error_back(self);
    return state == COMMUNICATOR_READY;
}

bool communicator_join(Communicator *self, const CommunicatorId *id, double seconds, int (*stop_signal)(void),
                       Error *error)
{
    DfrunError reason;
    pthread_mutex_lock(&self->lock);
    bool ok = is_alive(self, error);
    if (ok)
        self->handle =
            self->library->join(self->device, id, self->options.members, self->options.member, &reason);
    ok = ok && check_plugin(self->handle, &reason, error);
    pthread_mutex_unlock(&self->lock);
    return ok && await_ready(self, seconds, stop_signal, error);
}

bool communicator_run(Communicator *self, const CollectiveCall *calls, int count, Error *error)
{
    DfrunError reason;
    pthread_mutex_lock(&self->lock);
    bool ok =
        is_alive(self, error) &&
        check_plugin(self->library->run(self->device, self->handle, calls, count, &reason), &reason, error);
    pthread_mutex_unlock(&self->lock);
    if (!ok)
        hold_error_back(self);
    return ok && await_ready(self, INFINITY, NULL, error);
}

bool communicator_is_sound(Communicator *self, Error *error)
{
    return await_ready(self, INFINITY, NULL, error);
}
