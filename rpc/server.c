#include "rpc/server.h"

#include <pthread.h>
#include <stdlib.h>

#include "graph/placement.h"
#include "rpc/link/acceptor.h"
#include "rpc/service.h"

struct Server {
    WorkerOptions options;
    Token token;
    sem_t *wake;
    Acceptor *acceptor;

    pthread_mutex_t lock; /* of all below */
    Service *service;     /* NULL when idle */
    Greeting greeting;    /* that began it */
    bool is_tidying;      /* after a run; the next must wait for its memory */
};

static Verdict begin_service(Server *server, const Greeting *greeting)
{
    Error error;
    server->service = service_open(&server->options, &server->token, greeting, &error);
    server->greeting = *greeting;
    sem_post(server->wake);
    return server->service ? VERDICT_WELCOME : VERDICT_LATER;
}

static bool belongs_to_run(const Server *server, const Greeting *greeting)
{
    return server->service && greeting->run == server->greeting.run && greeting->to == server->greeting.to &&
           greeting->ranks == server->greeting.ranks;
}

static Verdict decide(Server *server, const Greeting *greeting)
{
    if (server->service && greeting->run == server->greeting.run)
        return belongs_to_run(server, greeting) ? VERDICT_WELCOME : VERDICT_TAKEN;
    if (!greeting->begins_run || greeting->from)
        return VERDICT_UNKNOWN_RUN;
    if (server->is_tidying || (server->service && service_is_ending(server->service)))
        return VERDICT_LATER;
    return server->service ? VERDICT_BUSY : begin_service(server, greeting);
}

static Verdict judge(void *context, const Greeting *greeting)
{
    Server *server = context;
    if (greeting->from && !greeting->to)
        return VERDICT_OTHER_JOB;
    if (greeting->from >= greeting->to || greeting->to >= greeting->ranks || greeting->ranks > MAX_RANKS ||
        !greeting->timeout_ms || greeting->timeout_ms > INT32_MAX)
        return VERDICT_UNKNOWN_RUN;
    pthread_mutex_lock(&server->lock);
    Verdict verdict = decide(server, greeting);
    pthread_mutex_unlock(&server->lock);
    return verdict;
}

static void admit(void *context, const Greeting *greeting, Connection connection)
{
    Server *server = context;
    pthread_mutex_lock(&server->lock);
    if (belongs_to_run(server, greeting))
        peer_links_admit(service_links(server->service), (int)greeting->from, connection);
    else
        connection_close(&connection);
    pthread_mutex_unlock(&server->lock);
}

Server *server_open(const WorkerOptions *options, const Token *token, nng_stream_listener *listener,
                    sem_t *wake, Error *error)
{
    Server *server = allocate(1, sizeof *server);
    *server = (Server){*options, *token, wake, .lock = PTHREAD_MUTEX_INITIALIZER};
    server->acceptor = acceptor_open(
        &(AcceptorOptions){listener, *token, judge, admit, server, options->notes, options->is_unsealed},
        error);
    if (server->acceptor)
        return server;
    free(server);
    return NULL;
}

bool server_serve(Server *server)
{
    pthread_mutex_lock(&server->lock);
    server->is_tidying = false;
    Service *service = server->service;
    Greeting greeting = server->greeting;
    pthread_mutex_unlock(&server->lock);
    if (!service)
        return false;
    add_note(server->options.notes, NOTE_INFO, "serving as rank %u of %u", greeting.to, greeting.ranks);
    service_run(service);
    pthread_mutex_lock(&server->lock);
    server->service = NULL;
    server->is_tidying = true;
    pthread_mutex_unlock(&server->lock);
    service_close(service);
    sem_post(server->wake);
    add_note(server->options.notes, NOTE_INFO, "the run is over");
    return true;
}

void server_close(Server *server)
{
    if (!server)
        return;
    acceptor_close(server->acceptor);
    service_close(server->service);
    free(server);
}
