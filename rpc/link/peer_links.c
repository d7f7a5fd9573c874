#include "rpc/link/peer_links.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/pool.h"
#include "rpc/link/address.h"

static const double DEFAULT_TIMEOUT = 10, DEFAULT_CONNECT_TIMEOUT = 60;
static const double TICK_SECONDS = 0.05;
/* How long a broken stream may take to be replaced. The dialling side must name a dead peer within two
 * seconds; the other side only has to outlast it. */
static const double REDIAL_SECONDS = 1.2, AWAIT_REDIAL_SECONDS = 3;
/* A stream or a handshake can also be half-open, as when a router forgets it. The other side may
 * have been told, so the dialler must try anew within that side's wait. */
static const double STALL_SECONDS = 2.4 * HEARTBEAT_SECONDS;
static const double FIRST_BACKOFF = 0.001, LONGEST_BACKOFF = 0.1;
/* A gap this long between ticks means that this process was stopped, not that its peers fell silent. */
static const double SUSPENSION_SECONDS = 1;
/* A link keeps breaking once this many streams in a row have brought no progress. */
enum { MANY_FAILED_STREAMS = 3 };
/* When that has lasted, redialling at full speed would use up the machine's ports. */
static const double FAILING_BACKOFF = 0.01;

typedef struct {
    Link *link;
    const char *title; /* NULL for a rank that this one does not talk to */
    const char *advice;
    bool has_connected, is_lost;
    double connect_timeout, waiting_since, attached_at, asked_at;
    Connection incoming; /* dialled by the peer, and not yet attached */

    nng_stream_dialer *dialer;
    Handshake *handshake;
    double dial_at, backoff;
    double answered_at, stalled_at; /* of the handshake under way, and of the last that was broken off */
    int stalls;                     /* in a row; each doubles the time that the next handshake gets */
    Label dial_error;
    ConnectStatus last_status;
} Peer;

struct PeerLinks {
    PeerLinksOptions options;
    Arena arena;
    Peer *peers; /* by rank */
    pthread_mutex_t lock;
    pthread_t thread;
    sem_t wake;
    atomic_bool is_closing;
    double awake_since; /* the end of this process's last suspension; no timeout counts from before it */
    uint32_t instance_id;
};

double timeout_or_default(double seconds)
{
    return seconds ? fmin(fmax(seconds, 0.1), 1e6) : DEFAULT_TIMEOUT;
}

double connect_timeout_or_default(double seconds)
{
    return seconds ? seconds : DEFAULT_CONNECT_TIMEOUT;
}

PRINTF_LIKE(3, 4) static void give_up(PeerLinks *links, Peer *peer, const char *format, ...)
{
    Error failure;
    va_list arguments;
    va_start(arguments, format);
    error_vset_at(&failure, STATUS_DEVICE, (Span){0}, format, arguments);
    va_end(arguments);
    peer->is_lost = true;
    links->options.on_loss(links->options.context, (int)(peer - links->peers), &failure);
}

static void give_up_reconnecting(PeerLinks *links, Peer *peer, LinkStatus status)
{
    give_up(links, peer,
            "lost %s: the connection %s, and nothing has got through for %.1f s (--peer-timeout); check the "
            "network and any proxy or firewall on the way",
            peer->title,
            status.has_seen_damage ? "keeps damaging what it carries" : "keeps breaking or stalling",
            now_seconds() - status.failing_since);
}

/* A peer that is gone after many failed streams has itself given up on them, so they are the cause. */
static void give_up_on_absent(PeerLinks *links, Peer *peer, const char *reason)
{
    LinkStatus status = link_status(peer->link);
    if (status.failed_streams >= MANY_FAILED_STREAMS &&
        status.broke_at - status.failing_since > links->options.timeout / 2)
        give_up_reconnecting(links, peer, status);
    else
        give_up(links, peer, "lost %s: %s", peer->title, reason);
}

static void attach(Peer *peer, Connection connection)
{
    link_attach(peer->link, connection);
    peer->has_connected = true;
    peer->attached_at = now_seconds();
    peer->backoff = 0;
    peer->stalls = 0;
}

static void give_up_on_refusal(PeerLinks *links, Peer *peer, HandshakeResult result)
{
    if (result.status == CONNECT_BUSY)
        give_up(links, peer, "%s is busy with another run; wait for that to end, or use another worker",
                peer->title);
    else if (result.status == CONNECT_OTHER_RANK)
        give_up(links, peer, "%s is already another rank of this run; name each worker once in --peers",
                peer->title);
    else if (result.status == CONNECT_UNKNOWN_RUN)
        give_up_on_absent(links, peer, "it has left the run, or was restarted");
    else if (result.status == CONNECT_OTHER_JOB)
        give_up(links, peer,
                "%s belongs to another job, or is a worker; give this job a --coordinator of its own",
                peer->title);
    else if (result.status == CONNECT_OTHER_SIZE)
        give_up(links, peer, "%s does not have %d ranks; give every rank the same --ranks", peer->title,
                links->options.ranks);
    else if (result.status == CONNECT_RANK_CLAIMED)
        give_up(
            links, peer,
            "%s already has a rank %d; give each process its own --rank, and each job its own --coordinator",
            peer->title, links->options.rank);
    else if (result.status == CONNECT_OTHER_SEALING)
        give_up(
            links, peer,
            "%s was started %s --no-seal, and rank %d %s it; give it to every rank and worker, or to none",
            peer->title, links->options.is_unsealed ? "without" : "with", links->options.rank,
            links->options.is_unsealed ? "with" : "without");
    else if (result.status == CONNECT_NO_CIPHER)
        give_up(links, peer,
                "cannot seal the link to %s: one end lacks OpenSSL's libcrypto; install it on both",
                peer->title);
    else if (result.status == CONNECT_WRONG_TOKEN)
        give_up(links, peer,
                "%s has another token than %s; copy one token file to every machine, or give all the "
                "same " TOKEN_VARIABLE,
                peer->title, links->options.token.origin.text);
    else if (result.status == CONNECT_WRONG_VERSION)
        give_up(links, peer,
                "%s speaks protocol %u, and this dfrun %d; install the same version on every machine",
                peer->title, result.version, PROTOCOL_VERSION);
    else if (result.status == CONNECT_NOT_DFRUN)
        give_up(links, peer, "%s is not a dfrun worker; check the address and the port", peer->title);
    else
        give_up(links, peer,
                "%s has no certificate that --tls-ca vouches for under that host name, or does not speak TLS",
                peer->title);
}

static const char *describe_dial_error(HandshakeResult result)
{
    int error = result.nng_error;
    if (result.status == CONNECT_RETRY_LATER)
        return "it is still busy with an earlier run";
    if (result.status != CONNECT_BROKEN)
        return "its answer makes no sense";
    if (error == NNG_ECONNSHUT || error == NNG_ECONNRESET || error == NNG_ECLOSED)
        return "it hangs up, as happens when only one side has tls+tcp://";
    return error == NNG_EADDRINVAL ? "the host name is unknown" : nng_strerror(error);
}

/* Whether to stop retrying. An unauthenticated refusal may be mere damage, so it is believed only if it comes
 * twice, and never of a peer that has connected before. */
static bool is_final(const Peer *peer, HandshakeResult result)
{
    if (result.status < CONNECT_WRONG_TOKEN)
        return result.status != CONNECT_RETRY_LATER;
    if (peer->has_connected)
        return false;
    if (result.status == CONNECT_BROKEN)
        return result.nng_error == NNG_EPEERAUTH || result.nng_error == NNG_ECRYPTO;
    return result.status == peer->last_status;
}

static void end_dial(PeerLinks *links, Peer *peer)
{
    HandshakeResult result = handshake_finish(peer->handshake);
    peer->handshake = NULL;
    peer->answered_at = 0;
    if (result.connection.stream) {
        attach(peer, result.connection);
    } else if (!is_final(peer, result)) {
        if (result.status != CONNECT_BROKEN)
            peer->last_status = result.status;
        peer->dial_error = label_printf("%s", describe_dial_error(result));
        peer->backoff = fmin(fmax(1.5 * peer->backoff, FIRST_BACKOFF), LONGEST_BACKOFF);
        peer->dial_at = now_seconds() + peer->backoff;
    } else {
        give_up_on_refusal(links, peer, result);
    }
}

/* Leaves out the time up to the end of this process's last suspension. */
static double seconds_awake(const PeerLinks *links, double from, double to)
{
    return to - fmax(from, links->awake_since);
}

static void poll_dial(PeerLinks *links, Peer *peer, double now)
{
    handshake_check(peer->handshake);
    HandshakeState state = handshake_state(peer->handshake);
    if (state == HANDSHAKE_OVER) {
        end_dial(links, peer);
    } else if (state != HANDSHAKE_DIALLING && !peer->answered_at) {
        peer->answered_at = now;
    } else if (peer->answered_at &&
               seconds_awake(links, peer->answered_at, now) > ldexp(STALL_SECONDS, peer->stalls)) {
        peer->stalls++;
        peer->stalled_at = now;
        end_dial(links, peer);
    }
}

static void begin_dial(PeerLinks *links, Peer *peer)
{
    const PeerLinksOptions *options = &links->options;
    ConnectRequest request = {options->run,
                              (uint32_t)options->rank,
                              (uint32_t)(peer - links->peers),
                              (uint32_t)options->ranks,
                              (uint32_t)(1e3 * options->timeout),
                              .begins_run =
                                  (options->rank == 0 || options->higher_rank_dials) && !peer->has_connected,
                              .instance_id = links->instance_id};
    peer->handshake = handshake_dial(
        (HandshakeOptions){&options->token, &links->wake, options->timeout, options->is_unsealed},
        peer->dialer, request);
}

static void give_up_connecting(PeerLinks *links, Peer *peer)
{
    give_up(links, peer, "could not reach %s within %g s: %s; %s", peer->title, peer->connect_timeout,
            *peer->dial_error.text ? peer->dial_error.text : "no answer",
            peer->advice ? peer->advice : "check the network");
}

static void detect_loss(PeerLinks *links, Peer *peer, LinkStatus status, double now)
{
    bool keeps_breaking =
        status.failed_streams >= MANY_FAILED_STREAMS &&
        seconds_awake(links, status.failing_since, status.broke_at) > links->options.timeout;
    double redial_limit = peer->dialer ? REDIAL_SECONDS : AWAIT_REDIAL_SECONDS;
    bool stays_closed = !status.is_connected && !peer->answered_at &&
                        seconds_awake(links, fmax(status.broke_at, peer->stalled_at), now) > redial_limit;
    if (status.protocol_error) {
        /* Under a seal the peer has really sent it, and would again. Without one, other damage may have
         * passed. */
        bool may_be_damage = links->options.is_unsealed && !status.is_sealed;
        give_up(links, peer, "%s broke the protocol: it sent %s; %s", peer->title, status.protocol_error,
                may_be_damage ? "the network may have damaged it, so leave out --no-seal"
                              : "install the same version on every machine");
    } else if (!peer->has_connected) {
        if (seconds_awake(links, peer->waiting_since, now) > peer->connect_timeout)
            give_up_connecting(links, peer);
    } else if (seconds_awake(links, status.heard_at, now) > links->options.timeout) {
        give_up(links, peer,
                "lost %s: it has been silent for %g s (--peer-timeout), so it is frozen or cut off",
                peer->title, links->options.timeout);
    } else if (keeps_breaking) {
        give_up_reconnecting(links, peer, status);
    } else if (stays_closed) {
        give_up_on_absent(links, peer, "the connection closed");
    }
}

/* Returns how soon to look again. A stream that has stalled serves until another is up. */
static double reconnect_if_needed(PeerLinks *links, Peer *peer, LinkStatus status, double now)
{
    double limit = fmin(links->options.timeout / 2, STALL_SECONDS);
    bool is_silent = seconds_awake(links, fmax(status.heard_at, peer->attached_at), now) > limit;
    if (!peer->dialer && status.is_connected && is_silent && now - peer->asked_at > limit / 2) {
        link_ask_for_redial(peer->link);
        peer->asked_at = now;
    }
    bool is_unheard = status.redial_asked_at > fmax(peer->attached_at, now - limit);
    if (!peer->dialer || peer->handshake || (status.is_connected && !is_silent && !is_unheard))
        return INFINITY;
    if (status.failed_streams && status.broke_at - status.failing_since > STALL_SECONDS)
        peer->dial_at = fmax(peer->dial_at, status.broke_at + FAILING_BACKOFF);
    if (now < peer->dial_at)
        return peer->dial_at - now;
    begin_dial(links, peer);
    return INFINITY;
}

/* Returns how soon the peer needs looking at again. */
static double poll_peer(PeerLinks *links, Peer *peer, double now)
{
    if (peer->incoming.stream)
        attach(peer, peer->incoming);
    peer->incoming = (Connection){0};
    if (peer->handshake)
        poll_dial(links, peer, now);
    LinkStatus status = link_status(peer->link);
    /* A peer may dial long before this rank has opened its data and learned of it. It gets heartbeats. */
    if (peer->title && !peer->is_lost)
        detect_loss(links, peer, status, now);
    if (peer->is_lost)
        return INFINITY;
    if (status.is_connected && now - status.sent_at > fmin(links->options.timeout / 8, HEARTBEAT_SECONDS))
        link_send_heartbeat(peer->link);
    return reconnect_if_needed(links, peer, status, now);
}

static void *monitor_peers(void *context)
{
    PeerLinks *links = context;
    double timeout = links->options.timeout;
    for (double last = now_seconds(); !atomic_load(&links->is_closing);) {
        double pause = fmin(TICK_SECONDS, timeout / 16), now = now_seconds();
        if (now - last > fmin(SUSPENSION_SECONDS, timeout / 2))
            links->awake_since = now;
        last = now;
        pthread_mutex_lock(&links->lock);
        for (Peer *peer = links->peers; peer < links->peers + links->options.ranks; peer++)
            if ((peer->title || peer->incoming.stream || peer->has_connected) && !peer->is_lost)
                pause = fmin(pause, poll_peer(links, peer, now));
        pthread_mutex_unlock(&links->lock);
        wait_for_posts(&links->wake, pause);
    }
    return NULL;
}

static void peer_links_free(PeerLinks *links)
{
    for (Peer *peer = links->peers; peer < links->peers + links->options.ranks; peer++) {
        Connection dialled = peer->handshake ? handshake_finish(peer->handshake).connection : (Connection){0};
        connection_close(&dialled);
        connection_close(&peer->incoming);
        link_stop(peer->link);
    }
    for (Peer *peer = links->peers; peer < links->peers + links->options.ranks; peer++) {
        link_free(peer->link);
        if (peer->dialer)
            nng_stream_dialer_free(peer->dialer);
    }
    arena_free(&links->arena);
    free(links);
}

PeerLinks *peer_links_open(const PeerLinksOptions *options, Error *error)
{
    PeerLinks *links = allocate(1, sizeof *links);
    links->options = *options;
    while (!links->instance_id)
        fill_secure_random(&links->instance_id, sizeof links->instance_id);
    pthread_mutex_init(&links->lock, NULL);
    sem_init(&links->wake, 0, 0);
    links->peers = arena_new(&links->arena, Peer, options->ranks);
    for (int rank = 0; rank < options->ranks; rank++)
        links->peers[rank].link =
            link_new((LinkOptions){rank, options->on_control, options->context, &links->wake});
    if (thread_start(&links->thread, "links", monitor_peers, links, error))
        return links;
    peer_links_free(links);
    return NULL;
}

void peer_links_close(PeerLinks *links)
{
    if (!links)
        return;
    atomic_store(&links->is_closing, true);
    sem_post(&links->wake);
    pthread_join(links->thread, NULL);
    peer_links_free(links);
}

bool peer_links_connect(PeerLinks *links, const PeerOptions *options, Error *error)
{
    bool dials = (options->rank > links->options.rank) != links->options.higher_rank_dials;
    bool seals = dials && !links->options.is_unsealed &&
                 (address_is_tcp(options->address) || address_is_tls(options->address));
    if (seals && !seal_load(error))
        return false;
    nng_stream_dialer *dialer = dials ? dialer_open(options->address, options->authority, error) : NULL;
    if (dials && !dialer)
        return false;
    pthread_mutex_lock(&links->lock);
    Peer *peer = &links->peers[options->rank];
    peer->title = arena_string(&links->arena, options->title);
    peer->dialer = dialer;
    peer->advice = options->advice;
    peer->connect_timeout = options->connect_timeout;
    peer->waiting_since = now_seconds();
    pthread_mutex_unlock(&links->lock);
    sem_post(&links->wake);
    return true;
}

void peer_links_adopt(PeerLinks *links, int rank, Connection connection)
{
    pthread_mutex_lock(&links->lock);
    Peer *peer = &links->peers[rank];
    connection_close(&peer->incoming);
    peer->incoming = connection;
    pthread_mutex_unlock(&links->lock);
    sem_post(&links->wake);
}

Label peer_links_dial_error(PeerLinks *links, int peer)
{
    pthread_mutex_lock(&links->lock);
    Label dial_error = links->peers[peer].dial_error;
    pthread_mutex_unlock(&links->lock);
    return dial_error;
}

Link *peer_link(const PeerLinks *links, int peer)
{
    return links->peers[peer].link;
}

static void start_transfer(void *links, Transfer *transfer)
{
    link_start(peer_link(links, transfer->peer), transfer);
}

static void abort_transfers(void *context, const Error *failure)
{
    const PeerLinks *links = context;
    for (int rank = 0; rank < links->options.ranks; rank++)
        link_abort(peer_link(links, rank), failure);
}

Transport peer_links_transport(PeerLinks *links)
{
    return (Transport){start_transfer, abort_transfers, links};
}
