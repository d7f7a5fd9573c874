/* The accept loop: a thread that takes a listener's connections and passes on those that complete the
 * handshake. Only a few handshakes may be pending, and a new one evicts the oldest, so silent or
 * unauthenticated clients cannot lock peers out. */
#pragma once

#include "rpc/link/handshake.h"

typedef struct Acceptor Acceptor;

/* The functions are called on the acceptor's thread. */
typedef struct {
    nng_stream_listener *listener; /* taken */
    Token token;
    /* Accepts or refuses a dialer that has authenticated. */
    ConnectStatus (*on_request)(void *context, const ConnectRequest *request);
    /* Once the request is accepted. Takes the connection. */
    void (*on_connection)(void *context, const ConnectRequest *request, Connection connection);
    void *context;
    const Notes *notes; /* hears of wrong tokens, versions and sealing */
    bool is_unsealed;
} AcceptorOptions;

Acceptor *acceptor_open(const AcceptorOptions *options, Error *error);
/* Blocks until its thread has ended. Takes NULL. */
void acceptor_close(Acceptor *acceptor);
