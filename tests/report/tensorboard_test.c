#include "report/tensorboard.h"

#include <criterion/criterion.h>
#include <glob.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

#include "base/file.h"
#include "tests/support/scratch.h"

static Error error;

typedef struct {
    const uint8_t *next, *end;
} Reader;

static Reader take(Reader *reader, size_t size)
{
    cr_assert_leq(size, (size_t)(reader->end - reader->next));
    reader->next += size;
    return (Reader){reader->next - size, reader->next};
}

static uint64_t take_varint(Reader *reader)
{
    uint64_t byte = *take(reader, 1).next;
    return byte < 128 ? byte : byte - 128 + 128 * take_varint(reader);
}

static Reader take_field(Reader *reader, uint64_t key)
{
    cr_assert_eq(take_varint(reader), key);
    return take(reader, key % 8 == 1 ? 8 : key % 8 == 5 ? 4 : take_varint(reader));
}

static uint32_t plain_crc32c(const uint8_t *bytes, size_t size)
{
    uint32_t sum = UINT32_MAX;
    for (size_t bit = 0; bit < 8 * size; bit++)
        sum = (sum ^ bytes[bit / 8] >> bit % 8) & 1 ? sum >> 1 ^ 0x82F63B78U : sum >> 1;
    return ~sum;
}

static Reader take_checked(Reader *reader, size_t size)
{
    Reader content = take(reader, size);
    uint32_t stored;
    memcpy(&stored, take(reader, sizeof stored).next, sizeof stored);
    stored -= 0xA282EAD8U;
    cr_assert_eq(stored << 15 | stored >> 17, plain_crc32c(content.next, size));
    return content;
}

/* Leaves the reader at the event's content. */
static Reader take_event(Reader *file, uint64_t *step)
{
    uint64_t size;
    memcpy(&size, take_checked(file, sizeof size).next, sizeof size);
    Reader event = take_checked(file, size);
    double seconds;
    memcpy(&seconds, take_field(&event, 0x09).next, sizeof seconds);
    cr_assert_float_eq(seconds, (double)time(NULL), 600);
    cr_assert_eq(take_varint(&event), 0x10);
    *step = take_varint(&event);
    return event;
}

static const char *only_event_file(void)
{
    glob_t found;
    cr_assert_eq(glob(scratch_path(EVENTS_FILE_PREFIX "*.dfrun"), 0, NULL, &found), 0);
    cr_assert_eq(found.gl_pathc, 1);
    const char *path = arena_string(test_arena(), found.gl_pathv[0]);
    globfree(&found);
    return path;
}

/* A line for each event after the version: "STEP TAG=VALUE TAG=VALUE". */
static const char *read_events(void)
{
    size_t size;
    const uint8_t *bytes = (const uint8_t *)read_whole(only_event_file(), &size);
    Reader file = {bytes, bytes + size};
    uint64_t step;
    Reader event = take_event(&file, &step);
    cr_assert_arr_eq(take_field(&event, 0x1A).next, "brain.Event:2", 13);
    Text text = {0};
    while (file.next < file.end) {
        event = take_event(&file, &step);
        text_printf(&text, "%" PRIu64, step);
        for (Reader summary = take_field(&event, 0x2A); summary.next < summary.end;) {
            Reader value = take_field(&summary, 0x0A), tag = take_field(&value, 0x0A);
            float number;
            memcpy(&number, take_field(&value, 0x15).next, sizeof number);
            text_printf(&text, " %.*s=%g", (int)(tag.end - tag.next), (const char *)tag.next, number);
        }
        text_printf(&text, "\n");
    }
    const char *lines = arena_string(test_arena(), text_string(&text));
    text_free(&text);
    return lines;
}

static EventFile *open_events(void)
{
    EventFile *file = events_open(scratch_path(""), &error);
    cr_assert(file, "%s", error.message);
    return file;
}

static void add(EventFile *file, const char *split, int64_t step, const char *rest)
{
    const char *line = arena_printf(test_arena(), "{\"split\":\"%s\",\"step\":%" PRId64 ",\"epoch\":1,%s}",
                                    split, step, rest);
    Json *record = json_parse(line, strlen(line), "record", &error);
    cr_assert(record, "%s", error.message);
    events_add(file, record);
    json_free(record);
}

Test(tensorboard, checks_checksums_with_the_standard_crc32c)
{
    cr_assert_eq(plain_crc32c((const uint8_t *)"123456789", 9), 0xE3069283U);
}

Test(tensorboard, tags_scalars_by_split_and_writes_them_on_flush)
{
    EventFile *file = open_events();
    add(file, "train", 10, "\"lr\":0.001,\"loss\":0.5,\"accuracy\":1,\"broken\":null");
    add(file, "eval", 5000000000, "\"samples\":100,\"loss\":-2.5");
    cr_assert_str_eq(read_events(), "");
    cr_assert(events_flush(file, &error));
    cr_assert_str_eq(read_events(), "10 train/lr=0.001 train/loss=0.5 train/accuracy=1 train/broken=nan\n"
                                    "5000000000 eval/loss=-2.5\n");
    events_close(file);
}

Test(tensorboard, writes_long_names)
{
    EventFile *file = open_events();
    add(file, "eval", 1, arena_printf(test_arena(), "\"loss\":1,\"%0300d\":2", 7));
    events_close(file);
    cr_assert_str_eq(read_events(), arena_printf(test_arena(), "1 eval/loss=1 eval/%0300d=2\n", 7));
}

Test(tensorboard, ignores_records_that_do_not_advance_their_split)
{
    EventFile *file = open_events();
    add(file, "eval", 0, "\"loss\":1");
    add(file, "train", 8, "\"loss\":2");
    add(file, "eval", 8, "\"loss\":3");
    add(file, "eval", 8, "\"loss\":4");
    add(file, "eval", 4, "\"loss\":5");
    add(file, "other", 9, "\"loss\":6");
    events_close(file);
    cr_assert_str_eq(read_events(), "0 eval/loss=1\n8 train/loss=2\n8 eval/loss=3\n");
}

Test(tensorboard, replaces_its_own_earlier_files_only)
{
    const char *foreign = scratch_text(EVENTS_FILE_PREFIX "1700000000.host.1.0", "theirs");
    const char *unrelated = scratch_text("notes.dfrun", "theirs");
    for (int step = 1; step <= 2; step++) {
        EventFile *file = open_events();
        add(file, "train", step, "\"loss\":1");
        events_close(file);
    }
    cr_assert_str_eq(read_events(), "2 train/loss=1\n");
    cr_assert(path_exists(foreign) && path_exists(unrelated));
}

Test(tensorboard, does_not_hold_a_long_run_in_memory)
{
    EventFile *file = open_events();
    for (int step = 1; step <= 10000; step++)
        add(file, "train", step, "\"loss\":1");
    assert_contains(read_events(), "\n5000 train/loss=1\n");
    events_close(file);
    assert_contains(read_events(), "\n10000 train/loss=1\n");
}

Test(tensorboard, reports_a_missing_folder)
{
    EventFile *file = events_open(scratch_path("absent"), &error);
    cr_assert(!file && error.status == STATUS_FILE);
    assert_contains(error.message, "absent");
    events_close(file);
}

Test(tensorboard, keeps_reporting_a_failed_write)
{
    EventFile *file = open_events();
    add(file, "train", 1, "\"loss\":1");
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){.rlim_cur = 50, .rlim_max = before.rlim_max});
    bool ok = events_flush(file, &error);
    setrlimit(RLIMIT_FSIZE, &before);
    cr_assert(!ok && error.status == STATUS_FILE);
    assert_contains(error.message, only_event_file());
    cr_assert_not(events_flush(file, &error));
    events_close(file);
}
