/* The handshake: mutual challenge-response authentication. Each side proves that it knows the token by an
 * HMAC over both sides' nonces. The four messages (two hellos, the request and the response) have a fixed
 * size, so an unauthenticated client costs a fixed amount of memory. The HMACs also cover what each side
 * wants of sealing, which prevents a downgrade.
 *
 * A handshake runs on nng's threads, and posts its owner's semaphore when it needs the owner. */
#pragma once

#include <nng/nng.h>
#include <semaphore.h>

#include "rpc/link/seal.h"

enum { PROTOCOL_VERSION = 5 };

/* What the dialling rank says of itself. In a run, the lower rank of two dials. */
typedef struct {
    uint64_t run;
    uint32_t from, to, ranks;
    uint32_t timeout_ms;  /* of silence */
    uint32_t begins_run;  /* rank 0's first connection; or, at a rendezvous, any rank's */
    uint32_t instance_id; /* tells two processes apart that claim one rank; never 0 */
} ConnectRequest;

typedef enum {
    /* A listener's responses: */
    CONNECT_ACCEPTED,
    CONNECT_BUSY,        /* with another run */
    CONNECT_OTHER_RANK,  /* it is another rank of this very run */
    CONNECT_RETRY_LATER, /* its last run is ending */
    CONNECT_UNKNOWN_RUN, /* as after a restart */
    CONNECT_OTHER_JOB,   /* these three from the rank 0 of a rendezvous */
    CONNECT_OTHER_SIZE,
    CONNECT_RANK_CLAIMED,
    CONNECT_OTHER_SEALING, /* only one side has --no-seal */
    CONNECT_NO_CIPHER,     /* it cannot load the library */
    CONNECT_WRONG_TOKEN,   /* this one and those below are not authenticated */
    /* Outcomes that are never sent: */
    CONNECT_WRONG_VERSION,
    CONNECT_NOT_DFRUN, /* the other side is another program */
    CONNECT_BROKEN,
} ConnectStatus;

typedef enum {
    HANDSHAKE_DIALLING,
    HANDSHAKE_TALKING,
    HANDSHAKE_NEEDS_RESPONSE, /* the dialer has authenticated; answer with handshake_respond */
    HANDSHAKE_OVER,
} HandshakeState;

typedef struct Handshake Handshake;

typedef struct {
    const Token *token; /* borrowed, as `wake` is */
    sem_t *wake;
    double seconds;   /* for each message */
    bool is_unsealed; /* --no-seal */
} HandshakeOptions;

Handshake *handshake_dial(HandshakeOptions options, nng_stream_dialer *dialer, ConnectRequest request);
/* Takes the stream. */
Handshake *handshake_accept(HandshakeOptions options, nng_stream *stream);

/* To be called now and then: ends a handshake whose stream has closed unnoticed. */
void handshake_check(Handshake *handshake);
HandshakeState handshake_state(const Handshake *handshake);
ConnectRequest handshake_request(const Handshake *handshake);
void handshake_respond(Handshake *handshake, ConnectStatus status);

typedef struct {
    ConnectStatus status;
    Connection connection; /* the caller's now, if the status is CONNECT_ACCEPTED */
    int nng_error;         /* of a broken one */
    uint32_t version;      /* the other side's */
} HandshakeResult;

/* Frees it in any state; one that is not over is broken off, which blocks briefly. */
HandshakeResult handshake_finish(Handshake *handshake);

/* nng_aio_alloc, with failure going to the out-of-memory handler. */
nng_aio *aio_new(void (*callback)(void *), void *context);
/* Waits for one post or until the time is up, then takes all other posts too. */
void wait_for_posts(sem_t *semaphore, double seconds);
