#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "devices/share.h"
#include "rpc/launch/rendezvous.h"
#include "rpc/link/acceptor.h"
#include "rpc/link/address.h"
#include "rpc/plan_wire.h"

static const double POLL_SECONDS = 0.05, NOTE_SECONDS = 5, PARTING_SECONDS = 2;
enum { MOST_NAMED = 8 };

typedef struct {
    uint32_t caller; /* of the process that has claimed this rank; 0 if none has */
    bool is_watched, is_lost;
} Claim;

struct Roster {
    const Meeting *meeting;
    int ranks;
    Mesh *mesh;
    Gate *gate;
    sem_t wake;

    pthread_mutex_t lock; /* of all below */
    Arena arena;
    /* By rank: */
    Claim *claims;
    Route *routes;
    const Wire__Enrolment **enrolments;
    bool is_gathering, has_lost_rank;
    Error loss;
    int signal;
};

/* Once the roster is complete, a newcomer belongs to the job's next command, or to its next attempt. */
static Verdict decide(Roster *roster, const Greeting *greeting)
{
    if (greeting->run != roster->meeting->role.job)
        return VERDICT_OTHER_JOB;
    if (greeting->to || !greeting->from || greeting->from >= greeting->ranks || !greeting->caller)
        return VERDICT_UNKNOWN_RUN;
    if (greeting->ranks != (uint32_t)roster->ranks)
        return VERDICT_OTHER_SIZE;
    Claim *claim = &roster->claims[greeting->from];
    if (claim->caller == greeting->caller)
        return VERDICT_WELCOME;
    if (!greeting->begins_run)
        return VERDICT_UNKNOWN_RUN;
    if (!roster->is_gathering)
        return VERDICT_LATER;
    if (claim->caller)
        return VERDICT_RANK_CLAIMED;
    claim->caller = greeting->caller;
    return VERDICT_WELCOME;
}

static Verdict judge(void *context, const Greeting *greeting)
{
    Roster *roster = context;
    pthread_mutex_lock(&roster->lock);
    Verdict verdict = decide(roster, greeting);
    pthread_mutex_unlock(&roster->lock);
    return verdict;
}

static void admit(void *context, const Greeting *greeting, Connection connection)
{
    Roster *roster = context;
    pthread_mutex_lock(&roster->lock);
    Route *route = &roster->routes[greeting->from];
    if (!route->own_host)
        *route = (Route){arena_string(&roster->arena, stream_host(connection.stream, NNG_OPT_LOCADDR).text),
                         arena_string(&roster->arena, stream_host(connection.stream, NNG_OPT_REMADDR).text)};
    pthread_mutex_unlock(&roster->lock);
    mesh_admit(roster->mesh, (int)greeting->from, connection);
}

static bool on_notice(void *context, const Notice *notice)
{
    Roster *roster = context;
    const Wire__Enrolment **enrolment = &roster->enrolments[notice->peer];
    bool ok = false;
    pthread_mutex_lock(&roster->lock);
    if (notice->kind == NOTICE_ENROLMENT && !*enrolment)
        ok = (*enrolment = unpack_into(&roster->arena, &wire__enrolment__descriptor, notice->bytes,
                                       notice->size)) != NULL;
    else if (notice->kind == NOTICE_SIGNAL)
        ok = (roster->signal = signal_in(notice)) != 0;
    pthread_mutex_unlock(&roster->lock);
    sem_post(&roster->wake);
    return ok;
}

static void on_loss(void *context, int peer, const Error *failure)
{
    Roster *roster = context;
    pthread_mutex_lock(&roster->lock);
    if (!roster->has_lost_rank)
        roster->loss = *failure;
    roster->has_lost_rank = roster->claims[peer].is_lost = true;
    pthread_mutex_unlock(&roster->lock);
    sem_post(&roster->wake);
}

Roster *roster_open(const Meeting *meeting, nng_stream_listener *listener, Error *error)
{
    int ranks = meeting->role.ranks;
    Roster *roster = allocate(1, sizeof *roster);
    *roster = (Roster){meeting, ranks, .lock = PTHREAD_MUTEX_INITIALIZER, .is_gathering = true};
    sem_init(&roster->wake, 0, 0);
    roster->claims = arena_new(&roster->arena, Claim, ranks);
    roster->routes = arena_new(&roster->arena, Route, ranks);
    roster->enrolments = arena_new(&roster->arena, const Wire__Enrolment *, ranks);
    roster->enrolments[0] = describe_self(&roster->arena);
    roster->mesh =
        mesh_open(&(MeshOptions){meeting->role.job, 0, ranks, meeting->timeout, meeting->token, on_notice,
                                 on_loss, roster, .dials_down = true, .is_unsealed = meeting->is_unsealed},
                  error);
    if (roster->mesh)
        roster->gate = gate_open(&(GateOptions){listener, meeting->token, judge, admit, roster,
                                                meeting->notes, meeting->is_unsealed},
                                 error);
    else
        nng_stream_listener_free(listener);
    if (roster->gate)
        return roster;
    roster_close(roster, error->status);
    return NULL;
}

bool roster_check(Roster *roster, Error *error)
{
    pthread_mutex_lock(&roster->lock);
    bool is_whole = !roster->has_lost_rank;
    if (!is_whole)
        *error = roster->loss;
    pthread_mutex_unlock(&roster->lock);
    return is_whole;
}

int roster_signal(Roster *roster)
{
    pthread_mutex_lock(&roster->lock);
    int signal = roster->signal;
    pthread_mutex_unlock(&roster->lock);
    return signal;
}

/* Has the mesh watch over those that have enrolled, and names the rest: "ranks 2, 5". Empty if there are
 * none.
 */
static Label watch_enrolled(Roster *roster)
{
    Label numbers = {""};
    int missing = 0;
    for (int rank = 1; rank < roster->ranks; rank++) {
        Claim *claim = &roster->claims[rank];
        pthread_mutex_lock(&roster->lock);
        const char *title = roster->enrolments[rank] && !claim->is_watched
                                ? enrolment_title(&roster->arena, roster->enrolments[rank], rank)
                                : NULL;
        pthread_mutex_unlock(&roster->lock);
        Error never; /* only dialling can fail */
        if (title)
            claim->is_watched =
                mesh_connect(roster->mesh, &(PeerOptions){rank, title, .patience = INFINITY}, &never);
        if (!claim->is_watched && missing++ < MOST_NAMED)
            numbers = label_printf("%s%s%d", numbers.text, missing > 1 ? ", " : "", rank);
    }
    if (missing > MOST_NAMED)
        numbers = label_printf("%s and %d more", numbers.text, missing - MOST_NAMED);
    return missing ? label_printf("rank%s %s of %d", plural(missing), numbers.text, roster->ranks) : numbers;
}

static bool await_enrolments(Roster *roster, Error *error)
{
    const Meeting *meeting = roster->meeting;
    double began = now_seconds(), note_at = began + NOTE_SECONDS;
    for (Label missing; *(missing = watch_enrolled(roster)).text;) {
        if (now_seconds() > began + meeting->patience) {
            error_set(error, STATUS_DEVICE, "%s did not call at %s within %g s", missing.text,
                      meeting->role.address, meeting->patience);
            error_add_line(error,
                           "by %s, this is rank 0: start the same command as every rank, with one token, "
                           "or raise --peer-wait; with --ranks 1 it runs alone",
                           meeting->role.launcher);
            return false;
        }
        if (now_seconds() > note_at) {
            add_note(meeting->notes, NOTE_INFO, "waiting at %s for %s", meeting->role.address, missing.text);
            note_at = INFINITY;
        }
        if (!roster_check(roster, error))
            return false;
        wait_for_posts(&roster->wake, POLL_SECONDS);
    }
    return true;
}

static void divide_accelerators(Roster *roster, const Seat *seats)
{
    for (int rank = 0; rank < roster->ranks; rank++) {
        Wire__Admission admission = WIRE__ADMISSION__INIT;
        for (int other = 0; other < roster->ranks; other++) {
            bool shares = seats[other].accelerators == seats[rank].accelerators;
            admission.accelerator_index += shares && other < rank;
            admission.accelerator_sharers += shares;
        }
        if (rank)
            link_notify(mesh_link(roster->mesh, rank), NOTICE_ADMISSION, 0, &admission.base);
        else
            share_accelerators(0, (int)admission.accelerator_sharers);
    }
}

const Seat *roster_gather(Roster *roster, Error *error)
{
    bool is_complete = await_enrolments(roster, error);
    pthread_mutex_lock(&roster->lock);
    roster->is_gathering = false;
    const Seat *seats =
        is_complete ? seats_make(&roster->arena, roster->enrolments, roster->routes, roster->ranks) : NULL;
    pthread_mutex_unlock(&roster->lock);
    if (seats)
        divide_accelerators(roster, seats);
    return seats;
}

static bool awaits_acknowledgement(Roster *roster, int rank)
{
    pthread_mutex_lock(&roster->lock);
    bool is_lost = roster->claims[rank].is_lost;
    pthread_mutex_unlock(&roster->lock);
    LinkStatus status = link_status(mesh_link(roster->mesh, rank));
    return !is_lost && status.is_connected && status.awaits_goodbye_ack;
}

static bool dismiss(Roster *roster, Status status)
{
    Error loss;
    Wire__Dismissal dismissal = WIRE__DISMISSAL__INIT;
    dismissal.status = status;
    dismissal.all_end_well = status == STATUS_OK && roster_check(roster, &loss);
    for (int rank = 1; rank < roster->ranks; rank++)
        link_notify(mesh_link(roster->mesh, rank), NOTICE_GOODBYE, 0, &dismissal.base);
    double until = now_seconds() + PARTING_SECONDS;
    for (int rank = 1; rank < roster->ranks; rank++)
        while (awaits_acknowledgement(roster, rank) && now_seconds() < until)
            wait_for_posts(&roster->wake, 0.001);
    return dismissal.all_end_well;
}

bool roster_close(Roster *roster, Status status)
{
    if (!roster)
        return false;
    bool all_end_well = roster->gate && dismiss(roster, status);
    gate_close(roster->gate);
    mesh_close(roster->mesh);
    arena_free(&roster->arena);
    free(roster);
    return all_end_well;
}
