/* Loopback sockets for the tests of ranks, and a relay: a proxy that injects faults into the connections that
 * pass through it. A relay knows the wire format by itself, and runs on threads of its own until the test
 * ends. */
#pragma once

#include "base/common.h"

/* A port that nobody listens on, and that the system gives to no one else during the test. */
int reserve_port(void);
/* Both return a socket. The first sets `*port`; the second gives NONE if nobody listens. */
int listen_on_loopback(int *port);
int connect_to_port(int port);
/* The number after the last colon. */
int port_of(const char *address);
/* Blocks, dropping what it reads. Fails the test if the other side takes more than a minute to close. */
void await_close(int descriptor);

typedef enum {
    HARM_CUT,
    HARM_FLIP, /* of one bit */
    HARM_GAP,  /* the rest of the frame or record goes missing */
} Harm;

typedef struct {
    int port; /* to pass connections on to */
    uint64_t seed;
    /* Each dialling rank is cut off this many times, at a random byte among the `reach` that follow a
     * connection's first `spared`. */
    int cuts;
    int64_t reach, spared;
    bool doubles;    /* delivers every frame, or sealed record, twice */
    bool is_opaque;  /* looks for no frames, as with TLS */
    bool hides_cuts; /* from the dialler, whose connection just falls silent */
    double delay;    /* of each frame, in seconds */
    Harm harm;       /* what each of the `cuts` is */
    int rate;        /* of an opaque relay, in bytes a second; 0: no limit */
} RelayOptions;

/* Of both directions; and where in them the dialler says what it wants of sealing. */
enum { HANDSHAKE_BYTES = 208, SEALING_BYTE = 128 };

typedef struct Relay Relay;

Relay *relay_open(RelayOptions options);
int relay_port(const Relay *relay);

/* So far, of the connections that this rank has dialled. */
int relay_cuts(Relay *relay, int rank);
int relay_connections(Relay *relay);

/* From now on it swallows the frames of the connections that it has, and of later ones too if `for_ever`. */
void relay_mute(Relay *relay, bool for_ever);
/* The same in one direction. */
void relay_mute_one_way(Relay *relay, bool to_listener, bool for_ever);
/* Slips these bytes in before the next frame that a dialling rank sends. Borrows them. */
void relay_inject(Relay *relay, const void *bytes, size_t size);
/* For finding out whether a text passes in the clear. Borrows it. */
void relay_watch_for(Relay *relay, const char *text);
bool relay_has_seen(Relay *relay);
