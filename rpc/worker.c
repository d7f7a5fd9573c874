#include "rpc/worker.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/file.h"
#include "graph/placement.h"
#include "rpc/address.h"
#include "rpc/gate.h"
#include "rpc/service.h"

static const double SIGNAL_POLL_SECONDS = 0.05;

typedef struct {
    Arena arena;
    WorkerOptions options;
    bool is_local;
    Token token;
    sem_t wake;

    pthread_mutex_t lock; /* of all below */
    Service *service;     /* NULL when idle */
    Greeting greeting;    /* that began it */
    bool is_tidying;      /* after a run; the next must wait for its memory */
} Worker;

static Verdict begin_service(Worker *worker, const Greeting *greeting)
{
    Error error;
    worker->service = service_open(&worker->options, &worker->token, greeting, &error);
    worker->greeting = *greeting;
    sem_post(&worker->wake);
    return worker->service ? VERDICT_WELCOME : VERDICT_LATER;
}

static bool belongs_to_run(const Worker *worker, const Greeting *greeting)
{
    return worker->service && greeting->run == worker->greeting.run && greeting->to == worker->greeting.to &&
           greeting->ranks == worker->greeting.ranks;
}

static Verdict decide(Worker *worker, const Greeting *greeting)
{
    if (worker->service && greeting->run == worker->greeting.run)
        return belongs_to_run(worker, greeting) ? VERDICT_WELCOME : VERDICT_TAKEN;
    if (!greeting->begins_run || greeting->from)
        return VERDICT_UNKNOWN_RUN;
    if (worker->is_tidying || (worker->service && service_is_ending(worker->service)))
        return VERDICT_LATER;
    return worker->service ? VERDICT_BUSY : begin_service(worker, greeting);
}

static Verdict judge(void *context, const Greeting *greeting)
{
    Worker *worker = context;
    if (greeting->from >= greeting->to || greeting->to >= greeting->ranks || greeting->ranks > MAX_RANKS ||
        !greeting->timeout_ms || greeting->timeout_ms > INT32_MAX)
        return VERDICT_UNKNOWN_RUN;
    pthread_mutex_lock(&worker->lock);
    Verdict verdict = decide(worker, greeting);
    pthread_mutex_unlock(&worker->lock);
    return verdict;
}

static void admit(void *context, const Greeting *greeting, nng_stream *stream)
{
    Worker *worker = context;
    pthread_mutex_lock(&worker->lock);
    if (belongs_to_run(worker, greeting))
        mesh_admit(service_mesh(worker->service), (int)greeting->from, stream);
    else
        nng_stream_free(stream);
    pthread_mutex_unlock(&worker->lock);
}

/* Returns whether there was a run to serve. */
static bool serve_one(Worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    Service *service = worker->service;
    Greeting greeting = worker->greeting;
    pthread_mutex_unlock(&worker->lock);
    if (!service)
        return false;
    add_note(worker->options.notes, NOTE_INFO, "serving as rank %u of %u", greeting.to, greeting.ranks);
    service_run(service);
    pthread_mutex_lock(&worker->lock);
    worker->service = NULL;
    worker->is_tidying = true;
    pthread_mutex_unlock(&worker->lock);
    service_close(service);
    pthread_mutex_lock(&worker->lock);
    worker->is_tidying = worker->is_local || worker->options.stop_signal();
    pthread_mutex_unlock(&worker->lock);
    add_note(worker->options.notes, NOTE_INFO, "the run is over");
    return true;
}

/* A local rank goes with its coordinator, however that ends. It starts with its signals blocked, so that one
 * meant for the whole run cannot kill it before it can pass it on. */
static bool follow_parent(Worker *worker, const char *parent, Error *error)
{
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    prctl(PR_SET_NAME, "dfrun");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    worker->is_local = true;
    worker->options.notes = NULL;
    worker->options.on_listening = NULL;
    return getppid() == strtol(parent, NULL, 10) ||
           fail(error, STATUS_DEVICE, "the coordinator that started this rank, process %s, is gone", parent);
}

static bool find_data_root(Worker *worker, Error *error)
{
    const char *given = worker->options.data_root ? worker->options.data_root : ".";
    char *root = realpath(given, NULL);
    if (!root)
        return fail(error, STATUS_FILE, "cannot use --data-root %s: %s", given, strerror(errno));
    worker->options.data_root = arena_string(&worker->arena, root);
    free(root);
    return path_is_folder(given) || fail(error, STATUS_FILE, "--data-root %s is not a folder", given);
}

static nng_stream_listener *listen_as_told(Worker *worker, const char **bound, Error *error)
{
    const WorkerOptions *options = &worker->options;
    Arena *arena = &worker->arena;
    const char *address =
        address_complete(arena, options->address ? options->address : "", "--listen", error);
    if (!address)
        return NULL;
    if (address_is_tls(address) != (options->certificate != NULL) ||
        (options->key && !options->certificate)) {
        error_set(error, STATUS_USAGE,
                  "TLS takes both an address that starts with tls+tcp:// and --tls-cert FILE");
        return NULL;
    }
    const char *certificate = NULL, *key = NULL;
    if (options->certificate && !((certificate = read_pem(arena, options->certificate, error)) &&
                                  (key = options->key ? read_pem(arena, options->key, error) : certificate)))
        return NULL;
    return listener_open(arena, address, certificate, key, bound, error);
}

static Gate *open_gate(Worker *worker, Error *error)
{
    const char *parent = getenv(PARENT_VARIABLE), *bound;
    if (!(parent ? follow_parent(worker, parent, error) : find_data_root(worker, error)) ||
        !token_load(&worker->token, error))
        return NULL;
    nng_stream_listener *listener = listen_as_told(worker, &bound, error);
    Gate *gate =
        listener
            ? gate_open(&(GateOptions){listener, worker->token, judge, admit, worker, worker->options.notes},
                        error)
            : NULL;
    if (gate && worker->options.on_listening)
        worker->options.on_listening(bound);
    return gate;
}

bool worker_serve(const WorkerOptions *options, Error *error)
{
    Worker worker = {.options = *options, .lock = PTHREAD_MUTEX_INITIALIZER};
    sem_init(&worker.wake, 0, 0);
    Gate *gate = open_gate(&worker, error);
    for (bool goes_on = gate != NULL; goes_on;) {
        wait_for_posts(&worker.wake, SIGNAL_POLL_SECONDS);
        bool has_served = serve_one(&worker);
        goes_on = worker.is_local ? !has_served : !options->stop_signal();
    }
    gate_close(gate);
    service_close(worker.service);
    arena_free(&worker.arena);
    if (!gate || worker.is_local)
        return gate != NULL;
    return fail(error, STATUS_SIGNALLED + options->stop_signal(), "stopped by SIG%s",
                sigabbrev_np(options->stop_signal()));
}
