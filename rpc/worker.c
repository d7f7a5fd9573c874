#include "rpc/worker.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/file.h"
#include "rpc/link/address.h"
#include "rpc/server.h"

static const double SIGNAL_POLL_SECONDS = 0.05;

typedef struct {
    Arena arena;
    WorkerOptions options;
    bool is_local;
    sem_t wake;
} Worker;

/* A local rank dies with its coordinator, however that ends. It starts with its signals blocked, so that one
 * meant for the whole run cannot kill it before it can pass it on. */
static bool bind_to_parent(Worker *worker, const char *parent, Error *error)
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
    if (!options->certificate)
        return listener_open(arena, address, NULL, NULL, bound, error);
    const char *certificate = read_pem(arena, options->certificate, error);
    if (!certificate)
        return NULL;
    const char *key = options->key ? read_pem(arena, options->key, error) : certificate;
    return key ? listener_open(arena, address, certificate, key, bound, error) : NULL;
}

static Server *open_server(Worker *worker, Error *error)
{
    const char *parent = getenv(PARENT_VARIABLE), *bound;
    Token token;
    bool ok = parent ? bind_to_parent(worker, parent, error) : find_data_root(worker, error);
    if (!ok || !token_load(&token, error))
        return NULL;
    nng_stream_listener *listener = listen_as_told(worker, &bound, error);
    Server *server = listener ? server_open(&worker->options, &token, listener, &worker->wake, error) : NULL;
    if (server && worker->options.on_listening)
        worker->options.on_listening(bound);
    return server;
}

bool worker_serve(const WorkerOptions *options, Error *error)
{
    Worker worker = {.options = *options};
    sem_init(&worker.wake, 0, 0);
    Server *server = open_server(&worker, error);
    bool has_opened = server != NULL;
    for (bool goes_on = has_opened; goes_on;) {
        wait_for_posts(&worker.wake, SIGNAL_POLL_SECONDS);
        bool has_served = server_serve(server);
        goes_on = worker.is_local ? !has_served : !options->stop_signal();
    }
    server_close(server);
    arena_free(&worker.arena);
    if (!has_opened || worker.is_local)
        return has_opened;
    return fail(error, STATUS_SIGNALLED + options->stop_signal(), "stopped by SIG%s",
                sigabbrev_np(options->stop_signal()));
}
