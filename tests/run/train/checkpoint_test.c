#include "formats/checkpoint.h"

#include <criterion/criterion.h>
#include <string.h>
#include <unistd.h>

#include "formats/initial_values.h"
#include "formats/piece_writer.h"
#include "run/progress.h"
#include "run/train/snapshot.h"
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

#define STEM SNAPSHOT_PREFIX "0af"

enum { START = 64, POSITION = 5, ELEMENTS = 2 * 17 * 3, MEMBERS = 3 };

static const char *snapshot_path(int number)
{
    return scratch_path(snapshot_name(STEM, number).text);
}

static PieceWriter *open_writer(void)
{
    scratch_text(snapshot_name(STEM, PROBE_NUMBER).text, "");
    PieceWriter *writer = piece_writer_open(scratch_path(""), STEM);
    cr_assert(writer);
    return writer;
}

/* In pieces of 7, which end within runs. Returns how many elements it has saved. */
static int64_t draw_and_save(PieceWriter *writer, Draw draw, int member)
{
    Sharding sharding = {SPREAD_SPLIT, MEMBERS, 1, {5, {10, 5}, .tail = 2}, 0};
    Piece loaded = member_piece(0, sharding, SHAPE(2, 17, 3), member, false);
    Piece saved = member_piece(0, sharding, SHAPE(2, 17, 3), member, true);
    float own[ELEMENTS];
    draw_piece(draw, loaded, own);
    int64_t count = 0;
    for (; saved.offset < loaded.count; saved.offset += saved.count) {
        saved.count = min_i64(7, loaded.count - saved.offset);
        piece_writer_put(writer, 1, START, POSITION, saved, own + saved.offset);
        for (PieceRun run = {0}; piece_next_run(&saved, &run);)
            count += run.count;
    }
    return count;
}

Test(checkpoint, members_pieces_make_the_whole_tensor_and_a_lost_write_shows)
{
    Draw draw = {{INIT_NORMAL, 1}, 7};
    Snapshot snapshot;
    Error error;
    cr_assert(snapshot_create(&snapshot, snapshot_path(1), START, POSITION + ELEMENTS, &error));
    PieceWriter *writer = open_writer();
    WriteTally total = EMPTY_TALLY, tally;
    int64_t count = 0;
    for (int member = 0; member < MEMBERS; member++) {
        count += draw_and_save(writer, draw, member);
        cr_assert(piece_writer_finish(writer, &tally, &error), "%s", error.message);
        tally_add(&total, tally);
    }
    float whole[ELEMENTS];
    draw_piece(draw, (Piece){.count = ELEMENTS}, whole);
    cr_assert(count == ELEMENTS && total.nonfinite == NONE);
    cr_assert_arr_eq(read_whole(snapshot_path(1), NULL) + START + POSITION * sizeof(float), whole,
                     sizeof whole);
    cr_assert(snapshot_verify(&snapshot, POSITION + ELEMENTS, total.digest, &error));
    cr_assert(snapshot_write(&snapshot, POSITION + 40, &(float){0}, 1, &error));
    cr_assert(!snapshot_verify(&snapshot, POSITION + ELEMENTS, total.digest, &error));
    assert_contains(error.message, "lacks some of what the ranks wrote");
    piece_writer_close(writer);
    snapshot_close(&snapshot);
}

static bool writes(PieceWriter *writer, int number, int64_t start, int64_t position)
{
    WriteTally tally;
    Error error;
    piece_writer_put(writer, number, start, position, (Piece){.count = 2}, values);
    return piece_writer_finish(writer, &tally, &error);
}

Test(checkpoint, a_writer_stays_within_the_snapshots_that_exist)
{
    cr_assert(!piece_writer_open(scratch_path(""), STEM), "there is no probe");
    scratch_text(snapshot_name("notes", PROBE_NUMBER).text, "");
    scratch_text(snapshot_name(STEM "/../notes", PROBE_NUMBER).text, "");
    cr_assert(!piece_writer_open(scratch_path(""), "notes") &&
              !piece_writer_open(scratch_path(""), STEM "/../notes"));
    PieceWriter *writer = open_writer();
    const char *other = scratch_text("other", "twelve bytes");
    cr_assert(!symlink(other, snapshot_path(1)) && !writes(writer, 1, 0, 0));
    cr_assert(!link(other, snapshot_path(2)) && !writes(writer, 2, 0, 0));
    cr_assert_str_eq(read_whole(other, NULL), "twelve bytes");
    cr_assert(!writes(writer, 3, 0, 0) && access(snapshot_path(3), F_OK));
    scratch_text(snapshot_name(STEM, 4).text, "twelve bytes");
    cr_assert(!writes(writer, 4, 8, 0) && !writes(writer, 4, 0, 2) && !writes(writer, 4, -4, 1) &&
              !writes(writer, 4, 4, -1) && !writes(writer, 4, INT64_MAX, 0));
    cr_assert_str_eq(read_whole(snapshot_path(4), NULL), "twelve bytes");
    cr_assert(writes(writer, 4, 0, 1));
    piece_writer_close(writer);
}
