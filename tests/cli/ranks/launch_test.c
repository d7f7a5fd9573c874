/* Ranks that something else has started: here the test, with flags or with a launcher's variables. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "tests/cli/plugin_paths.h"
#include "tests/cli/ranks_workers.h"

#define SPREAD "--strategy data "

TestSuite(launch, .init = prepare_ranks, .timeout = 600);

typedef struct {
    Program *ranks[3];
} Three;

static Program *start_rank(int rank, int ranks, int port, const char *line)
{
    return program_start((Conditions){0}, "%s --rank %d --ranks %d --coordinator %d", line, rank, ranks,
                         port);
}

static Three start_three(const char *line)
{
    Three job;
    for (int rank = 2, port = reserve_port(); rank >= 0; rank--)
        job.ranks[rank] = start_rank(rank, 3, port, line);
    return job;
}

static void assert_silent_end(Program *rank, int status)
{
    Ran ran = assert_status(program_wait(rank), status);
    cr_assert(!*ran.out && !*ran.err, "%s said: %s%s", ran.command, ran.out, ran.err);
}

/* Returns what rank 0 has said. */
static Ran assert_all_end(Three job, int status)
{
    Ran ran = assert_status(program_wait(job.ranks[0]), status);
    assert_silent_end(job.ranks[1], status);
    assert_silent_end(job.ranks[2], status);
    return ran;
}

static Three start_endless_three(const char *flags)
{
    Three job = start_three(arena_printf(test_arena(), ENDLESS SPREAD "--out run %s", flags));
    program_await_file(job.ranks[0], "run/metrics.jsonl", "\"step\": 10,");
    return job;
}

Test(launch, every_command_gives_what_local_ranks_give_and_rank_0_alone_speaks)
{
    static const char *const lines[] = {"eval model.yaml --weights local --json",
                                        "predict model.yaml --weights local",
                                        "train model.yaml --dump-graph"};
    dfrun_ok(TRAIN SPREAD "--ranks 3 --out local");
    assert_contains(assert_all_end(start_three(TRAIN SPREAD "--out launched"), 0).err, "2/cpu:0");
    assert_same_run("local", "launched", 0);
    assert_matches_one_device("launched", "");
    assert_all_end(start_three(TRAIN SPREAD "--out unsealed --no-seal"), 0);
    assert_same_run("local", "unsealed", 0);
    for (int k = 0; k < COUNT_OF(lines); k++) {
        const char *line = arena_printf(test_arena(), "%s " SPREAD "--threads 1", lines[k]);
        cr_assert_str_eq(assert_all_end(start_three(line), 0).out, dfrun_ok("%s --ranks 3", line).out);
    }
    assert_contains(assert_all_end(start_three("bench model.yaml --steps 3 --json"), 0).out, "step_ms");
    assert_all_end(start_three("check model.yaml"), 0);
}

Test(launch, all_ranks_end_with_rank_0s_status_whenever_it_fails)
{
    assert_contains(assert_all_end(start_three("train absent.yaml"), 2).err, "absent.yaml");
    assert_all_end(start_three("eval model.yaml --weights absent"), 3);
    assert_all_end(start_three(TRAIN SPREAD "--expect loss<0"), 1);
    assert_all_end(start_three(TRAIN SPREAD "--set train.optimizer.lr=1e30"), 5);
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    assert_contains(assert_all_end(start_three(TRAIN SPREAD "--devices 0/cpu,1/cpu,2/cuda"), 4).err,
                    "error: rank 2 (process");
}

Test(launch, a_killed_rank_is_named_and_ends_the_others)
{
    Three job = start_endless_three("--peer-timeout 1000 --restarts 1");
    program_signal(job.ranks[1], SIGKILL);
    const char *errors = assert_ends_with(
        job.ranks[0], 4, label_printf("lost rank 1 (process %d on ", (int)program_id(job.ranks[1])).text);
    assert_contains(errors, "--restarts cannot bring back");
    assert_silent_end(job.ranks[2], 4);
}

Test(launch, ranks_do_not_outlive_rank_0)
{
    Three job = start_endless_three("--peer-timeout 1000");
    program_signal(job.ranks[0], SIGKILL);
    assert_ends_with(job.ranks[1], 4, "lost rank 0");
    assert_ends_with(job.ranks[2], 4, "this is rank 2 of 3");
}

/* Rank 0 opens its model only once all have registered, and a pipe then holds it there. */
static Three start_held_three(const char *flags)
{
    cr_assert(shell("mkfifo held.yaml"));
    Three job = start_three(arena_printf(test_arena(), "train held.yaml " SPREAD "%s", flags));
    cr_assert(fopen(scratch_path("held.yaml"), "we"));
    return job;
}

Test(launch, ranks_notice_a_frozen_rank_0_outside_a_run_too)
{
    Three job = start_held_three("--peer-timeout 2");
    program_signal(job.ranks[0], SIGSTOP);
    assert_ends_with(job.ranks[1], 4, "silent for 2 s");
}

Test(launch, a_signal_to_one_rank_or_to_all_saves_and_the_run_resumes)
{
    static const int signals[] = {SIGTERM, SIGUSR1};
    for (int k = 0; k < COUNT_OF(signals); k++) {
        cr_assert(shell("rm -rf run whole"));
        Three job = start_endless_three("");
        for (int rank = 2; rank >= 2 * k; rank--)
            program_signal(job.ranks[rank], signals[k]);
        assert_all_end(job, 128 + signals[k]);
        assert_stopped_cleanly(job.ranks[0], signals[k], SPREAD "--ranks 3");
    }
}

Test(launch, a_rank_that_never_starts_is_named)
{
    int port = reserve_port();
    assert_ends_with(start_rank(1, 3, port, TRAIN "--peer-wait 0.5"), 4, "could not reach rank 0");
    assert_ends_with(start_rank(0, 3, port, TRAIN "--peer-wait 0.5"), 4, "ranks 1, 2 of 3 did not call");
    cr_assert(!scratch_exists("runs"));
}

static bool either_has_ended(void *context)
{
    Program **twins = context;
    return !program_is_running(twins[0]) || !program_is_running(twins[1]);
}

Test(launch, a_process_that_does_not_belong_is_turned_away_and_the_job_goes_on)
{
    int port = reserve_port();
    Program *first = start_rank(0, 3, port, TRAIN "--out run --peer-wait 1000");
    assert_ends_with(start_rank(1, 2, port, TRAIN), 4, "does not have 2 ranks");
    assert_ends_with(start_rank(0, 3, port, TRAIN), 4, "cannot listen");
    assert_ends_with(start_rank(1, 3, port, TRAIN "--no-seal"), 4, "without --no-seal, and rank 1 with it");
    Conditions other_token = {{"DFRUN_TOKEN=other"}, .folder = NULL};
    assert_ends_with(program_start(other_token, TRAIN "--rank 1 --ranks 3 --coordinator %d", port), 4,
                     "another token");
    Conditions other_job = {{"OMPI_COMM_WORLD_RANK=1", "OMPI_COMM_WORLD_SIZE=3"}, .folder = NULL};
    assert_ends_with(program_start(other_job, TRAIN "--coordinator %d", port), 4, "another job");
    Program *twins[] = {start_rank(1, 3, port, TRAIN), start_rank(1, 3, port, TRAIN)};
    program_await(first, either_has_ended, twins, "the end of one rank 1");
    int loser = program_is_running(twins[0]);
    assert_ends_with(twins[loser], 4, "already has a rank 1");
    assert_all_end((Three){{first, twins[!loser], start_rank(2, 3, port, TRAIN)}}, 0);
    assert_matches_one_device("run", "");
}

static Program *start_task(int job, int task, const char *line)
{
    setenv("SLURM_JOB_ID", label_printf("%d%d", (int)getpid(), job).text, 1);
    setenv("SLURM_PROCID", label_printf("%d", task).text, 1);
    setenv("SLURM_STEP_NUM_TASKS", "2", 1);
    setenv("SLURM_STEP_NUM_NODES", "1", 1);
    return program_start((Conditions){0}, "%s", line);
}

Test(launch, two_jobs_share_a_machine)
{
    dfrun_ok(TRAIN SPREAD "--ranks 2 --out local");
    assert_matches_one_device("local", "");
    Program *tasks[] = {start_task(1, 0, TRAIN SPREAD "--out one"),
                        start_task(2, 0, TRAIN SPREAD "--out two"), start_task(1, 1, TRAIN),
                        start_task(2, 1, TRAIN)};
    for (int k = 0; k < COUNT_OF(tasks); k++)
        assert_status(program_wait(tasks[k]), 0);
    assert_same_run("local", "one", 0);
    assert_same_run("local", "two", 0);
    assert_ends_with(start_task(3, 1, TRAIN "--peers 9"), 2, "--peers is for workers");
    assert_status(program_wait(start_task(3, 1, TRAIN "--ranks 1")), 0);
}

Test(launch, ranks_divide_the_accelerators_of_their_machine)
{
    offer_devices();
    if (!strstr(dfrun_ok("devices").out, "opencl:1"))
        cr_skip_test("this needs two OpenCL devices");
    Program *other = start_task(1, 1, TRAIN);
    assert_ends_with(start_task(1, 0, TRAIN SPREAD "--devices 0/cpu,1/opencl:1"), 4,
                     "cannot use opencl:1: 2 ranks divide this machine's 2, so each has 1");
    assert_silent_end(other, 4);
}

/* As the kubelet sets a pod up, but that all share one network. */
static Program *start_pod(int index, const char *hosts)
{
    Label name = label_printf("mlp-2-%d", index);
    if (unshare(CLONE_NEWUTS | CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
        mount(hosts, "/etc/hosts", NULL, MS_BIND, NULL))
        cr_skip_test("this needs the right to make namespaces");
    cr_assert(!sethostname(name.text, strlen(name.text)));
    setenv("JOB_COMPLETION_INDEX", label_printf("%d", index).text, 1);
    setenv("DFRUN_RANKS", "3", 1);
    return program_start((Conditions){0}, TRAIN SPREAD "--out pods");
}

Test(launch, pods_of_an_indexed_job_find_rank_0_by_their_own_names)
{
    if (unshare(CLONE_NEWNET) || !shell("ip link set lo up"))
        cr_skip_test("this needs the right to make namespaces, and the `ip` command");
    dfrun_ok(TRAIN SPREAD "--ranks 3 --out local");
    assert_matches_one_device("local", "");
    const char *hosts = scratch_text("hosts", "127.0.0.10 mlp-2-0.ranks.lab.svc.cluster.local mlp-2-0\n"
                                              "127.0.0.11 mlp-2-1.ranks.lab.svc.cluster.local mlp-2-1\n"
                                              "127.0.0.12 mlp-2-2.ranks.lab.svc.cluster.local mlp-2-2\n");
    assert_all_end((Three){{start_pod(0, hosts), start_pod(1, hosts), start_pod(2, hosts)}}, 0);
    assert_same_run("local", "pods", 1e-4);
    assert_ends_with(start_pod(1, scratch_text("bare", "127.0.0.11 mlp-2-1\n")), 2, "headless Service");
}
