#include "hub/download.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <mbedtls/md.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64, MOST_FRUITLESS_TRIES = 3, READ_SIZE = 1 << 16 };

bool is_hash(const char *text)
{
    size_t digits = strspn(text, "0123456789abcdef");
    return !text[digits] && (digits == SHA1_DIGITS || digits == SHA256_DIGITS);
}

typedef struct {
    const Download *download;
    const char *path;
    int file;
    int64_t size;  /* of the file so far */
    bool is_final; /* another try would fail as this one did */
} Partial;

static void report_progress(const Partial *partial, const char *what)
{
    const Notes *notes = partial->download->notes;
    if (notes && notes->progress)
        notes->progress(notes->context, what, partial->size, partial->download->info.size);
}

static bool append(void *context, const void *bytes, size_t size, Error *error)
{
    Partial *partial = context;
    partial->is_final = true;
    if ((int64_t)size > partial->download->info.size - partial->size)
        return fail(error, STATUS_FILE, "the server sends more than the size that it gave");
    if (!write_all(partial->file, bytes, size))
        return fail(error, STATUS_FILE, "cannot write %s: %s", partial->path, strerror(errno));
    partial->is_final = false;
    partial->size += (int64_t)size;
    report_progress(partial, partial->download->title);
    return true;
}

/* A broken transfer is taken up again for as long as that brings more. */
static bool fetch_rest(Partial *partial, Error *error)
{
    const Download *download = partial->download;
    for (int tries = 0; partial->size < download->info.size;) {
        int64_t before = partial->size;
        if (http_get(download->settings, download->url, before, (ByteSink){append, partial}, error))
            error_set(error, STATUS_FILE, "the server sent less than the size that it gave");
        tries = partial->size > before ? 0 : tries + 1;
        if (partial->is_final || tries == MOST_FRUITLESS_TRIES)
            return fail(
                error, STATUS_FILE,
                "the download of %s stopped after %s of %s: %s; run the command again to go on from there",
                download->title, format_bytes((double)partial->size).text,
                format_bytes((double)download->info.size).text, error->message);
        usleep((useconds_t)tries * 250000);
    }
    return true;
}

/* It reads the file back, so that what an earlier process wrote is checked too. */
static bool has_checksum(const Partial *partial)
{
    const char *expected = partial->download->info.checksum.text;
    bool is_git_blob = strlen(expected) == SHA1_DIGITS;
    mbedtls_md_context_t hash;
    mbedtls_md_init(&hash);
    if (mbedtls_md_setup(&hash, mbedtls_md_info_from_type(is_git_blob ? MBEDTLS_MD_SHA1 : MBEDTLS_MD_SHA256),
                         0))
        out_of_memory(0);
    mbedtls_md_starts(&hash);
    Label header = label_printf("blob %" PRId64, partial->size);
    if (is_git_blob)
        mbedtls_md_update(&hash, (const uint8_t *)header.text, strlen(header.text) + 1);
    uint8_t bytes[READ_SIZE];
    ssize_t count;
    for (off_t at = 0; (count = pread(partial->file, bytes, sizeof bytes, at)) > 0; at += count)
        mbedtls_md_update(&hash, bytes, (size_t)count);
    mbedtls_md_finish(&hash, bytes);
    mbedtls_md_free(&hash);
    for (size_t k = 0; expected[2 * k]; k++)
        if (strncmp(expected + 2 * k, label_printf("%02x", bytes[k]).text, 2) != 0)
            return false;
    return true;
}

/* What an earlier try left may be the damaged part, so then it starts once more from nothing. */
static bool fetch_checked(Partial *partial, Error *error)
{
    bool is_resumed = partial->size > 0;
    while (fetch_rest(partial, error)) {
        if (has_checksum(partial))
            return true;
        partial->size = 0;
        if (ftruncate(partial->file, 0) || !is_resumed)
            return fail(error, STATUS_FILE,
                        "%s arrived damaged: it lacks the checksum that the hub gave; try again, and if that "
                        "fails too, look for a proxy or mirror that changes it",
                        partial->download->title);
        is_resumed = false;
    }
    return false;
}

static bool fetch_blob(const Download *download, Error *error)
{
    Arena arena = {0};
    Partial partial = {download, arena_printf(&arena, "%s.incomplete", download->blob)};
    partial.file = open(partial.path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    bool ok =
        partial.file >= 0 || fail(error, STATUS_FILE, "cannot write %s: %s", partial.path, strerror(errno));
    if (ok) {
        partial.size = lseek(partial.file, 0, SEEK_END);
        ok = fetch_checked(&partial, error);
        report_progress(&partial, NULL);
        ok = ok && ((!fsync(partial.file) && !rename(partial.path, download->blob)) ||
                    fail(error, STATUS_FILE, "cannot write %s: %s", download->blob, strerror(errno)));
        close(partial.file);
    }
    arena_free(&arena);
    return ok;
}

/* Hugging Face's clients take the same lock. Where the file system has none, the checksum still guards the
 * file. */
bool download_blob(const Download *download, Error *error)
{
    int lock = open(download->lock, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0)
        return fail(error, STATUS_FILE, "cannot write %s: %s; set HF_HOME to a folder of your own",
                    download->lock, strerror(errno));
    if (flock(lock, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) {
        add_note(download->notes, NOTE_INFO, "waiting for another process that downloads %s",
                 download->title);
        flock(lock, LOCK_EX);
    }
    bool ok = path_exists(download->blob) || fetch_blob(download, error);
    close(lock);
    return ok;
}
