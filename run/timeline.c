#include "run/timeline.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "base/map.h"

void timeline_add(Timeline *timeline, TaskLabel label, int64_t step, TaskTime time)
{
    label.name = arena_string(&timeline->arena, label.name);
    label.method = arena_string(&timeline->arena, label.method);
    label.node = arena_string(&timeline->arena, label.node);
    vec_push(&timeline->arena, &timeline->events, (Event){label, step, time.begin, time.end});
}

void timeline_free(Timeline *timeline)
{
    arena_free(&timeline->arena);
    *timeline = (Timeline){0};
}

/* A row of the trace. The devices' own come first, and then their queues'. */
typedef struct {
    int process, thread;
} Track;

static Track device_track(const Plan *plan, PlaceId place)
{
    return (Track){plan->places.items[place].rank, place};
}

static Track queue_track(const Plan *plan, PlaceId place, DeviceQueue queue)
{
    return (Track){plan->places.items[place].rank,
                   plan->places.count + place * DEVICE_QUEUE_COUNT + (int)queue};
}

static Json *push_event(Json *events, const char *name, const char *type, Track track)
{
    Json *event = json_push(events, json_new_object());
    json_put(event, "name", json_new_text(name));
    json_put(event, "ph", json_new_text(type));
    json_put(event, "pid", json_new_int(track.process));
    json_put(event, "tid", json_new_int(track.thread));
    return event;
}

static void push_name(Json *events, const char *kind, const char *title, Track track)
{
    Json *event = push_event(events, kind, "M", track);
    json_put(json_put(event, "args", json_new_object()), "name", json_new_text(title));
}

static void name_tracks(Json *events, const Plan *plan, PlaceId place)
{
    static const char *const queues[] = {[KERNEL_QUEUE] = "kernels",
                                         [UPLOAD_QUEUE] = "uploads",
                                         [DOWNLOAD_QUEUE] = "downloads",
                                         [COLLECTIVE_QUEUE] = "collectives"};
    Place device = plan->places.items[place];
    Label name = format_device(device);
    push_name(events, "process_name", label_printf("rank %d", device.rank).text, device_track(plan, place));
    push_name(events, "thread_name", name.text, device_track(plan, place));
    DeviceQueue end = device.kind == DEVICE_CUDA ? DEVICE_QUEUE_COUNT : COLLECTIVE_QUEUE;
    for (DeviceQueue queue = 0; device.kind != DEVICE_CPU && queue < end; queue++)
        push_name(events, "thread_name", label_printf("%s %s", name.text, queues[queue]).text,
                  queue_track(plan, place, queue));
}

static Json *push_task(Json *events, const Event *task, const char *type, double time, const Plan *plan)
{
    static const char *const phases[] = {[PHASE_PRELUDE] = "prelude",
                                         [PHASE_FORWARD] = "forward",
                                         [PHASE_BACKWARD] = "backward",
                                         [PHASE_UPDATE] = "update"};
    const TaskLabel *label = &task->label;
    Track track =
        label->is_queued ? queue_track(plan, label->place, label->queue) : device_track(plan, label->place);
    Json *event = push_event(events, label->name, type, track);
    json_put(event, "cat", json_new_text(label->is_exchange ? "exchange" : phases[label->phase]));
    json_put(event, "ts", json_new_number(1e6 * time));
    Json *details = json_put(event, "args", json_new_object());
    json_put(details, "step", json_new_int(task->step));
    if (*label->node)
        json_put(details, "node", json_new_text(label->node));
    if (*label->method)
        json_put(details, "method", json_new_text(label->method));
    if (label->microbatch != NONE)
        json_put(details, "microbatch", json_new_int(label->microbatch));
    return event;
}

/* Sends, recvs and an accelerator's feeds overlap each other and the device's own work, so they are
 * asynchronous events. */
static bool is_asynchronous(const TaskLabel *label)
{
    return label->is_exchange && strcmp(label->name, "copy") != 0;
}

bool timeline_write_trace(const Timeline *timeline, const Plan *plan, const char *path, Error *error)
{
    Json *trace = json_new_object(), *events = json_put(trace, "traceEvents", json_new_array());
    for (PlaceId place = 0; place < plan->places.count; place++)
        name_tracks(events, plan, place);
    double start = INFINITY;
    vec_each (const Event, task, timeline->events)
        start = fmin(start, task->begin);
    for (int k = 0; k < timeline->events.count; k++) {
        const Event *task = &timeline->events.items[k];
        if (is_asynchronous(&task->label)) {
            json_put(push_task(events, task, "b", task->begin - start, plan), "id", json_new_int(k));
            json_put(push_task(events, task, "e", task->end - start, plan), "id", json_new_int(k));
        } else {
            json_put(push_task(events, task, "X", task->begin - start, plan), "dur",
                     json_new_number(1e6 * (task->end - task->begin)));
        }
    }
    Text text = {0};
    json_write(&text, trace, 12);
    text_append(&text, "\n", 1);
    bool ok = file_write(path, text.bytes, text.size, error);
    text_free(&text);
    json_free(trace);
    return ok;
}

static int compare_by_place_and_time(const void *a, const void *b)
{
    const Event *left = a, *right = b;
    if (left->label.place != right->label.place)
        return left->label.place - right->label.place;
    return (left->begin > right->begin) - (left->begin < right->begin);
}

/* Summed over the devices. An accelerator copies while it computes, and such time counts once. */
static double busy_seconds(const Event *sorted, int count, bool with_exchange)
{
    double seconds = 0, counted_until = -INFINITY;
    for (const Event *task = sorted; task < sorted + count; task++) {
        if (task > sorted && task->label.place != task[-1].label.place)
            counted_until = -INFINITY;
        if (is_asynchronous(&task->label) || (task->label.is_exchange && !with_exchange))
            continue;
        seconds += fmax(0, task->end - fmax(task->begin, counted_until));
        counted_until = fmax(counted_until, task->end);
    }
    return seconds;
}

TimeShares timeline_shares(const Timeline *timeline)
{
    int count = timeline->events.count;
    if (!count)
        return (TimeShares){0};
    Arena arena = {0};
    IntVec devices = {0};
    double first = INFINITY, last = -INFINITY;
    vec_each (const Event, task, timeline->events) {
        first = fmin(first, task->begin);
        last = fmax(last, task->end);
        if (task->label.flops > 0)
            ints_add_once(&arena, &devices, task->label.place);
    }
    Event *sorted = arena_copy(&arena, timeline->events.items, (size_t)count * sizeof *sorted);
    qsort(sorted, (size_t)count, sizeof *sorted, compare_by_place_and_time);
    double compute = busy_seconds(sorted, count, false), busy = busy_seconds(sorted, count, true);
    double whole = fmax((last - first) * devices.count, busy);
    arena_free(&arena);
    return whole > 0 ? (TimeShares){compute / whole, (busy - compute) / whole, 1 - busy / whole}
                     : (TimeShares){0};
}

static int compare_rows(const void *a, const void *b)
{
    const ProfileRow *left = a, *right = b;
    return (left->seconds < right->seconds) - (left->seconds > right->seconds);
}

Profile timeline_profile(Timeline *timeline, Grouping grouping)
{
    Profile profile = {0};
    Map row_of = {0};
    vec_each (const Event, task, timeline->events) {
        const TaskLabel *label = &task->label;
        if (is_asynchronous(label))
            continue;
        const char *node = grouping == BY_NODE ? label->node : "";
        const char *key = arena_printf(&timeline->arena, "%s\n%s\n%s", label->name, label->method, node);
        int index = profile.count ? map_get(&row_of, key) : NONE;
        if (index == NONE) {
            index = profile.count;
            map_put(&timeline->arena, &row_of, key, index);
            vec_push(&timeline->arena, &profile,
                     (ProfileRow){label->name, .method = label->method, .node = node});
        }
        ProfileRow *row = &profile.items[index];
        row->calls += 1.0 / timeline->steps;
        row->seconds += (task->end - task->begin) / timeline->steps;
        row->flops += label->flops / timeline->steps;
        row->bytes += label->bytes / timeline->steps;
    }
    if (profile.count)
        qsort(profile.items, (size_t)profile.count, sizeof *profile.items, compare_rows);
    return profile;
}
