/* Resumes the run in tests/cli/format1 from the input. An input that is JSON stands for the checkpoint's
 * progress, and gets the stored tensors and a true checksum, which no change of bytes would. */
#include "formats/checkpoint.h"
#include "base/file.h"
#include "run/train/train.h"
#include "tests/fuzz/targets.h"

#define STORED_RUN "tests/cli/format1/"

static void write_with_progress(Arena *arena, const char *path, const Json *progress)
{
    Error error;
    Safetensors *stored = safetensors_open(STORED_RUN CHECKPOINT_FILE_NAME, &error);
    REQUIRE(stored, &error);
    int count = safetensors_count(stored);
    NamedTensor *tensors = arena_new(arena, NamedTensor, count);
    for (int k = 0; k < count; k++) {
        const StoredTensor *tensor = safetensors_tensor(stored, k);
        float *values = arena_new(arena, float, shape_elements(tensor->shape));
        stored_read_piece(tensor, (Piece){.count = shape_elements(tensor->shape)}, false, values);
        tensors[k] = (NamedTensor){tensor->name, tensor->shape, values};
    }
    REQUIRE(checkpoint_write(path, tensors, count, progress, &error), &error);
    safetensors_close(stored);
}

static void check_start(void *context, const TrainStart *start)
{
    (void)context;
    REQUIRE(start->first_step >= 1 && start->first_step <= start->steps + 1, NULL);
}

static void ignore_step(void *context, const TrainStep *step)
{
    (void)context, (void)step;
}

static void ignore_record(void *context, const Json *record)
{
    (void)context, (void)record;
}

static int no_signal(void)
{
    return 0;
}

static bool resume(Arena *arena, Error *error)
{
    put_file(arena, "metrics.jsonl", load_input(arena, STORED_RUN "metrics.jsonl"));
    Setup setup;
    TrainResult training = {0};
    bool ok = setup_open(&setup, STORED_RUN "model.yaml", (OverrideVec){0},
                         (EarlierRun){.resumed_folder = target_folder}, &unheard_notes, error) &&
              run_training(&setup, &(SessionConfig){.threads = 1, .stop_signal = no_signal},
                           &(TrainOptions){target_folder, .resumes = true}, (ExpectationVec){0},
                           &(TrainCallbacks){check_start, ignore_step, .evaluated = ignore_record}, &training,
                           error);
    /* What the command goes on to print. */
    REQUIRE(!ok || json_as_text(json_member(training.record, "split")), NULL);
    json_free(training.record);
    setup_close(&setup);
    return ok;
}

bool fuzz_checkpoint(Input input)
{
    Arena arena = {0};
    Error error = {0};
    const char *path = put_file(&arena, CHECKPOINT_FILE_NAME, input);
    Json *progress = json_parse((const char *)input.bytes, input.size, "the input", &error);
    if (progress)
        write_with_progress(&arena, path, progress);
    json_free(progress);
    Checkpoint checkpoint;
    bool ok = checkpoint_open(path, &checkpoint, &error);
    checkpoint_close(&checkpoint);
    ok = ok && resume(&arena, &error);
    arena_free(&arena);
    return verdict(ok, &error);
}
