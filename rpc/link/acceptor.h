/* A listener, with a thread that lets through the connections that pass the handshake. Strangers and silent
 * clients hold a place among a few pending handshakes at most, and newcomers push them out. */
#pragma once

#include "rpc/link/handshake.h"

typedef struct Acceptor Acceptor;

/* The functions are called on the acceptor's thread. */
typedef struct {
    nng_stream_listener *listener; /* taken */
    Token token;
    ConnectStatus (*on_request)(void *context, const ConnectRequest *request);
    /* After a welcome. Takes the connection. */
    void (*on_connection)(void *context, const ConnectRequest *request, Connection connection);
    void *context;
    const Notes *notes; /* hears of wrong tokens, versions and sealing */
    bool is_unsealed;
} AcceptorOptions;

Acceptor *acceptor_open(const AcceptorOptions *options, Error *error);
/* Blocks until its thread has ended. Takes NULL. */
void acceptor_close(Acceptor *acceptor);
