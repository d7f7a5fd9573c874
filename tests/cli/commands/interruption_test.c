/* Runs that are signalled, killed, or failed by their disk. Most are far too long to end by themselves, so
 * that whatever the machine's speed, the blow lands during training. */
#include <criterion/criterion.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/random.h"
#include "tests/cli/models.h"
#include "tests/cli/program.h"

#define TRAIN "train model.yaml --log-every 1 "
#define ENDLESS TRAIN "--steps 1e9 "

TestSuite(interruption, .init = write_stateful_model, .timeout = 600);

static int number_after(const char *text, const char *words)
{
    const char *at = strstr(text, words);
    return at ? (int)strtol(at + strlen(words), NULL, 10) : 0;
}

static void await_step(Program *program, int step)
{
    program_await_file(program, "run/metrics.jsonl", label_printf("\"step\": %d,", step).text);
}

static void assert_goes_on_as_if_unbroken(int step)
{
    dfrun_ok(ENDLESS "--out run --resume --stop-after %d", step + 7);
    dfrun_ok(ENDLESS "--out whole --stop-after %d", step + 7);
    assert_same_weights("whole", "run", 0);
    cr_assert(!strcmp(scratch_read("whole/metrics.jsonl"), scratch_read("run/metrics.jsonl")));
}

static void check_signal(int number, const char *told)
{
    Program *program = program_start((Conditions){0}, ENDLESS "--out run --json --expect loss<0");
    await_step(program, 1);
    program_signal_group(program, number);
    Ran ran = assert_status(program_wait(program), 128 + number);
    cr_assert_str_empty(ran.out);
    int step = number_after(ran.err, told);
    cr_assert_eq(number_at(last_record("run", "train"), "step"), step, "%s", ran.err);
    cr_assert_eq(number_after(ran.err, "the checkpoint of step "), step);
    assert_goes_on_as_if_unbroken(step);
}

Test(interruption, sigint_saves_and_exits_130)
{
    check_signal(SIGINT, "stopped by SIGINT after step ");
}

Test(interruption, sighup_saves_and_exits_129)
{
    signal(SIGHUP, SIG_DFL);
    check_signal(SIGHUP, "stopped by SIGHUP after step ");
}

Test(interruption, sighup_stays_ignored_as_under_nohup)
{
    signal(SIGHUP, SIG_IGN);
    Program *program = program_start((Conditions){0}, ENDLESS "--out run");
    await_step(program, 1);
    program_signal(program, SIGHUP);
    program_signal(program, SIGTERM);
    assert_status(program_wait(program), 143);
}

Test(interruption, sigterm_saves_and_exits_143)
{
    check_signal(SIGTERM, "stopped by SIGTERM after step ");
}

/* The curves are written last, and a pipe that nobody reads holds the save up for ever. */
Test(interruption, a_second_signal_does_not_wait_for_the_save)
{
    const char *curves = scratch_text("run/curves.svg", "");
    cr_assert(!remove(curves) && !mkfifo(curves, 0600));
    Program *program = program_start((Conditions){0}, ENDLESS "--out run");
    await_step(program, 1);
    program_signal(program, SIGINT);
    program_await_file(program, "run/weights.safetensors", NULL);
    sleep_seconds(0.2); /* sooner, it would count as an echo of the first */
    cr_assert(program_is_running(program));
    program_signal(program, SIGTERM);
    assert_status(program_wait(program), 143);
}

static bool has_begun(void *program)
{
    return strstr(program_errors(program), "training on") || strstr(program_errors(program), "resuming");
}

Test(interruption, thirty_kills_lose_nothing)
{
    const char *line = ENDLESS "--out run --resume --set train.checkpoint_every=1";
    RandomKey key = random_key(0, "kills");
    int saved = 0;
    for (uint64_t kill = 0; kill < 30; kill++) {
        Program *program = program_start((Conditions){0}, "%s", line);
        program_await(program, has_begun, program, "training began");
        int resumed = number_after(program_errors(program), "after step ");
        cr_assert_geq(resumed, saved, "kill %d lost a checkpoint", (int)kill);
        /* One checkpoint at a time is on its way, so at most the last two steps can be lost. */
        saved = resumed + (int)random_below(key, 3 * kill, 3);
        await_step(program, saved + 2);
        sleep_seconds(0.004 * random_uniform(key, 3 * kill + 1));
        program_signal(program, SIGKILL);
        assert_status(program_wait(program), -SIGKILL);
        if (kill % 3)
            continue;
        /* Some more land while the next process starts, and puts the folder in order. */
        program = program_start((Conditions){0}, "%s", line);
        sleep_seconds(0.03 * random_uniform(key, 3 * kill + 2));
        program_signal(program, SIGKILL);
        assert_status(program_wait(program), -SIGKILL);
    }
    cr_assert_geq(saved, 15);
    assert_goes_on_as_if_unbroken(number_after(dfrun_ok("%s --stop-after 1", line).err, "after step "));
    glob_t files;
    cr_assert(!glob(scratch_path("run/*"), 0, NULL, &files));
    cr_assert_eq(files.gl_pathc, 7, "the killed processes left files behind");
    globfree(&files);
}

Test(interruption, two_runs_cannot_share_a_folder)
{
    Program *first = program_start((Conditions){0}, ENDLESS "--out run");
    await_step(first, 1);
    dfrun_fails(3, "another dfrun is writing to run", ENDLESS "--out run --resume");
    dfrun_fails(3, "another dfrun is writing to run", ENDLESS "--out run --force");
    program_signal(first, SIGTERM);
    assert_goes_on_as_if_unbroken(number_after(assert_status(program_wait(first), 143).err, "after step "));
}

Test(interruption, runs_that_start_together_get_a_folder_each)
{
    Program *programs[3];
    for (int k = 0; k < COUNT_OF(programs); k++)
        programs[k] = program_start((Conditions){0}, TRAIN);
    for (int k = 0; k < COUNT_OF(programs); k++)
        assert_status(program_wait(programs[k]), 0);
    assert_same_run("runs/model-1", "runs/model-2", 0);
    assert_same_run("runs/model-1", "runs/model-3", 0);
}

Test(interruption, a_size_limit_is_status_3_and_leaves_the_checkpoint_whole)
{
    dfrun_ok(ENDLESS "--out run --stop-after 3");
    size_t size;
    read_whole(scratch_path("run/checkpoint.safetensors"), &size);
    Ran ran = dfrun_under((Conditions){.largest_file = (int64_t)size - 500},
                          ENDLESS "--out run --resume --set train.checkpoint_every=1");
    assert_contains(assert_status(ran, 3).err, "cannot write run/checkpoint.safetensors");
    assert_contains(ran.err, "the checkpoint of step 3 is in run");

    ran = dfrun_under((Conditions){.largest_file = (int64_t)size}, ENDLESS "--out run --resume");
    assert_contains(assert_status(ran, 3).err, "cannot write run/");
    assert_contains(ran.err, "after step 3 ");
    assert_goes_on_as_if_unbroken(3);
}

Test(interruption, an_unwritable_folder_is_found_before_training)
{
    cr_assert(!mkdir(scratch_path("locked"), 0555));
    static const char *const folders[] = {"locked", "locked/run", "model.yaml", "model.yaml/run"};
    for (int k = 0; k < COUNT_OF(folders); k++) {
        Ran ran = dfrun_under((Conditions){.obeys_permissions = true}, ENDLESS "--out %s", folders[k]);
        assert_contains(assert_status(ran, 3).err, folders[k]);
        cr_assert(!strstr(ran.err, "training on"));
    }
}

/* The rate is harmless for 4 steps, and then overflows the weights. */
Test(interruption, a_diverged_run_keeps_its_last_good_checkpoint)
{
    const char *line = TRAIN "--set 'train.optimizer={type: sgd, lr: 0.01}' --set train.checkpoint_every=1 "
                             "--set 'train.schedule={type: step, step_size: 4, gamma: 1e45}'";
    dfrun_ok("%s --out good --stop-after 4", line);
    for (int attempt = 0; attempt < 2; attempt++) {
        Ran ran = dfrun_fails(5, "not finite", "%s --out run --resume", line);
        assert_contains(ran.err, "the weights of step 4 are in run");
        assert_same_weights("good", "run", 0);
    }
}
