#include "engine/engine.h"

#include <criterion/criterion.h>
#include <pthread.h>
#include <semaphore.h>

#include "tests/support/scratch.h"

enum { LANES = 3 };

static Engine *engine;
static Error error;
static _Atomic int failures_announced;
static sem_t has_begun;

static void count_failure(void *context, const Error *failure)
{
    (void)context, (void)failure;
    failures_announced++;
}

static void start(void)
{
    sem_init(&has_begun, 0, 0);
    engine = engine_start(&(EngineOptions){LANES, .on_failure = count_failure}, &error);
    cr_assert(engine);
}

static void stop(void)
{
    engine_stop(engine);
}

TestSuite(engine, .init = start, .fini = stop, .timeout = 240);

#define AFTER(...) ((IntVec){(int[]){__VA_ARGS__}, COUNT_OF(((int[]){__VA_ARGS__})), 0})

static Round round_of(const Task *tasks, int count)
{
    return (Round){.graph = task_graph_make(test_arena(), tasks, count)};
}

static bool run_round(Round *round)
{
    engine_submit(engine, round);
    return engine_wait(engine, round, &error);
}

static TaskOutcome count_run(void *runs, void *round, Error *failure)
{
    (void)round, (void)failure;
    ++*(int *)runs;
    return TASK_DONE;
}

static TaskOutcome meet(void *barrier, void *round, Error *failure)
{
    (void)round, (void)failure;
    pthread_barrier_wait(barrier);
    return TASK_DONE;
}

static TaskOutcome go_wrong(void *message, void *round, Error *failure)
{
    (void)round;
    error_set(failure, STATUS_DEVICE, "%s", (const char *)message);
    return TASK_FAILED;
}

static TaskOutcome stay_pending(void *context, void *round, Error *failure)
{
    (void)context, (void)round, (void)failure;
    sem_post(&has_begun);
    return TASK_PENDING;
}

static TaskOutcome announce(void *context, void *round, Error *failure)
{
    stay_pending(context, round, failure);
    return TASK_DONE;
}

/* None of them can end until all have begun. */
Test(engine, independent_tasks_run_at_once)
{
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, LANES);
    int joined = 0;
    Task tasks[] = {{.lane = 0},
                    {0, meet, &barrier, AFTER(0)},
                    {1, meet, &barrier, AFTER(0)},
                    {2, meet, &barrier, AFTER(0)},
                    {1, count_run, &joined, AFTER(1, 2, 3)}};
    Round round = round_of(tasks, COUNT_OF(tasks));
    for (int k = 0; k < 20; k++)
        cr_assert(run_round(&round));
    cr_assert_eq(joined, 20);
}

typedef struct {
    int runs, meets_in;
} Meeting;

static TaskOutcome meet_once(void *context, void *barrier, Error *failure)
{
    Meeting *meeting = context;
    return meeting->runs++ == meeting->meets_in ? meet(barrier, NULL, failure) : TASK_DONE;
}

/* A barrier between them would be a pipeline's bubble. */
Test(engine, the_iterations_of_a_loop_overlap)
{
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, 2);
    Meeting ahead = {.meets_in = 4}, behind = {.meets_in = 3};
    int joined = 0;
    Task tasks[] = {
        {0, meet_once, &ahead}, {1, meet_once, &behind, AFTER(0)}, {2, count_run, &joined, AFTER(1)}};
    TaskLoopVec loops = {&(TaskLoop){0, 2, 9}, 1, 1};
    Round round = {task_graph_with_loops(test_arena(), tasks, COUNT_OF(tasks), loops), &barrier};
    cr_assert(run_round(&round));
    cr_assert(ahead.runs == 9 && behind.runs == 9 && joined == 1);
}

static TaskOutcome take_turn(void *turn, void *turns, Error *failure)
{
    (void)failure;
    *(int *)turn = (*(int *)turns)++;
    return TASK_DONE;
}

Test(engine, a_lane_runs_its_earliest_ready_task)
{
    int turns[5] = {0}, next = 1;
    Task tasks[] = {{.lane = 0},
                    {0, take_turn, &turns[1], AFTER(0)},
                    {0, take_turn, &turns[2], AFTER(1)},
                    {0, take_turn, &turns[3], AFTER(0)},
                    {0, take_turn, &turns[4], AFTER(2)}};
    Round round = round_of(tasks, COUNT_OF(tasks));
    round.context = &next;
    cr_assert(run_round(&round));
    for (int task = 1; task < COUNT_OF(turns); task++)
        cr_expect_eq(turns[task], task);
}

Test(engine, a_failure_cancels_what_follows_and_is_told_once)
{
    char first[] = "first";
    int before = 0, after = 0;
    Task tasks[] = {
        {0, count_run, .context = &before}, {1, go_wrong, first, AFTER(0)}, {2, count_run, &after, AFTER(1)}};
    Round round = round_of(tasks, COUNT_OF(tasks));
    cr_assert_not(run_round(&round));
    error_set(&error, STATUS_FILE, "second");
    engine_fail(engine, &error);
    cr_assert_not(run_round(&round));
    cr_expect_str_eq(error.message, "first");
    cr_expect(before == 1 && after == 0 && failures_announced == 1);

    Round tidying = round_of(tasks, 1);
    tidying.survives_failure = true;
    cr_expect_not(run_round(&tidying));
    cr_expect_eq(before, 2);
}

static TaskOutcome go_wrong_later(void *runs, void *message, Error *failure)
{
    return ++*(int *)runs == 5 ? go_wrong(message, NULL, failure) : TASK_DONE;
}

/* The task that is ahead may have begun one more iteration. */
Test(engine, a_failure_in_a_loop_ends_its_round_and_the_next)
{
    char message[] = "in the fifth";
    int ahead = 0, failing = 0, behind = 0, after = 0;
    Task tasks[] = {{0, count_run, .context = &ahead},
                    {1, go_wrong_later, &failing, AFTER(0), .carried = AFTER(2)},
                    {NONE, count_run, &behind, AFTER(1)},
                    {2, count_run, &after, AFTER(2)}};
    TaskLoopVec loops = {&(TaskLoop){0, 3, 100}, 1, 1};
    Round round = {task_graph_with_loops(test_arena(), tasks, COUNT_OF(tasks), loops), message};
    for (int k = 0; k < 2; k++) {
        cr_assert_not(run_round(&round));
        cr_expect_str_eq(error.message, message);
    }
    cr_expect(ahead == 5 || ahead == 6, "%d", ahead);
    cr_expect(failing == 5 && behind == 4 && after == 0 && failures_announced == 1);
}

Test(engine, a_pending_task_holds_its_successors_but_not_its_lane)
{
    int runs = 0;
    Task tasks[] = {{0, .run = stay_pending}, {0, count_run, &runs, AFTER(0)}, {0, .run = announce}};
    Round round = round_of(tasks, COUNT_OF(tasks));
    engine_submit(engine, &round);
    sem_wait(&has_begun);
    sem_wait(&has_begun);
    cr_expect_eq(runs, 0);
    engine_finish_task(engine, 0, NULL);
    cr_assert(engine_wait(engine, &round, &error));
    cr_expect_eq(runs, 1);
}

Test(engine, a_pending_task_may_fail)
{
    int runs = 0;
    Task tasks[] = {{NONE, .run = stay_pending}, {0, count_run, &runs, AFTER(0)}};
    Round round = round_of(tasks, COUNT_OF(tasks));
    engine_submit(engine, &round);
    sem_wait(&has_begun);
    Error lost;
    error_set(&lost, STATUS_DEVICE, "the peer is lost");
    engine_finish_task(engine, 0, &lost);
    cr_assert_not(engine_wait(engine, &round, &error));
    cr_expect_str_eq(error.message, lost.message);
    cr_expect_eq(runs, 0);
}

static TaskOutcome finish_at_once(void *index, void *runs, Error *failure)
{
    count_run(runs, NULL, failure);
    engine_finish_task(engine, *(int *)index, NULL);
    return TASK_PENDING;
}

/* As recvs do whose messages have already come. */
Test(engine, a_long_chain_may_finish_inside_its_own_calls)
{
    enum { LENGTH = 100000 };
    Task *tasks = arena_new(test_arena(), Task, LENGTH);
    int *indices = arena_new(test_arena(), int, LENGTH), runs = 0;
    for (int k = 0; k < LENGTH; k++) {
        indices[k] = k;
        tasks[k] = (Task){NONE, finish_at_once, &indices[k], {k ? &indices[k - 1] : NULL, k > 0, 0}};
    }
    Round round = round_of(tasks, LENGTH);
    round.context = &runs;
    cr_assert(run_round(&round));
    cr_assert_eq(runs, LENGTH);
}

static TaskOutcome take_ticket(void *ticket, void *next, Error *failure)
{
    (void)failure;
    *(int *)ticket = (*(int *)next)++;
    return TASK_DONE;
}

Test(engine, a_task_that_yields_runs_right_after_the_other)
{
    int tickets[4], next = 0;
    Task tasks[] = {{0, take_ticket, &tickets[0], .yields_to = 0},
                    {0, take_ticket, &tickets[1], AFTER(0), .yields_to = 2},
                    {0, take_ticket, &tickets[2], .after = AFTER(0)},
                    {0, take_ticket, &tickets[3], .after = AFTER(2)}};
    Round round = round_of(tasks, COUNT_OF(tasks));
    round.context = &next;
    cr_assert(run_round(&round));
    cr_expect_arr_eq(tickets, ((int[]){0, 2, 1, 3}), sizeof tickets);
}
