#include "cli/launch.h"

#include <unistd.h>

#include "base/machine.h"
#include "cli/signals.h"
#include "cli/terminal/console.h"

static bool check_flags(const Options *options, const LaunchRole *role, Error *error)
{
    const Peers *peers = &options->session.peers;
    if (role->ranks > 1 && (peers->addresses.count || peers->authority))
        return fail(error, STATUS_USAGE, "%s is for workers, but this run's ranks come from %s; leave it out",
                    peers->addresses.count ? "--peers" : "--tls-ca", role->launcher);
    return true;
}

/* Launchers give a rank one core unless they are told otherwise, which is easy to miss on a large machine. */
static void note_idle_cores(Options *options, const LaunchRole *role)
{
    int local_ranks = 0;
    for (int rank = 0; rank < role->ranks; rank++)
        local_ranks += process_group_machine(options->group, rank) == 0;
    long cpus = sysconf(_SC_NPROCESSORS_ONLN);
    if (role->more_cores && machine_cores(&options->arena).physical == 1 && cpus >= 4L * local_ranks)
        add_note(&console_notes, NOTE_INFO,
                 "%s has given rank 0 one core of this machine's %ld; for more, add %s", role->launcher, cpus,
                 role->more_cores);
}

static bool set_up_rank_0(Options *options, const LaunchRole *role, Error *error)
{
    if (!process_group_gather(options->group, error))
        return false;
    options->session.peers.group = options->group;
    for (int rank = 0; rank < role->ranks; rank++)
        vec_push(&options->arena, &options->session.machines, process_group_machine(options->group, rank));
    vec_push(&options->arena, &options->overrides,
             (Override){role->launcher, arena_printf(&options->arena, "placement.ranks=%d", role->ranks),
                        OVERRIDE_SET});
    if (options->train.restarts)
        add_note(
            &console_notes, NOTE_WARNING,
            "--restarts cannot bring back a launched rank; have the whole job started again, with --resume");
    options->train.restarts = 0;
    note_idle_cores(options, role);
    return true;
}

bool join_launched_ranks(Options *options, bool *is_rank_0, Error *error)
{
    const Peers *peers = &options->session.peers;
    options->group = process_group_open(&(ProcessGroupOptions){options->role, peers->uses_mpi, peers->timeout,
                                                               peers->connect_timeout, peers->is_unsealed,
                                                               &console_notes, caught_signal},
                                        error);
    if (!options->group)
        return false;
    const LaunchRole *role = process_group_role(options->group);
    *is_rank_0 = role->rank == 0;
    if (!check_flags(options, role, error))
        return false;
    if (*is_rank_0)
        return role->ranks == 1 || set_up_rank_0(options, role, error);
    catch_stop_signals();
    if (process_group_follow(options->group, error))
        return true;
    if (*error->message)
        error_add_line(error, "this is rank %d of %d, by %s", role->rank, role->ranks, role->launcher);
    return false;
}
