#include "run/train/folder.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/printable.h"
#include "base/temporary.h"
#include "report/curves.h"
#include "report/tensorboard.h"
#include "run/train/resolved_model.h"

#define RUNS_FOLDER "runs"

enum { SAVED_FILES = RUN_CURVES + 1 };

struct Folder {
    Arena arena;
    const char *path, *title, *files[RUN_FILE_COUNT];
    bool is_new;
    int metrics; /* the descriptor of metrics.jsonl; its flock ends with the process, however that dies */
    Text unwritten;
    int64_t records, last_step;
    EventFile *events; /* NULL until the folder is this run's */
    Curves *curves;
    ResolvedModel model;
    Text outcome;
    bool may_write_outcome;

    bool is_replacing;
    const char *staged[SAVED_FILES];
    int tickets[SAVED_FILES];
};

static bool fail_with_errno(const char *verb, const char *path, Error *error)
{
    return fail(error, STATUS_FILE, "cannot %s %s: %s", verb, path, strerror(errno));
}

static const char *file_name_for(Arena *arena, const char *model_name)
{
    Text shown = {0};
    append_printable(&shown, model_name, strnlen(model_name, 200));
    char *name = arena_printf(arena, "%.200s", text_string(&shown));
    text_free(&shown);
    for (char *at = name; *at; at++)
        if (*at == '/' || iscntrl((unsigned char)*at))
            *at = '_';
    return name;
}

static long highest_number_of(const char *name)
{
    long highest = 0;
    size_t length = strlen(name);
    DIR *runs = opendir(RUNS_FOLDER);
    for (const struct dirent *entry; runs && (entry = readdir(runs));) {
        if (strncmp(entry->d_name, name, length) != 0 || entry->d_name[length] != '-')
            continue;
        char *end;
        long number = strtol(entry->d_name + length + 1, &end, 10);
        if (*end == '\0' && number > highest && number < INT32_MAX)
            highest = number;
    }
    if (runs)
        closedir(runs);
    return highest;
}

/* mkdir is atomic, so runs that start together get a number each. */
static bool make_numbered_folder(Folder *folder, Error *error)
{
    const char *name = file_name_for(&folder->arena, folder->title);
    if (!make_folder(RUNS_FOLDER, error))
        return false;
    for (long number = highest_number_of(name) + 1;; number++) {
        folder->path = arena_printf(&folder->arena, RUNS_FOLDER "/%s-%ld", name, number);
        if (!mkdir(folder->path, 0777))
            return true;
        if (errno != EEXIST)
            return fail_with_errno("make the folder", folder->path, error);
    }
}

/* A `compare` holds a shared lock for a moment. Some network file systems have no locks; a run there goes
 * ahead without one. */
static bool take_lock(int descriptor)
{
    enum { TRIES = 1000, PAUSE_MICROSECONDS = 1000 };
    for (int k = 0; k < TRIES; k++) {
        if (!flock(descriptor, LOCK_EX | LOCK_NB) || errno != EWOULDBLOCK)
            return true;
        if (flock(descriptor, LOCK_SH | LOCK_NB))
            return false;
        flock(descriptor, LOCK_UN);
        usleep(PAUSE_MICROSECONDS);
    }
    return false;
}

static bool lock(Folder *folder, Error *error)
{
    for (int file = 0; file < RUN_FILE_COUNT; file++)
        folder->files[file] = run_file_path(&folder->arena, folder->path, file);
    if (access(folder->path, W_OK | X_OK))
        return fail_with_errno("write to the folder", folder->path, error);
    int metrics = open(folder->files[RUN_RECORDS], O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (metrics < 0)
        return fail_with_errno("write", folder->files[RUN_RECORDS], error);
    if (!take_lock(metrics)) {
        close(metrics);
        return fail(error, STATUS_FILE, "another dfrun is writing to %s", folder->path);
    }
    folder->metrics = metrics;
    return true;
}

Folder *folder_open(const char *path, const char *model_name, Error *error)
{
    Folder *folder = allocate(1, sizeof *folder);
    *folder = (Folder){.is_new = !path || !path_exists(path), .metrics = NONE, .curves = curves_new()};
    folder->title = arena_string(&folder->arena, model_name);
    folder->path = path ? arena_string(&folder->arena, path) : NULL;
    bool is_made = path ? make_folder(path, error) : make_numbered_folder(folder, error);
    if (is_made && lock(folder, error))
        return folder;
    error_add_line(error, "choose another folder with --out");
    folder_close(folder);
    return NULL;
}

static void drop_staged(Folder *folder)
{
    for (int file = 0; file < SAVED_FILES && folder->staged[file]; file++) {
        unlink(folder->staged[file]);
        temporary_forget(folder->tickets[file]);
        folder->staged[file] = NULL;
    }
}

void folder_close(Folder *folder)
{
    if (!folder)
        return;
    drop_staged(folder);
    events_close(folder->events);
    if (folder->metrics != NONE && folder->is_new && !folder->events) {
        unlink(folder->files[RUN_RECORDS]);
        rmdir(folder->path);
    }
    if (folder->metrics != NONE)
        close(folder->metrics);
    curves_free(folder->curves);
    text_free(&folder->unwritten);
    text_free(&folder->model.text);
    text_free(&folder->outcome);
    arena_free(&folder->arena);
    free(folder);
}

const char *folder_path(const Folder *folder)
{
    return folder->path;
}

const char *folder_file(const Folder *folder, RunFile file)
{
    return folder->files[file];
}

bool folder_holds_run(const Folder *folder)
{
    return lseek(folder->metrics, 0, SEEK_END) > 0 || path_exists(folder->files[RUN_CHECKPOINT]) ||
           path_exists(folder->files[RUN_WEIGHTS]);
}

static bool run_writes(const Folder *folder, RunFile file, bool replaces)
{
    /* Without --force, a checkpoint is either resumed or refused. */
    if (file == RUN_CHECKPOINT)
        return replaces;
    if (file == RUN_MODEL || file == RUN_ALTERNATE_MODEL)
        return file == folder->model.file && !folder->model.is_up_to_date;
    return file != RUN_OUTCOME; /* a run can do without */
}

bool folder_prepare_run(Folder *folder, const Setup *setup, bool replaces, Error *error)
{
    folder->is_replacing =
        replaces && (path_exists(folder->files[RUN_CHECKPOINT]) || path_exists(folder->files[RUN_WEIGHTS]));
    folder->model = resolved_model_prepare(setup, folder->path);
    folder->may_write_outcome = run_may_replace(setup, folder->path, RUN_OUTCOME);
    for (RunFile file = 0; file < RUN_FILE_COUNT; file++) {
        /* --force replaces a run's tensors, even the weights that the new run starts from. */
        bool holds_tensors = file == RUN_CHECKPOINT || file == RUN_WEIGHTS;
        bool is_forced = replaces && holds_tensors && !run_file_is_foreign(folder->path, file);
        if (run_writes(folder, file, replaces) && !is_forced && !run_may_replace(setup, folder->path, file))
            return fail(
                error, STATUS_USAGE, "the run would replace %s, which %s; move it, or choose another --out",
                folder->files[file],
                setup_reads_file(setup, folder->files[file]) ? "this command reads" : "dfrun did not write");
    }
    return true;
}

static void track_record(Folder *folder, const Json *record)
{
    if (folder->events)
        events_add(folder->events, record);
    curves_add(folder->curves, record);
    folder->records++;
    if (json_member(record, "lr"))
        json_as_int(json_member(record, "step"), &folder->last_step);
}

/* Reads the first `count` records, and returns how many bytes they take. */
static size_t reload_records(Folder *folder, FileContent content, int64_t count)
{
    const char *text = (const char *)content.bytes, *path = folder->files[RUN_RECORDS];
    size_t kept = 0;
    while (folder->records < count) {
        const char *end = memchr(text + kept, '\n', content.size - kept);
        if (!end)
            break;
        Error ignored;
        Json *record = json_parse(text + kept, (size_t)(end - text) - kept, path, &ignored);
        if (record)
            track_record(folder, record);
        json_free(record);
        kept = (size_t)(end + 1 - text);
    }
    return kept;
}

/* Keeps the first `count` records, and rebuilds the TensorBoard events and the curves from them. */
static bool truncate_records(Folder *folder, int64_t count, Error *error)
{
    FileContent content;
    const char *path = folder->files[RUN_RECORDS];
    curves_forget_records(folder->curves);
    folder->records = 0;
    folder->events = events_open(folder->path, error);
    if (!folder->events || !file_read(path, SIZE_MAX, &content, error))
        return false;
    size_t kept = reload_records(folder, content, count);
    file_release(&content);
    return !ftruncate(folder->metrics, (off_t)kept) || fail_with_errno("write", path, error);
}

/* Creates the temporary file empty, with the mode of the file that it will replace, for a save to inherit. */
static bool stage(Folder *folder, RunFile file, Error *error)
{
    const char *path = arena_printf(&folder->arena, "%s.new" TEMPORARY_SUFFIX, folder->files[file]);
    folder->staged[file] = path;
    folder->tickets[file] = temporary_register(path);
    int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return fail_with_errno("write", path, error);
    inherit_mode(descriptor, folder->files[file]);
    close(descriptor);
    return true;
}

bool folder_begin_run(Folder *folder, int64_t records, Error *error)
{
    remove_abandoned_files(folder->path);
    if (!folder->is_replacing)
        return truncate_records(folder, records, error) && resolved_model_write(&folder->model, error);
    for (int file = 0; file < SAVED_FILES; file++)
        if (!stage(folder, file, error))
            return false;
    return true;
}

bool folder_is_replacing(const Folder *folder)
{
    return folder->is_replacing;
}

const char *folder_destination(const Folder *folder, RunFile file)
{
    return folder->is_replacing ? folder->staged[file] : folder->files[file];
}

static bool write_records(Folder *folder, Error *error)
{
    bool ok = write_all(folder->metrics, folder->unwritten.bytes, folder->unwritten.size) ||
              fail_with_errno("write", folder->files[RUN_RECORDS], error);
    text_free(&folder->unwritten);
    return ok;
}

/* Whatever keeps it from being written, the files that matter report. An old one must not stay in its place.
 */
static void write_outcome(const Folder *folder)
{
    Error ignored;
    const char *path = folder->files[RUN_OUTCOME];
    if (folder->may_write_outcome && !file_write(path, folder->outcome.bytes, folder->outcome.size, &ignored))
        remove_file(path, &ignored);
}

void folder_set_outcome(Folder *folder, const Json *outcome)
{
    curves_take_baselines(folder->curves, outcome);
    text_free(&folder->outcome);
    json_write(&folder->outcome, outcome, JSON_SHORT_DIGITS);
    text_append(&folder->outcome, "\n", 1);
    if (folder->events)
        write_outcome(folder);
}

static bool install_staged(const Folder *folder, RunFile file, Error *error)
{
    return !rename(folder->staged[file], folder->files[file]) ||
           fail_with_errno("write", folder->files[file], error);
}

/* The order is crash-safe: the folder has complete weights throughout, and a checkpoint only beside that
 * checkpoint's own records. */
bool folder_install_staged(Folder *folder, Error *error)
{
    if (!folder->is_replacing)
        return true;
    folder->is_replacing = false;
    if (!remove_file(folder->files[RUN_CHECKPOINT], error) || !install_staged(folder, RUN_WEIGHTS, error) ||
        !resolved_model_write(&folder->model, error))
        return false;
    write_outcome(folder);
    if (ftruncate(folder->metrics, 0) != 0)
        return fail_with_errno("write", folder->files[RUN_RECORDS], error);
    if (!write_records(folder, error) || !folder_sync(folder, error))
        return false;
    if (!install_staged(folder, RUN_CHECKPOINT, error) || !install_staged(folder, RUN_CURVES, error))
        return false;
    sync_folder(folder->path);
    drop_staged(folder);
    return truncate_records(folder, INT64_MAX, error);
}

void folder_add_record(Folder *folder, const Json *record)
{
    json_write(&folder->unwritten, record, JSON_SHORT_DIGITS);
    text_append(&folder->unwritten, "\n", 1);
    track_record(folder, record);
}

int64_t folder_record_count(const Folder *folder)
{
    return folder->records;
}

int64_t folder_last_step(const Folder *folder)
{
    return folder->last_step;
}

bool folder_flush(Folder *folder, Error *error)
{
    return !folder->events || (write_records(folder, error) && events_flush(folder->events, error));
}

bool folder_sync(const Folder *folder, Error *error)
{
    return !fdatasync(folder->metrics) || fail_with_errno("write", folder->files[RUN_RECORDS], error);
}

void folder_draw_curves(const Folder *folder, int64_t kept_step, Text *svg)
{
    curves_draw(folder->curves, folder->title, kept_step, svg);
}
