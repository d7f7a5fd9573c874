/* Rank 0's side of the rendezvous: it collects the followers' registrations, and watches over them until the
 * end. One thread makes all these calls. */
#pragma once

#include <nng/nng.h>

#include "rpc/launch/rank_info.h"
#include "rpc/launch/rendezvous.h"

typedef struct RankTable RankTable;

/* Takes the listener. Close the table whatever rank_table_gather returns. */
RankTable *rank_table_open(const Rendezvous *rendezvous, nng_stream_listener *listener, Error *error);
/* Blocks until every rank has registered. The result is by rank, and lasts as long as the table. */
const RankInfo *rank_table_gather(RankTable *table, Error *error);
/* Fails once a rank is lost. */
bool rank_table_check(RankTable *table, Error *error);
/* The number of a stop signal that a follower has had, or 0. */
int rank_table_signal(RankTable *table);
/* Blocks while it shuts the followers down. Returns whether all ranks have succeeded, which the followers are
 * told too. Takes NULL. */
bool rank_table_close(RankTable *table, Status status);
