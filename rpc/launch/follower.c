#include "rpc/launch/follower.h"

#include <pthread.h>

#include "base/clock.h"
#include "devices/share.h"
#include "graph/placement.h"
#include "rpc/launch/rank_info.h"
#include "rpc/link/address.h"
#include "rpc/link/peer_links.h"
#include "rpc/server.h"

static const double POLL_SECONDS = 0.02, LINGER_SECONDS = 1;

typedef struct {
    bool is_registered, has_shutdown, has_lost_rank_0, all_succeeded;
    int accelerator_index, accelerator_sharers;
    Status status;
} FollowerState;

typedef struct {
    const Rendezvous *rendezvous;
    Arena arena;
    Server *server;
    PeerLinks *links;
    sem_t wake;

    pthread_mutex_t lock; /* of all below */
    FollowerState state;
    Error loss;
} Follower;

static bool take_registration_reply(FollowerState *state, const ControlMessage *control)
{
    Wire__RegistrationReply *message = wire__registration_reply__unpack(NULL, control->size, control->bytes);
    state->is_registered = message && message->accelerator_index < message->accelerator_sharers &&
                           message->accelerator_sharers <= MAX_RANKS;
    if (state->is_registered) {
        state->accelerator_index = (int)message->accelerator_index;
        state->accelerator_sharers = (int)message->accelerator_sharers;
    }
    wire__registration_reply__free_unpacked(message, NULL);
    return state->is_registered;
}

static bool take_shutdown(FollowerState *state, const ControlMessage *control)
{
    Wire__Shutdown *message = wire__shutdown__unpack(NULL, control->size, control->bytes);
    state->has_shutdown = message && message->status <= UINT8_MAX;
    if (state->has_shutdown) {
        state->status = (Status)message->status;
        state->all_succeeded = message->all_succeeded;
    }
    wire__shutdown__free_unpacked(message, NULL);
    return state->has_shutdown;
}

static bool on_control(void *context, const ControlMessage *control)
{
    Follower *follower = context;
    pthread_mutex_lock(&follower->lock);
    bool ok = false;
    if (control->kind == CONTROL_REGISTRATION_REPLY)
        ok = take_registration_reply(&follower->state, control);
    else if (control->kind == CONTROL_GOODBYE)
        ok = take_shutdown(&follower->state, control);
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
    follower->state.has_lost_rank_0 = true;
    pthread_mutex_unlock(&follower->lock);
    sem_post(&follower->wake);
}

static FollowerState current_state(Follower *follower)
{
    pthread_mutex_lock(&follower->lock);
    FollowerState state = follower->state;
    pthread_mutex_unlock(&follower->lock);
    return state;
}

/* As exposed as rank 0's listener, and no more: on this machine alone, on loopback, or everywhere. */
static nng_stream_listener *listen_like_rank_0(Arena *arena, const char *coordinator, const char **bound,
                                               Error *error)
{
    if (!address_is_tcp(coordinator))
        return listener_open(arena, arena_printf(arena, "abstract://dfrun-%s", secure_random_text().text),
                             NULL, NULL, bound, error);
    Label host = address_host(coordinator);
    return host_is_loopback(host.text)
               ? listener_open(arena, arena_printf(arena, "tcp://%s:0", host.text), NULL, NULL, bound, error)
               : listener_open_everywhere(arena, "0", bound, error);
}

static bool register_with_rank_0(Follower *follower, Error *error)
{
    const Rendezvous *rendezvous = follower->rendezvous;
    const LaunchRole *role = &rendezvous->role;
    const char *bound;
    nng_stream_listener *listener = listen_like_rank_0(&follower->arena, role->address, &bound, error);
    WorkerOptions worker = {.stop_signal = rendezvous->stop_signal,
                            .mpi = rendezvous->mpi,
                            .is_unsealed = rendezvous->is_unsealed};
    if (!listener)
        return false;
    follower->server = server_open(&worker, &rendezvous->token, listener, &follower->wake, error);
    if (!follower->server)
        return false;
    PeerLinksOptions links = {role->job,
                              role->rank,
                              role->ranks,
                              rendezvous->timeout,
                              rendezvous->token,
                              on_control,
                              on_loss,
                              follower,
                              .higher_rank_dials = true,
                              .is_unsealed = rendezvous->is_unsealed};
    follower->links = peer_links_open(&links, error);
    if (!follower->links)
        return false;
    Wire__Registration *self = registration_make(&follower->arena);
    self->address = (char *)bound;
    link_send_control(peer_link(follower->links, 0), CONTROL_REGISTRATION, 0, &self->base);
    return peer_links_connect(
        follower->links,
        &(PeerOptions){0, arena_printf(&follower->arena, "rank 0 (%s)", role->address), role->address, NULL,
                       rendezvous->connect_timeout,
                       "check that it runs and that no firewall is between, or raise --peer-wait"},
        error);
}

/* A signal does not end a rank that is registered: rank 0 decides, and may need it for a checkpoint. */
static FollowerState serve(Follower *follower)
{
    for (bool has_begun = false, has_forwarded_signal = false;;
         wait_for_posts(&follower->wake, POLL_SECONDS)) {
        FollowerState state = current_state(follower);
        int signal = follower->rendezvous->stop_signal();
        if (state.has_shutdown || state.has_lost_rank_0 || (signal && !state.is_registered))
            return state;
        if (signal && !has_forwarded_signal)
            link_forward_signal(peer_link(follower->links, 0), signal);
        has_forwarded_signal = signal != 0;
        if (state.is_registered && !has_begun)
            share_accelerators(state.accelerator_index, state.accelerator_sharers);
        has_begun = state.is_registered;
        if (has_begun)
            server_serve(follower->server);
    }
}

/* Rank 0 closes the stream once its shutdown is acknowledged. Closing first could cut that off. */
static void linger(Follower *follower)
{
    for (double until = now_seconds() + LINGER_SECONDS;
         link_status(peer_link(follower->links, 0)).is_connected && now_seconds() < until;)
        wait_for_posts(&follower->wake, 0.001);
}

static bool serve_to_end(Follower *follower, bool *all_succeeded, Error *error)
{
    FollowerState state = serve(follower);
    int signal = follower->rendezvous->stop_signal();
    *all_succeeded = state.all_succeeded;
    if (state.has_shutdown) {
        linger(follower);
        *error = (Error){.status = state.status};
    } else if (signal) {
        *error = (Error){.status = (Status)(STATUS_SIGNALLED + signal)};
    } else {
        *error = follower->loss;
    }
    return error->status == STATUS_OK;
}

bool follower_run(const Rendezvous *rendezvous, bool *all_succeeded, Error *error)
{
    Follower follower = {rendezvous, .lock = PTHREAD_MUTEX_INITIALIZER};
    sem_init(&follower.wake, 0, 0);
    *all_succeeded = false;
    bool ok = register_with_rank_0(&follower, error) && serve_to_end(&follower, all_succeeded, error);
    peer_links_close(follower.links);
    server_close(follower.server);
    arena_free(&follower.arena);
    return ok;
}
