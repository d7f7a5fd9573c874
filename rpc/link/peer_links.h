/* One rank's links to the others, and the thread that monitors them: it dials, reconnects when a stream
 * breaks or stalls, sends heartbeats, and is the failure detector. No function blocks unless it says so. */
#pragma once

#include "rpc/link/handshake.h"
#include "rpc/link/link.h"

typedef struct PeerLinks PeerLinks;

/* The longest pause between two frames of a live peer. */
#define HEARTBEAT_SECONDS 0.5

typedef struct {
    uint64_t run;
    int rank, ranks;
    double timeout; /* of silence, or of breaks without progress; in seconds */
    Token token;
    bool (*on_control)(void *context, const ControlMessage *control); /* as a link's */
    /* Called once for each peer that is given up, on the monitoring thread. It must not call
     * peer_links_connect, peer_links_adopt or peer_links_dial_error. */
    void (*on_loss)(void *context, int peer, const Error *failure);
    void *context;
    bool higher_rank_dials; /* as at a rendezvous; in a run, the lower of two does */
    bool is_unsealed;
} PeerLinksOptions;

/* For what the user gave, or 0. */
double timeout_or_default(double seconds);
double connect_timeout_or_default(double seconds);

PeerLinks *peer_links_open(const PeerLinksOptions *options, Error *error);
/* Blocks until no callback can come any more. No transfer may be under way. Takes NULL. */
void peer_links_close(PeerLinks *links);

typedef struct {
    int rank;
    const char *title;      /* "rank 1 (tcp://host:7464)" */
    const char *address;    /* of a rank that is dialled, not waited for */
    const char *authority;  /* for TLS, or NULL */
    double connect_timeout; /* for the first connection, in seconds */
    const char *advice;     /* if that does not come; static. NULL: to check the network */
} PeerOptions;

/* Copies the strings. Once for each peer that this rank talks to. */
bool peer_links_connect(PeerLinks *links, const PeerOptions *peer, Error *error);
/* Takes a connection that the peer has dialled. */
void peer_links_adopt(PeerLinks *links, int rank, Connection connection);
/* Why the last dial failed; empty if none has. */
Label peer_links_dial_error(PeerLinks *links, int peer);

Link *peer_link(const PeerLinks *links, int peer);
/* Over all links; each must have opened its channels. */
Transport peer_links_transport(PeerLinks *links);
