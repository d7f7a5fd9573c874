#include "rpc/launch/follower.h"

#include <pthread.h>

#include "base/clock.h"
#include "devices/share.h"
#include "graph/placement.h"
#include "rpc/launch/rank_info.h"
#include "rpc/link/address.h"
#include "rpc/link/peer_links.h"
#include "rpc/server.h"

static const double POLL_SECONDS = 0.02, PARTING_SECONDS = 1;

typedef struct {
    bool is_admitted, is_dismissed, is_orphaned, all_end_well;
    int accelerator_index, accelerator_sharers;
    Status status;
} Standing;

typedef struct {
    const Rendezvous *rendezvous;
    Arena arena;
    Server *server;
    PeerLinks *links;
    sem_t wake;

    pthread_mutex_t lock; /* of all below */
    Standing standing;
    Error loss;
} Follower;

static bool take_admission(Standing *standing, const Notice *notice)
{
    Wire__Admission *message = wire__admission__unpack(NULL, notice->size, notice->bytes);
    standing->is_admitted = message && message->accelerator_index < message->accelerator_sharers &&
                            message->accelerator_sharers <= MAX_RANKS;
    if (standing->is_admitted) {
        standing->accelerator_index = (int)message->accelerator_index;
        standing->accelerator_sharers = (int)message->accelerator_sharers;
    }
    wire__admission__free_unpacked(message, NULL);
    return standing->is_admitted;
}

static bool take_dismissal(Standing *standing, const Notice *notice)
{
    Wire__Dismissal *message = wire__dismissal__unpack(NULL, notice->size, notice->bytes);
    standing->is_dismissed = message && message->status <= UINT8_MAX;
    if (standing->is_dismissed) {
        standing->status = (Status)message->status;
        standing->all_end_well = message->all_end_well;
    }
    wire__dismissal__free_unpacked(message, NULL);
    return standing->is_dismissed;
}

static bool on_notice(void *context, const Notice *notice)
{
    Follower *follower = context;
    pthread_mutex_lock(&follower->lock);
    bool ok = notice->kind == NOTICE_ADMISSION
                  ? take_admission(&follower->standing, notice)
                  : notice->kind == NOTICE_GOODBYE && take_dismissal(&follower->standing, notice);
    pthread_mutex_unlock(&follower->lock);
    sem_post(&follower->wake);
    return ok;
}

static void on_loss(void *context, int peer, const Error *failure)
{
    (void)peer;
    Follower *follower = context;
    pthread_mutex_lock(&follower->lock);
    follower->loss = *failure;
    follower->standing.is_orphaned = true;
    pthread_mutex_unlock(&follower->lock);
    sem_post(&follower->wake);
}

static Standing standing_of(Follower *follower)
{
    pthread_mutex_lock(&follower->lock);
    Standing standing = follower->standing;
    pthread_mutex_unlock(&follower->lock);
    return standing;
}

/* No further open than rank 0 is: on this machine alone, on loopback, or everywhere. */
static nng_stream_listener *listen_like_rank_0(Arena *arena, const char *coordinator, const char **bound,
                                               Error *error)
{
    if (!address_is_tcp(coordinator))
        return listener_open(arena, arena_printf(arena, "abstract://dfrun-%s", unguessable_text().text), NULL,
                             NULL, bound, error);
    Label host = address_host(coordinator);
    return host_is_loopback(host.text)
               ? listener_open(arena, arena_printf(arena, "tcp://%s:0", host.text), NULL, NULL, bound, error)
               : listener_open_everywhere(arena, "0", bound, error);
}

static bool enrol(Follower *follower, Error *error)
{
    const Rendezvous *rendezvous = follower->rendezvous;
    const LaunchRole *role = &rendezvous->role;
    const char *bound;
    nng_stream_listener *listener = listen_like_rank_0(&follower->arena, role->address, &bound, error);
    WorkerOptions worker = {.stop_signal = rendezvous->stop_signal,
                            .mpi = rendezvous->mpi,
                            .is_unsealed = rendezvous->is_unsealed};
    if (!listener ||
        !(follower->server = server_open(&worker, &rendezvous->token, listener, &follower->wake, error)) ||
        !(follower->links =
              peer_links_open(&(PeerLinksOptions){role->job, role->rank, role->ranks, rendezvous->timeout,
                                                  rendezvous->token, on_notice, on_loss, follower,
                                                  .dials_down = true, .is_unsealed = rendezvous->is_unsealed},
                              error)))
        return false;
    Wire__Enrolment *self = describe_self(&follower->arena);
    self->address = (char *)bound;
    link_notify(peer_link(follower->links, 0), NOTICE_ENROLMENT, 0, &self->base);
    return peer_links_connect(
        follower->links,
        &(PeerOptions){0, arena_printf(&follower->arena, "rank 0 (%s)", role->address), role->address, NULL,
                       rendezvous->patience,
                       "check that it runs and that no firewall is between, or raise --peer-wait"},
        error);
}

/* A signal does not end a rank that has been admitted: rank 0 decides, and may need it for a checkpoint. */
static Standing serve(Follower *follower)
{
    for (bool has_begun = false, has_passed_signal = false;; wait_for_posts(&follower->wake, POLL_SECONDS)) {
        Standing standing = standing_of(follower);
        int signal = follower->rendezvous->stop_signal();
        if (standing.is_dismissed || standing.is_orphaned || (signal && !standing.is_admitted))
            return standing;
        if (signal && !has_passed_signal)
            link_pass_signal(peer_link(follower->links, 0), signal);
        has_passed_signal = signal != 0;
        if (standing.is_admitted && !has_begun)
            share_accelerators(standing.accelerator_index, standing.accelerator_sharers);
        has_begun = standing.is_admitted;
        if (has_begun)
            server_serve(follower->server);
    }
}

/* Rank 0 closes the stream once its dismissal is acknowledged. Closing first could cut that off. */
static void await_parting(Follower *follower)
{
    for (double until = now_seconds() + PARTING_SECONDS;
         link_status(peer_link(follower->links, 0)).is_connected && now_seconds() < until;)
        wait_for_posts(&follower->wake, 0.001);
}

static bool serve_to_end(Follower *follower, bool *all_end_well, Error *error)
{
    Standing standing = serve(follower);
    int signal = follower->rendezvous->stop_signal();
    *all_end_well = standing.all_end_well;
    if (standing.is_dismissed)
        await_parting(follower);
    if (standing.is_dismissed || signal)
        *error =
            (Error){.status = standing.is_dismissed ? standing.status : (Status)(STATUS_SIGNALLED + signal)};
    else
        *error = follower->loss;
    return error->status == STATUS_OK;
}

bool follow(const Rendezvous *rendezvous, bool *all_end_well, Error *error)
{
    Follower follower = {rendezvous, .lock = PTHREAD_MUTEX_INITIALIZER};
    sem_init(&follower.wake, 0, 0);
    *all_end_well = false;
    bool ok = enrol(&follower, error) && serve_to_end(&follower, all_end_well, error);
    peer_links_close(follower.links);
    server_close(follower.server);
    arena_free(&follower.arena);
    return ok;
}
