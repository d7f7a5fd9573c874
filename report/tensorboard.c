#include "report/tensorboard.h"

#include <dirent.h>
#include <errno.h>
#include <event.pb-c.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <isa-l/crc.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "report/metric_record.h"

#define EVENTS_FILE_SUFFIX ".dfrun"

/* A resumed run may add millions of records before its first flush. */
enum { BUFFER_LIMIT = 1 << 18 };

struct EventFile {
    Arena arena;
    const char *path;
    int descriptor;
    int problem; /* the errno of the first write that failed */
    RecordOrder order;
    Text buffer;
};

/* CRC-32C, rotated and offset as TFRecord files store it. */
static uint32_t masked_checksum(const void *bytes, size_t size)
{
    uint32_t sum = ~crc32_iscsi((unsigned char *)bytes, (int)size, UINT32_MAX);
    return (sum >> 15 | sum << 17) + 0xA282EAD8U;
}

static void put_checked(Text *buffer, const void *bytes, size_t size)
{
    uint32_t checksum = masked_checksum(bytes, size);
    text_append(buffer, bytes, size);
    text_append(buffer, &checksum, sizeof checksum);
}

/* One TFRecord: a length and the event, stamped with the time, each followed by its checksum. */
static void put_event(Text *buffer, Tensorboard__Event *event)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    event->wall_time = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
    uint64_t length = tensorboard__event__get_packed_size(event);
    uint8_t *packed = allocate(length, 1);
    tensorboard__event__pack(event, packed);
    put_checked(buffer, &length, sizeof length);
    put_checked(buffer, packed, length);
    free(packed);
}

static Tensorboard__Summary summary_of(Arena *arena, const Json *record, RecordSplit split)
{
    VEC(Tensorboard__Value *) values = {0};
    for (const char *name = record_next_scalar(record, NULL); name; name = record_next_scalar(record, name)) {
        Tensorboard__Value *value = arena_new(arena, Tensorboard__Value, 1);
        tensorboard__value__init(value);
        value->tag = arena_printf(arena, "%s/%s", record_split_name(split), name);
        value->simple_value = (float)record_scalar(record, name);
        vec_push(arena, &values, value);
    }
    Tensorboard__Summary summary = TENSORBOARD__SUMMARY__INIT;
    summary.n_values = (size_t)values.count;
    summary.values = values.items;
    return summary;
}

static void write_buffer(EventFile *file)
{
    if (!file->problem && !write_all(file->descriptor, file->buffer.bytes, file->buffer.size))
        file->problem = errno;
    text_free(&file->buffer);
}

/* The new file, which is still empty, takes over their mode. */
static bool remove_earlier_files(EventFile *file, const char *folder, Error *error)
{
    DIR *files = opendir(folder);
    if (!files)
        return fail(error, STATUS_FILE, "cannot read the folder %s: %s", folder, strerror(errno));
    bool ok = true;
    for (const struct dirent *entry; ok && (entry = readdir(files));) {
        if (fnmatch(EVENTS_FILE_PREFIX "*" EVENTS_FILE_SUFFIX, entry->d_name, 0))
            continue;
        const char *path = path_join(&file->arena, folder, entry->d_name);
        if (!strcmp(path, file->path))
            continue;
        inherit_mode(file->descriptor, path);
        if (unlink(path) && errno != ENOENT)
            ok = fail(error, STATUS_FILE, "cannot remove %s: %s", path, strerror(errno));
    }
    closedir(files);
    return ok;
}

static bool start_file(EventFile *file, const char *folder, Error *error)
{
    /* A TensorBoard that is already watching would take a name used before for the file it has read. */
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    Label name = label_printf(EVENTS_FILE_PREFIX "%010lld.%09ld" EVENTS_FILE_SUFFIX, (long long)now.tv_sec,
                              now.tv_nsec);
    file->path = path_join(&file->arena, folder, name.text);
    file->descriptor = open(file->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file->descriptor < 0)
        file->problem = errno;
    else if (!remove_earlier_files(file, folder, error))
        return false;

    char version[] = "brain.Event:2";
    Tensorboard__Event event = TENSORBOARD__EVENT__INIT;
    event.file_version = version;
    put_event(&file->buffer, &event);
    return events_flush(file, error);
}

EventFile *events_open(const char *folder, Error *error)
{
    EventFile *file = allocate(1, sizeof *file);
    file->descriptor = NONE;
    if (start_file(file, folder, error))
        return file;
    events_close(file);
    return NULL;
}

void events_add(EventFile *file, const Json *record)
{
    RecordSplit split;
    if (!record_accept(&file->order, record, &split))
        return;
    Arena arena = {0};
    Tensorboard__Summary summary = summary_of(&arena, record, split);
    Tensorboard__Event event = TENSORBOARD__EVENT__INIT;
    event.step = file->order.step[split];
    event.summary = &summary;
    put_event(&file->buffer, &event);
    arena_free(&arena);
    if (file->buffer.size > BUFFER_LIMIT)
        write_buffer(file);
}

bool events_flush(EventFile *file, Error *error)
{
    write_buffer(file);
    return !file->problem ||
           fail(error, STATUS_FILE, "cannot write %s: %s", file->path, strerror(file->problem));
}

void events_close(EventFile *file)
{
    if (!file)
        return;
    write_buffer(file);
    if (file->descriptor >= 0)
        close(file->descriptor);
    arena_free(&file->arena);
    free(file);
}
