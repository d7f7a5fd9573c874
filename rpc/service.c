/* Control messages arrive on nng's threads. Orders go straight to the engine from there; everything else only
 * changes the state, and the worker's own thread acts on it. */
#include "rpc/service.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "graph/ops/ops.h"
#include "rpc/assignment.h"
#include "rpc/plan_wire.h"
#include "rpc/survey.h"
#include "rpc/worker_host.h"

static const double SIGNAL_POLL_SECONDS = 0.02, LINGER_SECONDS = 1;
/* Peers open their data before they dial, which may take long; rank 0 watches over them meanwhile. */
static const double UNLIMITED_SECONDS = 1e9;

/* A ring of steps, twice the window of orders: a step is reported just before the engine lets go of it. */
enum { SLOT_COUNT = 2 * MAX_STEPS_IN_FLIGHT };

/* Reports are coalesced, up to the second number, while at least the first number of orders is outstanding.
 */
enum { ORDERS_IN_RESERVE = 4, MOST_COALESCED_REPORTS = 8 };

typedef struct {
    Step step;
    double ordered_at;
} StepSlot;

struct Service {
    const WorkerOptions *options;
    ConnectRequest request;
    PeerLinks *links;
    sem_t wake;
    Arena arena;
    RankAssignment assigned;
    WorkerHost host;
    Transport inner_transport; /* the links, or MPI */
    Transport transport;       /* the engine's: it wraps that one, to hear of an abort */
    int report_counts[PLAN_KIND_COUNT];
    StepSlot slots[SLOT_COUNT];
    bool has_forwarded_signal, has_answered_offer, has_answered_survey;

    pthread_mutex_t lock; /* of all below */
    Arena assignment_arena;
    const Wire__Survey *survey;
    const Wire__FolderOffer *offer;
    const Wire__Assignment *assignment;
    Rank *rank;
    int64_t ordered, reported;
    bool has_goodbye, has_lost_rank_0, has_failed;
    Error failure;
    int lost_rank;
};

static Link *link_to_rank_0(const Service *service)
{
    return peer_link(service->links, 0);
}

static void note_failure(Service *service, const Error *failure, int lost_rank)
{
    pthread_mutex_lock(&service->lock);
    if (!service->has_failed) {
        service->failure = *failure;
        service->lost_rank = lost_rank;
    }
    service->has_failed = true;
    service->has_lost_rank_0 |= lost_rank == 0;
    pthread_mutex_unlock(&service->lock);
    sem_post(&service->wake);
}

static void on_loss(void *service, int peer, const Error *failure)
{
    note_failure(service, failure, peer);
}

static void start_transfer(void *context, Transfer *transfer)
{
    const Transport *inner_transport = &((Service *)context)->inner_transport;
    inner_transport->start(inner_transport->context, transfer);
}

/* This is how the service hears of the engine's first failure. */
static void abort_transfers(void *context, const Error *failure)
{
    Service *service = context;
    note_failure(service, failure, NONE);
    service->inner_transport.abort(service->inner_transport.context, failure);
}

static void put_tasks(Arena *arena, const Rank *rank, const Step *step, Wire__Report *report)
{
    int count = rank_task_count(rank, step->order.plan);
    report->tasks = arena_new(arena, Wire__Task *, count);
    for (int index = 0; index < count; index++) {
        TaskLabel label = rank_task_label(rank, step->order.plan, index);
        if (!label.name)
            continue;
        Wire__Task *task = report->tasks[report->n_tasks++] = arena_new(arena, Wire__Task, 1);
        wire__task__init(task);
        task->name = (char *)label.name;
        task->method = (char *)label.method;
        task->node = (char *)label.node;
        task->place = (uint32_t)label.place;
        task->microbatch = label.microbatch;
        task->phase = label.phase;
        task->is_exchange = label.is_exchange;
        task->flops = label.flops;
        task->has_bytes = true;
        task->bytes = label.bytes;
        task->has_queue = label.is_queued;
        task->queue = label.queue;
        task->begin = step->times[index].begin;
        task->end = fmax(task->begin, step->times[index].end); /* the sink tick has not ended yet */
    }
}

static void report_step(Step *step)
{
    Service *service = step->context;
    Arena arena = {0};
    Wire__Report report = WIRE__REPORT__INIT;
    report.n_numbers = 2 * (size_t)service->report_counts[step->order.plan];
    report.numbers = (double *)step->reports;
    Error error;
    if (step->order.plan == PLAN_SAVE && !worker_host_finish_save(&service->host, &report, &error)) {
        note_failure(service, &error, NONE);
        return;
    }
    pthread_mutex_lock(&service->lock);
    const Rank *rank = service->rank;
    service->reported++;
    bool may_wait = service->ordered - service->reported >= ORDERS_IN_RESERVE &&
                    service->reported % MOST_COALESCED_REPORTS;
    pthread_mutex_unlock(&service->lock);
    if (step->order.is_timed && rank)
        put_tasks(&arena, rank, step, &report);
    report.ordered_at = ((const StepSlot *)step)->ordered_at;
    report.reported_at = now_seconds();
    link_queue_control(link_to_rank_0(service), CONTROL_REPORT, step->order.sequence, &report.base);
    if (!may_wait)
        link_flush(link_to_rank_0(service));
    arena_free(&arena);
}

static bool is_sound(const Service *service, const Wire__Order *order, int64_t sequence)
{
    if (!order || !service->rank)
        return false;
    bool is_in_turn = sequence == service->ordered && sequence - service->reported < MAX_STEPS_IN_FLIGHT;
    bool has_plan = order->plan < PLAN_KIND_COUNT && service->assigned.options.plans[order->plan];
    bool has_valid_batch =
        order->batch >= 0 && order->batch <= order->batch_end && order->batch_end <= INT32_MAX;
    bool has_valid_rows = order->valid_rows >= 0 && order->valid_rows <= service->assigned.recipe.batch_size;
    return is_in_turn && has_plan && has_valid_batch && has_valid_rows;
}

static bool take_order(Service *service, const ControlMessage *control)
{
    Wire__Order *order = wire__order__unpack(NULL, control->size, control->bytes);
    bool ok = is_sound(service, order, control->sequence);
    if (ok) {
        StepSlot *slot = &service->slots[service->ordered++ % SLOT_COUNT];
        slot->ordered_at = now_seconds();
        slot->step.order = (StepOrder){
            order->plan,      control->sequence, order->step,     order->lr,       order->batch,
            order->batch_end, order->valid_rows, order->is_timed, order->snapshot, order->snapshot_start};
        free(slot->step.times);
        slot->step.times =
            order->is_timed ? allocate((size_t)rank_task_count(service->rank, order->plan), sizeof(TaskTime))
                            : NULL;
        rank_submit(service->rank, &slot->step);
    }
    wire__order__free_unpacked(order, NULL);
    return ok;
}

static bool on_control(void *context, const ControlMessage *control)
{
    Service *service = context;
    if (control->peer != 0)
        return false;
    pthread_mutex_lock(&service->lock);
    bool ok = false;
    if (control->kind == CONTROL_ORDER) {
        ok = service->has_failed || service->has_goodbye || take_order(service, control);
    } else if (control->kind == CONTROL_GOODBYE) {
        service->has_goodbye = true;
        ok = true;
    } else if (control->kind == CONTROL_SURVEY && !service->survey) {
        service->survey =
            unpack_into(&service->assignment_arena, &wire__survey__descriptor, control->bytes, control->size);
        ok = service->survey != NULL;
    } else if (control->kind == CONTROL_FOLDER_OFFER && !service->offer && !service->assignment) {
        service->offer = unpack_into(&service->assignment_arena, &wire__folder_offer__descriptor,
                                     control->bytes, control->size);
        ok = service->offer != NULL;
    } else if (control->kind == CONTROL_ASSIGNMENT && !service->assignment) {
        service->assignment = unpack_into(&service->assignment_arena, &wire__assignment__descriptor,
                                          control->bytes, control->size);
        ok = service->assignment != NULL;
    }
    pthread_mutex_unlock(&service->lock);
    if (control->kind != CONTROL_ORDER)
        sem_post(&service->wake);
    return ok;
}

Service *service_open(const WorkerOptions *options, const Token *token, const ConnectRequest *request,
                      Error *error)
{
    Service *service = allocate(1, sizeof *service);
    service->options = options;
    service->request = *request;
    service->transport = (Transport){start_transfer, abort_transfers, service};
    pthread_mutex_init(&service->lock, NULL);
    sem_init(&service->wake, 0, 0);
    double timeout = request->timeout_ms / 1e3;
    service->links = peer_links_open(
        &(PeerLinksOptions){request->run, (int)request->to, (int)request->ranks, timeout, *token, on_control,
                            on_loss, .context = service, .is_unsealed = options->is_unsealed},
        error);
    if (service->links &&
        peer_links_connect(service->links, &(PeerOptions){0, "the coordinator", .connect_timeout = timeout},
                           error))
        return service;
    service_close(service);
    return NULL;
}

static bool connect_peers(Service *service, const Wire__Assignment *assignment, Error *error)
{
    const RankOptions *options = &service->assigned.options;
    int ranks = (int)service->request.ranks, channels = count_channels(options);
    bool *is_peer = arena_new(&service->arena, bool, ranks);
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++)
        for (NodeId id = 0; options->plans[kind] && id < options->plans[kind]->block.nodes.count; id++) {
            const Node *node = &options->plans[kind]->block.nodes.items[id];
            if (node->op == &op_send || node->op == &op_recv)
                is_peer[node->peer] = true;
        }
    for (int rank = 0; rank < ranks; rank++) {
        if (!is_peer[rank])
            continue;
        link_open_channels(peer_link(service->links, rank), channels);
        PeerOptions peer = {rank,
                            assignment->titles[rank],
                            assignment->addresses[rank],
                            assignment->authority,
                            rank > options->rank ? service->request.timeout_ms / 1e3 : UNLIMITED_SECONDS,
                            "each rank must be able to reach the later ones at their addresses; check those, "
                            "and any firewall"};
        if (rank && !peer_links_connect(service->links, &peer, error))
            return false;
    }
    return true;
}

static bool open_transport(Service *service, const Wire__Assignment *assignment, Error *error)
{
    MpiTransport *mpi = service->options->mpi;
    if (assignment->has_first_tag != (mpi != NULL))
        return fail(error, STATUS_DEVICE, "its --transport is not rank 0's; give every rank the same");
    service->inner_transport = peer_links_transport(service->links);
    return mpi ? mpi_transport_begin(mpi, assignment->first_tag, count_channels(&service->assigned.options),
                                     &service->inner_transport, error)
               : connect_peers(service, assignment, error);
}

static CoreShare choose_cores(Service *service, const Wire__Assignment *assignment)
{
    if (assignment->core_index >= assignment->core_count || assignment->core_count > MAX_RANKS)
        return cores_for_threads(&service->arena, service->options->threads);
    return divide_cores(cores_for_threads(&service->arena, (int)min_i64(assignment->threads, INT32_MAX)),
                        (int)assignment->core_index, (int)assignment->core_count);
}

static void prepare_slots(Service *service)
{
    const RankOptions *options = &service->assigned.options;
    int most = 0;
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++) {
        if (options->plans[kind])
            service->report_counts[kind] =
                reporting_nodes(&service->arena, options->plans[kind], options->rank).count;
        most = (int)max_i64(most, service->report_counts[kind]);
    }
    for (int k = 0; k < SLOT_COUNT; k++)
        service->slots[k].step = (Step){.reports = arena_new(&service->arena, MetricSum, most),
                                        .on_done = report_step,
                                        .context = service};
}

static void prepare(Service *service, const Wire__Assignment *assignment)
{
    Error error;
    RankAssignment *assigned = &service->assigned;
    Rank *rank = NULL;
    if (rank_assignment_open(assigned, assignment, (int)service->request.to, (int)service->request.ranks,
                             service->options->data_root, &error) &&
        open_transport(service, assignment, &error)) {
        assigned->options.cores = choose_cores(service, assignment);
        assigned->options.transport = &service->transport;
        assigned->options.host = worker_host_functions(&service->host);
        prepare_slots(service);
        rank = rank_open(&assigned->options, &error);
    }
    pthread_mutex_lock(&service->lock);
    service->rank = rank;
    /* Closing a half-opened rank aborts it, which must not hide why it could not open. */
    if (!rank && service->lost_rank == NONE)
        service->has_failed = false;
    pthread_mutex_unlock(&service->lock);
    if (rank)
        link_send_control(link_to_rank_0(service), CONTROL_READY, 0, NULL);
    else
        note_failure(service, &error, NONE);
}

static void answer_survey(Service *service, const Wire__Survey *survey)
{
    link_send_control(link_to_rank_0(service), CONTROL_SURVEY_REPLY, 0,
                      &survey_answer(&service->arena, survey)->base);
    service->has_answered_survey = true;
}

static void answer_offer(Service *service, const Wire__FolderOffer *offer)
{
    Wire__FolderReply reply = WIRE__FOLDER_REPLY__INIT;
    reply.accepts = worker_host_accepts(&service->host, offer, service->options->data_root);
    link_send_control(link_to_rank_0(service), CONTROL_FOLDER_REPLY, 0, &reply.base);
    service->has_answered_offer = true;
}

static void forward_signal(Service *service)
{
    int signal = service->options->stop_signal();
    if (signal && !service->has_forwarded_signal)
        link_forward_signal(link_to_rank_0(service), signal);
    service->has_forwarded_signal = signal != 0;
}

/* The links stay up until the goodbye, so that no other rank takes this one for lost and hides the cause. */
static void report_failure(Service *service)
{
    Error *error = &service->failure;
    add_note(service->options->notes, NOTE_WARNING, "the run has failed: %s", error->message);
    Wire__Failure failure = WIRE__FAILURE__INIT;
    failure.status = error->status;
    failure.message = error->message;
    failure.detail = error->detail;
    failure.has_lost_rank = service->lost_rank != NONE;
    failure.lost_rank = (uint32_t)service->lost_rank;
    link_send_control(link_to_rank_0(service), CONTROL_FAILURE, 0, &failure.base);
    if (service->rank)
        rank_abort(service->rank, error);
}

void service_run(Service *service)
{
    for (bool is_prepared = false, has_reported_failure = false, is_over = false; !is_over;) {
        wait_for_posts(&service->wake, SIGNAL_POLL_SECONDS);
        forward_signal(service);
        pthread_mutex_lock(&service->lock);
        const Wire__Survey *survey = service->survey;
        const Wire__FolderOffer *offer = service->offer;
        const Wire__Assignment *assignment = service->assignment;
        bool has_failed = service->has_failed && !service->has_goodbye;
        is_over = service->has_goodbye || service->has_lost_rank_0;
        pthread_mutex_unlock(&service->lock);
        if (survey && !service->has_answered_survey)
            answer_survey(service, survey);
        if (offer && !service->has_answered_offer)
            answer_offer(service, offer);
        if (has_failed && !has_reported_failure)
            report_failure(service);
        else if (assignment && !is_prepared && !has_failed && !is_over)
            prepare(service, assignment);
        has_reported_failure |= has_failed;
        is_prepared |= assignment != NULL;
    }
}

/* Rank 0 closes the stream once its goodbye is acknowledged. Closing first could cut that off. */
static void linger(Service *service)
{
    for (double until = now_seconds() + LINGER_SECONDS;
         link_status(link_to_rank_0(service)).is_connected && now_seconds() < until;)
        wait_for_posts(&service->wake, 0.001);
}

void service_close(Service *service)
{
    if (!service)
        return;
    pthread_mutex_lock(&service->lock);
    Rank *rank = service->rank;
    service->rank = NULL;
    service->has_failed = true;
    bool has_goodbye = service->has_goodbye;
    pthread_mutex_unlock(&service->lock);
    rank_close(rank);
    worker_host_close(&service->host);
    mpi_transport_end(service->options->mpi);
    if (has_goodbye)
        linger(service);
    peer_links_close(service->links);
    for (int k = 0; k < SLOT_COUNT; k++)
        free(service->slots[k].step.times);
    rank_assignment_close(&service->assigned);
    arena_free(&service->assignment_arena);
    arena_free(&service->arena);
    free(service);
}

PeerLinks *service_links(const Service *service)
{
    return service->links;
}

bool service_is_ending(Service *service)
{
    pthread_mutex_lock(&service->lock);
    bool is_over = service->has_goodbye || service->has_lost_rank_0;
    pthread_mutex_unlock(&service->lock);
    LinkStatus home = link_status(link_to_rank_0(service));
    return is_over || !home.is_connected || now_seconds() - home.heard_at > 3 * HEARTBEAT_SECONDS;
}
