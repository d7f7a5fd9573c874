/* This process as one of the ranks that a launcher has started, from the program's start to its end. Rank 0
 * runs the command, and its coordinators use the others. One thread makes all these calls. */
#pragma once

#include "rpc/launch/launcher.h"

typedef struct ProcessGroup ProcessGroup;

typedef struct {
    RoleFlags flags;
    bool uses_mpi;
    double timeout, connect_timeout; /* as in Peers */
    bool is_unsealed;
    const Notes *notes;
    int (*stop_signal)(void);
} ProcessGroupOptions;

/* Finds this process's role; with `uses_mpi`, that blocks until every rank has started. NULL on failure. A
 * plain run is a process group of one. */
ProcessGroup *process_group_open(const ProcessGroupOptions *options, Error *error);
/* Call it after all output, since a launcher kills all ranks once one has failed. On rank 0, this
 * makes the others exit with the status. Blocks. Takes NULL. */
void process_group_close(ProcessGroup *group, Status status);

const LaunchRole *process_group_role(const ProcessGroup *group);

/* On rank 0. Blocks until all others have registered. */
bool process_group_gather(ProcessGroup *group, Error *error);
/* On the others. Blocks until rank 0 is done. A failure that rank 0 has reported has an empty message. */
bool process_group_follow(ProcessGroup *group, Error *error);

/* Once gathered: */
int process_group_machine(const ProcessGroup *group, int rank); /* the lowest rank on that rank's machine */
const struct RankInfo *process_group_ranks(const ProcessGroup *group); /* by rank */
const struct Rendezvous *process_group_rendezvous(const ProcessGroup *group);
struct RankTable *process_group_rank_table(const ProcessGroup *group);
