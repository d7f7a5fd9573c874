/* A target gives arbitrary bytes to one parser, and whatever that accepts to the code behind it. libFuzzer
 * drives the targets under `make fuzz`, and replay_test.c gives them the files in inputs/NAME.
 *
 * A target returns whether the bytes were accepted. A fault ends the process. */
#pragma once

#include "base/error.h"
#include "base/vec.h"

typedef struct {
    const uint8_t *bytes;
    size_t size;
} Input;
typedef VEC(Input) InputVec;

typedef struct {
    const char *name;
    bool (*run)(Input input);
    /* May be NULL. Sound inputs in a format that changes with the program, so that none are stored. */
    InputVec (*make_seeds)(Arena *arena);
} Target;

#define EVERY_TARGET(X)                                                                                      \
    X(model, fuzz_model, make_model_seeds)                                                                   \
    X(config, fuzz_config, NULL)                                                                             \
    X(formula, fuzz_formula, NULL)                                                                           \
    X(tokenizer, fuzz_tokenizer, NULL)                                                                       \
    X(jinja, fuzz_jinja, make_jinja_seeds)                                                                   \
    X(npy, fuzz_array, NULL)                                                                                 \
    X(idx, fuzz_array, NULL)                                                                                 \
    X(npz, fuzz_array, make_npz_seeds)                                                                       \
    X(csv, fuzz_csv, NULL)                                                                                   \
    X(records, fuzz_csv, NULL)                                                                               \
    X(workbook, fuzz_workbook, NULL)                                                                         \
    X(dates, fuzz_dates, NULL)                                                                               \
    X(jsonl, fuzz_jsonl, NULL)                                                                               \
    X(picture, fuzz_picture, make_picture_seeds)                                                             \
    X(safetensors, fuzz_safetensors, NULL)                                                                   \
    X(shard_index, fuzz_shard_index, NULL)                                                                   \
    X(adapter_config, fuzz_adapter_config, NULL)                                                             \
    X(checkpoint, fuzz_checkpoint, NULL)                                                                     \
    X(frames, fuzz_frames, make_frame_seeds)                                                                 \
    X(plan, fuzz_plan, make_plan_seeds)

bool fuzz_model(Input input);
bool fuzz_config(Input input);
bool fuzz_formula(Input input);
bool fuzz_tokenizer(Input input);
bool fuzz_jinja(Input input);
bool fuzz_array(Input input);
bool fuzz_csv(Input input);
bool fuzz_workbook(Input input);
bool fuzz_dates(Input input);
bool fuzz_jsonl(Input input);
bool fuzz_picture(Input input);
bool fuzz_safetensors(Input input);
bool fuzz_shard_index(Input input);
bool fuzz_adapter_config(Input input);
bool fuzz_checkpoint(Input input);
bool fuzz_frames(Input input);
bool fuzz_plan(Input input);
InputVec make_model_seeds(Arena *arena);
InputVec make_npz_seeds(Arena *arena);
InputVec make_jinja_seeds(Arena *arena);
InputVec make_picture_seeds(Arena *arena);
InputVec make_frame_seeds(Arena *arena);
InputVec make_plan_seeds(Arena *arena);

/* An empty folder for the targets' files, by its real path. The driver sets it. */
extern const char *target_folder;

/* Replaces a file in that folder, and returns its path. */
const char *put_file(Arena *arena, const char *name, Input content);
Input text_input(const char *text);
/* A file of the project, followed by a zero byte. */
Input load_input(Arena *arena, const char *path);

/* For what no input may prevent. `error` may be NULL. */
#define REQUIRE(condition, error) ((condition) ? (void)0 : requirement_failed(#condition, error))
_Noreturn void requirement_failed(const char *condition, const Error *error);

/* Returns `is_accepted`. A refusal must have a status and a message, which FUZZ_EXPLAIN=1 prints. */
bool verdict(bool is_accepted, const Error *error);

/* Reads each note to its end. */
extern const Notes unheard_notes;
