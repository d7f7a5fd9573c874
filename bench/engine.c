/* What the engine itself costs for each task: graphs of tasks that do nothing, replayed on one lane. */
#include <stdio.h>

#include "base/clock.h"
#include "engine/engine.h"

enum { TASKS = 2000, ROUNDS = 100, TRIALS = 7 };

/* Task k waits for the `edges` tasks before k - `gap`. */
typedef struct {
    const char *name;
    int edges, gap;
} Layout;

static const Layout layouts[] = {
    {"a chain", 1, 0},
    {"3 edges each, 16 ready at once", 3, 15},
    {"all ready at once", 0, 0},
};

static TaskOutcome do_nothing(void *task, void *round, Error *error)
{
    (void)task, (void)round, (void)error;
    return TASK_DONE;
}

static TaskGraph *graph_of(Arena *arena, Layout layout)
{
    Task *tasks = arena_new(arena, Task, TASKS);
    for (int task = 0; task < TASKS; task++) {
        tasks[task].run = do_nothing;
        for (int earlier = (int)max_i64(task - layout.gap - layout.edges, 0); earlier < task - layout.gap;
             earlier++)
            vec_push(arena, &tasks[task].after, earlier);
    }
    return task_graph_make(arena, tasks, TASKS);
}

/* The best trial, since other work on the machine only ever adds time. */
static bool time_tasks(Engine *engine, TaskGraph *graph, double *seconds, Error *error)
{
    for (int trial = 0; trial < TRIALS; trial++) {
        Round rounds[ROUNDS];
        double began = now_seconds();
        for (int k = 0; k < ROUNDS; k++) {
            rounds[k] = (Round){.graph = graph};
            engine_submit(engine, &rounds[k]);
        }
        if (!engine_wait(engine, &rounds[ROUNDS - 1], error))
            return false;
        double each = (now_seconds() - began) / (ROUNDS * TASKS);
        *seconds = trial == 0 || each < *seconds ? each : *seconds;
    }
    return true;
}

int main(void)
{
    Arena arena = {0};
    Error error;
    Engine *engine = engine_start(&(EngineOptions){.lanes = 1}, &error);
    bool ok = engine != NULL;
    for (int k = 0; ok && k < COUNT_OF(layouts); k++) {
        double seconds = 0;
        ok = time_tasks(engine, graph_of(&arena, layouts[k]), &seconds, &error);
        if (ok)
            printf("%-32s %5.0f ns a task\n", layouts[k].name, seconds * 1e9);
    }
    if (!ok)
        fprintf(stderr, "error: %s\n", error.message);
    engine_stop(engine);
    arena_free(&arena);
    return !ok;
}
