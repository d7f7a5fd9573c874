/* One run, as a worker sees it: from rank 0's connect request to its goodbye. */
#pragma once

#include "rpc/link/peer_links.h"
#include "rpc/worker.h"

typedef struct Service Service;

/* Borrows the options, whose `data_root` is a real path, or NULL for no limit. */
Service *service_open(const WorkerOptions *options, const Token *token, const ConnectRequest *request,
                      Error *error);
/* Blocks until the run is over. Whatever fails is told to rank 0. */
void service_run(Service *service);
/* Blocks. Takes NULL. */
void service_close(Service *service);

/* Any thread may call these. */
PeerLinks *service_links(const Service *service);
/* Rank 0 has left, or seems to have. */
bool service_is_ending(Service *service);
