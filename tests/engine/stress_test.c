/* Random programs, ordered by what they read and write, against the same programs run in order. */
#include <criterion/criterion.h>
#include <string.h>

#include "base/pool.h"
#include "base/random.h"
#include "engine/engine.h"
#include "graph/schedule/ancestry.h"
#include "graph/schedule/hazards.h"

enum { STORAGES = 3, CELLS = 48, ROUNDS = 3 };

typedef struct {
    uint64_t cells[STORAGES][CELLS];
} Cells;

typedef struct {
    int index;
    Extent reads[2], write;
    Engine *engine;
    Pool *pool; /* if not NULL it does the work, as links do for a transfer */
    Job job;
    Cells *cells;
} Instruction;

/* Any two orders that matter give different cells. */
static void execute(const Instruction *instruction, Cells *memory)
{
    uint64_t hash = (uint64_t)instruction->index;
    for (const Extent *read = instruction->reads; read < instruction->reads + 2; read++)
        for (int64_t at = read->begin; at < read->end; at++)
            hash = random_split(hash, memory->cells[read->storage][at]);
    for (int64_t at = instruction->write.begin; at < instruction->write.end; at++)
        memory->cells[instruction->write.storage][at] = random_split(hash, (uint64_t)at);
}

static void execute_and_finish(void *context)
{
    const Instruction *instruction = context;
    execute(instruction, instruction->cells);
    engine_finish_task(instruction->engine, instruction->index, NULL);
}

static TaskOutcome run_instruction(void *context, void *cells, Error *error)
{
    (void)error;
    Instruction *instruction = context;
    if (!instruction->pool) {
        execute(instruction, cells);
        return TASK_DONE;
    }
    instruction->cells = cells;
    instruction->job = (Job){execute_and_finish, .context = instruction};
    pool_submit(instruction->pool, &instruction->job);
    return TASK_PENDING;
}

static Extent draw_extent(RandomKey key)
{
    int64_t begin = (int64_t)random_below(key, 0, CELLS);
    return (Extent){(int)random_below(key, 1, STORAGES), begin,
                    min_i64(begin + (int64_t)random_below(key, 2, 7), CELLS)};
}

static void order_tasks(Arena *arena, Task *tasks, int count, TaskLoopVec loops)
{
    TaskLoopVec twice = visiting_twice(arena, loops);
    count = (int)instance_number(twice, (Instance){count, 0});
    Hazards hazards = hazards_make(arena, STORAGES);
    Ancestry ancestry = ancestry_make(arena, count);
    for (int k = 0; k < count; k++) {
        Instance own = instance_at(twice, k);
        const Instruction *instruction = tasks[own.task].context;
        IntVec after = {0};
        hazards_read(&hazards, instruction->reads[0], k, &after);
        hazards_read(&hazards, instruction->reads[1], k, &after);
        hazards_write(&hazards, instruction->write, k, &after);
        ints_sort_unique(&after);
        ancestry_add(&ancestry, &after);
        vec_each (const int, id, after) {
            Instance earlier = instance_at(twice, *id);
            if (!own.iteration)
                ints_add_once(arena, &tasks[own.task].after, earlier.task);
            else if (is_carried_edge(twice, earlier, own))
                vec_push(arena, &tasks[own.task].carried, earlier.task);
        }
    }
}

static bool agrees_with_program_order(int seed, int count, Pool *pool)
{
    Arena arena = {0};
    Error error;
    int lanes = 1 + seed % 4;
    Engine *engine = engine_start(&(EngineOptions){lanes, .may_spin = seed % 16 == 1}, &error);
    cr_assert(engine);
    Instruction *program = arena_new(&arena, Instruction, count);
    Task *tasks = arena_new(&arena, Task, count);
    for (int k = 0; k < count; k++) {
        RandomKey key = random_split(random_key((uint64_t)seed, "tasks"), (uint64_t)k);
        program[k] = (Instruction){k,
                                   {draw_extent(random_split(key, 0)), draw_extent(random_split(key, 1))},
                                   draw_extent(random_split(key, 2)),
                                   engine,
                                   .pool = random_below(key, 0, 8) ? NULL : pool};
        int lane = (int)random_below(key, 1, (uint64_t)lanes + 1) - 1; /* or NONE */
        tasks[k] = (Task){lane, run_instruction, .context = &program[k]};
    }
    TaskLoop loop = {count / 3, seed % 2 ? count - count / 4 : count / 3, 2 + seed % 7};
    TaskLoopVec loops = {&loop, 1, 1};
    order_tasks(&arena, tasks, count, loops);

    Cells threaded = {0}, in_order = {0};
    TaskGraph *graph = task_graph_with_loops(&arena, tasks, count, loops);
    Round rounds[ROUNDS];
    for (int k = 0; k < ROUNDS; k++) {
        rounds[k] = (Round){graph, .context = &threaded};
        engine_submit(engine, &rounds[k]);
    }
    cr_assert(engine_wait(engine, &rounds[ROUNDS - 1], &error));
    int64_t instances = instance_number(loops, (Instance){count, 0});
    for (int k = 0; k < ROUNDS * instances; k++)
        execute(&program[instance_at(loops, k % instances).task], &in_order);
    engine_stop(engine);
    arena_free(&arena);
    return memcmp(&threaded, &in_order, sizeof threaded) == 0;
}

TestSuite(stress, .timeout = 240);

Test(stress, threads_agree_with_program_order)
{
    Error error;
    Pool *pool = pool_start("links", 2, &error);
    cr_assert(pool);
    for (int seed = 0; seed < 200; seed++)
        cr_expect(agrees_with_program_order(seed, 1 + 2 * seed, pool), "seed %d", seed);
    /* Longer than the window within which redundant edges are dropped. */
    cr_expect(agrees_with_program_order(3, 10000, pool));
    pool_stop(pool);
}
