#include "rpc/launch/process_group.h"

#include <stdlib.h>
#include <string.h>

#include "graph/placement.h"
#include "rpc/launch/rendezvous.h"
#include "rpc/link/address.h"

/* What rank 0 tells the others through MPI. */
typedef struct {
    Label address, secret;
} Invitation;

struct Team {
    Arena arena;
    Meeting meeting;
    Fabric *mpi; /* NULL unless it carries the tensors or the invitation */
    MpiWorld world;
    Roster *roster;
    const Seat *seats;
    bool all_end_well;
};

/* Under a launcher that dfrun does not know, MPI is the only witness. */
static bool agree_with_mpi(Team *team, RoleFlags flags, Error *error)
{
    Role *role = &team->meeting.role;
    const MpiWorld *world = &team->world;
    if (world->ranks > MAX_RANKS)
        return fail(error, STATUS_USAGE, "MPI has %d ranks, past the limit of %d", world->ranks, MAX_RANKS);
    if (!role->launcher)
        *role = (Role){"MPI", .rank = world->rank, .ranks = world->ranks};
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
static bool trusts_mpi(const Team *team)
{
    return team->mpi && (team->world.is_on_one_machine || team->meeting.is_unsealed);
}

static bool start_mpi(Team *team, const TeamOptions *options, Error *error)
{
    team->mpi = fabric_open(team->meeting.patience, options->stop_signal, &team->world, error);
    team->meeting.fabric = options->uses_mpi ? team->mpi : NULL;
    if (team->mpi && agree_with_mpi(team, options->flags, error))
        return !options->uses_mpi || trusts_mpi(team) ||
               fail(
                   error, STATUS_USAGE,
                   "--transport mpi cannot seal what it carries between machines; add --no-seal if you trust "
                   "the fabric, or leave --transport out");
    if (!options->uses_mpi)
        error_add_line(error,
                       "%s does not say where rank 0 is; give --coordinator HOST:PORT to do without MPI",
                       team->meeting.role.launcher);
    return false;
}

Team *team_open(const TeamOptions *options, Error *error)
{
    Team *team = allocate(1, sizeof *team);
    team->meeting = (Meeting){.timeout = timeout_or_default(options->timeout),
                              .patience = patience_or_default(options->patience),
                              .is_unsealed = options->is_unsealed,
                              .notes = options->notes,
                              .stop_signal = options->stop_signal};
    Role *role = &team->meeting.role;
    bool ok = role_find(&team->arena, options->flags, role, error);
    bool needs_mpi = options->uses_mpi ? options->flags.ranks != 1 : role->ranks > 1 && !role->address;
    if (!ok || (needs_mpi && !start_mpi(team, options, error))) {
        team_close(team, error->status);
        return NULL;
    }
    /* MPI hands out the address unless the user has, since then any free port will do. */
    if (team->mpi && !options->flags.coordinator)
        role->address = NULL;
    return team;
}

void team_close(Team *team, Status status)
{
    if (!team)
        return;
    if (team->meeting.role.rank == 0)
        team->all_end_well = team->roster ? roster_close(team->roster, status) : status == STATUS_OK;
    fabric_close(team->mpi, team->all_end_well);
    arena_free(&team->arena);
    free(team);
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

static bool exchange_invitation(Team *team, const char *address, Error *error)
{
    static Invitation invitation; /* outlives a broadcast that never ends */
    invitation = (Invitation){label_printf("%s", address), unguessable_text()};
    if (!fabric_broadcast(team->mpi, &invitation, sizeof invitation, error))
        return false;
    team->meeting.role.address = arena_copy(&team->arena, invitation.address.text, sizeof invitation.address);
    if (trusts_mpi(team))
        team->meeting.token =
            token_from_text(arena_copy(&team->arena, invitation.secret.text, sizeof invitation.secret));
    return true;
}

bool team_gather(Team *team, Error *error)
{
    Arena *arena = &team->arena;
    Meeting *meeting = &team->meeting;
    const char *address = meeting->role.address;
    if (!address)
        address = team->world.is_on_one_machine
                      ? arena_printf(arena, "abstract://dfrun-%s", unguessable_text().text)
                      : arena_printf(arena, "tcp://%s:0", host_name().text);
    if (!trusts_mpi(team) && !token_load(&meeting->token, error))
        return false;
    nng_stream_listener *listener = listen_at(arena, address, &meeting->role.address, error);
    if (!listener) {
        error_add_line(error, "rank 0 awaits the others there; --coordinator HOST:PORT names another place");
        return false;
    }
    if (team->mpi && !exchange_invitation(team, meeting->role.address, error)) {
        nng_stream_listener_free(listener);
        return false;
    }
    return (team->roster = roster_open(meeting, listener, error)) &&
           (team->seats = roster_gather(team->roster, error));
}

bool team_follow(Team *team, Error *error)
{
    return (!team->mpi || exchange_invitation(team, "", error)) &&
           (trusts_mpi(team) || token_load(&team->meeting.token, error)) &&
           follow(&team->meeting, &team->all_end_well, error);
}

const Role *team_role(const Team *team)
{
    return &team->meeting.role;
}

const Seat *team_seats(const Team *team)
{
    return team->seats;
}

const Meeting *team_meeting(const Team *team)
{
    return &team->meeting;
}

Roster *team_roster(const Team *team)
{
    return team->roster;
}
