#include "formats/checkpoint.h"

#include <criterion/criterion.h>
#include <string.h>

#include "run/progress.h"
#include "tests/support/scratch.h"

TestSuite(checkpoint, .timeout = 60);

static const float values[] = {1, -2, 0.5F, 3, 0, 1e-30F};

static Json *example_progress(void)
{
    Progress progress = {.step = 7, .steps = 12, .records = 9, .misses = 2};
    progress.identity = json_new_object();
    progress.last[SPLIT_TRAIN] = json_new_object();
    json_put(progress.last[SPLIT_TRAIN], "split", json_new_text("train"));
    json_put(progress.last[SPLIT_TRAIN], "step", json_new_int(7));
    json_put(progress.last[SPLIT_TRAIN], "loss", json_new_number(1.0 / 3));
    Json *json = progress_to_json(&progress);
    progress_free(&progress);
    return json;
}

static const char *write_example(const Json *progress)
{
    const NamedTensor tensors[] = {{"w", {2, {2, 3}}, values}, {"w:exp_avg", {1, {2}}, values + 4}};
    const char *path = scratch_path(CHECKPOINT_FILE_NAME);
    Error error;
    cr_assert(checkpoint_write(path, tensors, COUNT_OF(tensors), progress, &error), "%s", error.message);
    return path;
}

static bool holds_example(const Checkpoint *checkpoint, const Json *progress)
{
    const StoredTensor *tensor = safetensors_find(checkpoint->file, "w");
    return tensor && shape_equal(tensor->shape, (Shape){2, {2, 3}}) &&
           !memcmp(tensor->bytes, (const uint8_t *)values, sizeof values) &&
           safetensors_find(checkpoint->file, "w:exp_avg") && json_same(checkpoint->progress, progress);
}

Test(checkpoint, gives_back_its_tensors_and_progress_exactly)
{
    Json *json = example_progress();
    Error error;
    Checkpoint checkpoint;
    Progress progress;
    cr_assert(checkpoint_open(write_example(json), &checkpoint, &error), "%s", error.message);
    cr_assert(holds_example(&checkpoint, json));
    cr_assert(progress_from_json(&progress, checkpoint.progress, "the file", &error));
    cr_assert(progress.step == 7 && progress.steps == 12 && progress.records == 9 && progress.misses == 2);
    cr_assert(!progress.best && !progress.last[SPLIT_EVAL]);
    progress_free(&progress);
    checkpoint_close(&checkpoint);
    json_free(json);
}

/* A change to what carries no meaning, such as the header's padding, may pass. */
Test(checkpoint, no_cut_and_no_changed_byte_gives_other_content)
{
    Json *json = example_progress();
    size_t size;
    char *bytes = (char *)read_whole(write_example(json), &size);
    for (size_t at = 0; at < size; at++) {
        Error error;
        Checkpoint checkpoint;
        cr_assert(!checkpoint_open(scratch_bytes("cut", bytes, at), &checkpoint, &error), "cut at %zu", at);
        cr_assert_eq(error.status, STATUS_FILE);
        bytes[at] ^= 1;
        if (checkpoint_open(scratch_bytes("changed", bytes, size), &checkpoint, &error))
            cr_assert(at < size - sizeof values && holds_example(&checkpoint, json), "byte %zu", at);
        checkpoint_close(&checkpoint);
        bytes[at] ^= 1;
    }
    json_free(json);
}

Test(checkpoint, progress_with_a_negative_count_is_refused)
{
    Json *json = example_progress();
    json_put(json, "step", json_new_int(-1));
    Error error;
    Progress progress;
    cr_assert(!progress_from_json(&progress, json, "the file", &error));
    assert_contains(error.message, "the file was altered");
    progress_free(&progress);
    json_free(json);
}
