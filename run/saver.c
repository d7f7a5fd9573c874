#include "run/saver.h"

#include <inttypes.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/pool.h"
#include "io/scalar.h"
#include "run/identity.h"

struct Saver {
    Arena arena;
    const Setup *setup;
    Folder *folder;
    const char *checkpoint_path, *weights_path, *curves_path;

    /* The blueprint's state, then the best copy of the net's. Their values lie end to end in `values`, whose
     * pages cost nothing until they are written. */
    NamedTensor *tensors;
    int state_count, net_count;
    float *values;
    NamedTensor *best_weights; /* the best copy again, under the net's own names */
    bool has_best;
    int64_t captured_step; /* or NONE */

    Pool *writer;
    Job job;
    sem_t has_written;
    bool is_writing;
    /* The writer's, while it writes: */
    Json *progress, *weights_metadata;
    Text curves;
    int64_t stored_step; /* of the checkpoint that is on the disk; 0 for none */
    bool has_failed;
    Error error;
};

static int64_t count_elements(StateVec state)
{
    int64_t elements = 0;
    vec_each (const StateTensor, tensor, state)
        elements += shape_elements(tensor->shape);
    return elements;
}

double saver_bytes(const Setup *setup)
{
    int64_t best = setup->model->recipe.early_stopping.metric ? count_elements(setup->net->state) : 0;
    return sizeof(float) * (double)(count_elements(setup->blueprint->state) + best);
}

static void list_tensors(Saver *saver)
{
    StateVec state = saver->setup->blueprint->state;
    int count = state.count + (saver->setup->model->recipe.early_stopping.metric ? saver->net_count : 0);
    saver->tensors = arena_new(&saver->arena, NamedTensor, count);
    saver->values = allocate((size_t)saver_bytes(saver->setup), 1);
    const float *next = saver->values;
    for (int k = 0; k < count; k++) {
        const StateTensor *tensor = &state.items[k % state.count];
        const char *name =
            k < state.count ? tensor->name : arena_printf(&saver->arena, "%s:best", tensor->name);
        saver->tensors[k] = (NamedTensor){name, tensor->shape, next};
        next += shape_elements(tensor->shape);
    }
    saver->best_weights = arena_new(&saver->arena, NamedTensor, count - state.count);
    for (int k = 0; k < count - state.count; k++) {
        saver->best_weights[k] = saver->tensors[state.count + k];
        saver->best_weights[k].name = saver->tensors[k].name;
    }
}

static float *values_of(const Saver *saver, int tensor)
{
    return saver->values + (saver->tensors[tensor].values - saver->values);
}

/* The records reach the disk first, so that a checkpoint never counts more of them than there are. */
static bool write_checkpoint(Saver *saver, Error *error)
{
    int count = saver->state_count + (saver->has_best ? saver->net_count : 0);
    if (!folder_sync(saver->folder, error) ||
        !checkpoint_write(saver->checkpoint_path, saver->tensors, count, saver->progress, error))
        return false;
    saver->stored_step = step_of(saver->progress);
    return true;
}

static void write_files(void *context)
{
    Saver *saver = context;
    Error *error = &saver->error;
    saver->has_failed =
        !write_checkpoint(saver, error) ||
        !safetensors_write(saver->weights_path, saver->has_best ? saver->best_weights : saver->tensors,
                           saver->net_count, saver->weights_metadata, error) ||
        !file_write(saver->curves_path, saver->curves.bytes, saver->curves.size, error);
    if (saver->has_failed && saver->stored_step)
        error_add_line(error,
                       "the checkpoint of step %" PRId64 " is in %s; go on with --resume and that --out",
                       saver->stored_step, folder_path(saver->folder));
    json_free(saver->progress);
    json_free(saver->weights_metadata);
    text_free(&saver->curves);
    sem_post(&saver->has_written);
}

Saver *saver_open(const Setup *setup, Folder *folder, Error *error)
{
    Saver *saver = allocate(1, sizeof *saver);
    *saver = (Saver){.setup = setup,
                     .folder = folder,
                     .checkpoint_path = folder_file(folder, CHECKPOINT_FILE_NAME),
                     .weights_path = folder_file(folder, WEIGHTS_FILE_NAME),
                     .curves_path = folder_file(folder, "curves.svg"),
                     .state_count = setup->blueprint->state.count,
                     .net_count = setup->net->state.count,
                     .captured_step = NONE,
                     .writer = pool_start("writer", 1, error),
                     .job = {write_files, saver, NULL}};
    sem_init(&saver->has_written, 0, 0);
    list_tensors(saver);
    if (saver->writer)
        return saver;
    saver_close(saver);
    return NULL;
}

void saver_close(Saver *saver)
{
    if (!saver)
        return;
    pool_stop(saver->writer);
    free(saver->values);
    arena_free(&saver->arena);
    free(saver);
}

void saver_take(Saver *saver, const Node *output, const void *source, size_t bytes)
{
    memcpy(values_of(saver, (int)node_int(output, "index")) + node_int(output, "offset"), source, bytes);
}

bool saver_capture(Saver *saver, Crew *crew, int64_t step, Error *error)
{
    if (!saver_check(saver, true, error))
        return false;
    if (saver->captured_step == step)
        return true;
    saver->captured_step = NONE;
    if (!crew_run_once(crew, PLAN_SAVE, error))
        return false;
    for (const NamedTensor *tensor = saver->tensors; tensor < saver->tensors + saver->state_count; tensor++)
        if (floats_find_not_finite(tensor->values, shape_elements(tensor->shape)) != NONE)
            return fail(error, STATUS_DIVERGED, "'%s' is not finite after step %" PRId64, tensor->name, step);
    saver->captured_step = step;
    return true;
}

void saver_keep_as_best(Saver *saver)
{
    memcpy(values_of(saver, saver->state_count), saver->values,
           (size_t)count_elements(saver->setup->net->state) * sizeof(float));
    saver->has_best = true;
}

void saver_write(Saver *saver, const Progress *progress)
{
    saver->progress = progress_to_json(progress);
    saver->weights_metadata = json_new_object();
    json_put(saver->weights_metadata, STEP_KEY,
             json_new_int(saver->has_best ? step_of(progress->best) : progress->step));
    json_put(saver->weights_metadata, LEARNED_KEY, json_clone(progress->learned));
    json_put(saver->weights_metadata, LAYERS_KEY, identity_of_layers(saver->setup->net));
    folder_draw_curves(saver->folder, &saver->curves);
    saver->is_writing = true;
    pool_submit(saver->writer, &saver->job);
}

bool saver_check(Saver *saver, bool waits, Error *error)
{
    while (saver->is_writing) {
        saver->is_writing = (waits ? sem_wait : sem_trywait)(&saver->has_written) != 0;
        if (saver->is_writing && !waits)
            return true;
    }
    if (saver->has_failed)
        *error = saver->error;
    return !saver->has_failed;
}

bool saver_restore(Saver *saver, const Checkpoint *checkpoint, bool has_best, const char *path, Error *error)
{
    saver->stored_step = step_of(checkpoint->progress);
    saver->has_best = has_best && saver->setup->model->recipe.early_stopping.metric;
    for (int k = 0; k < saver->state_count + (saver->has_best ? saver->net_count : 0); k++) {
        const NamedTensor *wanted = &saver->tensors[k];
        const StoredTensor *stored = safetensors_find(checkpoint->file, wanted->name);
        if (!stored || !shape_equal(stored->shape, wanted->shape))
            return fail(error, STATUS_FILE, "cannot resume %s: it has no '%s' of shape %s", path,
                        wanted->name, format_shape(wanted->shape).text);
        if (k >= saver->state_count)
            stored_to_floats(stored, values_of(saver, k));
    }
    return true;
}

void saver_fill(const Saver *saver, const Checkpoint *checkpoint, const Node *input, void *destination,
                size_t bytes)
{
    const StoredTensor *stored =
        safetensors_find(checkpoint->file, saver->tensors[node_int(input, "index")].name);
    memcpy(destination, stored->bytes + (size_t)node_int(input, "offset") * sizeof(float), bytes);
}
