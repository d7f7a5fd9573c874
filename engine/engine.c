/* List scheduling by dependency counters: a task is ready when all its predecessors have counted themselves
 * in. Each lane keeps its ready tasks in a pairing heap, ordered by turn. A task without a lane is run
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
    int length, count;
    IntVec roots;                     /* those that wait for nothing in their own iteration */
    atomic_int ended[ITERATION_RING]; /* by iteration */
} LoopState;

typedef struct {
    IntVec successors;                       /* outside its loop, which its last iteration releases */
    IntVec same_successors, next_successors; /* in its loop: in the same iteration, and in the next */
    LoopState *loop;                         /* or NULL */
    int same_edges;                          /* how many of those that it waits for are in its loop */
    int iteration;
    int64_t first_instance;
    int64_t turn; /* its place in its lane's order */
    /* By iteration, how many of its predecessors have ended. Set back as soon as all have. */
    atomic_int arrivals[ITERATION_RING];
    /* Links in the one heap or list of ready tasks that holds it: */
    int child, sibling;
} TaskState;

struct TaskGraph {
    const Task *tasks;
    TaskState *states;
    int64_t instances;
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
    _Atomic int64_t tasks_left;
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

int64_t instance_number(TaskLoopVec loops, Instance instance)
{
    int64_t number = instance.task;
    vec_each (const TaskLoop, loop, loops) {
        int iterations_before = instance.task >= loop->end ? loop->count - 1 : instance.iteration;
        if (instance.task >= loop->begin)
            number += (int64_t)iterations_before * (loop->end - loop->begin);
    }
    return number;
}

Instance instance_at(TaskLoopVec loops, int64_t number)
{
    vec_each (const TaskLoop, loop, loops) {
        int64_t length = loop->end - loop->begin, within = number - loop->begin;
        if (within < 0)
            break;
        if (within < loop->count * length)
            return (Instance){loop->begin + (int)(within % length), (int)(within / length)};
        number -= (loop->count - 1) * length;
    }
    return (Instance){(int)number, 0};
}

int loop_of_task(TaskLoopVec loops, int task)
{
    for (int k = 0; k < loops.count; k++)
        if (loops.items[k].begin <= task && task < loops.items[k].end)
            return k;
    return NONE;
}

TaskLoopVec visiting_twice(Arena *arena, TaskLoopVec loops)
{
    TaskLoopVec twice = {0};
    vec_each (const TaskLoop, loop, loops)
        vec_push(arena, &twice, (TaskLoop){loop->begin, loop->end, 2});
    return twice;
}

bool is_carried_edge(TaskLoopVec twice, Instance earlier, Instance later)
{
    return earlier.iteration < later.iteration && earlier.task != later.task &&
           loop_of_task(twice, earlier.task) == loop_of_task(twice, later.task);
}

static void add_edges(Arena *arena, TaskGraph *graph, int task)
{
    TaskState *state = &graph->states[task];
    vec_each (const int, id, graph->tasks[task].after) {
        TaskState *earlier = &graph->states[*id];
        bool is_in_loop = state->loop && earlier->loop == state->loop;
        vec_push(arena, is_in_loop ? &earlier->same_successors : &earlier->successors, task);
        state->same_edges += is_in_loop;
    }
    vec_each (const int, id, graph->tasks[task].carried)
        vec_push(arena, &graph->states[*id].next_successors, task);
    if (!graph->tasks[task].after.count)
        vec_push(arena, &graph->roots, task);
    if (state->loop && !state->same_edges)
        vec_push(arena, &state->loop->roots, task);
}

TaskGraph *task_graph_with_loops(Arena *arena, const Task *tasks, int count, TaskLoopVec loops)
{
    TaskGraph *graph = arena_new(arena, TaskGraph, 1);
    *graph = (TaskGraph){tasks, arena_new(arena, TaskState, count),
                         .instances = instance_number(loops, (Instance){count, 0})};
    vec_each (const TaskLoop, loop, loops) {
        LoopState *state = arena_new(arena, LoopState, 1);
        state->length = loop->end - loop->begin;
        state->count = loop->count;
        for (int task = loop->begin; task < loop->end; task++)
            graph->states[task].loop = state;
    }
    for (int task = 0; task < count; task++) {
        graph->states[task].first_instance = instance_number(loops, (Instance){task, 0});
        add_edges(arena, graph, task);
    }
    return graph;
}

TaskGraph *task_graph_make(Arena *arena, const Task *tasks, int count)
{
    return task_graph_with_loops(arena, tasks, count, (TaskLoopVec){0});
}

int task_iteration(const TaskGraph *graph, int task)
{
    return graph->states[task].iteration;
}

static int64_t current_instance(const TaskState *state)
{
    return state->first_instance + (state->loop ? (int64_t)state->iteration * state->loop->length : 0);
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
static void make_ready(Engine *engine, TaskGraph *graph, Instance instance, int *inline_tasks)
{
    int task = instance.task, yields_to = graph->tasks[task].yields_to;
    TaskState *state = &graph->states[task];
    state->iteration = instance.iteration;
    state->turn = 2 * current_instance(state) + (yields_to ? 2 * (int64_t)(yields_to - task) + 1 : 0);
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
    atomic_store(&engine->tasks_left, round->graph->instances + 1);
    vec_each (const int, root, round->graph->roots)
        make_ready(engine, round->graph, (Instance){*root, 0}, inline_tasks);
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

/* A later iteration also waits for the task's own iteration before, and a loop's root for end_in_loop. */
static int count_edges(const TaskGraph *graph, Instance instance)
{
    const Task *task = &graph->tasks[instance.task];
    int same_edges = graph->states[instance.task].same_edges;
    if (instance.iteration == 0)
        return task->after.count;
    return same_edges + task->carried.count + 1 + (!same_edges && instance.iteration >= ITERATION_RING - 1);
}

static void release(Engine *engine, TaskGraph *graph, IntVec tasks, int iteration, int *inline_tasks)
{
    vec_each (const int, task, tasks) {
        Instance instance = {*task, iteration};
        atomic_int *arrivals = &graph->states[*task].arrivals[iteration % ITERATION_RING];
        int edges = count_edges(graph, instance);
        if (edges == 1 || atomic_fetch_add(arrivals, 1) == edges - 1) {
            atomic_store_explicit(arrivals, 0, memory_order_relaxed);
            make_ready(engine, graph, instance, inline_tasks);
        }
    }
}

/* An iteration that is over lets the one after the next begin. So the ring of counters never wraps. */
static void end_in_loop(Engine *engine, TaskGraph *graph, Instance ended, int *inline_tasks)
{
    const TaskState *state = &graph->states[ended.task];
    LoopState *loop = state->loop;
    int next = ended.iteration + 1, admitted = ended.iteration + ITERATION_RING - 1;
    release(engine, graph, state->same_successors, ended.iteration, inline_tasks);
    if (next == loop->count)
        return;
    release(engine, graph, state->next_successors, next, inline_tasks);
    release(engine, graph, (IntVec){&ended.task, 1, 1}, next, inline_tasks);
    atomic_int *count = &loop->ended[ended.iteration % ITERATION_RING];
    if (admitted < loop->count && atomic_fetch_add(count, 1) == loop->length - 1) {
        atomic_store(count, 0);
        release(engine, graph, loop->roots, admitted, inline_tasks);
    }
}

static void end_task(Engine *engine, int task, int *inline_tasks)
{
    const Round *round = engine->current;
    TaskGraph *graph = round->graph;
    const TaskState *state = &graph->states[task];
    Instance ended = {task, state->iteration};
    if (round->times)
        round->times[current_instance(state)].end = now_seconds();
    if (state->loop)
        end_in_loop(engine, graph, ended, inline_tasks);
    if (!state->loop || ended.iteration == state->loop->count - 1)
        release(engine, graph, state->successors, 0, inline_tasks);
    count_down(engine, inline_tasks);
}

static void run_task(Engine *engine, int index, int *inline_tasks)
{
    const Round *round = engine->current;
    const Task *task = &round->graph->tasks[index];
    if (round->times)
        round->times[current_instance(&round->graph->states[index])].begin = now_seconds();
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
