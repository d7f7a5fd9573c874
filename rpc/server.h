/* A listener at which coordinators begin runs, one at a time, and at which a run's ranks reach this one. */
#pragma once

#include "rpc/link/handshake.h"
#include "rpc/worker.h"

typedef struct Server Server;

/* Takes the listener, and copies the options, whose `data_root` is a real path, or NULL for no limit. `wake`
 * is posted whenever server_serve should be called. */
Server *server_open(const WorkerOptions *options, const Token *token, nng_stream_listener *listener,
                    sem_t *wake, Error *error);
/* If a run has begun, blocks until it is over and returns true. No other can begin until the next call. */
bool server_serve(Server *server);
/* Blocks. Takes NULL. */
void server_close(Server *server);
