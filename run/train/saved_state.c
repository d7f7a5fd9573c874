#include "run/train/saved_state.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/scalar.h"
#include "formats/piece_writer.h"
#include "rpc/link/token.h"
#include "run/train/snapshot.h"

enum {
    SMALL_STATE_BYTES = 256 << 20,
    /* In a snapshot's header, for what the progress gains before it is written: a best record, for one. */
    HEADER_RESERVE = 16 << 10,
    PAGE_BYTES = 4 << 10,
};

/* Of a capture into a file, until one has been timed. */
static const double BYTES_PER_SECOND = 1e9;

typedef struct {
    int state;
    const char *best_name;
} SavedTensor;

struct SavedState {
    Arena arena;
    const Setup *setup;
    const char *folder, *stem;
    bool is_in_memory;

    VEC(SavedTensor) tensors; /* the net's come first */
    int64_t *positions;       /* by tensor of the blueprint */
    int net_count;
    int64_t elements, net_elements;
    NamedTensor *named; /* room for all, and the best */

    Snapshot latest, best;
    bool has_latest, has_best;
    double capture_seconds;
    /* Of snapshots in files: */
    int64_t last_number, start; /* of the one that is being captured */
    unsigned new_mode;
    PieceWriter *writer;
    bool has_other_writers, needs_verifying;
    uint64_t digest;
};

static int64_t count_saved_elements(const Setup *setup, StateVec state)
{
    int64_t elements = 0;
    for (int k = 0; k < state.count; k++)
        elements += setup_saves(setup, k) ? shape_elements(state.items[k].shape) : 0;
    return elements;
}

static double copy_bytes(const Setup *setup)
{
    int64_t best =
        setup->model->recipe.early_stopping.metric ? count_saved_elements(setup, setup->net->state) : 0;
    return sizeof(float) * (double)(count_saved_elements(setup, setup->blueprint->state) + best);
}

static bool state_is_small(const Setup *setup)
{
    return copy_bytes(setup) <= SMALL_STATE_BYTES;
}

/* A limit is for what the devices need. */
static bool stays_in_memory(const Setup *setup)
{
    const Placement *placement = &setup->model->placement;
    return state_is_small(setup) && !placement->memory_limit && !placement->cluster;
}

double saved_state_bytes(const Setup *setup)
{
    return stays_in_memory(setup) ? copy_bytes(setup) : sizeof(float) * TENSOR_CHUNK;
}

SavedState *saved_state_open(const Setup *setup, const Folder *folder)
{
    SavedState *saved = allocate(1, sizeof *saved);
    Arena *arena = &saved->arena;
    StateVec state = setup->blueprint->state;
    *saved =
        (SavedState){.setup = setup, .folder = folder_path(folder), .is_in_memory = stays_in_memory(setup)};
    saved->stem = arena_printf(arena, SNAPSHOT_PREFIX "%s", secure_random_text().text);
    saved->positions = arena_new(arena, int64_t, state.count);
    for (int k = 0; k < state.count; k++) {
        if (!setup_saves(setup, k))
            continue;
        bool is_nets = k < setup->net->state.count;
        const char *best_name = is_nets ? arena_printf(arena, "%s:best", state.items[k].name) : NULL;
        vec_push(arena, &saved->tensors, (SavedTensor){k, best_name});
        saved->positions[k] = saved->elements;
        saved->elements += shape_elements(state.items[k].shape);
        saved->net_count += is_nets;
        saved->net_elements = is_nets ? saved->elements : saved->net_elements;
    }
    saved->capture_seconds = sizeof(float) * (double)saved->elements / BYTES_PER_SECOND;
    saved->named = arena_new(arena, NamedTensor, saved->tensors.count + saved->net_count);
    return saved;
}

void saved_state_close(SavedState *saved)
{
    if (!saved)
        return;
    piece_writer_close(saved->writer);
    snapshot_close(&saved->latest);
    snapshot_close(&saved->best);
    arena_free(&saved->arena);
    free(saved);
}

static const StateTensor *tensor_at(const SavedState *saved, int index)
{
    return &saved->setup->blueprint->state.items[saved->tensors.items[index].state];
}

static int64_t position_at(const SavedState *saved, int index)
{
    return saved->positions[saved->tensors.items[index].state];
}

/* Of what a file of weights gets for one of the net's tensors: its moving average, if it has one. The best
 * weights are only those, each at its tensor's own position. */
static int64_t weight_position(const SavedState *saved, const Snapshot *snapshot, int index)
{
    int average = saved->setup->blueprint->state_placements[saved->tensors.items[index].state].average;
    return average == NONE || snapshot == &saved->best ? position_at(saved, index)
                                                       : saved->positions[average];
}

static NamedTensor named_at(const SavedState *saved, const Snapshot *snapshot, int index, int64_t position)
{
    const StateTensor *tensor = tensor_at(saved, index);
    return snapshot_tensor(snapshot, tensor->name, tensor->shape, position);
}

static NamedTensor named_in(const SavedState *saved, const Snapshot *snapshot, int index)
{
    return named_at(saved, snapshot, index, position_at(saved, index));
}

static NamedTensor weight_in(const SavedState *saved, const Snapshot *snapshot, int index)
{
    return named_at(saved, snapshot, index, weight_position(saved, snapshot, index));
}

/* Lists a checkpoint's tensors in `named`, and returns their count. */
static int name_checkpoint(SavedState *saved, bool has_best)
{
    int count = saved->tensors.count;
    for (int k = 0; k < count; k++)
        saved->named[k] = named_in(saved, &saved->latest, k);
    for (int k = 0; has_best && k < saved->net_count; k++) {
        saved->named[count] = named_in(saved, &saved->best, k);
        saved->named[count++].name = saved->tensors.items[k].best_name;
    }
    return count;
}

static const char *path_of(SavedState *saved, int64_t number)
{
    return path_join(&saved->arena, saved->folder, snapshot_name(saved->stem, number).text);
}

/* One in memory is used again. */
static bool renew(SavedState *saved, Snapshot *snapshot, int64_t start, int64_t elements, Error *error)
{
    if (saved->is_in_memory) {
        if (!snapshot->values)
            *snapshot = snapshot_in_memory(elements);
        return true;
    }
    snapshot_close(snapshot);
    return snapshot_create(snapshot, path_of(saved, ++saved->last_number), start, elements, error);
}

static bool may_share_folder(void)
{
    const char *setting = getenv("DFRUN_SHARED_FOLDER");
    return !setting || strcmp(setting, "0") != 0;
}

bool saved_state_connect(SavedState *saved, Session *session, PlanRequest *request, Error *error)
{
    if (saved->is_in_memory)
        return true;
    Snapshot probe;
    if (!snapshot_create_probe(&probe, path_of(saved, PROBE_NUMBER), &saved->new_mode, error))
        return false;
    int ranks = saved->setup->blueprint->ranks;
    bool *shares_folder = arena_new(&saved->arena, bool, ranks);
    char *folder = realpath(saved->folder, NULL);
    saved->writer = piece_writer_open(saved->folder, saved->stem);
    bool ok = saved->writer || fail(error, STATUS_FILE, "cannot open %s again for writing", probe.path);
    if (ok && folder && may_share_folder())
        ok = session_offer_folder(session, folder, saved->stem, shares_folder, error);
    free(folder);
    snapshot_close(&probe);
    int others = 0;
    for (int rank = 1; rank < ranks; rank++)
        others += shares_folder[rank];
    saved->has_other_writers = others > 0;
    if (ok && others < ranks - 1 && !state_is_small(saved->setup))
        add_note(saved->setup->notes, NOTE_INFO,
                 "saves go through rank 0 for %d rank%s that cannot write to %s", ranks - 1 - others,
                 plural(ranks - 1 - others), saved->folder);
    request->shares_folder = shares_folder;
    return ok;
}

void saved_state_take(SavedState *saved, const Node *output, const void *source, size_t bytes)
{
    Piece piece = piece_of_node(output, (int64_t)(bytes / sizeof(float)));
    int64_t position = saved->positions[piece.state];
    if (saved->is_in_memory)
        piece_scatter(piece, source, saved->latest.values + position);
    else
        piece_writer_put(saved->writer, saved->last_number, saved->start, position, piece, source);
}

static int64_t header_room(SavedState *saved, const Progress *progress)
{
    Json *json = progress_to_json(progress);
    int count = name_checkpoint(saved, saved->setup->model->recipe.early_stopping.metric != NULL);
    Text header = checkpoint_header(saved->named, count, json, 0);
    int64_t bytes = round_up((int64_t)header.size + HEADER_RESERVE, PAGE_BYTES);
    text_free(&header);
    json_free(json);
    return bytes;
}

static int find_nonfinite_in_memory(const SavedState *saved)
{
    for (int k = 0; k < saved->tensors.count; k++) {
        NamedTensor tensor = named_in(saved, &saved->latest, k);
        if (floats_find_not_finite(tensor.values, shape_elements(tensor.shape)) != NONE)
            return saved->tensors.items[k].state;
    }
    return NONE;
}

static bool check_finite(const SavedState *saved, int nonfinite, int64_t step, Error *error)
{
    return nonfinite == NONE || fail(error, STATUS_DIVERGED, "'%s' is not finite after step %" PRId64,
                                     saved->setup->blueprint->state.items[nonfinite].name, step);
}

static bool capture_in_memory(SavedState *saved, Session *session, const Progress *progress, Error *error)
{
    saved->has_latest = renew(saved, &saved->latest, 0, saved->elements, error) &&
                        session_run_once(session, PLAN_SAVE, error) &&
                        check_finite(saved, find_nonfinite_in_memory(saved), progress->step, error);
    return saved->has_latest;
}

static bool capture_in_file(SavedState *saved, Session *session, const Progress *progress, Error *error)
{
    Snapshot next = {0};
    WriteTally tally, own;
    saved->start = header_room(saved, progress);
    if (!renew(saved, &next, saved->start, saved->elements, error)) {
        saved_state_release(saved); /* the disk may have room for only one */
        if (!renew(saved, &next, saved->start, saved->elements, error))
            return false;
    }
    bool ok = session_save(session, saved->last_number, saved->start, &tally, error) &&
              piece_writer_finish(saved->writer, &own, error);
    if (ok)
        tally_add(&tally, own);
    if (!ok || !check_finite(saved, tally.nonfinite, progress->step, error)) {
        snapshot_close(&next);
        return false;
    }
    snapshot_close(&saved->latest);
    saved->latest = next;
    saved->has_latest = true;
    saved->digest = tally.digest;
    saved->needs_verifying = saved->has_other_writers;
    return true;
}

bool saved_state_capture(SavedState *saved, Session *session, const Progress *progress, Error *error)
{
    double began = now_seconds();
    bool ok = (saved->is_in_memory ? capture_in_memory : capture_in_file)(saved, session, progress, error);
    saved->capture_seconds = now_seconds() - began;
    return ok;
}

bool saved_state_has_copy(const SavedState *saved)
{
    return saved->has_latest;
}

double saved_state_capture_cost(const SavedState *saved)
{
    return state_is_small(saved->setup) ? 0 : saved->capture_seconds;
}

/* Fills the weights of a snapshot: with a checkpoint's best, or without one with the initial ones. */
static bool fill_weights(SavedState *saved, Snapshot *snapshot, const Checkpoint *checkpoint, Error *error)
{
    float *chunk = allocate(TENSOR_CHUNK, sizeof *chunk);
    bool ok = true;
    for (int k = 0; ok && k < saved->net_count; k++) {
        SavedTensor tensor = saved->tensors.items[k];
        int64_t count = shape_elements(tensor_at(saved, k)->shape);
        for (int64_t at = 0; ok && at < count; at += TENSOR_CHUNK) {
            Piece piece = {tensor.state, at, .count = min_i64(TENSOR_CHUNK, count - at)};
            if (checkpoint)
                stored_read_piece(safetensors_find(checkpoint->file, tensor.best_name), piece, false, chunk);
            else
                weights_fill_piece(saved->setup->weights, piece, chunk);
            ok =
                snapshot_write(snapshot, weight_position(saved, snapshot, k) + at, chunk, piece.count, error);
        }
    }
    free(chunk);
    return ok;
}

bool saved_state_capture_initial(SavedState *saved, Error *error)
{
    saved->needs_verifying = false;
    return renew(saved, &saved->latest, 0, saved->elements, error) &&
           fill_weights(saved, &saved->latest, NULL, error);
}

void saved_state_release(SavedState *saved)
{
    saved->has_latest = false;
    if (!saved->is_in_memory)
        snapshot_close(&saved->latest);
}

/* A file system that loses a write from another machine need not say so. */
static bool verify(SavedState *saved, Error *error)
{
    saved->needs_verifying =
        saved->needs_verifying && !snapshot_verify(&saved->latest, saved->elements, saved->digest, error);
    return !saved->needs_verifying;
}

static bool renew_best(SavedState *saved, Error *error)
{
    saved->has_best = false;
    bool ok = renew(saved, &saved->best, 0, saved->net_elements, error);
    snapshot_unlink(&saved->best);
    return ok;
}

bool saved_state_keep_as_best(SavedState *saved, Error *error)
{
    saved->has_best = verify(saved, error) && renew_best(saved, error);
    for (int k = 0; saved->has_best && k < saved->net_count; k++)
        saved->has_best =
            snapshot_copy_in(&saved->best, position_at(saved, k), weight_in(saved, &saved->latest, k), error);
    return saved->has_best;
}

bool saved_state_has_best(const SavedState *saved)
{
    return saved->has_best;
}

bool saved_state_write_checkpoint(SavedState *saved, const char *path, const Json *progress, Error *error)
{
    int count = name_checkpoint(saved, saved->has_best);
    if (saved->is_in_memory)
        return checkpoint_write(path, saved->named, count, progress, error);
    uint32_t checksum;
    if (!safetensors_check_names(path, saved->named, count, error) || !verify(saved, error) ||
        !checkpoint_sum_tensors(saved->named, count, &checksum, error))
        return false;
    Text header = checkpoint_header(saved->named, count, progress, checksum);
    NamedTensor best = snapshot_tensor(&saved->best, "", SHAPE(saved->net_elements), 0);
    bool ok;
    if (snapshot_can_become(&saved->latest, header, path))
        ok = (!saved->has_best || snapshot_copy_in(&saved->latest, saved->elements, best, error)) &&
             snapshot_install(&saved->latest, header, path, saved->new_mode, error);
    else
        ok = safetensors_write_with_header(path, header, saved->named, count, error);
    text_free(&header);
    return ok;
}

bool saved_state_write_weights(SavedState *saved, bool are_best, const char *path, const Json *metadata,
                               Error *error)
{
    for (int k = 0; k < saved->net_count; k++)
        saved->named[k] = weight_in(saved, are_best ? &saved->best : &saved->latest, k);
    return safetensors_write(path, saved->named, saved->net_count, metadata, error);
}

bool saved_state_restore(SavedState *saved, const Checkpoint *checkpoint, bool has_best, const char *path,
                         Error *error)
{
    int count = name_checkpoint(saved, has_best);
    for (const NamedTensor *wanted = saved->named; wanted < saved->named + count; wanted++) {
        const StoredTensor *stored = safetensors_find(checkpoint->file, wanted->name);
        if (!stored || !shape_equal(stored->shape, wanted->shape))
            return fail(error, STATUS_FILE, "cannot resume %s: it has no '%s' of shape %s", path,
                        wanted->name, format_shape(wanted->shape).text);
    }
    saved->has_best =
        has_best && renew_best(saved, error) && fill_weights(saved, &saved->best, checkpoint, error);
    return saved->has_best == has_best;
}
