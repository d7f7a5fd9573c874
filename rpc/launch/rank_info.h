/* Where each launched rank is and what it shares with others, worked out from the ranks' registrations. */
#pragma once

#include <wire.pb-c.h>

#include "base/arena.h"

typedef struct RankInfo {
    const char *title;   /* "rank 3 (process 812 on gpu07)" */
    const char *address; /* of its listener; "" for rank 0 */
    /* The lowest rank that has the same: */
    int machine, cores, accelerators;
} RankInfo;

/* This process's registration, all but its address. */
Wire__Registration *registration_make(Arena *arena);

/* The two ends of a rank's connection, as rank 0 sees them: hosts as in an address, or "" without TCP. */
typedef struct {
    const char *own_host, *peer_host;
} Route;

/* All three arrays are by rank. Rank 0's route is not used. */
RankInfo *rank_infos_make(Arena *arena, const Wire__Registration *const *registrations, const Route *routes,
                          int ranks);
const char *registration_title(Arena *arena, const Wire__Registration *registration, int rank);
