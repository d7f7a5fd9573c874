#include "rpc/coordinator.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "graph/op.h"
#include "rpc/assignment.h"
#include "rpc/launch/process_group.h"
#include "rpc/launch/rank_table.h"
#include "rpc/link/address.h"
#include "rpc/link/peer_links.h"
#include "rpc/local_rank.h"

static const double POLL_SECONDS = 0.001, NOTE_SECONDS = 2, LINGER_SECONDS = 0.3;

typedef struct {
    const char *address, *title;
    int cores; /* the lowest rank that has the same; NONE if it has its own */
    LocalRank local;
    bool is_ready, is_lost;
    Wire__Report *reports[MOST_ORDERS_AHEAD]; /* by sequence */
    int64_t reported;
    /* What must be added to its clock to give rank 0's lies between these: */
    double least_offset, most_offset;
} RemoteRank;

typedef enum { RANKS_LOCAL, RANKS_WORKERS, RANKS_LAUNCHED } RankOrigin;

struct Coordinator {
    Arena arena, step_arena;
    CoordinatorOptions options;
    int ranks;
    RankOrigin origin;
    PlaceVec places;
    RemoteRank *remotes; /* by rank; the first is unused */
    const char *authority;
    PeerLinks *links;
    MpiTransport *mpi; /* NULL: tensors go over the links */
    Transport transport;
    sem_t wake;

    pthread_mutex_t lock; /* of all below, and of what changes in `remotes` */
    Rank *own;
    int64_t ordered;
    double ordered_at[MOST_ORDERS_AHEAD];
    int signal;
    bool has_failed, has_lost_peer;
    Error failure;
};

static void fail_run(Coordinator *coordinator, const Error *failure, bool is_loss)
{
    if (coordinator->has_failed)
        return;
    coordinator->has_failed = true;
    coordinator->has_lost_peer = is_loss;
    coordinator->failure = *failure;
    if (coordinator->own)
        rank_abort(coordinator->own, failure);
}

/* A local rank's exit status says more than its closed connection. */
static void lose_rank(Coordinator *coordinator, int rank, const Error *reason)
{
    RemoteRank *remote = &coordinator->remotes[rank];
    Error failure = *reason;
    if (coordinator->origin == RANKS_LOCAL && local_rank_has_ended(&remote->local))
        error_set(&failure, STATUS_DEVICE, "lost %s: it %s", remote->title, remote->local.exit_reason.text);
    else if (coordinator->origin == RANKS_WORKERS && remote->is_ready)
        error_add_line(&failure, "check that worker and the network; under --restarts, train waits for it");
    remote->is_lost = true;
    fail_run(coordinator, &failure, remote->is_ready);
}

static void on_loss(void *context, int peer, const Error *failure)
{
    Coordinator *coordinator = context;
    pthread_mutex_lock(&coordinator->lock);
    lose_rank(coordinator, peer, failure);
    pthread_mutex_unlock(&coordinator->lock);
    sem_post(&coordinator->wake);
}

static bool take_failure(Coordinator *coordinator, const ControlMessage *control)
{
    Wire__Failure *message = wire__failure__unpack(NULL, control->size, control->bytes);
    if (!message)
        return false;
    Error failure;
    error_set(&failure, message->status == STATUS_FILE ? STATUS_FILE : STATUS_DEVICE, "%s: %s",
              coordinator->remotes[control->peer].title, message->message);
    snprintf(failure.detail, sizeof failure.detail, "%s", message->detail);
    if (message->has_lost_rank && message->lost_rank && message->lost_rank < (uint32_t)coordinator->ranks)
        lose_rank(coordinator, (int)message->lost_rank, &failure);
    else
        fail_run(coordinator, &failure, false);
    wire__failure__free_unpacked(message, NULL);
    return true;
}

static bool take_report(Coordinator *coordinator, const ControlMessage *control)
{
    RemoteRank *remote = &coordinator->remotes[control->peer];
    if (control->sequence != remote->reported || control->sequence >= coordinator->ordered)
        return false;
    int slot = (int)(control->sequence % MOST_ORDERS_AHEAD);
    wire__report__free_unpacked(remote->reports[slot], NULL);
    remote->reports[slot] = wire__report__unpack(NULL, control->size, control->bytes);
    const Wire__Report *report = remote->reports[slot];
    if (!report)
        return false;
    remote->least_offset = fmax(remote->least_offset, coordinator->ordered_at[slot] - report->ordered_at);
    remote->most_offset = fmin(remote->most_offset, now_seconds() - report->reported_at);
    remote->reported++;
    return true;
}

static bool take_signal(Coordinator *coordinator, const ControlMessage *control)
{
    coordinator->signal = unpack_signal(control);
    return coordinator->signal != 0;
}

static bool take_readiness(Coordinator *coordinator, const ControlMessage *control)
{
    coordinator->remotes[control->peer].is_ready = true;
    return true;
}

static bool on_control(void *context, const ControlMessage *control)
{
    typedef bool Handler(Coordinator *, const ControlMessage *);
    static Handler *const handlers[NOTICE_COUNT] = {
        [NOTICE_READY] = take_readiness,
        [NOTICE_REPORT] = take_report,
        [NOTICE_FAILURE] = take_failure,
        [NOTICE_SIGNAL] = take_signal,
    };
    Coordinator *coordinator = context;
    pthread_mutex_lock(&coordinator->lock);
    bool ok = handlers[control->kind] && handlers[control->kind](coordinator, control);
    pthread_mutex_unlock(&coordinator->lock);
    sem_post(&coordinator->wake);
    return ok;
}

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

static bool dial_ranks(Coordinator *coordinator, const RankOptions *run, Error *error)
{
    const Peers *peers = &coordinator->options.peers;
    PeerLinksOptions links = {.ranks = coordinator->ranks,
                              .timeout = timeout_or_default(peers->timeout),
                              .on_control = on_control,
                              .on_loss = on_loss,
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
    int channels = count_channels(run);
    for (int rank = 1; rank < coordinator->ranks; rank++) {
        const RemoteRank *remote = &coordinator->remotes[rank];
        link_open_channels(peer_link(coordinator->links, rank), channels);
        if (!peer_links_connect(coordinator->links,
                                &(PeerOptions){rank, remote->title, remote->address, coordinator->authority,
                                               connect_timeout_or_default(peers->connect_timeout),
                                               origins[coordinator->origin].advice},
                                error))
            return false;
    }
    return true;
}

static bool has_not_failed(Coordinator *coordinator, Error *error)
{
    pthread_mutex_lock(&coordinator->lock);
    bool has_failed = coordinator->has_failed;
    if (has_failed)
        *error = coordinator->failure;
    pthread_mutex_unlock(&coordinator->lock);
    return !has_failed;
}

static void watch_local_start(Coordinator *coordinator, int rank)
{
    RemoteRank *remote = &coordinator->remotes[rank];
    double connect_timeout = connect_timeout_or_default(coordinator->options.peers.connect_timeout);
    if (!local_rank_has_ended(&remote->local) && local_rank_seconds_frozen(&remote->local) <= connect_timeout)
        return;
    Error failure;
    error_set(&failure, STATUS_DEVICE, "%s " FROZE_WHILE_STARTING, remote->title, connect_timeout);
    lose_rank(coordinator, rank, &failure);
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
    if (!has_not_failed(coordinator, error))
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
        link_notify(peer_link(coordinator->links, rank), NOTICE_ASSIGNMENT, 0, &assignment->base);
    arena_free(&parts);
    return fits || fail(error, STATUS_USAGE,
                        "rank %d's plans are larger than the limit of %s; use fewer microbatches", rank,
                        format_bytes(LARGEST_CONTROL_MESSAGE).text);
}

static bool assign(Coordinator *coordinator, RankOptions *run, const Plan *main, Error *error)
{
    Arena *arena = &coordinator->arena;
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
    const bool *computes = find_computing_ranks(coordinator, main);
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

Coordinator *coordinator_open(const CoordinatorOptions *options, RankOptions *run, Error *error)
{
    const Plan *main = NULL;
    for (int kind = 0; !main; kind++)
        main = run->plans[kind];
    Coordinator *coordinator = allocate(1, sizeof *coordinator);
    coordinator->options = *options;
    coordinator->ranks = main->ranks;
    coordinator->origin = options->peers.group             ? RANKS_LAUNCHED
                          : options->peers.addresses.count ? RANKS_WORKERS
                                                           : RANKS_LOCAL;
    coordinator->places = main->places;
    coordinator->remotes = arena_new(&coordinator->arena, RemoteRank, main->ranks);
    for (int rank = 0; rank < main->ranks; rank++)
        coordinator->remotes[rank] =
            (RemoteRank){"", "rank 0", .least_offset = -INFINITY, .most_offset = INFINITY};
    pthread_mutex_init(&coordinator->lock, NULL);
    sem_init(&coordinator->wake, 0, 0);
    if (dial_ranks(coordinator, run, error) && assign(coordinator, run, main, error))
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
    return has_not_failed(coordinator, error);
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
        link_notify(peer_link(coordinator->links, rank), NOTICE_GOODBYE, 0, NULL);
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
        for (int slot = 0; slot < MOST_ORDERS_AHEAD; slot++)
            wire__report__free_unpacked(remote->reports[slot], NULL);
    }
    arena_free(&coordinator->step_arena);
    arena_free(&coordinator->arena);
    free(coordinator);
}

void coordinator_order(Coordinator *coordinator, const StepOrder *order)
{
    Wire__Order message = WIRE__ORDER__INIT;
    message.plan = order->plan;
    message.step = order->step;
    message.lr = order->lr;
    message.batch = order->batch;
    message.batch_end = order->batch_end;
    message.valid_rows = order->valid_rows;
    message.is_timed = order->is_timed;
    pthread_mutex_lock(&coordinator->lock);
    coordinator->ordered_at[coordinator->ordered++ % MOST_ORDERS_AHEAD] = now_seconds();
    pthread_mutex_unlock(&coordinator->lock);
    for (int rank = 1; rank < coordinator->ranks; rank++)
        link_queue_control(peer_link(coordinator->links, rank), NOTICE_ORDER, order->sequence, &message.base);
}

void coordinator_send_orders(Coordinator *coordinator)
{
    for (int rank = 1; rank < coordinator->ranks; rank++)
        link_flush(peer_link(coordinator->links, rank));
}

static bool read_tasks(Coordinator *coordinator, const Wire__Report *report, double offset, RemoteStep *step)
{
    arena_free(&coordinator->step_arena);
    TaskLabel *labels = arena_new(&coordinator->step_arena, TaskLabel, report->n_tasks);
    TaskTime *times = arena_new(&coordinator->step_arena, TaskTime, report->n_tasks);
    for (size_t k = 0; k < report->n_tasks; k++) {
        const Wire__Task *task = report->tasks[k];
        if (task->place >= (uint32_t)coordinator->places.count || task->phase > PHASE_UPDATE)
            return false;
        labels[k] = (TaskLabel){task->name,       task->method, task->node,        (PlaceId)task->place,
                                task->microbatch, task->phase,  task->is_exchange, task->flops};
        times[k] = (TaskTime){task->begin + offset, task->end + offset};
    }
    *step = (RemoteStep){step->reports, step->ended, (int)report->n_tasks, labels, times};
    return true;
}

/* As in NTP, the midpoint of the bounds that round trips give. Where those allow 0, as for ranks that share a
 * machine and so a clock, it is 0. */
static double clock_offset(const RemoteRank *remote)
{
    return remote->least_offset <= 0 && remote->most_offset >= 0
               ? 0
               : (remote->least_offset + remote->most_offset) / 2;
}

bool coordinator_collect(Coordinator *coordinator, int rank, int64_t sequence, int report_count,
                         RemoteStep *step, Error *error)
{
    const RemoteRank *remote = &coordinator->remotes[rank];
    pthread_mutex_lock(&coordinator->lock);
    while (remote->reported <= sequence && !coordinator->has_failed) {
        pthread_mutex_unlock(&coordinator->lock);
        wait_for_posts(&coordinator->wake, 1);
        pthread_mutex_lock(&coordinator->lock);
    }
    const Wire__Report *report =
        remote->reported > sequence ? remote->reports[sequence % MOST_ORDERS_AHEAD] : NULL;
    double offset = clock_offset(remote);
    pthread_mutex_unlock(&coordinator->lock);
    if (!report)
        return has_not_failed(coordinator, error);
    *step = (RemoteStep){(const MetricSum *)report->numbers, .ended = report->reported_at + offset};
    bool fits = report->n_numbers == 2 * (size_t)report_count;
    if (fits && report->n_tasks)
        fits = read_tasks(coordinator, report, offset, step);
    return fits || fail(error, STATUS_DEVICE, "%s broke the protocol: its report does not fit its plan",
                        remote->title);
}

int coordinator_signal(Coordinator *coordinator)
{
    pthread_mutex_lock(&coordinator->lock);
    int signal = coordinator->signal;
    pthread_mutex_unlock(&coordinator->lock);
    return signal;
}

int peers_signal(const Peers *peers)
{
    return peers->group ? rank_table_signal(process_group_rank_table(peers->group)) : 0;
}

bool coordinator_has_lost_peer(Coordinator *coordinator)
{
    pthread_mutex_lock(&coordinator->lock);
    bool answer = coordinator->has_lost_peer;
    pthread_mutex_unlock(&coordinator->lock);
    return answer;
}
