/* NFS merges writes to one page from several clients as long as none of them has that page cached for reading
 * or takes it to lie past the end, and shows them to others after `close`. Hence each snapshot is opened
 * afresh, only for writing, and at its full size. */
#include "formats/piece_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/scalar.h"
#include "base/temporary.h"

enum { LONGEST_STEM = 64 };

struct PieceWriter {
    Arena arena;
    const char *folder_path, *stem;
    int folder;

    pthread_mutex_t lock; /* of all below, which is about the snapshot at hand */
    int descriptor;       /* NONE before its first piece */
    int64_t number, size;
    WriteTally tally;
    int problem; /* the first errno */
};

Label snapshot_name(const char *stem, int64_t number)
{
    return label_printf("%s.%" PRId64 TEMPORARY_SUFFIX, stem, number);
}

void tally_add(WriteTally *total, WriteTally part)
{
    total->digest += part.digest;
    if (part.nonfinite != NONE && (total->nonfinite == NONE || part.nonfinite < total->nonfinite))
        total->nonfinite = part.nonfinite;
}

uint64_t snapshot_digest(int64_t position, const float *values, int64_t count)
{
    uint64_t digest = 0;
    for (int64_t k = 0; k < count; k++) {
        uint32_t bits;
        memcpy(&bits, &values[k], sizeof bits);
        digest += bits * (2 * (uint64_t)(position + k) + 1);
    }
    return digest;
}

static bool is_stem(const char *stem)
{
    size_t prefix = strlen(SNAPSHOT_PREFIX), length = strlen(stem);
    return !strncmp(stem, SNAPSHOT_PREFIX, prefix) && length <= LONGEST_STEM &&
           strspn(stem + prefix, "0123456789abcdef") == length - prefix;
}

/* Returns an errno. A file with a second name may be any other file. */
static int open_snapshot(PieceWriter *writer, int64_t number)
{
    writer->number = number;
    writer->descriptor = openat(writer->folder, snapshot_name(writer->stem, number).text,
                                O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct stat status;
    if (writer->descriptor < 0 || fstat(writer->descriptor, &status) != 0)
        return errno;
    writer->size = status.st_size;
    return S_ISREG(status.st_mode) && status.st_nlink == 1 ? 0 : EPERM;
}

PieceWriter *piece_writer_open(const char *folder, const char *stem)
{
    if (!is_stem(stem))
        return NULL;
    PieceWriter *writer = allocate(1, sizeof *writer);
    *writer = (PieceWriter){.folder = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC),
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .descriptor = NONE,
                            .tally = EMPTY_TALLY};
    writer->folder_path = arena_string(&writer->arena, folder);
    writer->stem = arena_string(&writer->arena, stem);
    writer->problem = open_snapshot(writer, PROBE_NUMBER);
    WriteTally tally;
    Error ignored;
    if (piece_writer_finish(writer, &tally, &ignored))
        return writer;
    piece_writer_close(writer);
    return NULL;
}

void piece_writer_close(PieceWriter *writer)
{
    if (!writer)
        return;
    if (writer->descriptor >= 0)
        close(writer->descriptor);
    if (writer->folder >= 0)
        close(writer->folder);
    arena_free(&writer->arena);
    free(writer);
}

/* Returns an errno. */
static int write_runs(const PieceWriter *writer, int64_t start, int64_t position, Piece piece,
                      const float *values, uint64_t *digest)
{
    if (start < 0 || start > writer->size || position < 0)
        return ERANGE;
    int64_t room = (writer->size - start) / (int64_t)sizeof *values - position;
    for (PieceRun run = {0}; piece_next_run(&piece, &run);) {
        if (run.in_tensor + run.count > room)
            return ERANGE;
        int64_t at = position + run.in_tensor;
        if (!write_all_at(writer->descriptor, values + run.in_piece, (size_t)run.count * sizeof *values,
                          start + at * (int64_t)sizeof *values))
            return errno;
        *digest += snapshot_digest(at, values + run.in_piece, run.count);
    }
    return 0;
}

void piece_writer_put(PieceWriter *writer, int64_t number, int64_t start, int64_t position, Piece piece,
                      const float *values)
{
    pthread_mutex_lock(&writer->lock);
    if (writer->descriptor < 0 && !writer->problem)
        writer->problem = open_snapshot(writer, number);
    bool has_failed = writer->problem != 0;
    pthread_mutex_unlock(&writer->lock);
    if (has_failed)
        return;
    WriteTally tally = {0, floats_find_not_finite(values, piece.count) == NONE ? NONE : piece.state};
    int problem = write_runs(writer, start, position, piece, values, &tally.digest);
    pthread_mutex_lock(&writer->lock);
    tally_add(&writer->tally, tally);
    writer->problem = writer->problem ? writer->problem : problem;
    pthread_mutex_unlock(&writer->lock);
}

bool piece_writer_finish(PieceWriter *writer, WriteTally *tally, Error *error)
{
    int problem = writer->problem;
    if (writer->descriptor >= 0 && close(writer->descriptor) != 0 && !problem)
        problem = errno;
    *tally = writer->tally;
    writer->descriptor = NONE;
    writer->tally = EMPTY_TALLY;
    writer->problem = 0;
    return !problem || fail(error, STATUS_FILE, "cannot write %s/%s: %s", writer->folder_path,
                            snapshot_name(writer->stem, writer->number).text, strerror(problem));
}
