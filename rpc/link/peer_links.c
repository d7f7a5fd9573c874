#include "rpc/link/peer_links.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/pool.h"
#include "rpc/link/address.h"

static const double DEFAULT_TIMEOUT = 10, DEFAULT_PATIENCE = 60;
static const double TICK_SECONDS = 0.05;
/* How long a broken stream may take to be replaced. The dialling side must name a dead peer within two
 * seconds; the other side only has to outlast it. */
static const double REDIAL_SECONDS = 1.2, AWAIT_REDIAL_SECONDS = 3;
/* A stream or a handshake can also die without a word, as when a router forgets it. The other side may
 * have been told, so the dialler must try anew within that side's wait. */
static const double STALL_SECONDS = 2.4 * BEAT_SECONDS;
static const double FIRST_PAUSE = 0.001, LONGEST_PAUSE = 0.1;
/* A gap this long between ticks means that this process was stopped, not that its peers fell silent. */
static const double SUSPENSION_SECONDS = 1;
/* A link keeps breaking once this many streams in a row have brought no progress. */
enum { MANY_SETBACKS = 3 };
/* When that has lasted, redialling at full speed would use up the machine's ports. */
static const double SETBACK_PAUSE = 0.01;

typedef struct {
    Link *link;
    const char *title; /* NULL for a rank that this one does not talk to */
    const char *advice;
    bool has_connected, is_lost;
    double patience, waiting_since, attached_at, asked_at;
    Connection admitted;

    nng_stream_dialer *dialer;
    Handshake *handshake;
    double dial_at, pause;
    double answered_at, stalled_at; /* of the handshake under way, and of the last that was broken off */
    int stalls;                     /* in a row; each doubles the time that the next handshake gets */
    Label obstacle;
    Verdict last_verdict;
} Peer;

struct Mesh {
    MeshOptions options;
    Arena arena;
    Peer *peers; /* by rank */
    pthread_mutex_t lock;
    pthread_t thread;
    sem_t wake;
    atomic_bool is_closing;
    double awake_since;
    uint32_t caller;
};

double timeout_or_default(double seconds)
{
    return seconds ? fmin(fmax(seconds, 0.1), 1e6) : DEFAULT_TIMEOUT;
}

double patience_or_default(double seconds)
{
    return seconds ? seconds : DEFAULT_PATIENCE;
}

PRINTF_LIKE(3, 4) static void give_up(Mesh *mesh, Peer *peer, const char *format, ...)
{
    Error failure;
    va_list arguments;
    va_start(arguments, format);
    error_vset_at(&failure, STATUS_DEVICE, (Span){0}, format, arguments);
    va_end(arguments);
    peer->is_lost = true;
    mesh->options.on_loss(mesh->options.context, (int)(peer - mesh->peers), &failure);
}

static void give_up_mending(Mesh *mesh, Peer *peer, LinkStatus status)
{
    give_up(mesh, peer,
            "lost %s: the connection %s, and nothing has got through for %.1f s (--peer-timeout); check the "
            "network and any proxy or firewall on the way",
            peer->title,
            status.has_seen_damage ? "keeps damaging what it carries" : "keeps breaking or stalling",
            now_seconds() - status.first_setback_at);
}

/* A peer that is gone after many setbacks has given up first. */
static void give_up_on_absent(Mesh *mesh, Peer *peer, const char *reason)
{
    LinkStatus status = link_status(peer->link);
    if (status.setbacks >= MANY_SETBACKS &&
        status.broke_at - status.first_setback_at > mesh->options.timeout / 2)
        give_up_mending(mesh, peer, status);
    else
        give_up(mesh, peer, "lost %s: %s", peer->title, reason);
}

static void attach(Peer *peer, Connection connection)
{
    link_attach(peer->link, connection);
    peer->has_connected = true;
    peer->attached_at = now_seconds();
    peer->pause = 0;
    peer->stalls = 0;
}

static void refuse(Mesh *mesh, Peer *peer, HandshakeResult result)
{
    if (result.verdict == VERDICT_BUSY)
        give_up(mesh, peer, "%s is busy with another run; wait for that to end, or use another worker",
                peer->title);
    else if (result.verdict == VERDICT_TAKEN)
        give_up(mesh, peer, "%s is already another rank of this run; name each worker once in --peers",
                peer->title);
    else if (result.verdict == VERDICT_UNKNOWN_RUN)
        give_up_on_absent(mesh, peer, "it has left the run, or was restarted");
    else if (result.verdict == VERDICT_OTHER_JOB)
        give_up(mesh, peer,
                "%s belongs to another job, or is a worker; give this job a --coordinator of its own",
                peer->title);
    else if (result.verdict == VERDICT_OTHER_SIZE)
        give_up(mesh, peer, "%s does not have %d ranks; give every rank the same --ranks", peer->title,
                mesh->options.ranks);
    else if (result.verdict == VERDICT_RANK_CLAIMED)
        give_up(
            mesh, peer,
            "%s already has a rank %d; give each process its own --rank, and each job its own --coordinator",
            peer->title, mesh->options.rank);
    else if (result.verdict == VERDICT_OTHER_SEALING)
        give_up(
            mesh, peer,
            "%s was started %s --no-seal, and rank %d %s it; give it to every rank and worker, or to none",
            peer->title, mesh->options.is_unsealed ? "without" : "with", mesh->options.rank,
            mesh->options.is_unsealed ? "with" : "without");
    else if (result.verdict == VERDICT_NO_CIPHER)
        give_up(mesh, peer,
                "cannot seal the link to %s: one end lacks OpenSSL's libcrypto; install it on both",
                peer->title);
    else if (result.verdict == VERDICT_WRONG_TOKEN)
        give_up(mesh, peer,
                "%s has another token than %s; copy one token file to every machine, or give all the "
                "same " TOKEN_VARIABLE,
                peer->title, mesh->options.token.origin.text);
    else if (result.verdict == VERDICT_WRONG_VERSION)
        give_up(mesh, peer,
                "%s speaks protocol %u, and this dfrun %d; install the same version on every machine",
                peer->title, result.version, PROTOCOL_VERSION);
    else if (result.verdict == VERDICT_STRANGER)
        give_up(mesh, peer, "%s is not a dfrun worker; check the address and the port", peer->title);
    else
        give_up(mesh, peer,
                "%s has no certificate that --tls-ca vouches for under that host name, or does not speak TLS",
                peer->title);
}

static const char *describe_obstacle(HandshakeResult result)
{
    int error = result.nng_error;
    if (result.verdict == VERDICT_LATER)
        return "it is still busy with an earlier run";
    if (result.verdict != VERDICT_BROKEN)
        return "its answer makes no sense";
    if (error == NNG_ECONNSHUT || error == NNG_ECONNRESET || error == NNG_ECLOSED)
        return "it hangs up, as happens when only one side has tls+tcp://";
    return error == NNG_EADDRINVAL ? "the host name is unknown" : nng_strerror(error);
}

/* A refusal that is not proved may be mere damage. It is believed only if it comes twice, and never of a peer
 * that has been let in before. */
static bool is_final(const Peer *peer, HandshakeResult result)
{
    if (result.verdict < VERDICT_WRONG_TOKEN)
        return result.verdict != VERDICT_LATER;
    if (peer->has_connected)
        return false;
    if (result.verdict == VERDICT_BROKEN)
        return result.nng_error == NNG_EPEERAUTH || result.nng_error == NNG_ECRYPTO;
    return result.verdict == peer->last_verdict;
}

static void end_dial(Mesh *mesh, Peer *peer)
{
    HandshakeResult result = handshake_finish(peer->handshake);
    peer->handshake = NULL;
    peer->answered_at = 0;
    if (result.connection.stream) {
        attach(peer, result.connection);
    } else if (!is_final(peer, result)) {
        if (result.verdict != VERDICT_BROKEN)
            peer->last_verdict = result.verdict;
        peer->obstacle = label_printf("%s", describe_obstacle(result));
        peer->pause = fmin(fmax(1.5 * peer->pause, FIRST_PAUSE), LONGEST_PAUSE);
        peer->dial_at = now_seconds() + peer->pause;
    } else {
        refuse(mesh, peer, result);
    }
}

static void tend_dial(Mesh *mesh, Peer *peer, double now)
{
    handshake_check(peer->handshake);
    HandshakeState state = handshake_state(peer->handshake);
    if (state == HANDSHAKE_OVER) {
        end_dial(mesh, peer);
    } else if (state != HANDSHAKE_DIALLING && !peer->answered_at) {
        peer->answered_at = now;
    } else if (peer->answered_at &&
               now - fmax(peer->answered_at, mesh->awake_since) > ldexp(STALL_SECONDS, peer->stalls)) {
        peer->stalls++;
        peer->stalled_at = now;
        end_dial(mesh, peer);
    }
}

static void begin_dial(Mesh *mesh, Peer *peer)
{
    const MeshOptions *options = &mesh->options;
    Greeting greeting = {options->run,
                         (uint32_t)options->rank,
                         (uint32_t)(peer - mesh->peers),
                         (uint32_t)options->ranks,
                         (uint32_t)(1e3 * options->timeout),
                         .begins_run = (options->rank == 0 || options->dials_down) && !peer->has_connected,
                         .caller = mesh->caller};
    peer->handshake = handshake_dial(
        (HandshakeOptions){&options->token, &mesh->wake, options->timeout, options->is_unsealed},
        peer->dialer, greeting);
}

static void give_up_reaching(Mesh *mesh, Peer *peer)
{
    give_up(mesh, peer, "could not reach %s within %g s: %s; %s", peer->title, peer->patience,
            *peer->obstacle.text ? peer->obstacle.text : "no answer",
            peer->advice ? peer->advice : "check the network");
}

static void judge(Mesh *mesh, Peer *peer, LinkStatus status, double now)
{
    if (status.fault) {
        /* Under a seal the peer has really said it, and would again. Without one, other damage may have
         * passed. */
        bool may_be_damage = mesh->options.is_unsealed && !status.is_sealed;
        give_up(mesh, peer, "%s broke the protocol: it sent %s; %s", peer->title, status.fault,
                may_be_damage ? "the network may have damaged it, so leave out --no-seal"
                              : "install the same version on every machine");
    } else if (!peer->has_connected) {
        if (now - fmax(peer->waiting_since, mesh->awake_since) > peer->patience)
            give_up_reaching(mesh, peer);
    } else if (now - fmax(status.heard_at, mesh->awake_since) > mesh->options.timeout) {
        give_up(mesh, peer,
                "lost %s: it has been silent for %g s (--peer-timeout), so it is frozen or cut off",
                peer->title, mesh->options.timeout);
    } else if (status.setbacks >= MANY_SETBACKS &&
               status.broke_at - fmax(status.first_setback_at, mesh->awake_since) > mesh->options.timeout) {
        give_up_mending(mesh, peer, status);
    } else if (!status.is_connected && !peer->answered_at &&
               now - fmax(fmax(status.broke_at, peer->stalled_at), mesh->awake_since) >
                   (peer->dialer ? REDIAL_SECONDS : AWAIT_REDIAL_SECONDS)) {
        give_up_on_absent(mesh, peer, "the connection closed");
    }
}

/* Returns how soon to look again. A stream that has stalled serves until another is up. */
static double renew_stream(Mesh *mesh, Peer *peer, LinkStatus status, double now)
{
    double limit = fmin(mesh->options.timeout / 2, STALL_SECONDS);
    bool is_silent = now - fmax(fmax(status.heard_at, peer->attached_at), mesh->awake_since) > limit;
    if (!peer->dialer && status.is_connected && is_silent && now - peer->asked_at > limit / 2) {
        link_ask_for_redial(peer->link);
        peer->asked_at = now;
    }
    bool is_unheard = status.redial_asked_at > fmax(peer->attached_at, now - limit);
    if (!peer->dialer || peer->handshake || (status.is_connected && !is_silent && !is_unheard))
        return INFINITY;
    if (status.setbacks && status.broke_at - status.first_setback_at > STALL_SECONDS)
        peer->dial_at = fmax(peer->dial_at, status.broke_at + SETBACK_PAUSE);
    if (now < peer->dial_at)
        return peer->dial_at - now;
    begin_dial(mesh, peer);
    return INFINITY;
}

/* Returns how soon the peer needs looking at again. */
static double tend(Mesh *mesh, Peer *peer, double now)
{
    if (peer->admitted.stream)
        attach(peer, peer->admitted);
    peer->admitted = (Connection){0};
    if (peer->handshake)
        tend_dial(mesh, peer, now);
    LinkStatus status = link_status(peer->link);
    /* A peer may dial long before this rank has opened its data and learned of it. It gets heartbeats. */
    if (peer->title && !peer->is_lost)
        judge(mesh, peer, status, now);
    if (peer->is_lost)
        return INFINITY;
    if (status.is_connected && now - status.spoke_at > fmin(mesh->options.timeout / 8, BEAT_SECONDS))
        link_beat(peer->link);
    return renew_stream(mesh, peer, status, now);
}

static void *keep_links(void *context)
{
    Mesh *mesh = context;
    double timeout = mesh->options.timeout;
    for (double last = now_seconds(); !atomic_load(&mesh->is_closing);) {
        double pause = fmin(TICK_SECONDS, timeout / 16), now = now_seconds();
        if (now - last > fmin(SUSPENSION_SECONDS, timeout / 2))
            mesh->awake_since = now;
        last = now;
        pthread_mutex_lock(&mesh->lock);
        for (Peer *peer = mesh->peers; peer < mesh->peers + mesh->options.ranks; peer++)
            if ((peer->title || peer->admitted.stream || peer->has_connected) && !peer->is_lost)
                pause = fmin(pause, tend(mesh, peer, now));
        pthread_mutex_unlock(&mesh->lock);
        wait_for_posts(&mesh->wake, pause);
    }
    return NULL;
}

static void mesh_free(Mesh *mesh)
{
    for (Peer *peer = mesh->peers; peer < mesh->peers + mesh->options.ranks; peer++) {
        Connection dialled = peer->handshake ? handshake_finish(peer->handshake).connection : (Connection){0};
        connection_close(&dialled);
        connection_close(&peer->admitted);
        link_stop(peer->link);
    }
    for (Peer *peer = mesh->peers; peer < mesh->peers + mesh->options.ranks; peer++) {
        link_free(peer->link);
        if (peer->dialer)
            nng_stream_dialer_free(peer->dialer);
    }
    arena_free(&mesh->arena);
    free(mesh);
}

Mesh *mesh_open(const MeshOptions *options, Error *error)
{
    Mesh *mesh = allocate(1, sizeof *mesh);
    mesh->options = *options;
    while (!mesh->caller)
        fill_unguessable(&mesh->caller, sizeof mesh->caller);
    pthread_mutex_init(&mesh->lock, NULL);
    sem_init(&mesh->wake, 0, 0);
    mesh->peers = arena_new(&mesh->arena, Peer, options->ranks);
    for (int rank = 0; rank < options->ranks; rank++)
        mesh->peers[rank].link =
            link_new((LinkOptions){rank, options->on_notice, options->context, &mesh->wake});
    if (thread_start(&mesh->thread, "links", keep_links, mesh, error))
        return mesh;
    mesh_free(mesh);
    return NULL;
}

void mesh_close(Mesh *mesh)
{
    if (!mesh)
        return;
    atomic_store(&mesh->is_closing, true);
    sem_post(&mesh->wake);
    pthread_join(mesh->thread, NULL);
    mesh_free(mesh);
}

bool mesh_connect(Mesh *mesh, const PeerOptions *options, Error *error)
{
    bool dials = (options->rank > mesh->options.rank) != mesh->options.dials_down;
    bool seals = dials && !mesh->options.is_unsealed &&
                 (address_is_tcp(options->address) || address_is_tls(options->address));
    nng_stream_dialer *dialer = NULL;
    if ((seals && !seal_load(error)) ||
        (dials && !(dialer = dialer_open(options->address, options->authority, error))))
        return false;
    pthread_mutex_lock(&mesh->lock);
    Peer *peer = &mesh->peers[options->rank];
    peer->title = arena_string(&mesh->arena, options->title);
    peer->dialer = dialer;
    peer->advice = options->advice;
    peer->patience = options->patience;
    peer->waiting_since = now_seconds();
    pthread_mutex_unlock(&mesh->lock);
    sem_post(&mesh->wake);
    return true;
}

void mesh_admit(Mesh *mesh, int rank, Connection connection)
{
    pthread_mutex_lock(&mesh->lock);
    Peer *peer = &mesh->peers[rank];
    connection_close(&peer->admitted);
    peer->admitted = connection;
    pthread_mutex_unlock(&mesh->lock);
    sem_post(&mesh->wake);
}

Label mesh_obstacle(Mesh *mesh, int peer)
{
    pthread_mutex_lock(&mesh->lock);
    Label obstacle = mesh->peers[peer].obstacle;
    pthread_mutex_unlock(&mesh->lock);
    return obstacle;
}

Link *mesh_link(const Mesh *mesh, int peer)
{
    return mesh->peers[peer].link;
}

static void start_transfer(void *mesh, Transfer *transfer)
{
    link_start(mesh_link(mesh, transfer->peer), transfer);
}

static void abort_transfers(void *context, const Error *failure)
{
    const Mesh *mesh = context;
    for (int rank = 0; rank < mesh->options.ranks; rank++)
        link_abort(mesh_link(mesh, rank), failure);
}

Transport mesh_transport(Mesh *mesh)
{
    return (Transport){start_transfer, abort_transfers, mesh};
}
