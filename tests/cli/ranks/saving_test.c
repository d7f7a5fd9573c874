/* State that is loaded and saved piece by piece. Under a memory limit, even a small net's goes straight to
 * the run's folder. */
#include <glob.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "tests/cli/ranks_workers.h"

#define LIMITED "--memory-limit 1G "

static const double ROUNDING = 1e-4;

/* Sets of two or three split its q, k and v in sections, its second products on their inputs, and none
 * evenly. */
static void prepare(void)
{
    prepare_ranks();
    scratch_text("model.yaml", "vars: {classes: 11}\n"
                               "inputs: {id: {shape: [3], classes: $classes}, y: {classes: 3}}\n"
                               "data: {train: {synthetic: 48}, eval: {synthetic: 12}}\n"
                               "net:\n"
                               "  - {op: embedding, name: table, embedding_dim: 10}\n"
                               "  - {op: linear, name: qkv, out_features: 30, bias: false}\n"
                               "  - {op: attention, num_heads: 5}\n"
                               "  - {op: linear, name: mixed, out_features: 10, init: {normal: 0.3}}\n"
                               "  - {op: mean, dim: 1}\n"
                               "  - {op: linear, name: up, out_features: 7}\n"
                               "  - tanh\n"
                               "  - {op: linear, name: logits, out_features: 3}\n"
                               "  - {op: cross_entropy, in: [logits, y]}\n"
                               "train:\n"
                               "  batch_size: 6\n"
                               "  steps: 8\n"
                               "  eval_every: 2\n"
                               "  optimizer: {type: sgd, lr: 0.3, momentum: 0.9}\n"
                               "  early_stopping: {metric: loss, patience: 1000000}\n"
                               "placement: {strategy: data}\n");
}

TestSuite(saving, .init = prepare, .timeout = 600);

static bool has_temporaries(const char *pattern)
{
    glob_t found;
    bool any = !glob(scratch_path(pattern), 0, NULL, &found);
    globfree(&found);
    return any;
}

Test(saving, a_run_goes_from_placement_to_placement)
{
    static const char *const placements[] = {
        LIMITED "--ranks 3 --tensor-parallel 3",
        LIMITED "--ranks 2 --strategy sharded",
        "--devices cpu:0,cpu:1 --tensor-parallel 2",
        LIMITED "--ranks 2 --devices cpu:0,cpu:1 --strategy sharded --tensor-parallel 2",
    };
    dfrun_ok(TRAIN "--out whole");
    for (int shares = 0; shares < 2; shares++) {
        const char *folder = shares ? "shared" : "relayed";
        Conditions conditions = {.environment = {shares ? NULL : "DFRUN_SHARED_FOLDER=0"}};
        for (int k = 0; k < COUNT_OF(placements); k++)
            assert_status(dfrun_under(conditions, TRAIN "--out %s --resume --stop-after %d %s", folder,
                                      1 + 2 * k, placements[k]),
                          0);
        dfrun_ok(TRAIN "--out %s --resume", folder);
        assert_same_run("whole", folder, ROUNDING);
    }
    assert_same_run("shared", "relayed", 0);
    cr_assert(!has_temporaries("*/*.dfrun-tmp"));
}

Test(saving, a_tensor_of_several_pieces_keeps_its_values)
{
#define LARGE                                                                                                \
    TRAIN "--set classes=220000 --steps 2 --set train.early_stopping=null --set train.optimizer.momentum=0 "
    dfrun_ok(LARGE "--out whole --devices cpu:0,cpu:1,cpu:2 --strategy sharded");
    dfrun_ok(LARGE LIMITED "--out run --ranks 2 --stop-after 1");
    dfrun_ok(LARGE LIMITED "--out run --resume");
    int64_t count;
    const float *whole = read_weight("whole", "table.weight", &count),
                *run = read_weight("run", "table.weight", NULL);
    int64_t same = 0;
    for (int64_t k = 0; k < count; k++)
        same += whole[k] == run[k];
    cr_assert_geq(same, count - 2L * 6 * 3 * 10, "only the rows that two batches name are trained");
}

static Worker worker_with_full_disk(const char *folder)
{
    Worker worker = launch_worker(new_worker(), folder, "");
    cr_assert(!prlimit(program_id(worker.program), RLIMIT_FSIZE, &(struct rlimit){8192, 8192}, NULL));
    return worker;
}

Test(saving, a_worker_writes_only_under_its_data_root_and_a_failure_there_loses_nothing)
{
    Worker outside = worker_with_full_disk("elsewhere"), inside = worker_with_full_disk(NULL);
    dfrun_ok(TRAIN LIMITED "--out run --strategy sharded --stop-after 3 --peers %s", outside.address);
    Ran ran =
        dfrun_fails(3, "File too large", TRAIN LIMITED "--out run --resume --strategy sharded --peers %s,%s",
                    outside.address, inside.address);
    assert_contains(ran.err, "rank 2");
    assert_contains(ran.err, "the checkpoint of step 3 is in run");
    cr_assert(!has_temporaries("run/*.dfrun-tmp"));
    dfrun_ok(TRAIN "--out run --resume");
    assert_matches_one_device("run", "");
}

#define NO_BEST "--set train.early_stopping=null --set train.eval_every=1000000 --log-every 1 "

Test(saving, a_backup_outlasts_a_failure_during_the_next_one)
{
    Worker worker = launch_worker(new_worker(), NULL, "");
    Program *run = program_start((Conditions){0},
                                 ENDLESS LIMITED NO_BEST
                                 "--set train.optimizer.lr=0.001 --out run --strategy sharded --peers %s",
                                 worker.address);
    program_await_file(run, "run/metrics.jsonl", "\"step\": 33,");
    cr_assert(!prlimit(program_id(worker.program), RLIMIT_FSIZE, &(struct rlimit){8192, 8192}, NULL));
    Ran ran = program_wait(run);
    assert_status(ran, 3);
    assert_contains(ran.err, "the checkpoint of step");
    cr_assert(!has_temporaries("run/*.dfrun-tmp"));
    assert_contains(
        dfrun_ok(ENDLESS NO_BEST "--set train.optimizer.lr=0.001 --out run --resume --max-time 0.01s").err,
        "resum");
}

Test(saving, a_large_run_keeps_a_backup_too)
{
    Program *run = program_start((Conditions){0}, ENDLESS NO_BEST
                                 "--out run --set classes=3400000 --set train.optimizer.lr=0.001 "
                                 "--ranks 2 --tensor-parallel 2 --threads 2");
    program_await_file(run, "run/metrics.jsonl", "\"step\": 33,");
    pid_t child;
    cr_assert_eq(count_children(run, &child), 1);
    kill(child, SIGKILL);
    Ran ran = program_wait(run);
    assert_status(ran, 4);
    assert_contains(ran.err, "the checkpoint of step");
    cr_assert(scratch_exists("run/checkpoint.safetensors") && !has_temporaries("run/*.dfrun-tmp"));
}

/* The checkpoint takes 2.4 MB, and the weights half as much. */
Test(saving, backups_need_no_more_room_than_the_result)
{
    const char *disk = scratch_path("disk");
    if (mkdir(disk, 0700) || unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
        mount("tmpfs", disk, "tmpfs", 0, "size=4m"))
        cr_skip_test("this needs the right to make namespaces");
    dfrun_ok(TRAIN LIMITED NO_BEST
             "--out disk/run --set classes=30000 --steps 20 --ranks 2 --strategy sharded");
    cr_assert(scratch_exists("disk/run/weights.safetensors"));
    cr_assert(!umount2(disk, MNT_DETACH));
}

Test(saving, a_folder_that_is_gone_is_not_said_to_hold_a_checkpoint)
{
    Program *run = program_start((Conditions){0}, ENDLESS LIMITED
                                 "--set train.optimizer.lr=0.001 --out run --set train.checkpoint_every=1");
    program_await_file(run, "run/weights.safetensors", NULL);
    cr_assert(!rename(scratch_path("run"), scratch_path("moved")));
    Ran ran = program_wait(run);
    assert_status(ran, 3);
    cr_assert(!strstr(ran.err, "the checkpoint of step"), "%s", ran.err);
}

/* If it is, the run stays frozen. */
static bool is_caught_saving(void *run)
{
    program_signal_group(run, SIGSTOP);
    sleep_seconds(0.002);
    if (scratch_exists("run/checkpoint.safetensors") && has_temporaries("run/state-*.dfrun-tmp"))
        return true;
    program_signal_group(run, SIGCONT);
    return false;
}

static void kill_while_saving(bool kills_rank_0)
{
#define SLOWLY ENDLESS "--set train.optimizer.lr=0.001 "
    Program *run = program_start((Conditions){0}, SLOWLY LIMITED
                                 "--out run --ranks 3 --strategy sharded --set train.checkpoint_every=1");
    program_await_file(run, "run/checkpoint.safetensors", NULL);
    program_await(run, is_caught_saving, run, "a save");
    pid_t child;
    cr_assert_eq(count_children(run, &child), 2);
    kill(kills_rank_0 ? program_id(run) : child, SIGKILL);
    program_signal_group(run, SIGCONT);
    assert_status(program_wait(run), kills_rank_0 ? -SIGKILL : 4);

    int end = (int)number_at(last_record("run", "train"), "step") + 3;
    Ran ran =
        dfrun_ok(SLOWLY LIMITED "--out run --resume --ranks 2 --tensor-parallel 2 --stop-after %d", end);
    assert_contains(ran.err, "resum");
    dfrun_ok(SLOWLY "--out whole --stop-after %d", end);
    assert_same_run("whole", "run", ROUNDING);
    cr_assert(!has_temporaries("run/*.dfrun-tmp"));
}

Test(saving, rank_0_is_killed_meanwhile)
{
    kill_while_saving(true);
}

Test(saving, another_rank_is_killed_meanwhile)
{
    kill_while_saving(false);
}

Test(saving, state_that_is_not_finite_replaces_nothing)
{
    dfrun_fails(5, "is not finite after step 1",
                TRAIN LIMITED
                "--out run --ranks 2 --strategy sharded --steps 1 "
                "--set data.eval=null --set train.early_stopping=null --set train.eval_every=null "
                "--set train.optimizer.lr=3e38 --set train.optimizer.weight_decay=1e30");
    cr_assert(!scratch_exists("run/checkpoint.safetensors") && !has_temporaries("run/*.dfrun-tmp"));
    dfrun_ok(TRAIN "--out initial --set train.optimizer.lr=0");
    assert_same_weights("initial", "run", 0);
}

Test(saving, a_checkpoint_keeps_its_mode_and_its_link)
{
    struct stat status;
    const char *path = scratch_path("run/checkpoint.safetensors"), *far = scratch_path("far.safetensors");
    umask(S_IWGRP | S_IRWXO);
    dfrun_ok(TRAIN LIMITED "--out run --stop-after 1");
    cr_assert(!stat(path, &status) && (status.st_mode & ALLPERMS) == 0640 && !chmod(path, 0604));
    dfrun_ok(TRAIN LIMITED "--out run --resume --stop-after 3");
    cr_assert(!stat(path, &status) && (status.st_mode & ALLPERMS) == 0604);
    cr_assert(!rename(path, far) && !symlink(far, path));
    dfrun_ok(TRAIN LIMITED "--out run --resume --stop-after 5");
    cr_assert(paths_are_one_file(path, far));
    dfrun_ok(TRAIN "--out run --resume");
    dfrun_ok(TRAIN LIMITED "--out whole --stop-after 1");
    dfrun_ok(TRAIN LIMITED "--out whole --force");
    assert_same_run("whole", "run", 0);
}
