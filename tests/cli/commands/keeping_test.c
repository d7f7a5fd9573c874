/* Nothing is lost: not to an output, a new run, divergence, a signal or a file that changes. */
#include <criterion/criterion.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/random.h"
#include "tests/cli/data_files.h"
#include "tests/cli/pets.h"
#include "tests/cli/program.h"

#define ENDLESS "train model.yaml --out run --steps 1e9 "
#define DIVERGING(step)                                                                                      \
    "--set 'train.optimizer={type: sgd, lr: 0.01}' --set train.eval_every=1000 "                             \
    "--set 'train.schedule={type: step, step_size: " #step ", gamma: 1e32}' "

TestSuite(keeping, .init = write_pets, .timeout = 600);

static const char *const run_files[] = {"run/weights.safetensors", "run/checkpoint.safetensors",
                                        "run/metrics.jsonl", "run/model.yaml", "run/curves.svg"};

static uint64_t hash_file(uint64_t hash, const char *name)
{
    size_t size;
    const char *bytes = read_whole(scratch_path(name), &size);
    return hash_bytes(hash, bytes, size);
}

static uint64_t hash_run(void)
{
    uint64_t hash = 0;
    for (int k = 0; k < COUNT_OF(run_files); k++)
        hash = hash_file(hash, run_files[k]);
    return hash;
}

static int count_files(const char *pattern)
{
    glob_t files;
    int count = glob(scratch_path(pattern), 0, NULL, &files) ? 0 : (int)files.gl_pathc;
    globfree(&files);
    return count;
}

static void use_arrays(void)
{
    dfrun_ok("train model.yaml --out first");
    dfrun_ok("predict first --data pets.csv --output x --to x.npy");
    dfrun_ok("predict first --data pets.csv --output kind --to y.npy");
    write_other_model("{csv: $file}", "{arrays: {x: x.npy, kind: y.npy}}");
    cr_assert(!rename(scratch_path("other.yaml"), scratch_path("model.yaml")));
}

Test(keeping, no_output_replaces_an_input_or_a_file_of_a_run)
{
    static const char *const victims[] = {"x.npy",      "y.npy",  "new.npy", "link",
                                          "other.yaml", "blocks", "rex.JPG"};
    use_arrays();
    dfrun_ok("train model.yaml --out run");
    dfrun_ok("predict run --output x --to new.npy");
    write_other_model("vars", "include: blocks\nvars");
    scratch_text("blocks", "blocks: {}");
    scratch_text("rex.JPG", "a photo");
    cr_assert(!symlink("run/metrics.jsonl", scratch_path("link")));
    for (int k = 0; k < COUNT_OF(victims) + COUNT_OF(run_files); k++) {
        const char *victim = k < COUNT_OF(victims) ? victims[k] : run_files[k - COUNT_OF(victims)];
        uint64_t before = hash_file(0, victim);
        dfrun_fails(2, "would replace", "predict other.yaml --weights first --data x=new.npy --to ./%s",
                    victim);
        dfrun_fails(2, "would replace", "export other.yaml --weights first --to %s", victim);
        dfrun_fails(2, "would replace", "eval other.yaml --weights first --trace %s", victim);
        cr_assert_eq(hash_file(0, victim), before, "%s", victim);
    }
    dfrun_fails(2, "file of a run", "train model.yaml --out new --trace new/weights.safetensors");
    dfrun_fails(2, "both name", "predict run --to both --trace ./both");
    for (int k = 0; k < 2; k++)
        dfrun_ok("predict run --to guesses.csv");
}

Test(keeping, a_run_replaces_no_file_that_dfrun_did_not_write)
{
    scratch_text("run/model.yaml", "mine");
    for (int k = 0; k < COUNT_OF(run_files); k++) {
        const char *name = strstr(run_files[k], "yaml") ? "run/model.resolved.yaml" : run_files[k];
        scratch_text(name, "{\"mine\": 1}\n");
        dfrun_fails(2, "which dfrun did not write", "train model.yaml --out run --force");
        assert_status(dfrun("train model.yaml --out run"), 2);
        assert_status(dfrun("train model.yaml --out run --resume"), strstr(name, "checkpoint") ? 3 : 2);
        cr_assert_str_eq(scratch_read(name), "{\"mine\": 1}\n");
        cr_assert(!remove(scratch_path(name)));
    }
}

Test(keeping, force_keeps_the_old_run_until_the_new_one_has_saved)
{
    dfrun_ok("train model.yaml --out run");
    uint64_t before = hash_run();
    dfrun_fails(3, "absent/trace", "train model.yaml --out run --force --trace absent/trace");
    dfrun_fails(5, "still holds the earlier one", "train model.yaml --out run --force " DIVERGING(20));
    assert_status(
        dfrun_under((Conditions){.largest_file = 2000}, "train model.yaml --out run --force --quiet"), 3);
    cr_assert_eq(count_files("run/*"), 7);
    Program *program = program_start((Conditions){0}, ENDLESS "--force");
    program_await_output(program, "eval loss");
    program_signal(program, SIGKILL);
    program_wait(program);
    cr_assert_eq(hash_run(), before);

    const char *line = "train model.yaml --seed 1 --set train.checkpoint_every=25";
    dfrun_ok("%s --out fresh", line);
    dfrun_ok("%s --out run --force", line);
    assert_same_run("fresh", "run", 0);
    cr_assert_str_eq(scratch_read("run/curves.svg"), scratch_read("fresh/curves.svg"));
    cr_assert_str_eq(scratch_read("run/model.yaml"), scratch_read("fresh/model.yaml"));
    cr_assert_eq(count_files("run/*"), 7);
}

Test(keeping, a_replaced_file_keeps_its_mode)
{
    static const char *const flags[] = {"--resume", "--force --seed 1"};
    umask(022);
    dfrun_ok("train model.yaml --out run --stop-after 5");
    glob_t files;
    cr_assert(!glob(scratch_path("run/*"), 0, NULL, &files));
    for (size_t k = 0; k < files.gl_pathc; k++)
        cr_assert(!chmod(files.gl_pathv[k], 0640));
    for (int flag = 0; flag < COUNT_OF(flags); flag++) {
        dfrun_ok("train model.yaml --out run %s", flags[flag]);
        globfree(&files);
        cr_assert(!glob(scratch_path("run/*"), 0, NULL, &files));
        struct stat status;
        for (size_t k = 0; k < files.gl_pathc; k++)
            cr_assert(!stat(files.gl_pathv[k], &status) && (status.st_mode & 0777) == 0640, "%s",
                      files.gl_pathv[k]);
    }
    globfree(&files);
}

static bool has_temporary_file(void *context)
{
    (void)context;
    return count_files("*.dfrun-tmp");
}

Test(keeping, a_signal_leaves_no_temporary_file)
{
    dfrun_ok("train model.yaml --out run");
    /* It waits for a reader of its trace, while the predictions are not yet in place. */
    cr_assert(!mkfifo(scratch_path("trace"), 0600));
    Program *program = program_start((Conditions){0}, "predict run --to guesses.csv --trace trace");
    program_await(program, has_temporary_file, NULL, "it began to write");
    program_signal(program, SIGTERM);
    assert_status(program_wait(program), -SIGTERM);
    cr_assert_eq(count_files("guesses*"), 0);
}

Test(keeping, divergence_leaves_the_last_saved_weights_whose_next_step_was_finite)
{
    dfrun_fails(5, "the weights of step 16 are in run", "train model.yaml --out run " DIVERGING(20));
    dfrun_ok("train model.yaml --out good --stop-after 16 " DIVERGING(20));
    assert_same_weights("good", "run", 0);
    /* Step 21 makes weights that are finite, but useless. */
    dfrun_fails(5, "the weights of step 20 are in each",
                "train model.yaml --out each --set train.checkpoint_every=1 " DIVERGING(20));
    dfrun_ok("eval each");
}

Test(keeping, divergence_leaves_the_best_weights_under_early_stopping)
{
    dfrun_fails(5, "the weights of step 21 are in run",
                "train model.yaml --out run --set train.early_stopping.patience=9 " DIVERGING(
                    22) "--set train.eval_every=7");
    cr_assert_eq(number_at(parse_json(dfrun_ok("eval run --json").out), "loss"),
                 number_at(last_record("run", "eval"), "loss"));
}

static void assert_change_ends_the_run(const char *name, int flags, const char *bytes, size_t size)
{
    Program *program = program_start((Conditions){0}, ENDLESS "--force");
    program_await_output(program, "eval loss");
    int file = open(scratch_path(name), O_WRONLY | flags);
    cr_assert(file >= 0 && write(file, bytes, size) == (ssize_t)size && !close(file));
    assert_contains(assert_status(program_wait(program), 3).err, name);
}

Test(keeping, an_array_that_is_rewritten_or_cut_ends_the_run_with_its_name)
{
    use_arrays();
    size_t size;
    char *bytes = (char *)read_whole(scratch_path("x.npy"), &size);
    bytes[size - 4] ^= 1;
    assert_change_ends_the_run("x.npy", 0, bytes, size);
    assert_change_ends_the_run("x.npy", O_TRUNC, "", 0);
}

Test(keeping, a_picture_that_is_rewritten_ends_the_run_with_its_name)
{
    write_photos("photos", 20);
    cr_assert(!remove(scratch_path("model.yaml")));
    dfrun_ok("init images --data photos");
    size_t size;
    const char *bytes = read_whole(scratch_path("photos/cat/1.png"), &size);
    assert_change_ends_the_run("photos/cat/0.png", O_TRUNC, bytes, size);
}
