/* List scheduling by dependency counters: a task is ready when its count of unfinished predecessors reaches
 * zero. Each lane keeps its ready tasks in a pairing heap, ordered by turn. A task without a lane is run
 * inline, by the thread that made it ready. */
#include "engine/engine.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/pool.h"

/* Waking a thread takes tens of microseconds, so a lane looks for work this long before it sleeps. */
static const double SPIN_SECONDS = 2e-3;

typedef struct {
    IntVec successors;
    int turn;               /* its place in its lane's order */
    atomic_int waiting_for; /* set back as soon as it reaches 0, ready for the next round */
    /* Links in the one heap or list of ready tasks that holds it: */
    int child, sibling;
} TaskState;

struct TaskGraph {
    const Task *tasks;
    TaskState *states;
    int count;
    IntVec roots;
};

typedef struct {
    Engine *engine;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    atomic_int earliest; /* the root of a pairing heap of ready tasks, or NONE; changed under the lock */
    bool is_stopping;
    char padding[64]; /* against false sharing with the next lane */
} Lane;

struct Engine {
    EngineOptions options;
    Lane *lanes;
    int started_lanes;

    pthread_mutex_t lock;
    pthread_cond_t round_is_over;
    Round *current, *last;
    int waiters;
    const Round *awaited; /* by the latest waiter: the others need not wake a lone one */
    Error error;
    atomic_bool has_failed;
    atomic_int tasks_left;
    atomic_int finishers; /* threads inside engine_finish_task, which engine_stop must outwait */
};

/* The task that this thread is running. One that finishes itself before it returns is ended afterwards:
 * ending it at once would run its successors inside it, and a long chain would overflow the stack. */
typedef struct {
    const Engine *engine;
    int task;
    bool has_finished;
} RunningTask;
static _Thread_local RunningTask *running;

TaskGraph *task_graph_make(Arena *arena, const Task *tasks, int count)
{
    TaskGraph *graph = arena_new(arena, TaskGraph, 1);
    *graph = (TaskGraph){tasks, arena_new(arena, TaskState, count), .count = count};
    for (int task = 0; task < count; task++) {
        atomic_init(&graph->states[task].waiting_for, tasks[task].after.count);
        graph->states[task].turn = tasks[task].yields_to ? 2 * tasks[task].yields_to + 1 : 2 * task;
        if (!tasks[task].after.count)
            vec_push(arena, &graph->roots, task);
        vec_each (const int, earlier, tasks[task].after)
            vec_push(arena, &graph->states[*earlier].successors, task);
    }
    return graph;
}

static int heap_meld(TaskState *states, int a, int b)
{
    if (a == NONE || b == NONE)
        return a == NONE ? b : a;
    bool is_first = states[a].turn != states[b].turn ? states[a].turn < states[b].turn : a < b;
    int parent = is_first ? a : b, child = is_first ? b : a;
    states[child].sibling = states[parent].child;
    states[parent].child = child;
    return parent;
}

/* The two-pass merge: the children in pairs from the left, then the pairs from the right. Returns the new
 * root. */
static int heap_pop(TaskState *states, int root)
{
    int pairs = NONE, heap = NONE;
    for (int first = states[root].child, rest; first != NONE; first = rest) {
        int second = states[first].sibling;
        rest = second == NONE ? NONE : states[second].sibling;
        int pair = heap_meld(states, first, second);
        states[pair].sibling = pairs;
        pairs = pair;
    }
    for (int next; pairs != NONE; pairs = next) {
        next = states[pairs].sibling;
        heap = heap_meld(states, heap, pairs);
    }
    return heap;
}

/* A task without a lane joins `*own`, the calling thread's list. */
static void make_ready(Engine *engine, TaskGraph *graph, int task, int *inline_tasks)
{
    TaskState *state = &graph->states[task];
    state->child = state->sibling = NONE;
    if (graph->tasks[task].lane == NONE) {
        state->sibling = *inline_tasks;
        *inline_tasks = task;
        return;
    }
    Lane *lane = &engine->lanes[graph->tasks[task].lane];
    pthread_mutex_lock(&lane->lock);
    int earliest = atomic_load_explicit(&lane->earliest, memory_order_relaxed);
    atomic_store_explicit(&lane->earliest, heap_meld(graph->states, earliest, task), memory_order_relaxed);
    pthread_mutex_unlock(&lane->lock);
    if (earliest == NONE)
        pthread_cond_signal(&lane->has_work);
}

/* Counts as one more task, so that the round cannot end while its roots are being released. */
static void begin_round(Engine *engine, const Round *round, int *inline_tasks)
{
    atomic_store(&engine->tasks_left, round->graph->count + 1);
    vec_each (const int, root, round->graph->roots)
        make_ready(engine, round->graph, *root, inline_tasks);
}

/* Takes one off the round's tasks. Whoever takes the last ends the round and begins the next, whose extra
 * count the loop then takes off too. */
static void count_down(Engine *engine, int *inline_tasks)
{
    while (atomic_fetch_sub(&engine->tasks_left, 1) == 1) {
        pthread_mutex_lock(&engine->lock);
        Round *over = engine->current, *next = over->next;
        engine->current = next;
        over->has_failed = atomic_load(&engine->has_failed);
        over->is_over = true;
        if (engine->waiters > 1 || engine->awaited == over || !engine->awaited)
            pthread_cond_broadcast(&engine->round_is_over);
        pthread_mutex_unlock(&engine->lock);
        if (!next)
            return;
        begin_round(engine, next, inline_tasks);
    }
}

static void end_task(Engine *engine, int task, int *inline_tasks)
{
    const Round *round = engine->current;
    TaskGraph *graph = round->graph;
    if (round->times)
        round->times[task].end = now_seconds();
    vec_each (const int, successor, graph->states[task].successors) {
        atomic_int *waiting_for = &graph->states[*successor].waiting_for;
        int edges = graph->tasks[*successor].after.count;
        if (edges == 1 || atomic_fetch_sub(waiting_for, 1) == 1) {
            atomic_store_explicit(waiting_for, edges, memory_order_relaxed);
            make_ready(engine, graph, *successor, inline_tasks);
        }
    }
    count_down(engine, inline_tasks);
}

static void run_task(Engine *engine, int index, int *inline_tasks)
{
    const Round *round = engine->current;
    const Task *task = &round->graph->tasks[index];
    if (round->times)
        round->times[index].begin = now_seconds();
    if (task->run && (round->survives_failure || !atomic_load(&engine->has_failed))) {
        Error error;
        RunningTask this_task = {engine, index, false}, *outer = running;
        running = &this_task;
        TaskOutcome outcome = task->run(task->context, round->context, &error);
        running = outer;
        if (outcome == TASK_PENDING && !this_task.has_finished)
            return;
        if (outcome == TASK_FAILED)
            engine_fail(engine, &error);
    }
    end_task(engine, index, inline_tasks);
}

static void run_inline_tasks(Engine *engine, int inline_tasks)
{
    while (inline_tasks != NONE) {
        int task = inline_tasks;
        inline_tasks = engine->current->graph->states[task].sibling;
        run_task(engine, task, &inline_tasks);
    }
}

static int earliest_ready(Lane *lane)
{
    return atomic_load_explicit(&lane->earliest, memory_order_relaxed);
}

/* Spins, then sleeps. NONE once the engine stops. */
static int next_task(Lane *lane)
{
    if (lane->engine->options.may_spin && earliest_ready(lane) == NONE) {
        double give_up = now_seconds() + SPIN_SECONDS;
        while (earliest_ready(lane) == NONE && now_seconds() < give_up)
            sched_yield();
    }
    pthread_mutex_lock(&lane->lock);
    while (earliest_ready(lane) == NONE && !lane->is_stopping)
        pthread_cond_wait(&lane->has_work, &lane->lock);
    int task = earliest_ready(lane);
    if (task != NONE) {
        int rest = heap_pop(lane->engine->current->graph->states, task);
        atomic_store_explicit(&lane->earliest, rest, memory_order_relaxed);
    }
    pthread_mutex_unlock(&lane->lock);
    return task;
}

static void *lane_thread(void *context)
{
    Lane *lane = context;
    for (int task; (task = next_task(lane)) != NONE;) {
        int inline_tasks = NONE;
        run_task(lane->engine, task, &inline_tasks);
        run_inline_tasks(lane->engine, inline_tasks);
    }
    return NULL;
}

Engine *engine_start(const EngineOptions *options, Error *error)
{
    Engine *engine = allocate(1, sizeof *engine);
    engine->options = *options;
    engine->lanes = allocate((size_t)options->lanes, sizeof *engine->lanes);
    pthread_mutex_init(&engine->lock, NULL);
    pthread_cond_init(&engine->round_is_over, NULL);
    for (; engine->started_lanes < options->lanes; engine->started_lanes++) {
        Lane *lane = &engine->lanes[engine->started_lanes];
        lane->engine = engine;
        pthread_mutex_init(&lane->lock, NULL);
        pthread_cond_init(&lane->has_work, NULL);
        atomic_init(&lane->earliest, NONE);
        if (!thread_start(&lane->thread, options->names ? options->names[engine->started_lanes] : "lane",
                          lane_thread, lane, error)) {
            engine_stop(engine);
            return NULL;
        }
    }
    return engine;
}

void engine_stop(Engine *engine)
{
    if (!engine)
        return;
    pthread_mutex_lock(&engine->lock);
    engine->awaited = NULL;
    while (engine->current)
        pthread_cond_wait(&engine->round_is_over, &engine->lock);
    pthread_mutex_unlock(&engine->lock);
    while (atomic_load(&engine->finishers))
        sched_yield();
    for (Lane *lane = engine->lanes; lane < engine->lanes + engine->started_lanes; lane++) {
        pthread_mutex_lock(&lane->lock);
        lane->is_stopping = true;
        pthread_cond_signal(&lane->has_work);
        pthread_mutex_unlock(&lane->lock);
        pthread_join(lane->thread, NULL);
    }
    free(engine->lanes);
    free(engine);
}

void engine_submit(Engine *engine, Round *round)
{
    round->next = NULL;
    round->is_over = false;
    pthread_mutex_lock(&engine->lock);
    bool is_idle = !engine->current;
    if (is_idle)
        engine->current = round;
    else
        engine->last->next = round;
    engine->last = round;
    pthread_mutex_unlock(&engine->lock);
    if (is_idle) {
        int inline_tasks = NONE;
        begin_round(engine, round, &inline_tasks);
        count_down(engine, &inline_tasks);
        run_inline_tasks(engine, inline_tasks);
    }
}

bool engine_wait(Engine *engine, Round *round, Error *error)
{
    pthread_mutex_lock(&engine->lock);
    engine->waiters++;
    while (!round->is_over) {
        engine->awaited = round;
        pthread_cond_wait(&engine->round_is_over, &engine->lock);
    }
    engine->waiters--;
    if (engine->waiters)
        engine->awaited = NULL;
    if (round->has_failed)
        *error = engine->error;
    pthread_mutex_unlock(&engine->lock);
    return !round->has_failed;
}

bool engine_is_idle(Engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    bool is_idle = !engine->current;
    pthread_mutex_unlock(&engine->lock);
    return is_idle;
}

void engine_finish_task(Engine *engine, int task, const Error *failure)
{
    atomic_fetch_add(&engine->finishers, 1);
    if (failure)
        engine_fail(engine, failure);
    if (running && running->engine == engine && running->task == task) {
        running->has_finished = true;
    } else {
        int inline_tasks = NONE;
        end_task(engine, task, &inline_tasks);
        run_inline_tasks(engine, inline_tasks);
    }
    atomic_fetch_sub(&engine->finishers, 1);
}

void engine_fail(Engine *engine, const Error *failure)
{
    pthread_mutex_lock(&engine->lock);
    bool is_first = !atomic_load(&engine->has_failed);
    if (is_first)
        engine->error = *failure;
    atomic_store(&engine->has_failed, true);
    pthread_mutex_unlock(&engine->lock);
    if (is_first && engine->options.on_failure)
        engine->options.on_failure(engine->options.context, failure);
}
