/* How a connection begins. Each side proves that it knows the token, over both sides' fresh random numbers,
 * without sending it. All four messages have a fixed size, so a stranger costs a fixed amount of memory.
 * The proofs also cover what each side wants of sealing, so nobody between the two can turn that off.
 *
 * A handshake runs on nng's threads, and posts its owner's semaphore when it needs the owner. */
#pragma once

#include <nng/nng.h>
#include <semaphore.h>

#include "rpc/link/seal.h"

enum { PROTOCOL_VERSION = 3 };

/* What the dialling rank says of itself. In a run, the lower rank of two dials. */
typedef struct {
    uint64_t run;
    uint32_t from, to, ranks;
    uint32_t timeout_ms; /* of silence */
    uint32_t begins_run; /* rank 0's first connection; or, at a rendezvous, any rank's */
    uint32_t caller;     /* tells two processes apart that claim one rank; never 0 */
} Greeting;

typedef enum {
    /* A listener's verdicts: */
    VERDICT_WELCOME,
    VERDICT_BUSY,        /* with another run */
    VERDICT_TAKEN,       /* it is another rank of this very run */
    VERDICT_LATER,       /* its last run is ending */
    VERDICT_UNKNOWN_RUN, /* as after a restart */
    VERDICT_OTHER_JOB,   /* these three from the rank 0 of a rendezvous */
    VERDICT_OTHER_SIZE,
    VERDICT_RANK_CLAIMED,
    VERDICT_OTHER_SEALING, /* only one side has --no-seal */
    VERDICT_NO_CIPHER,     /* it cannot load the library */
    VERDICT_WRONG_TOKEN,   /* from here on, nothing is proved */
    /* What else a handshake can come to: */
    VERDICT_WRONG_VERSION,
    VERDICT_STRANGER, /* the other side is no dfrun */
    VERDICT_BROKEN,
} Verdict;

typedef enum {
    HANDSHAKE_DIALLING,
    HANDSHAKE_TALKING,
    HANDSHAKE_WANTS_VERDICT, /* the dialer has proved itself; answer with handshake_judge */
    HANDSHAKE_OVER,
} HandshakeState;

typedef struct Handshake Handshake;

typedef struct {
    const Token *token; /* borrowed, as `wake` is */
    sem_t *wake;
    double seconds;   /* for each message */
    bool is_unsealed; /* --no-seal */
} HandshakeOptions;

Handshake *handshake_dial(HandshakeOptions options, nng_stream_dialer *dialer, Greeting greeting);
/* Takes the stream. */
Handshake *handshake_answer(HandshakeOptions options, nng_stream *stream);

/* To be called now and then: ends a handshake whose stream has closed unnoticed. */
void handshake_check(Handshake *handshake);
HandshakeState handshake_state(const Handshake *handshake);
Greeting handshake_greeting(const Handshake *handshake);
void handshake_judge(Handshake *handshake, Verdict verdict);

typedef struct {
    Verdict verdict;
    Connection connection; /* the caller's now, if the verdict is a welcome */
    int nng_error;         /* of a broken one */
    uint32_t version;      /* the other side's */
} HandshakeResult;

/* Frees it in any state; one that is not over is broken off, which blocks briefly. */
HandshakeResult handshake_finish(Handshake *handshake);

/* nng_aio_alloc, with failure going to the out-of-memory handler. */
nng_aio *aio_new(void (*callback)(void *), void *context);
/* Waits for one post or until the time is up, then takes all other posts too. */
void wait_for_posts(sem_t *semaphore, double seconds);
