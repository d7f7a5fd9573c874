#include "rpc/launch/rank_table.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "devices/share.h"
#include "rpc/link/acceptor.h"
#include "rpc/link/address.h"
#include "rpc/link/peer_links.h"
#include "rpc/plan_wire.h"

static const double POLL_SECONDS = 0.05, NOTE_SECONDS = 5, LINGER_SECONDS = 2;
enum { MOST_NAMED = 8 };

typedef struct {
    uint32_t instance_id; /* of the process that has claimed this rank; 0 if none has */
    bool is_watched, is_lost;
} RankClaim;

struct RankTable {
    const Rendezvous *rendezvous;
    int ranks;
    PeerLinks *links;
    Acceptor *acceptor;
    sem_t wake;

    pthread_mutex_t lock; /* of all below */
    Arena arena;
    /* By rank: */
    RankClaim *claims;
    Route *routes;
    const Wire__Registration **registrations;
    bool is_gathering, has_lost_rank;
    Error loss;
    int signal;
};

/* Once the rank table is complete, a newcomer belongs to the job's next command, or to its next attempt. */
static ConnectStatus decide(RankTable *table, const ConnectRequest *request)
{
    if (request->run != table->rendezvous->role.job)
        return CONNECT_OTHER_JOB;
    if (request->to || !request->from || request->from >= request->ranks || !request->instance_id)
        return CONNECT_UNKNOWN_RUN;
    if (request->ranks != (uint32_t)table->ranks)
        return CONNECT_OTHER_SIZE;
    RankClaim *claim = &table->claims[request->from];
    if (claim->instance_id == request->instance_id)
        return CONNECT_ACCEPTED;
    if (!request->begins_run)
        return CONNECT_UNKNOWN_RUN;
    if (!table->is_gathering)
        return CONNECT_RETRY_LATER;
    if (claim->instance_id)
        return CONNECT_RANK_CLAIMED;
    claim->instance_id = request->instance_id;
    return CONNECT_ACCEPTED;
}

static ConnectStatus on_request(void *context, const ConnectRequest *request)
{
    RankTable *table = context;
    pthread_mutex_lock(&table->lock);
    ConnectStatus status = decide(table, request);
    pthread_mutex_unlock(&table->lock);
    return status;
}

static void on_connection(void *context, const ConnectRequest *request, Connection connection)
{
    RankTable *table = context;
    pthread_mutex_lock(&table->lock);
    Route *route = &table->routes[request->from];
    if (!route->own_host)
        *route = (Route){arena_string(&table->arena, stream_host(connection.stream, NNG_OPT_LOCADDR).text),
                         arena_string(&table->arena, stream_host(connection.stream, NNG_OPT_REMADDR).text)};
    pthread_mutex_unlock(&table->lock);
    peer_links_adopt(table->links, (int)request->from, connection);
}

static bool on_control(void *context, const ControlMessage *control)
{
    RankTable *table = context;
    const Wire__Registration **registration = &table->registrations[control->peer];
    bool ok = false;
    pthread_mutex_lock(&table->lock);
    if (control->kind == CONTROL_REGISTRATION && !*registration) {
        *registration =
            unpack_into(&table->arena, &wire__registration__descriptor, control->bytes, control->size);
        ok = *registration != NULL;
    } else if (control->kind == CONTROL_SIGNAL) {
        table->signal = unpack_signal(control);
        ok = table->signal != 0;
    }
    pthread_mutex_unlock(&table->lock);
    sem_post(&table->wake);
    return ok;
}

static void on_loss(void *context, int peer, const Error *failure)
{
    RankTable *table = context;
    pthread_mutex_lock(&table->lock);
    if (!table->has_lost_rank)
        table->loss = *failure;
    table->has_lost_rank = table->claims[peer].is_lost = true;
    pthread_mutex_unlock(&table->lock);
    sem_post(&table->wake);
}

RankTable *rank_table_open(const Rendezvous *rendezvous, nng_stream_listener *listener, Error *error)
{
    int ranks = rendezvous->role.ranks;
    RankTable *table = allocate(1, sizeof *table);
    *table = (RankTable){rendezvous, ranks, .lock = PTHREAD_MUTEX_INITIALIZER, .is_gathering = true};
    sem_init(&table->wake, 0, 0);
    table->claims = arena_new(&table->arena, RankClaim, ranks);
    table->routes = arena_new(&table->arena, Route, ranks);
    table->registrations = arena_new(&table->arena, const Wire__Registration *, ranks);
    table->registrations[0] = registration_make(&table->arena);
    table->links = peer_links_open(&(PeerLinksOptions){rendezvous->role.job, 0, ranks, rendezvous->timeout,
                                                       rendezvous->token, on_control, on_loss, table,
                                                       .higher_rank_dials = true,
                                                       .is_unsealed = rendezvous->is_unsealed},
                                   error);
    if (table->links)
        table->acceptor =
            acceptor_open(&(AcceptorOptions){listener, rendezvous->token, on_request, on_connection, table,
                                             rendezvous->notes, rendezvous->is_unsealed},
                          error);
    else
        nng_stream_listener_free(listener);
    if (table->acceptor)
        return table;
    rank_table_close(table, error->status);
    return NULL;
}

bool rank_table_check(RankTable *table, Error *error)
{
    pthread_mutex_lock(&table->lock);
    bool is_whole = !table->has_lost_rank;
    if (!is_whole)
        *error = table->loss;
    pthread_mutex_unlock(&table->lock);
    return is_whole;
}

int rank_table_signal(RankTable *table)
{
    pthread_mutex_lock(&table->lock);
    int signal = table->signal;
    pthread_mutex_unlock(&table->lock);
    return signal;
}

/* Starts failure detection for the ranks that have registered. Names the rest, if any: "ranks 2, 5 of 8". */
static Label watch_registered(RankTable *table)
{
    Label numbers = {""};
    int missing = 0;
    for (int rank = 1; rank < table->ranks; rank++) {
        RankClaim *claim = &table->claims[rank];
        pthread_mutex_lock(&table->lock);
        const char *title = table->registrations[rank] && !claim->is_watched
                                ? registration_title(&table->arena, table->registrations[rank], rank)
                                : NULL;
        pthread_mutex_unlock(&table->lock);
        Error never; /* only dialling can fail */
        if (title)
            claim->is_watched = peer_links_connect(
                table->links, &(PeerOptions){rank, title, .connect_timeout = INFINITY}, &never);
        if (claim->is_watched)
            continue;
        missing++;
        if (missing <= MOST_NAMED)
            numbers = label_printf("%s%s%d", numbers.text, missing > 1 ? ", " : "", rank);
    }
    if (missing > MOST_NAMED)
        numbers = label_printf("%s and %d more", numbers.text, missing - MOST_NAMED);
    return missing ? label_printf("rank%s %s of %d", plural(missing), numbers.text, table->ranks) : numbers;
}

static bool await_registrations(RankTable *table, Error *error)
{
    const Rendezvous *rendezvous = table->rendezvous;
    double began = now_seconds(), note_at = began + NOTE_SECONDS;
    for (Label missing = watch_registered(table); *missing.text; missing = watch_registered(table)) {
        if (now_seconds() > began + rendezvous->connect_timeout) {
            error_set(error, STATUS_DEVICE, "%s did not call at %s within %g s", missing.text,
                      rendezvous->role.address, rendezvous->connect_timeout);
            error_add_line(error,
                           "by %s, this is rank 0: start the same command as every rank, with one token, "
                           "or raise --peer-wait; with --ranks 1 it runs alone",
                           rendezvous->role.launcher);
            return false;
        }
        if (now_seconds() > note_at) {
            add_note(rendezvous->notes, NOTE_INFO, "waiting at %s for %s", rendezvous->role.address,
                     missing.text);
            note_at = INFINITY;
        }
        if (!rank_table_check(table, error))
            return false;
        wait_for_posts(&table->wake, POLL_SECONDS);
    }
    return true;
}

static void divide_accelerators(RankTable *table, const RankInfo *infos)
{
    for (int rank = 0; rank < table->ranks; rank++) {
        Wire__RegistrationReply reply = WIRE__REGISTRATION_REPLY__INIT;
        for (int other = 0; other < table->ranks; other++) {
            if (infos[other].accelerators != infos[rank].accelerators)
                continue;
            reply.accelerator_sharers++;
            if (other < rank)
                reply.accelerator_index++;
        }
        if (rank)
            link_send_control(peer_link(table->links, rank), CONTROL_REGISTRATION_REPLY, 0, &reply.base);
        else
            share_accelerators(0, (int)reply.accelerator_sharers);
    }
}

const RankInfo *rank_table_gather(RankTable *table, Error *error)
{
    bool is_complete = await_registrations(table, error);
    pthread_mutex_lock(&table->lock);
    table->is_gathering = false;
    const RankInfo *infos =
        is_complete ? rank_infos_make(&table->arena, table->registrations, table->routes, table->ranks)
                    : NULL;
    pthread_mutex_unlock(&table->lock);
    if (infos)
        divide_accelerators(table, infos);
    return infos;
}

static bool awaits_acknowledgement(RankTable *table, int rank)
{
    pthread_mutex_lock(&table->lock);
    bool is_lost = table->claims[rank].is_lost;
    pthread_mutex_unlock(&table->lock);
    LinkStatus status = link_status(peer_link(table->links, rank));
    return !is_lost && status.is_connected && status.awaits_goodbye_ack;
}

static bool shut_down_followers(RankTable *table, Status status)
{
    Error loss;
    Wire__Shutdown shutdown = WIRE__SHUTDOWN__INIT;
    shutdown.status = status;
    shutdown.all_succeeded = status == STATUS_OK && rank_table_check(table, &loss);
    for (int rank = 1; rank < table->ranks; rank++)
        link_send_control(peer_link(table->links, rank), CONTROL_GOODBYE, 0, &shutdown.base);
    double until = now_seconds() + LINGER_SECONDS;
    for (int rank = 1; rank < table->ranks; rank++)
        while (awaits_acknowledgement(table, rank) && now_seconds() < until)
            wait_for_posts(&table->wake, 0.001);
    return shutdown.all_succeeded;
}

bool rank_table_close(RankTable *table, Status status)
{
    if (!table)
        return false;
    bool all_succeeded = table->acceptor && shut_down_followers(table, status);
    acceptor_close(table->acceptor);
    peer_links_close(table->links);
    arena_free(&table->arena);
    free(table);
    return all_succeeded;
}
