#include "rpc/link/handshake.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "rpc/link/address.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire is little-endian, tensors included");

/* This layout never changes, so that any two versions can tell each other apart. */
typedef struct {
    char magic[12];
    uint32_t version;
    uint8_t nonce[PROOF_SIZE];
} Hello;

static const char MAGIC[12] = "dfrun link\r\n";

/* What one side wants. A Unix socket needs no seal, but its far end may be a tunnel's, and want one. */
typedef enum { SEALING_REQUIRED, SEALING_DECLINED, SEALING_EITHER } Sealing;

/* Every byte of the handshake, in order. A proof is an HMAC of all that stands before it, so the dialer's
 * cannot be reflected as the listener's. */
typedef struct {
    Hello dialer, listener;
    ConnectRequest request;
    uint64_t dialer_sealing;
    uint8_t dialer_proof[PROOF_SIZE];
    uint32_t status, listener_sealing;
    uint8_t listener_proof[PROOF_SIZE];
    uint8_t never_sent; /* a refusal waits to read this: closing first could lose the response */
} Transcript;

/* The dialer sends in even turns, and the listener in odd ones. */
typedef enum {
    TURN_DIALER_HELLO,
    TURN_LISTENER_HELLO,
    TURN_REQUEST,
    TURN_RESPONSE,
    TURN_LINGER,
    TURN_COUNT
} Turn;

static const size_t turn_starts[TURN_COUNT + 1] = {0,
                                                   offsetof(Transcript, listener),
                                                   offsetof(Transcript, request),
                                                   offsetof(Transcript, status),
                                                   offsetof(Transcript, never_sent),
                                                   offsetof(Transcript, never_sent) + 1};

struct Handshake {
    HandshakeOptions options;
    bool is_dialer;
    nng_aio *aio;
    atomic_int state;
    pthread_mutex_t lock; /* keeps a new read or write apart from the end */
    bool is_finishing;
    Transcript transcript;
    Turn turn;
    size_t position;
    double deadline; /* of this turn */
    HandshakeResult result;
};

nng_aio *aio_new(void (*callback)(void *), void *context)
{
    nng_aio *aio;
    start_nng();
    if (nng_aio_alloc(&aio, callback, context))
        out_of_memory(0);
    return aio;
}

void wait_for_posts(sem_t *semaphore, double seconds)
{
    struct timespec until = deadline_after(seconds);
    sem_clockwait(semaphore, CLOCK_MONOTONIC, &until);
    while (!sem_trywait(semaphore))
        continue;
}

static void wake_owner(Handshake *handshake, HandshakeState state)
{
    atomic_store(&handshake->state, state);
    sem_post(handshake->options.wake);
}

static void end_with(Handshake *handshake, ConnectStatus status)
{
    handshake->result.status = status;
    wake_owner(handshake, HANDSHAKE_OVER);
}

static void move_bytes(Handshake *handshake)
{
    nng_iov rest = {(char *)&handshake->transcript + handshake->position,
                    turn_starts[handshake->turn + 1] - handshake->position};
    nng_aio_set_iov(handshake->aio, 1, &rest);
    nng_aio_set_timeout(handshake->aio,
                        (nng_duration)max_i64(1, (int64_t)(1e3 * (handshake->deadline - now_seconds()))));
    bool is_dialers_turn = handshake->turn % 2 == 0;
    if (handshake->is_dialer == is_dialers_turn)
        nng_stream_send(handshake->result.connection.stream, handshake->aio);
    else
        nng_stream_recv(handshake->result.connection.stream, handshake->aio);
}

static void begin_turn(Handshake *handshake, Turn turn)
{
    handshake->turn = turn;
    handshake->position = turn_starts[turn];
    handshake->deadline = now_seconds() + handshake->options.seconds;
    move_bytes(handshake);
}

static void prove(const Handshake *handshake, const uint8_t *field, uint8_t proof[PROOF_SIZE])
{
    token_prove(handshake->options.token, &handshake->transcript,
                (size_t)(field - (const uint8_t *)&handshake->transcript), proof);
}

static bool is_proved(const Handshake *handshake, const uint8_t *field)
{
    uint8_t expected[PROOF_SIZE];
    prove(handshake, field, expected);
    return proofs_match(expected, field);
}

static Sealing own_sealing(const Handshake *handshake)
{
    if (stream_is_unix(handshake->result.connection.stream))
        return SEALING_EITHER;
    return handshake->options.is_unsealed ? SEALING_DECLINED : SEALING_REQUIRED;
}

static bool either_side_has(const Transcript *transcript, Sealing sealing)
{
    return transcript->dialer_sealing == sealing || transcript->listener_sealing == sealing;
}

static ConnectStatus agree_on_sealing(const Transcript *transcript)
{
    Error error;
    if (!either_side_has(transcript, SEALING_REQUIRED))
        return CONNECT_ACCEPTED;
    if (either_side_has(transcript, SEALING_DECLINED))
        return CONNECT_OTHER_SEALING;
    return seal_load(&error) ? CONNECT_ACCEPTED : CONNECT_NO_CIPHER;
}

static void take_response(Handshake *handshake)
{
    const Transcript *transcript = &handshake->transcript;
    if (transcript->status >= CONNECT_WRONG_TOKEN || !is_proved(handshake, transcript->listener_proof))
        end_with(handshake, CONNECT_WRONG_TOKEN);
    else
        end_with(handshake, transcript->status == CONNECT_ACCEPTED ? agree_on_sealing(transcript)
                                                                   : (ConnectStatus)transcript->status);
}

static void end_dialer_turn(Handshake *handshake)
{
    Transcript *transcript = &handshake->transcript;
    if (handshake->turn == TURN_LISTENER_HELLO)
        handshake->result.version = transcript->listener.version;
    if (handshake->turn == TURN_RESPONSE) {
        take_response(handshake);
    } else if (handshake->turn != TURN_LISTENER_HELLO) {
        begin_turn(handshake, handshake->turn + 1);
    } else if (handshake->result.version != PROTOCOL_VERSION) {
        end_with(handshake, CONNECT_WRONG_VERSION);
    } else {
        transcript->dialer_sealing = own_sealing(handshake);
        prove(handshake, transcript->dialer_proof, transcript->dialer_proof);
        begin_turn(handshake, TURN_REQUEST);
    }
}

static void send_response(Handshake *handshake, ConnectStatus status)
{
    handshake->transcript.status = handshake->result.status = status;
    /* An unauthenticated dialer gets no HMAC, with which it could guess the token offline. */
    if (status != CONNECT_WRONG_TOKEN)
        prove(handshake, handshake->transcript.listener_proof, handshake->transcript.listener_proof);
    atomic_store(&handshake->state, HANDSHAKE_TALKING);
    begin_turn(handshake, TURN_RESPONSE);
}

void handshake_respond(Handshake *handshake, ConnectStatus status)
{
    pthread_mutex_lock(&handshake->lock);
    send_response(handshake, status);
    pthread_mutex_unlock(&handshake->lock);
}

static void take_request(Handshake *handshake)
{
    Transcript *transcript = &handshake->transcript;
    transcript->listener_sealing = own_sealing(handshake);
    ConnectStatus status =
        is_proved(handshake, transcript->dialer_proof) ? agree_on_sealing(transcript) : CONNECT_WRONG_TOKEN;
    if (status == CONNECT_ACCEPTED)
        wake_owner(handshake, HANDSHAKE_NEEDS_RESPONSE);
    else
        send_response(handshake, status);
}

static void end_listener_turn(Handshake *handshake)
{
    const Transcript *transcript = &handshake->transcript;
    Turn turn = handshake->turn;
    if (turn == TURN_LISTENER_HELLO)
        handshake->result.version = transcript->dialer.version;
    if (turn == TURN_LISTENER_HELLO && handshake->result.version != PROTOCOL_VERSION) {
        handshake->result.status = CONNECT_WRONG_VERSION;
        begin_turn(handshake, TURN_LINGER);
    } else if (turn == TURN_REQUEST) {
        take_request(handshake);
    } else if (turn == TURN_LINGER || (turn == TURN_RESPONSE && transcript->status == CONNECT_ACCEPTED)) {
        end_with(handshake, handshake->result.status);
    } else {
        begin_turn(handshake, turn + 1);
    }
}

/* Checked from the first byte on, since another program may send less than a hello and then wait. */
static bool has_wrong_magic(const Handshake *handshake)
{
    size_t start = turn_starts[handshake->turn];
    size_t size = (size_t)min_i64((int64_t)(handshake->position - start), sizeof MAGIC);
    return handshake->turn <= TURN_LISTENER_HELLO &&
           memcmp((const char *)&handshake->transcript + start, MAGIC, size) != 0;
}

static void end_move(Handshake *handshake)
{
    handshake->position += nng_aio_count(handshake->aio);
    if (has_wrong_magic(handshake))
        end_with(handshake, CONNECT_NOT_DFRUN);
    else if (handshake->position < turn_starts[handshake->turn + 1])
        move_bytes(handshake);
    else if (handshake->is_dialer)
        end_dialer_turn(handshake);
    else
        end_listener_turn(handshake);
}

static void advance(Handshake *handshake)
{
    handshake->result.nng_error = nng_aio_result(handshake->aio);
    if (handshake->result.nng_error) {
        end_with(handshake, handshake->turn == TURN_LINGER ? handshake->result.status : CONNECT_BROKEN);
    } else if (!handshake->result.connection.stream) {
        handshake->result.connection.stream = nng_aio_get_output(handshake->aio, 0);
        stream_tune(handshake->result.connection.stream);
        atomic_store(&handshake->state, HANDSHAKE_TALKING);
        begin_turn(handshake, TURN_DIALER_HELLO);
    } else {
        end_move(handshake);
    }
}

static void on_progress(void *context)
{
    Handshake *handshake = context;
    pthread_mutex_lock(&handshake->lock);
    if (!handshake->is_finishing)
        advance(handshake);
    else if (!handshake->result.connection.stream && !nng_aio_result(handshake->aio))
        handshake->result.connection.stream = nng_aio_get_output(handshake->aio, 0);
    pthread_mutex_unlock(&handshake->lock);
}

static Handshake *handshake_new(HandshakeOptions options, bool is_dialer)
{
    Handshake *handshake = allocate(1, sizeof *handshake);
    handshake->options = options;
    handshake->is_dialer = is_dialer;
    pthread_mutex_init(&handshake->lock, NULL);
    handshake->aio = aio_new(on_progress, handshake);
    atomic_init(&handshake->state, is_dialer ? HANDSHAKE_DIALLING : HANDSHAKE_TALKING);
    Hello *own = is_dialer ? &handshake->transcript.dialer : &handshake->transcript.listener;
    memcpy(own->magic, MAGIC, sizeof MAGIC);
    own->version = PROTOCOL_VERSION;
    fill_secure_random(own->nonce, sizeof own->nonce);
    return handshake;
}

Handshake *handshake_dial(HandshakeOptions options, nng_stream_dialer *dialer, ConnectRequest request)
{
    Handshake *handshake = handshake_new(options, true);
    handshake->transcript.request = request;
    nng_aio_set_timeout(handshake->aio, (nng_duration)(1e3 * options.seconds));
    pthread_mutex_lock(&handshake->lock);
    nng_stream_dialer_dial(dialer, handshake->aio);
    pthread_mutex_unlock(&handshake->lock);
    return handshake;
}

Handshake *handshake_accept(HandshakeOptions options, nng_stream *stream)
{
    Handshake *handshake = handshake_new(options, false);
    handshake->result.connection.stream = stream;
    stream_tune(stream);
    pthread_mutex_lock(&handshake->lock);
    begin_turn(handshake, TURN_DIALER_HELLO);
    pthread_mutex_unlock(&handshake->lock);
    return handshake;
}

void handshake_check(Handshake *handshake)
{
    pthread_mutex_lock(&handshake->lock);
    if (handshake_state(handshake) == HANDSHAKE_TALKING &&
        stream_has_missed_close(handshake->result.connection.stream))
        nng_stream_close(handshake->result.connection.stream);
    pthread_mutex_unlock(&handshake->lock);
}

HandshakeState handshake_state(const Handshake *handshake)
{
    return atomic_load(&handshake->state);
}

ConnectRequest handshake_request(const Handshake *handshake)
{
    return handshake->transcript.request;
}

HandshakeResult handshake_finish(Handshake *handshake)
{
    pthread_mutex_lock(&handshake->lock);
    handshake->is_finishing = true;
    /* nng cannot cancel a TLS write that waits for a silent peer's certificate; only closing ends it. */
    if (handshake->result.connection.stream && handshake_state(handshake) != HANDSHAKE_OVER)
        nng_stream_close(handshake->result.connection.stream);
    pthread_mutex_unlock(&handshake->lock);
    nng_aio_stop(handshake->aio);
    HandshakeResult result = handshake->result;
    if (handshake_state(handshake) != HANDSHAKE_OVER) {
        result.status = CONNECT_BROKEN;
        result.nng_error = NNG_ETIMEDOUT;
    }
    if (result.status != CONNECT_ACCEPTED)
        connection_close(&result.connection);
    else if (either_side_has(&handshake->transcript, SEALING_REQUIRED))
        result.connection.seal = seal_new(handshake->options.token, &handshake->transcript,
                                          offsetof(Transcript, listener_proof), handshake->is_dialer);
    nng_aio_free(handshake->aio);
    free(handshake);
    return result;
}
