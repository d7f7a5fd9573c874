#include "rpc/launch/process_group.h"

#include <stdlib.h>
#include <string.h>

#include "graph/placement.h"
#include "rpc/launch/follower.h"
#include "rpc/launch/rank_table.h"
#include "rpc/link/address.h"
#include "rpc/link/peer_links.h"

/* What rank 0 broadcasts through MPI, so that the others can reach it and authenticate. */
typedef struct {
    Label address, secret;
} Bootstrap;

struct ProcessGroup {
    Arena arena;
    Rendezvous rendezvous;
    MpiTransport *mpi; /* NULL unless it carries the tensors or the bootstrap */
    MpiWorld world;
    RankTable *table;
    const RankInfo *infos;
    bool all_succeeded;
};

/* Under a launcher that dfrun does not know, only MPI can tell the rank. */
static bool agree_with_mpi(ProcessGroup *group, RoleFlags flags, Error *error)
{
    LaunchRole *role = &group->rendezvous.role;
    const MpiWorld *world = &group->world;
    if (world->ranks > MAX_RANKS)
        return fail(error, STATUS_USAGE, "MPI has %d ranks, past the limit of %d", world->ranks, MAX_RANKS);
    if (!role->launcher)
        *role = (LaunchRole){"MPI", .rank = world->rank, .ranks = world->ranks};
    int ranks = role->ranks == 1 && flags.ranks ? (int)flags.ranks : role->ranks;
    if (world->rank == role->rank && world->ranks == ranks)
        return true;
    error_set(error, STATUS_USAGE, "this is rank %d of %d, but MPI takes it for rank %d of %d", role->rank,
              ranks, world->rank, world->ranks);
    error_add_line(error,
                   "start it with the mpirun of the MPI that dfrun was built with, or with srun --mpi=pmix");
    return false;
}

/* dfrun cannot seal what MPI carries between machines, be it tensors or a secret. */
static bool trusts_mpi(const ProcessGroup *group)
{
    return group->mpi && (group->world.is_on_one_machine || group->rendezvous.is_unsealed);
}

static bool start_mpi(ProcessGroup *group, const ProcessGroupOptions *options, Error *error)
{
    group->mpi =
        mpi_transport_open(group->rendezvous.connect_timeout, options->stop_signal, &group->world, error);
    group->rendezvous.mpi = options->uses_mpi ? group->mpi : NULL;
    if (group->mpi && agree_with_mpi(group, options->flags, error))
        return !options->uses_mpi || trusts_mpi(group) ||
               fail(
                   error, STATUS_USAGE,
                   "--transport mpi cannot seal what it carries between machines; add --no-seal if you trust "
                   "the fabric, or leave --transport out");
    if (!options->uses_mpi)
        error_add_line(error,
                       "%s does not say where rank 0 is; give --coordinator HOST:PORT to do without MPI",
                       group->rendezvous.role.launcher);
    return false;
}

ProcessGroup *process_group_open(const ProcessGroupOptions *options, Error *error)
{
    ProcessGroup *group = allocate(1, sizeof *group);
    group->rendezvous = (Rendezvous){.timeout = timeout_or_default(options->timeout),
                                     .connect_timeout = connect_timeout_or_default(options->connect_timeout),
                                     .is_unsealed = options->is_unsealed,
                                     .notes = options->notes,
                                     .stop_signal = options->stop_signal};
    LaunchRole *role = &group->rendezvous.role;
    bool ok = launch_role_detect(&group->arena, options->flags, role, error);
    bool needs_mpi = options->uses_mpi ? options->flags.ranks != 1 : role->ranks > 1 && !role->address;
    if (!ok || (needs_mpi && !start_mpi(group, options, error))) {
        process_group_close(group, error->status);
        return NULL;
    }
    /* MPI hands out the address unless the user has, since then any free port will do. */
    if (group->mpi && !options->flags.coordinator)
        role->address = NULL;
    return group;
}

void process_group_close(ProcessGroup *group, Status status)
{
    if (!group)
        return;
    if (group->rendezvous.role.rank == 0)
        group->all_succeeded = group->table ? rank_table_close(group->table, status) : status == STATUS_OK;
    mpi_transport_close(group->mpi, group->all_succeeded);
    arena_free(&group->arena);
    free(group);
}

/* A name may resolve to loopback here and to another address elsewhere, so it is no guide. */
static nng_stream_listener *listen_at(Arena *arena, const char *address, const char **bound, Error *error)
{
    bool is_named = address_is_tcp(address) && !host_is_literal(address_host(address).text);
    nng_stream_listener *listener =
        is_named ? listener_open_everywhere(arena, strrchr(address, ':') + 1, bound, error)
                 : listener_open(arena, address, NULL, NULL, bound, error);
    if (listener && is_named)
        *bound = address_with_host(arena, *bound, address_host(address).text);
    return listener;
}

static bool exchange_bootstrap(ProcessGroup *group, const char *address, Error *error)
{
    static Bootstrap bootstrap; /* outlives a broadcast that never ends */
    bootstrap = (Bootstrap){label_printf("%s", address), secure_random_text()};
    if (!mpi_transport_broadcast(group->mpi, &bootstrap, sizeof bootstrap, error))
        return false;
    group->rendezvous.role.address =
        arena_copy(&group->arena, bootstrap.address.text, sizeof bootstrap.address);
    if (trusts_mpi(group))
        group->rendezvous.token =
            token_from_text(arena_copy(&group->arena, bootstrap.secret.text, sizeof bootstrap.secret));
    return true;
}

bool process_group_gather(ProcessGroup *group, Error *error)
{
    Arena *arena = &group->arena;
    Rendezvous *rendezvous = &group->rendezvous;
    const char *address = rendezvous->role.address;
    if (!address)
        address = group->world.is_on_one_machine
                      ? arena_printf(arena, "abstract://dfrun-%s", secure_random_text().text)
                      : arena_printf(arena, "tcp://%s:0", host_name().text);
    if (!trusts_mpi(group) && !token_load(&rendezvous->token, error))
        return false;
    nng_stream_listener *listener = listen_at(arena, address, &rendezvous->role.address, error);
    if (!listener) {
        error_add_line(error, "rank 0 awaits the others there; --coordinator HOST:PORT names another place");
        return false;
    }
    if (group->mpi && !exchange_bootstrap(group, rendezvous->role.address, error)) {
        nng_stream_listener_free(listener);
        return false;
    }
    group->table = rank_table_open(rendezvous, listener, error);
    if (!group->table)
        return false;
    group->infos = rank_table_gather(group->table, error);
    return group->infos != NULL;
}

bool process_group_follow(ProcessGroup *group, Error *error)
{
    if (group->mpi && !exchange_bootstrap(group, "", error))
        return false;
    if (!trusts_mpi(group) && !token_load(&group->rendezvous.token, error))
        return false;
    return follower_run(&group->rendezvous, &group->all_succeeded, error);
}

const LaunchRole *process_group_role(const ProcessGroup *group)
{
    return &group->rendezvous.role;
}

int process_group_machine(const ProcessGroup *group, int rank)
{
    return group->infos[rank].machine;
}

const RankInfo *process_group_ranks(const ProcessGroup *group)
{
    return group->infos;
}

const Rendezvous *process_group_rendezvous(const ProcessGroup *group)
{
    return &group->rendezvous;
}

RankTable *process_group_rank_table(const ProcessGroup *group)
{
    return group->table;
}
