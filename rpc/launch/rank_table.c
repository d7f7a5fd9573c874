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

static const double POLL_SECONDS = 0.05, NOTE_SECONDS = 5, PARTING_SECONDS = 2;
enum { MOST_NAMED = 8 };

typedef struct {
    uint32_t caller; /* of the process that has claimed this rank; 0 if none has */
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
    const Wire__Enrolment **enrolments;
    bool is_gathering, has_lost_rank;
    Error loss;
    int signal;
};

/* Once the rank table is complete, a newcomer belongs to the job's next command, or to its next attempt. */
static Verdict decide(RankTable *table, const Greeting *greeting)
{
    if (greeting->run != table->rendezvous->role.job)
        return VERDICT_OTHER_JOB;
    if (greeting->to || !greeting->from || greeting->from >= greeting->ranks || !greeting->caller)
        return VERDICT_UNKNOWN_RUN;
    if (greeting->ranks != (uint32_t)table->ranks)
        return VERDICT_OTHER_SIZE;
    RankClaim *claim = &table->claims[greeting->from];
    if (claim->caller == greeting->caller)
        return VERDICT_WELCOME;
    if (!greeting->begins_run)
        return VERDICT_UNKNOWN_RUN;
    if (!table->is_gathering)
        return VERDICT_LATER;
    if (claim->caller)
        return VERDICT_RANK_CLAIMED;
    claim->caller = greeting->caller;
    return VERDICT_WELCOME;
}

static Verdict judge(void *context, const Greeting *greeting)
{
    RankTable *table = context;
    pthread_mutex_lock(&table->lock);
    Verdict verdict = decide(table, greeting);
    pthread_mutex_unlock(&table->lock);
    return verdict;
}

static void admit(void *context, const Greeting *greeting, Connection connection)
{
    RankTable *table = context;
    pthread_mutex_lock(&table->lock);
    Route *route = &table->routes[greeting->from];
    if (!route->own_host)
        *route = (Route){arena_string(&table->arena, stream_host(connection.stream, NNG_OPT_LOCADDR).text),
                         arena_string(&table->arena, stream_host(connection.stream, NNG_OPT_REMADDR).text)};
    pthread_mutex_unlock(&table->lock);
    peer_links_admit(table->links, (int)greeting->from, connection);
}

static bool on_notice(void *context, const Notice *notice)
{
    RankTable *table = context;
    const Wire__Enrolment **enrolment = &table->enrolments[notice->peer];
    bool ok = false;
    pthread_mutex_lock(&table->lock);
    if (notice->kind == NOTICE_ENROLMENT && !*enrolment)
        ok = (*enrolment = unpack_into(&table->arena, &wire__enrolment__descriptor, notice->bytes,
                                       notice->size)) != NULL;
    else if (notice->kind == NOTICE_SIGNAL)
        ok = (table->signal = signal_in(notice)) != 0;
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
    table->enrolments = arena_new(&table->arena, const Wire__Enrolment *, ranks);
    table->enrolments[0] = describe_self(&table->arena);
    table->links = peer_links_open(
        &(PeerLinksOptions){rendezvous->role.job, 0, ranks, rendezvous->timeout, rendezvous->token, on_notice,
                            on_loss, table, .dials_down = true, .is_unsealed = rendezvous->is_unsealed},
        error);
    if (table->links)
        table->acceptor = acceptor_open(&(AcceptorOptions){listener, rendezvous->token, judge, admit, table,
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

/* Has the mesh watch over those that have enrolled, and names the rest: "ranks 2, 5". Empty if there are
 * none.
 */
static Label watch_enrolled(RankTable *table)
{
    Label numbers = {""};
    int missing = 0;
    for (int rank = 1; rank < table->ranks; rank++) {
        RankClaim *claim = &table->claims[rank];
        pthread_mutex_lock(&table->lock);
        const char *title = table->enrolments[rank] && !claim->is_watched
                                ? enrolment_title(&table->arena, table->enrolments[rank], rank)
                                : NULL;
        pthread_mutex_unlock(&table->lock);
        Error never; /* only dialling can fail */
        if (title)
            claim->is_watched =
                peer_links_connect(table->links, &(PeerOptions){rank, title, .patience = INFINITY}, &never);
        if (!claim->is_watched && missing++ < MOST_NAMED)
            numbers = label_printf("%s%s%d", numbers.text, missing > 1 ? ", " : "", rank);
    }
    if (missing > MOST_NAMED)
        numbers = label_printf("%s and %d more", numbers.text, missing - MOST_NAMED);
    return missing ? label_printf("rank%s %s of %d", plural(missing), numbers.text, table->ranks) : numbers;
}

static bool await_enrolments(RankTable *table, Error *error)
{
    const Rendezvous *rendezvous = table->rendezvous;
    double began = now_seconds(), note_at = began + NOTE_SECONDS;
    for (Label missing; *(missing = watch_enrolled(table)).text;) {
        if (now_seconds() > began + rendezvous->patience) {
            error_set(error, STATUS_DEVICE, "%s did not call at %s within %g s", missing.text,
                      rendezvous->role.address, rendezvous->patience);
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
        Wire__Admission admission = WIRE__ADMISSION__INIT;
        for (int other = 0; other < table->ranks; other++) {
            bool shares = infos[other].accelerators == infos[rank].accelerators;
            admission.accelerator_index += shares && other < rank;
            admission.accelerator_sharers += shares;
        }
        if (rank)
            link_notify(peer_link(table->links, rank), NOTICE_ADMISSION, 0, &admission.base);
        else
            share_accelerators(0, (int)admission.accelerator_sharers);
    }
}

const RankInfo *rank_table_gather(RankTable *table, Error *error)
{
    bool is_complete = await_enrolments(table, error);
    pthread_mutex_lock(&table->lock);
    table->is_gathering = false;
    const RankInfo *infos =
        is_complete ? rank_infos_make(&table->arena, table->enrolments, table->routes, table->ranks) : NULL;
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

static bool dismiss(RankTable *table, Status status)
{
    Error loss;
    Wire__Dismissal dismissal = WIRE__DISMISSAL__INIT;
    dismissal.status = status;
    dismissal.all_end_well = status == STATUS_OK && rank_table_check(table, &loss);
    for (int rank = 1; rank < table->ranks; rank++)
        link_notify(peer_link(table->links, rank), NOTICE_GOODBYE, 0, &dismissal.base);
    double until = now_seconds() + PARTING_SECONDS;
    for (int rank = 1; rank < table->ranks; rank++)
        while (awaits_acknowledgement(table, rank) && now_seconds() < until)
            wait_for_posts(&table->wake, 0.001);
    return dismissal.all_end_well;
}

bool rank_table_close(RankTable *table, Status status)
{
    if (!table)
        return false;
    bool all_end_well = table->acceptor && dismiss(table, status);
    acceptor_close(table->acceptor);
    peer_links_close(table->links);
    arena_free(&table->arena);
    free(table);
    return all_end_well;
}
