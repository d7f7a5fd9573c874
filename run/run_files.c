#include "run/run_files.h"

#include <fnmatch.h>
#include <string.h>

#include "base/file.h"
#include "formats/checkpoint.h"
#include "parser/resolved.h"
#include "report/curves.h"
#include "report/tensorboard.h"

static const struct {
    const char *name;
    const char *pattern; /* fnmatch(3) pattern for the start of a text file that dfrun wrote */
    const char *key;     /* metadata key of a safetensors file that dfrun wrote */
} files[] = {
    [RUN_CHECKPOINT] = {CHECKPOINT_FILE_NAME, .key = CHECKPOINT_FORMAT_KEY},
    [RUN_WEIGHTS] = {WEIGHTS_FILE_NAME, .key = STEP_KEY},
    [RUN_CURVES] = {"curves.svg", .pattern = CURVES_PATTERN},
    /* A power cut can leave zeros, which read as an empty text. */
    [RUN_RECORDS] = {"metrics.jsonl", .pattern = "?({\"split\": \"@(train|eval)\", \"step\": *)"},
    [RUN_MODEL] = {"model.yaml", .pattern = RESOLVED_HEADING "*"},
    [RUN_ALTERNATE_MODEL] = {"model.resolved.yaml", .pattern = RESOLVED_HEADING "*"},
    [RUN_OUTCOME] = {"outcome.json", .pattern = "?({\"state\": \"*\", \"seconds\": *)"},
};

const char *run_file_path(Arena *arena, const char *folder, RunFile file)
{
    return path_join(arena, folder, files[file].name);
}

bool is_run_file_name(const char *name)
{
    for (int file = 0; file < RUN_FILE_COUNT; file++)
        if (!strcmp(name, files[file].name))
            return true;
    return !fnmatch(EVENTS_FILE_PREFIX "*", name, 0);
}

/* Whether dfrun wrote this safetensors file. One that does not open counts as a damaged file of the run, if
 * the folder has a run. */
static bool holds_own_tensors(Arena *arena, const char *folder, RunFile file)
{
    Error ignored;
    Safetensors *tensors = safetensors_open(run_file_path(arena, folder, file), &ignored);
    bool is_own = tensors ? safetensors_metadata(tensors, files[file].key) != NULL
                          : resolved_model_path(arena, folder) != NULL;
    safetensors_close(tensors);
    return is_own;
}

bool run_file_is_foreign(const char *folder, RunFile file)
{
    Arena arena = {0};
    const char *path = run_file_path(&arena, folder, file);
    bool is_foreign;
    if (!file_has_content(path))
        is_foreign = false;
    else if (files[file].key)
        is_foreign = !holds_own_tensors(&arena, folder, file);
    else
        is_foreign = !file_start_matches(path, files[file].pattern);
    arena_free(&arena);
    return is_foreign;
}

bool run_may_replace(const Setup *setup, const char *folder, RunFile file)
{
    Arena arena = {0};
    bool is_read = setup_reads_file(setup, run_file_path(&arena, folder, file));
    arena_free(&arena);
    return !is_read && !run_file_is_foreign(folder, file);
}

const char *resolved_model_path(Arena *arena, const char *folder)
{
    for (int file = RUN_ALTERNATE_MODEL; file >= RUN_MODEL; file--) {
        const char *path = run_file_path(arena, folder, file);
        if (file_has_content(path) && file_start_matches(path, files[file].pattern))
            return path;
    }
    return NULL;
}

Json *outcome_read(const char *folder)
{
    enum { MOST_BYTES = 1 << 20 };
    Arena arena = {0};
    const char *path = run_file_path(&arena, folder, RUN_OUTCOME);
    Error ignored;
    FileContent content;
    Json *outcome = NULL;
    if (file_has_content(path) && !run_file_is_foreign(folder, RUN_OUTCOME) &&
        file_read(path, MOST_BYTES, &content, &ignored)) {
        outcome = json_parse((const char *)content.bytes, content.size, path, &ignored);
        file_release(&content);
    }
    arena_free(&arena);
    return outcome;
}
