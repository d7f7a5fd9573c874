#include "report/tensorboard.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "report/metric_record.h"

#define EVENTS_FILE_SUFFIX ".dfrun"

/* A resumed run may add millions of records before its first flush. */
enum { BUFFER_LIMIT = 1 << 18 };

/* Protobuf keys, from TensorBoard's event.proto and summary.proto: a field's number, then its wire type. */
enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_BYTES = 2, WIRE_32_BITS = 5 };
enum {
    EVENT_WALL_TIME = 1 << 3 | WIRE_64_BITS,
    EVENT_STEP = 2 << 3 | WIRE_VARINT,
    EVENT_FILE_VERSION = 3 << 3 | WIRE_BYTES,
    EVENT_SUMMARY = 5 << 3 | WIRE_BYTES,
    SUMMARY_VALUE = 1 << 3 | WIRE_BYTES,
    VALUE_TAG = 1 << 3 | WIRE_BYTES,
    VALUE_SIMPLE_VALUE = 2 << 3 | WIRE_32_BITS,
};

struct EventFile {
    Arena arena;
    const char *path;
    int descriptor;
    int problem; /* the errno of the first write that failed */
    RecordOrder order;
    Text buffer;
};

static void put_varint(Text *message, uint64_t number)
{
    do {
        uint8_t byte = (number & 0x7F) | (number > 0x7F ? 0x80 : 0);
        text_append(message, &byte, 1);
        number >>= 7;
    } while (number);
}

static void put_field(Text *message, int key, const void *bytes, size_t size)
{
    put_varint(message, key);
    if ((key & 7) == WIRE_BYTES)
        put_varint(message, size);
    text_append(message, bytes, size);
}

/* CRC-32C, rotated and offset as TFRecord files store it. */
static uint32_t masked_checksum(const void *bytes, size_t size)
{
    uint32_t sum = UINT32_MAX;
    for (size_t k = 0; k < size; k++) {
        sum ^= ((const uint8_t *)bytes)[k];
        for (int bit = 0; bit < 8; bit++)
            sum = (sum >> 1) ^ (0x82F63B78U & -(sum & 1));
    }
    sum = ~sum;
    return (sum >> 15 | sum << 17) + 0xA282EAD8U;
}

static void put_checked(Text *buffer, const void *bytes, size_t size)
{
    uint32_t checksum = masked_checksum(bytes, size);
    text_append(buffer, bytes, size);
    text_append(buffer, &checksum, sizeof checksum);
}

/* One TFRecord: a length and an Event, each followed by its checksum. */
static void put_event(Text *buffer, int64_t step, int key, const void *content, size_t size)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double seconds = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
    Text event = {0};
    put_field(&event, EVENT_WALL_TIME, &seconds, sizeof seconds);
    put_varint(&event, EVENT_STEP);
    put_varint(&event, step);
    put_field(&event, key, content, size);

    uint64_t length = event.size;
    put_checked(buffer, &length, sizeof length);
    put_checked(buffer, event.bytes, event.size);
    text_free(&event);
}

static void put_scalar(Text *summary, RecordSplit split, const char *name, float number)
{
    Text tag = {0}, value = {0};
    text_printf(&tag, "%s/%s", record_split_name(split), name);
    put_field(&value, VALUE_TAG, tag.bytes, tag.size);
    put_field(&value, VALUE_SIMPLE_VALUE, &number, sizeof number);
    put_field(summary, SUMMARY_VALUE, value.bytes, value.size);
    text_free(&tag);
    text_free(&value);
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

    static const char version[] = "brain.Event:2";
    put_event(&file->buffer, 0, EVENT_FILE_VERSION, version, strlen(version));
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
    Text summary = {0};
    for (const char *name = NULL; (name = record_next_scalar(record, name));)
        put_scalar(&summary, split, name, (float)record_scalar(record, name));
    put_event(&file->buffer, file->order.step[split], EVENT_SUMMARY, summary.bytes, summary.size);
    text_free(&summary);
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
