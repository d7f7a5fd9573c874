#include "tests/relay/relay.h"

#include <criterion/criterion.h>
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/random.h"

/* The sizes of the handshake's messages, where a request names its sender and its sealing, a frame's size
 * field, and what a sealed record has around its ciphertext. */
enum {
    HELLO = 48,
    REQUEST = 72,
    RESPONSE = 40,
    SENDER_AT = 8,
    SEALING_AT = 32,
    SIZE_FIELD = 5,
    RECORD_HEAD = 20,
    TAG = 16
};
_Static_assert(2 * HELLO + REQUEST + RESPONSE == HANDSHAKE_BYTES && 2 * HELLO + SEALING_AT == SEALING_BYTE,
               "the header's figures");
enum { MOST_RANKS = 8, LARGEST_FRAME = 4 << 20 };

struct Relay {
    RelayOptions options;
    int listener, port;
    atomic_int connections;
    /* Connections with a lower number are muted: [0] towards the dialler, [1] towards the listener. */
    atomic_int muted[2];
    atomic_int cuts[MOST_RANKS];
    _Atomic(const void *) injection;
    size_t injection_size;
    _Atomic(const char *) watched;
    atomic_bool has_seen;
};

typedef struct {
    Relay *relay;
    int number, dialler, listener;
    atomic_int rank;
    atomic_llong bytes_left; /* before the cut */
    atomic_int ended_pumps;  /* the second to end closes and frees it */
    atomic_bool is_sealed;
} Connection;

typedef struct {
    Connection *connection;
    int from, to;
    uint8_t *bytes;
} Pump;

static bool take(const Pump *pump, size_t offset, size_t size)
{
    return !size || (offset + size <= LARGEST_FRAME &&
                     recv(pump->from, pump->bytes + offset, size, MSG_WAITALL) == (ssize_t)size);
}

static bool send_all(const Pump *pump, const void *bytes, size_t size)
{
    return send(pump->to, bytes, size, MSG_NOSIGNAL) == (ssize_t)size;
}

static bool give(const Pump *pump, const void *bytes, size_t size)
{
    Connection *connection = pump->connection;
    Harm harm = connection->relay->options.harm;
    const char *watched = connection->relay->watched;
    if (watched && memmem(bytes, size, watched, strlen(watched)))
        connection->relay->has_seen = true;
    int64_t left = atomic_fetch_sub(&connection->bytes_left, (int64_t)size);
    size_t allowed = (size_t)max_i64(0, min_i64(left, (int64_t)size));
    if (left < 0 || allowed == size)
        return (left >= 0 || harm != HARM_CUT) && send_all(pump, bytes, size);
    connection->relay->cuts[connection->rank]++;
    const uint8_t *harmed = (const uint8_t *)bytes + allowed;
    if (!send_all(pump, bytes, allowed) || harm == HARM_CUT)
        return false;
    if (harm == HARM_GAP)
        return true;
    uint8_t flipped = *harmed ^ 1;
    return send_all(pump, &flipped, 1) && send_all(pump, harmed + 1, size - allowed - 1);
}

static void plan_cut(Connection *connection, int rank)
{
    const Relay *relay = connection->relay;
    RandomKey key = random_split(relay->options.seed, (uint64_t)rank);
    connection->rank = rank;
    if (relay->cuts[rank] < relay->options.cuts)
        connection->bytes_left =
            relay->options.spared +
            (int64_t)random_below(key, (uint64_t)relay->cuts[rank], (uint64_t)relay->options.reach);
}

static uint64_t read_varint(const uint8_t **at)
{
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
        value |= (uint64_t)(**at & 0x7F) << shift;
        if (!(*(*at)++ & 0x80))
            return value;
    }
}

static size_t payload_size(const uint8_t *frame)
{
    for (const uint8_t *at = frame + 1; at <= frame + frame[0];) {
        uint64_t field = read_varint(&at) >> 3, value = read_varint(&at);
        if (field == SIZE_FIELD)
            return value;
    }
    return 0;
}

static bool pass_handshake(const Pump *pump)
{
    bool is_dialler = pump->from == pump->connection->dialler;
    size_t size = is_dialler ? REQUEST : RESPONSE;
    if (!take(pump, 0, HELLO) || !give(pump, pump->bytes, HELLO) || !take(pump, 0, size))
        return false;
    if (is_dialler) {
        pump->connection->is_sealed = !pump->bytes[SEALING_AT];
        plan_cut(pump->connection, pump->bytes[SENDER_AT] % MOST_RANKS);
    }
    return give(pump, pump->bytes, size);
}

/* Both return the size, or 0. */
static size_t take_frame(const Pump *pump)
{
    if (!take(pump, 0, 1) || !take(pump, 1, pump->bytes[0]))
        return 0;
    size_t header = 1 + (size_t)pump->bytes[0], payload = payload_size(pump->bytes);
    return take(pump, header, payload) ? header + payload : 0;
}

static size_t take_record(const Pump *pump)
{
    uint32_t size;
    if (!take(pump, 0, RECORD_HEAD))
        return 0;
    memcpy(&size, pump->bytes, sizeof size);
    return take(pump, RECORD_HEAD, (size_t)size + TAG) ? RECORD_HEAD + size + TAG : 0;
}

static bool pass_frame(const Pump *pump)
{
    Relay *relay = pump->connection->relay;
    size_t size = pump->connection->is_sealed ? take_record(pump) : take_frame(pump);
    if (!size)
        return false;
    if (pump->connection->number < relay->muted[pump->to == pump->connection->listener])
        return true;
    if (relay->options.delay)
        usleep((useconds_t)(1e6 * relay->options.delay));
    const void *extra =
        pump->from == pump->connection->dialler ? atomic_exchange(&relay->injection, NULL) : NULL;
    return (!extra || give(pump, extra, relay->injection_size)) && give(pump, pump->bytes, size) &&
           (!relay->options.doubles || give(pump, pump->bytes, size));
}

static bool pass_bytes(const Pump *pump)
{
    int rate = pump->connection->relay->options.rate;
    ssize_t size = read(pump->from, pump->bytes, rate ? (size_t)rate / 50 : LARGEST_FRAME);
    if (rate && size > 0)
        usleep((useconds_t)(1000000 * size / rate));
    return size > 0 && give(pump, pump->bytes, (size_t)size);
}

/* A test may end at any moment, and ThreadSanitizer reports a thread that is then still to be joined. */
static void start_detached(void *(*run)(void *), void *context)
{
    pthread_attr_t attributes;
    pthread_t thread;
    if (pthread_attr_init(&attributes) || pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED) ||
        pthread_create(&thread, &attributes, run, context))
        abort();
    pthread_attr_destroy(&attributes);
}

static void *run_pump(void *context)
{
    Pump *pump = context;
    bool is_opaque = pump->connection->relay->options.is_opaque;
    pump->bytes = allocate(1, LARGEST_FRAME);
    setsockopt(pump->to, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    for (bool goes_on = is_opaque || pass_handshake(pump); goes_on;)
        goes_on = is_opaque ? pass_bytes(pump) : pass_frame(pump);
    Connection *connection = pump->connection;
    shutdown(connection->listener, SHUT_RDWR);
    if (connection->relay->options.hides_cuts && connection->bytes_left < 0)
        while (read(connection->dialler, pump->bytes, LARGEST_FRAME) > 0)
            continue;
    shutdown(connection->dialler, SHUT_RDWR);
    if (connection->ended_pumps++) {
        close(connection->listener);
        close(connection->dialler);
        free(connection);
    }
    free(pump->bytes);
    free(pump);
    return NULL;
}

static void start_pump(Connection *connection, int from, int to)
{
    Pump *pump = allocate(1, sizeof *pump);
    *pump = (Pump){connection, from, to, NULL};
    start_detached(run_pump, pump);
}

static void *accept_connections(void *context)
{
    Relay *relay = context;
    for (int dialler; (dialler = accept4(relay->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        int number = relay->connections++, listener = connect_to_port(relay->options.port);
        if (listener == NONE) {
            close(dialler);
            continue;
        }
        Connection *connection = allocate(1, sizeof *connection);
        *connection = (Connection){relay, number, dialler, listener, 0, INT64_MAX, 0, false};
        if (relay->options.is_opaque)
            plan_cut(connection, 0);
        start_pump(connection, dialler, listener);
        start_pump(connection, listener, dialler);
    }
    return NULL;
}

Relay *relay_open(RelayOptions options)
{
    Relay *relay = allocate(1, sizeof *relay);
    relay->options = options;
    relay->listener = listen_on_loopback(&relay->port);
    start_detached(accept_connections, relay);
    return relay;
}

int relay_port(const Relay *relay)
{
    return relay->port;
}

int relay_cuts(Relay *relay, int rank)
{
    return relay->cuts[rank];
}

int relay_connections(Relay *relay)
{
    return relay->connections;
}

void relay_mute_one_way(Relay *relay, bool to_listener, bool for_ever)
{
    relay->muted[to_listener] = for_ever ? INT_MAX : relay->connections;
}

void relay_mute(Relay *relay, bool for_ever)
{
    relay_mute_one_way(relay, false, for_ever);
    relay_mute_one_way(relay, true, for_ever);
}

void relay_inject(Relay *relay, const void *bytes, size_t size)
{
    relay->injection_size = size;
    relay->injection = bytes;
}

void relay_watch_for(Relay *relay, const char *text)
{
    relay->watched = text;
}

bool relay_has_seen(Relay *relay)
{
    return relay->has_seen;
}
