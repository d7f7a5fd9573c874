/* A transport between ranks in one process. It has no buffer, so a send always waits for its recv. */
#pragma once

#include <pthread.h>

#include "engine/transport.h"

typedef struct {
    Transport transport; /* for every rank */
    pthread_mutex_t lock;
    pthread_cond_t has_changed;
    Arena arena;
    VEC(Transfer *) waiting;
    bool is_aborted;
    Error failure;
} Switchboard;

void switchboard_open(Switchboard *board);
void switchboard_close(Switchboard *board);

/* Blocks until a transfer is waiting for its partner. */
void switchboard_await_transfer(Switchboard *board);

/* For a rank without peers: every transfer ends at once, and a recv gets arbitrary bytes. */
extern const Transport lonely_transport;
