/* Leak tests: after a long life, a process must hold no more than it did once it had warmed up. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cli/ranks_workers.h"

enum { STEPS = 100000, WARM_STEPS = 10000, RUNS = 200, WARM_RUNS = 40 };
/* For the allocator's fragmentation. It comes to 12 bytes a step, or 7 KiB a run. */
enum { SLACK_KIB = 1024 };

TestSuite(soak, .init = prepare_ranks, .timeout = 3600);

typedef struct {
    int64_t memory_kib, threads, descriptors, mappings;
} ResourceUsage;

static int64_t count_entries(pid_t process, const char *folder)
{
    glob_t found;
    cr_assert(!glob(label_printf("/proc/%d/%s/*", (int)process, folder).text, GLOB_NOSORT, NULL, &found));
    int64_t count = (int64_t)found.gl_pathc;
    globfree(&found);
    return count;
}

/* The memory is what the process has written to, and not the libraries' code that it has come to read. */
static ResourceUsage read_usage(pid_t process)
{
    ResourceUsage usage = {0, count_entries(process, "task"), count_entries(process, "fd"), 0};
    FILE *file = fopen(label_printf("/proc/%d/smaps", (int)process).text, "re");
    cr_assert_not_null(file);
    for (char line[512]; fgets(line, sizeof line, file);) {
        usage.mappings += strncmp(line, "Size:", 5) == 0;
        if (!strncmp(line, "Anonymous:", 10) || !strncmp(line, "Swap:", 5))
            usage.memory_kib += strtol(strchr(line, ':') + 1, NULL, 10);
    }
    fclose(file);
    return usage;
}

/* The least over a second, which leaves out what a checkpoint or a run that is ending holds for a moment. */
static ResourceUsage steady_usage(pid_t process)
{
    ResourceUsage least = read_usage(process);
    for (int k = 0; k < 20; k++) {
        sleep_seconds(0.05);
        ResourceUsage now = read_usage(process);
        least = (ResourceUsage){
            min_i64(least.memory_kib, now.memory_kib), min_i64(least.threads, now.threads),
            min_i64(least.descriptors, now.descriptors), min_i64(least.mappings, now.mappings)};
    }
    return least;
}

static void expect_flat(const char *who, ResourceUsage warm, ResourceUsage last)
{
    printf("%s: memory %d to %d KiB, threads %d to %d, descriptors %d to %d, mappings %d to %d\n", who,
           (int)warm.memory_kib, (int)last.memory_kib, (int)warm.threads, (int)last.threads,
           (int)warm.descriptors, (int)last.descriptors, (int)warm.mappings, (int)last.mappings);
    cr_assert_gt(warm.memory_kib, 0);
    cr_expect_leq(last.memory_kib, warm.memory_kib + SLACK_KIB, "%s holds more memory", who);
    cr_expect_leq(last.threads, warm.threads, "%s has more threads", who);
    cr_expect_leq(last.descriptors, warm.descriptors, "%s has more descriptors", who);
    cr_expect_leq(last.mappings, warm.mappings + warm.mappings / 10, "%s has more mappings", who);
}

static void await_step(Program *run, int step)
{
    program_await_file(run, "run/metrics.jsonl", label_printf("\"step\": %d,", step).text);
}

Test(soak, a_hundred_thousand_steps_on_two_ranks)
{
    Program *run = program_start((Conditions){0}, ENDLESS "--out run --ranks 2 --log-every 500 "
                                                          "--set train.eval_every=500 "
                                                          "--set train.checkpoint_every=1000");
    await_step(run, WARM_STEPS);
    pid_t ranks[2] = {program_id(run)};
    cr_assert_eq(count_children(run, &ranks[1]), 1);
    const ResourceUsage warm[] = {steady_usage(ranks[0]), steady_usage(ranks[1])};
    for (int step = WARM_STEPS; step <= STEPS; step += WARM_STEPS)
        await_step(run, step);
    expect_flat("rank 0", warm[0], steady_usage(ranks[0]));
    expect_flat("rank 1", warm[1], steady_usage(ranks[1]));
    program_signal(run, SIGINT);
    assert_status(program_wait(run), 130);
}

/* Every kind of run, and every way for one to end. */
static void use_worker(int run, const char *peers)
{
    static const char *const commands[] = {
        TRAIN "--out trained --force",
        "eval model.yaml --threads 1 --weights trained",
        "predict model.yaml --threads 1 --weights trained",
        "bench model.yaml --threads 1 --steps 5",
        TRAIN "--out staged --force --strategy pipeline --set train.microbatches=2",
    };
    enum { DIVERGED = COUNT_OF(commands), KILLED, INTERRUPTED, KIND_COUNT };
    int kind = run % KIND_COUNT;
    if (kind < DIVERGED) {
        dfrun_ok("%s %s", commands[kind], peers);
    } else if (kind == DIVERGED) {
        dfrun_fails(5, "step", TRAIN "--out diverged --force --set train.optimizer.lr=1e30 %s", peers);
    } else {
        Program *endless = start_endless(peers);
        program_signal(endless, kind == KILLED ? SIGKILL : SIGINT);
        assert_status(program_wait(endless), kind == KILLED ? -SIGKILL : 130);
        cr_assert(shell("rm -r run"));
    }
}

Test(soak, two_hundred_runs_through_one_worker)
{
    Worker worker = start_worker();
    const char *peers = arena_printf(test_arena(), "--peers %s", worker.address);
    ResourceUsage warm = {0};
    for (int run = 0; run < RUNS; run++) {
        if (run == WARM_RUNS)
            warm = steady_usage(program_id(worker.program));
        use_worker(run, peers);
    }
    expect_flat("the worker", warm, steady_usage(program_id(worker.program)));
    assert_matches_one_device("trained", "");
    assert_matches_one_device("staged", "--set train.microbatches=2");
    program_signal(worker.program, SIGTERM);
    assert_status(program_wait(worker.program), 143);
}
