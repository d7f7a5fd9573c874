/* A run under way: orders go out; reports, failures and signals come back. */
#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "rpc/coordinator_state.h"
#include "rpc/launch/process_group.h"
#include "rpc/launch/rank_table.h"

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
void coordinator_lose_rank(Coordinator *coordinator, int rank, const Error *reason)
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

void coordinator_on_loss(void *context, int peer, const Error *failure)
{
    Coordinator *coordinator = context;
    pthread_mutex_lock(&coordinator->lock);
    coordinator_lose_rank(coordinator, peer, failure);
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
        coordinator_lose_rank(coordinator, (int)message->lost_rank, &failure);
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
    int slot = (int)(control->sequence % MAX_STEPS_IN_FLIGHT);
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

static bool take_folder_reply(Coordinator *coordinator, const ControlMessage *control)
{
    Wire__FolderReply *reply = wire__folder_reply__unpack(NULL, control->size, control->bytes);
    if (!reply)
        return false;
    coordinator->remotes[control->peer].has_replied = true;
    coordinator->remotes[control->peer].accepts_folder = reply->accepts;
    wire__folder_reply__free_unpacked(reply, NULL);
    return true;
}

static bool take_survey_reply(Coordinator *coordinator, const ControlMessage *control)
{
    Wire__SurveyReply **reply = &coordinator->remotes[control->peer].survey;
    if (*reply)
        return false;
    *reply = wire__survey_reply__unpack(NULL, control->size, control->bytes);
    return *reply != NULL;
}

bool coordinator_on_control(void *context, const ControlMessage *control)
{
    typedef bool Handler(Coordinator *, const ControlMessage *);
    static Handler *const handlers[CONTROL_COUNT] = {
        [CONTROL_READY] = take_readiness,           [CONTROL_REPORT] = take_report,
        [CONTROL_FAILURE] = take_failure,           [CONTROL_SIGNAL] = take_signal,
        [CONTROL_FOLDER_REPLY] = take_folder_reply, [CONTROL_SURVEY_REPLY] = take_survey_reply,
    };
    Coordinator *coordinator = context;
    pthread_mutex_lock(&coordinator->lock);
    bool ok = handlers[control->kind] && handlers[control->kind](coordinator, control);
    pthread_mutex_unlock(&coordinator->lock);
    sem_post(&coordinator->wake);
    return ok;
}

bool coordinator_check(Coordinator *coordinator, Error *error)
{
    pthread_mutex_lock(&coordinator->lock);
    bool has_failed = coordinator->has_failed;
    if (has_failed)
        *error = coordinator->failure;
    pthread_mutex_unlock(&coordinator->lock);
    return !has_failed;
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
    message.has_snapshot = message.has_snapshot_start = order->plan == PLAN_SAVE;
    message.snapshot = order->snapshot;
    message.snapshot_start = order->snapshot_start;
    pthread_mutex_lock(&coordinator->lock);
    coordinator->ordered_at[coordinator->ordered++ % MAX_STEPS_IN_FLIGHT] = now_seconds();
    pthread_mutex_unlock(&coordinator->lock);
    for (int rank = 1; rank < coordinator->ranks; rank++)
        link_queue_control(peer_link(coordinator->links, rank), CONTROL_ORDER, order->sequence,
                           &message.base);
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
        if (task->place >= (uint32_t)coordinator->main->places.count || task->phase > PHASE_UPDATE ||
            task->queue >= DEVICE_QUEUE_COUNT)
            return false;
        labels[k] = (TaskLabel){task->name,       task->method,    task->node,        (PlaceId)task->place,
                                task->microbatch, task->phase,     task->is_exchange, task->flops,
                                task->bytes,      task->has_queue, task->queue};
        times[k] = (TaskTime){task->begin + offset, task->end + offset};
    }
    *step = (RemoteStep){step->reports, step->ended, (int)report->n_tasks, labels, times, step->written};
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
        remote->reported > sequence ? remote->reports[sequence % MAX_STEPS_IN_FLIGHT] : NULL;
    double offset = clock_offset(remote);
    pthread_mutex_unlock(&coordinator->lock);
    if (!report)
        return coordinator_check(coordinator, error);
    *step = (RemoteStep){(const MetricSum *)report->numbers, .ended = report->reported_at + offset,
                         .written = {report->digest, report->nonfinite}};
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
