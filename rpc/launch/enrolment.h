/* From what launched ranks say of themselves to their seats. */
#pragma once

#include <wire.pb-c.h>

#include "base/arena.h"
#include "rpc/launch/rank_info.h"

/* All that a process can say of itself but its address. */
Wire__Enrolment *describe_self(Arena *arena);

/* The two ends of a rank's connection, as rank 0 sees them: hosts as in an address, or "" without TCP. */
typedef struct {
    const char *own_host, *peer_host;
} Route;

/* All three arrays are by rank. Rank 0's route is not used. */
RankInfo *rank_infos_make(Arena *arena, const Wire__Enrolment *const *enrolments, const Route *routes,
                          int ranks);
const char *enrolment_title(Arena *arena, const Wire__Enrolment *enrolment, int rank);
