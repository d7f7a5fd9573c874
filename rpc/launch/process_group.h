/* This process as one of the ranks that a launcher has started, from the program's start to its end. Rank 0
 * runs the command, and its coordinators use the others. One thread makes all these calls. */
#pragma once

#include "rpc/launch/launcher.h"
#include "rpc/launch/rank_info.h"

typedef struct Team Team;

typedef struct {
    RoleFlags flags;
    bool uses_mpi;
    double timeout, patience; /* as in Peers */
    bool is_unsealed;
    const Notes *notes;
    int (*stop_signal)(void);
} TeamOptions;

/* Finds this process's role; with `uses_mpi`, that blocks until every rank has started. NULL on failure. A
 * plain run is a team of one. */
Team *team_open(const TeamOptions *options, Error *error);
/* After the last word to the user, since a launcher kills all ranks once one has failed. On rank 0, this
 * makes the others exit with the status. Blocks. Takes NULL. */
void team_close(Team *team, Status status);

const Role *team_role(const Team *team);

/* On rank 0. Blocks until all others have enrolled. */
bool team_gather(Team *team, Error *error);
/* On the others. Blocks until rank 0 is done. A failure that rank 0 has reported has an empty message. */
bool team_follow(Team *team, Error *error);

/* Once gathered: */
const Seat *team_seats(const Team *team); /* by rank */
const struct Meeting *team_meeting(const Team *team);
struct Roster *team_roster(const Team *team);
