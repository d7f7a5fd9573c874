/* The start and the end of a run: find the other ranks, dial them, send their assignments, wait until they
 * are ready, and at last say goodbye. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "graph/op.h"
#include "rpc/assignment.h"
#include "rpc/coordinator_state.h"
#include "rpc/launch/process_group.h"
#include "rpc/launch/rank_table.h"
#include "rpc/link/address.h"
#include "rpc/survey.h"

static const double POLL_SECONDS = 0.001, NOTE_SECONDS = 2, LINGER_SECONDS = 0.3;

static bool start_local_ranks(Coordinator *coordinator, Token *token, Error *error)
{
    Label secret = secure_random_text();
    *token = token_from_text(secret.text);
    for (int rank = 1; rank < coordinator->ranks; rank++) {
        RemoteRank *remote = &coordinator->remotes[rank];
        if (!local_rank_start(&coordinator->arena, &remote->local, secret.text,
                              connect_timeout_or_default(coordinator->options.peers.connect_timeout), error))
            return false;
        remote->address = remote->local.address;
        remote->title =
            arena_printf(&coordinator->arena, "rank %d (process %d)", rank, (int)remote->local.process);
    }
    return true;
}

static bool use_workers(Coordinator *coordinator, Token *token, Error *error)
{
    const Peers *peers = &coordinator->options.peers;
    coordinator->remotes[0].cores = NONE;
    if (peers->addresses.count != coordinator->ranks - 1)
        return fail(error, STATUS_USAGE, "%d ranks need %d of --peers, not %d", coordinator->ranks,
                    coordinator->ranks - 1, peers->addresses.count);
    for (int rank = 1; rank < coordinator->ranks; rank++) {
        RemoteRank *remote = &coordinator->remotes[rank];
        remote->address =
            address_complete(&coordinator->arena, peers->addresses.items[rank - 1], "--peers", error);
        if (!remote->address)
            return false;
        remote->title = arena_printf(&coordinator->arena, "rank %d (%s)", rank, remote->address);
        remote->cores = NONE;
        for (int other = 1; other < rank; other++)
            if (!strcmp(coordinator->remotes[other].address, remote->address))
                return fail(error, STATUS_USAGE, "--peers names %s twice; a worker is one rank",
                            remote->address);
        if (peers->authority && !address_is_tls(remote->address))
            return fail(error, STATUS_USAGE, "--tls-ca is given, but %s would not use TLS; write tls+tcp://",
                        remote->address);
    }
    if (peers->authority) {
        coordinator->authority = read_pem(&coordinator->arena, peers->authority, error);
        if (!coordinator->authority)
            return false;
    }
    return token_load(token, error);
}

static bool use_launched_ranks(Coordinator *coordinator, Token *token, Error *error)
{
    const ProcessGroup *group = coordinator->options.peers.group;
    if (coordinator->ranks > process_group_role(group)->ranks)
        return fail(error, STATUS_USAGE, "the run needs %d ranks, but %s has started %d", coordinator->ranks,
                    process_group_role(group)->launcher, process_group_role(group)->ranks);
    for (int rank = 1; rank < coordinator->ranks; rank++) {
        const RankInfo *info = &process_group_ranks(group)[rank];
        coordinator->remotes[rank].address = info->address;
        coordinator->remotes[rank].title = info->title;
        coordinator->remotes[rank].cores = info->cores;
    }
    *token = process_group_rendezvous(group)->token;
    coordinator->mpi = process_group_rendezvous(group)->mpi;
    return true;
}

static const struct {
    bool (*find)(Coordinator *coordinator, Token *token, Error *error);
    const char *advice; /* for one that cannot be reached */
} origins[] = {
    [RANKS_LOCAL] = {start_local_ranks, "raise --peer-wait"},
    [RANKS_WORKERS] = {use_workers, "start `dfrun worker --listen` there, or raise --peer-wait"},
    [RANKS_LAUNCHED] = {use_launched_ranks,
                        "the job's machines must be able to reach each other on any TCP port"},
};

static bool dial_ranks(Coordinator *coordinator, Error *error)
{
    const Peers *peers = &coordinator->options.peers;
    PeerLinksOptions links = {.ranks = coordinator->ranks,
                              .timeout = timeout_or_default(peers->timeout),
                              .on_control = coordinator_on_control,
                              .on_loss = coordinator_on_loss,
                              .context = coordinator,
                              .is_unsealed = peers->is_unsealed};
    fill_secure_random(&links.run, sizeof links.run);
    if (peers->uses_mpi && !peers->group)
        return fail(error, STATUS_USAGE, "--transport mpi needs ranks that mpirun or srun has started");
    if (!origins[coordinator->origin].find(coordinator, &links.token, error))
        return false;
    coordinator->links = peer_links_open(&links, error);
    if (!coordinator->links)
        return false;
    coordinator->transport = peer_links_transport(coordinator->links);
    for (int rank = 1; rank < coordinator->ranks; rank++) {
        const RemoteRank *remote = &coordinator->remotes[rank];
        if (!peer_links_connect(coordinator->links,
                                &(PeerOptions){rank, remote->title, remote->address, coordinator->authority,
                                               connect_timeout_or_default(peers->connect_timeout),
                                               origins[coordinator->origin].advice},
                                error))
            return false;
    }
    return true;
}

static void watch_local_start(Coordinator *coordinator, int rank)
{
    RemoteRank *remote = &coordinator->remotes[rank];
    double connect_timeout = connect_timeout_or_default(coordinator->options.peers.connect_timeout);
    if (!local_rank_has_ended(&remote->local) && local_rank_seconds_frozen(&remote->local) <= connect_timeout)
        return;
    Error failure;
    error_set(&failure, STATUS_DEVICE, "%s " FROZE_WHILE_STARTING, remote->title, connect_timeout);
    coordinator_lose_rank(coordinator, rank, &failure);
}

static bool poll_startup(Coordinator *coordinator, int rank, Error *error)
{
    const CoordinatorOptions *options = &coordinator->options;
    wait_for_posts(&coordinator->wake, POLL_SECONDS);
    pthread_mutex_lock(&coordinator->lock);
    if (coordinator->origin == RANKS_LOCAL)
        watch_local_start(coordinator, rank);
    pthread_mutex_unlock(&coordinator->lock);
    int signal = options->stop_signal();
    if (!coordinator_check(coordinator, error))
        return false;
    if (options->peers.group && !rank_table_check(process_group_rank_table(options->peers.group), error))
        return false;
    return !signal || fail(error, STATUS_SIGNALLED + signal, "stopped by SIG%s while waiting for %s",
                           sigabbrev_np(signal), coordinator->remotes[rank].title);
}

static bool await_connections(Coordinator *coordinator, Error *error)
{
    for (int rank = 1; rank < coordinator->ranks; rank++) {
        double note_at = now_seconds() + NOTE_SECONDS;
        while (!link_status(peer_link(coordinator->links, rank)).heard_at) {
            if (!poll_startup(coordinator, rank, error))
                return false;
            if (now_seconds() < note_at || coordinator->origin != RANKS_WORKERS)
                continue;
            Label dial_error = peer_links_dial_error(coordinator->links, rank);
            add_note(coordinator->options.notes, NOTE_INFO,
                     "waiting for %s: %s. `dfrun worker --listen` must run there",
                     coordinator->remotes[rank].title, *dial_error.text ? dial_error.text : "no answer yet");
            note_at = INFINITY;
        }
    }
    return true;
}

static const bool *find_computing_ranks(Coordinator *coordinator, const Plan *plan)
{
    bool *computes = arena_new(&coordinator->arena, bool, coordinator->ranks);
    vec_each (const Node, node, plan->block.nodes)
        computes[node_rank(plan, node)] |= node->op->role != ROLE_ENGINE;
    return computes;
}

/* Ranks that compute divide the cores that they share; one that only passes things on takes none from them.
 */
static void share_cores(const Coordinator *coordinator, const bool *computes, int rank,
                        Wire__Assignment *assignment)
{
    int cores = coordinator->remotes[rank].cores;
    assignment->has_threads = assignment->has_core_index = assignment->has_core_count = cores != NONE;
    assignment->threads = (uint32_t)coordinator->options.threads;
    assignment->core_index = assignment->core_count = 0;
    for (int other = 0; other < coordinator->ranks; other++) {
        if (!computes[other] || coordinator->remotes[other].cores != cores)
            continue;
        assignment->core_count++;
        if (other < rank && computes[rank])
            assignment->core_index++;
    }
    if (!assignment->core_count)
        assignment->core_count = 1;
}

static bool begin_mpi(Coordinator *coordinator, const RankOptions *run, Wire__Assignment *assignment,
                      Error *error)
{
    assignment->has_first_tag = true;
    assignment->first_tag = (uint32_t)mpi_transport_reserve_tags(coordinator->mpi, count_channels(run));
    return mpi_transport_begin(coordinator->mpi, assignment->first_tag, count_channels(run),
                               &coordinator->transport, error);
}

static bool send_assignment(Coordinator *coordinator, Wire__Assignment *assignment, const RankOptions *run,
                            int rank, Error *error)
{
    Arena parts = {0};
    assignment_set_parts(&parts, assignment, run, rank);
    bool fits = wire__assignment__get_packed_size(assignment) <= LARGEST_CONTROL_MESSAGE;
    if (fits)
        link_send_control(peer_link(coordinator->links, rank), CONTROL_ASSIGNMENT, 0, &assignment->base);
    arena_free(&parts);
    return fits || fail(error, STATUS_USAGE,
                        "rank %d's plans are larger than the limit of %s; use fewer microbatches", rank,
                        format_bytes(LARGEST_CONTROL_MESSAGE).text);
}

static const Wire__SurveyReply *survey_reply(Coordinator *coordinator, int rank)
{
    pthread_mutex_lock(&coordinator->lock);
    const Wire__SurveyReply *reply = coordinator->remotes[rank].survey;
    pthread_mutex_unlock(&coordinator->lock);
    return reply;
}

bool coordinator_survey(Coordinator *coordinator, const Wire__SurveyReply **replies, Error *error)
{
    if (!await_connections(coordinator, error))
        return false;
    for (int rank = 1; rank < coordinator->ranks; rank++)
        link_send_control(peer_link(coordinator->links, rank), CONTROL_SURVEY, 0,
                          &survey_make(&coordinator->arena, coordinator->main->places, rank)->base);
    for (int rank = 1; rank < coordinator->ranks; rank++)
        while (!(replies[rank] = survey_reply(coordinator, rank)))
            if (!poll_startup(coordinator, rank, error))
                return false;
    return true;
}

static bool has_replied(Coordinator *coordinator, int rank, bool *accepts)
{
    pthread_mutex_lock(&coordinator->lock);
    bool answer = coordinator->remotes[rank].has_replied;
    *accepts = coordinator->remotes[rank].accepts_folder;
    pthread_mutex_unlock(&coordinator->lock);
    return answer;
}

bool coordinator_offer_folder(Coordinator *coordinator, const char *folder, const char *stem, bool *accepts,
                              Error *error)
{
    if (!await_connections(coordinator, error))
        return false;
    Wire__FolderOffer offer = WIRE__FOLDER_OFFER__INIT;
    offer.folder = (char *)folder;
    offer.stem = (char *)stem;
    for (int rank = 1; rank < coordinator->ranks; rank++)
        link_send_control(peer_link(coordinator->links, rank), CONTROL_FOLDER_OFFER, 0, &offer.base);
    for (int rank = 1; rank < coordinator->ranks; rank++)
        while (!has_replied(coordinator, rank, &accepts[rank]))
            if (!poll_startup(coordinator, rank, error))
                return false;
    return true;
}

bool coordinator_assign(Coordinator *coordinator, RankOptions *run, Error *error)
{
    Arena *arena = &coordinator->arena;
    int channels = count_channels(run);
    for (int rank = 1; rank < coordinator->ranks; rank++)
        link_open_channels(peer_link(coordinator->links, rank), channels);
    Wire__Assignment *assignment =
        assignment_make(arena, run, coordinator->options.feed, coordinator->options.data);
    assignment->n_addresses = assignment->n_titles = (size_t)coordinator->ranks;
    assignment->addresses = arena_new(arena, char *, coordinator->ranks);
    assignment->titles = arena_new(arena, char *, coordinator->ranks);
    assignment->authority = (char *)coordinator->authority;
    for (int rank = 0; rank < coordinator->ranks; rank++) {
        assignment->addresses[rank] = (char *)coordinator->remotes[rank].address;
        assignment->titles[rank] = (char *)coordinator->remotes[rank].title;
    }
    const bool *computes = find_computing_ranks(coordinator, coordinator->main);
    share_cores(coordinator, computes, 0, assignment);
    if (assignment->has_core_count)
        run->cores = divide_cores(run->cores, (int)assignment->core_index, (int)assignment->core_count);
    run->transport = &coordinator->transport;
    /* A rank dials its peers as soon as it is assigned, so all must know of the run before any is. */
    if (!await_connections(coordinator, error) ||
        (coordinator->mpi && !begin_mpi(coordinator, run, assignment, error)))
        return false;
    for (int rank = 1; rank < coordinator->ranks; rank++) {
        share_cores(coordinator, computes, rank, assignment);
        if (!send_assignment(coordinator, assignment, run, rank, error))
            return false;
    }
    return true;
}

Coordinator *coordinator_open(const CoordinatorOptions *options, const Plan *main, Error *error)
{
    Coordinator *coordinator = allocate(1, sizeof *coordinator);
    coordinator->options = *options;
    coordinator->ranks = main->ranks;
    coordinator->origin = options->peers.group             ? RANKS_LAUNCHED
                          : options->peers.addresses.count ? RANKS_WORKERS
                                                           : RANKS_LOCAL;
    coordinator->main = main;
    coordinator->remotes = arena_new(&coordinator->arena, RemoteRank, main->ranks);
    for (int rank = 0; rank < main->ranks; rank++)
        coordinator->remotes[rank] =
            (RemoteRank){"", "rank 0", .least_offset = -INFINITY, .most_offset = INFINITY};
    pthread_mutex_init(&coordinator->lock, NULL);
    sem_init(&coordinator->wake, 0, 0);
    if (dial_ranks(coordinator, error))
        return coordinator;
    coordinator_close(coordinator);
    return NULL;
}

static bool is_ready(Coordinator *coordinator, int rank)
{
    pthread_mutex_lock(&coordinator->lock);
    bool answer = coordinator->remotes[rank].is_ready;
    pthread_mutex_unlock(&coordinator->lock);
    return answer;
}

bool coordinator_begin(Coordinator *coordinator, Rank *own, Error *error)
{
    pthread_mutex_lock(&coordinator->lock);
    coordinator->own = own;
    pthread_mutex_unlock(&coordinator->lock);
    for (int rank = 1; rank < coordinator->ranks; rank++)
        while (!is_ready(coordinator, rank))
            if (!poll_startup(coordinator, rank, error))
                return false;
    return coordinator_check(coordinator, error);
}

static bool awaits_goodbye_ack(Coordinator *coordinator, int rank)
{
    pthread_mutex_lock(&coordinator->lock);
    bool is_lost = coordinator->remotes[rank].is_lost;
    pthread_mutex_unlock(&coordinator->lock);
    LinkStatus status = link_status(peer_link(coordinator->links, rank));
    return !is_lost && status.heard_at && status.awaits_goodbye_ack;
}

static void say_goodbye(Coordinator *coordinator)
{
    for (int rank = 1; rank < coordinator->ranks; rank++)
        link_send_control(peer_link(coordinator->links, rank), CONTROL_GOODBYE, 0, NULL);
    double until = now_seconds() + LINGER_SECONDS;
    for (int rank = 1; rank < coordinator->ranks; rank++)
        while (awaits_goodbye_ack(coordinator, rank) && now_seconds() < until)
            wait_for_posts(&coordinator->wake, POLL_SECONDS / 4);
}

void coordinator_close(Coordinator *coordinator)
{
    if (!coordinator)
        return;
    pthread_mutex_lock(&coordinator->lock);
    Rank *own = coordinator->own;
    double linger_seconds = own && !coordinator->has_failed ? LINGER_SECONDS : 0;
    coordinator->own = NULL;
    pthread_mutex_unlock(&coordinator->lock);
    rank_close(own);
    mpi_transport_end(coordinator->mpi);
    if (coordinator->links)
        say_goodbye(coordinator);
    peer_links_close(coordinator->links);
    for (RemoteRank *remote = coordinator->remotes; remote < coordinator->remotes + coordinator->ranks;
         remote++) {
        local_rank_end(&remote->local, linger_seconds);
        wire__survey_reply__free_unpacked(remote->survey, NULL);
        for (int slot = 0; slot < MAX_STEPS_IN_FLIGHT; slot++)
            wire__report__free_unpacked(remote->reports[slot], NULL);
    }
    arena_free(&coordinator->step_arena);
    arena_free(&coordinator->arena);
    free(coordinator);
}
