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

    pthread_mutex_t lock;   /* of all below */
    Service *service;       /* NULL when idle */
    ConnectRequest request; /* that began it */
    bool is_cleaning_up;    /* after a run; the next must wait for its memory */
};

static ConnectStatus begin_service(Server *server, const ConnectRequest *request)
{
    Error error;
    server->service = service_open(&server->options, &server->token, request, &error);
    server->request = *request;
    sem_post(server->wake);
    return server->service ? CONNECT_ACCEPTED : CONNECT_RETRY_LATER;
}

static bool belongs_to_run(const Server *server, const ConnectRequest *request)
{
    return server->service && request->run == server->request.run && request->to == server->request.to &&
           request->ranks == server->request.ranks;
}

static ConnectStatus decide(Server *server, const ConnectRequest *request)
{
    if (server->service && request->run == server->request.run)
        return belongs_to_run(server, request) ? CONNECT_ACCEPTED : CONNECT_OTHER_RANK;
    if (!request->begins_run || request->from)
        return CONNECT_UNKNOWN_RUN;
    if (server->is_cleaning_up || (server->service && service_is_ending(server->service)))
        return CONNECT_RETRY_LATER;
    return server->service ? CONNECT_BUSY : begin_service(server, request);
}

static ConnectStatus on_request(void *context, const ConnectRequest *request)
{
    Server *server = context;
    if (request->from && !request->to)
        return CONNECT_OTHER_JOB;
    if (request->from >= request->to || request->to >= request->ranks || request->ranks > MAX_RANKS ||
        !request->timeout_ms || request->timeout_ms > INT32_MAX)
        return CONNECT_UNKNOWN_RUN;
    pthread_mutex_lock(&server->lock);
    ConnectStatus status = decide(server, request);
    pthread_mutex_unlock(&server->lock);
    return status;
}

static void on_connection(void *context, const ConnectRequest *request, Connection connection)
{
    Server *server = context;
    pthread_mutex_lock(&server->lock);
    if (belongs_to_run(server, request))
        peer_links_adopt(service_links(server->service), (int)request->from, connection);
    else
        connection_close(&connection);
    pthread_mutex_unlock(&server->lock);
}

Server *server_open(const WorkerOptions *options, const Token *token, nng_stream_listener *listener,
                    sem_t *wake, Error *error)
{
    Server *server = allocate(1, sizeof *server);
    *server = (Server){*options, *token, wake, .lock = PTHREAD_MUTEX_INITIALIZER};
    server->acceptor = acceptor_open(&(AcceptorOptions){listener, *token, on_request, on_connection, server,
                                                        options->notes, options->is_unsealed},
                                     error);
    if (server->acceptor)
        return server;
    free(server);
    return NULL;
}

bool server_serve(Server *server)
{
    pthread_mutex_lock(&server->lock);
    server->is_cleaning_up = false;
    Service *service = server->service;
    ConnectRequest request = server->request;
    pthread_mutex_unlock(&server->lock);
    if (!service)
        return false;
    add_note(server->options.notes, NOTE_INFO, "serving as rank %u of %u", request.to, request.ranks);
    service_run(service);
    pthread_mutex_lock(&server->lock);
    server->service = NULL;
    server->is_cleaning_up = true;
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
