#include "run/folder.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/temporary.h"
#include "io/checkpoint.h"
#include "io/curves.h"
#include "io/printable.h"
#include "io/tensorboard.h"
#include "io/weights.h"
#include "parser/resolved.h"

#define RUNS_FOLDER "runs"

struct Folder {
    Arena arena;
    const char *path, *title, *metrics_path;
    bool is_new;
    int metrics; /* holds the lock, which ends with the process however that dies */
    Text unwritten;
    int64_t records, last_step;
    EventFile *events;
    Curves *curves;
};

static bool cannot(const char *verb, const char *path, Error *error)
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
        highest = !*end && number > highest && number < INT32_MAX ? number : highest;
    }
    if (runs)
        closedir(runs);
    return highest;
}

/* Making the folder is what claims its number, so runs that start together get one each. */
static bool claim_next(Folder *folder, Error *error)
{
    const char *name = file_name_for(&folder->arena, folder->title);
    if (!make_folder(RUNS_FOLDER, error))
        return false;
    for (long number = highest_number_of(name) + 1;; number++) {
        folder->path = arena_printf(&folder->arena, RUNS_FOLDER "/%s-%ld", name, number);
        if (!mkdir(folder->path, 0777))
            return true;
        if (errno != EEXIST)
            return cannot("make the folder", folder->path, error);
    }
}

static bool lock(Folder *folder, Error *error)
{
    folder->metrics_path = folder_file(folder, "metrics.jsonl");
    if (access(folder->path, W_OK | X_OK))
        return cannot("write to the folder", folder->path, error);
    int metrics = open(folder->metrics_path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (metrics < 0)
        return cannot("write", folder->metrics_path, error);
    /* Some network file systems have no locks; a run there goes ahead without one. */
    if (flock(metrics, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) {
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
    if ((path ? make_folder(path, error) : claim_next(folder, error)) && lock(folder, error))
        return folder;
    error_add_line(error, "choose another folder with --out");
    folder_close(folder);
    return NULL;
}

void folder_close(Folder *folder)
{
    if (!folder)
        return;
    events_close(folder->events);
    if (folder->metrics != NONE && folder->is_new && !folder->events) {
        unlink(folder->metrics_path);
        rmdir(folder->path);
    }
    if (folder->metrics != NONE)
        close(folder->metrics);
    curves_free(folder->curves);
    text_free(&folder->unwritten);
    arena_free(&folder->arena);
    free(folder);
}

const char *folder_path(const Folder *folder)
{
    return folder->path;
}

const char *folder_file(Folder *folder, const char *name)
{
    return path_join(&folder->arena, folder->path, name);
}

bool folder_holds_run(Folder *folder)
{
    return lseek(folder->metrics, 0, SEEK_END) > 0 ||
           path_exists(folder_file(folder, CHECKPOINT_FILE_NAME)) ||
           path_exists(folder_file(folder, WEIGHTS_FILE_NAME));
}

static bool remove_file(const char *path, Error *error)
{
    return !unlink(path) || errno == ENOENT || cannot("remove", path, error);
}

bool folder_drop_run(Folder *folder, const char *spared, Error *error)
{
    const char *weights = folder_file(folder, WEIGHTS_FILE_NAME);
    return remove_file(folder_file(folder, CHECKPOINT_FILE_NAME), error) &&
           ((spared && paths_are_one_file(weights, spared)) || remove_file(weights, error));
}

static bool file_has_text(const char *path, const char *text, bool is_all)
{
    Error ignored;
    FileContent content;
    if (!file_read(path, SIZE_MAX, &content, &ignored))
        return false;
    size_t size = strlen(text);
    bool starts =
        (is_all ? content.size == size : content.size >= size) && !memcmp(content.bytes, text, size);
    file_release(&content);
    return starts;
}

#define MODEL_NAME "model.yaml"
#define SPARE_MODEL_NAME "model.resolved.yaml"

const char *kept_model_path(Arena *arena, const char *folder)
{
    const char *spare = path_join(arena, folder, SPARE_MODEL_NAME);
    return path_exists(spare) ? spare : path_join(arena, folder, MODEL_NAME);
}

static bool may_hold_model(const char *path, const Model *model, const char *resolved)
{
    return !path_exists(path) ||
           (paths_are_one_file(path, model->path) ? file_has_text(path, resolved, true)
                                                  : file_has_text(path, RESOLVED_HEADING, false));
}

static bool write_model(Folder *folder, const Setup *setup, const char *resolved, Error *error)
{
    const char *usual = folder_file(folder, MODEL_NAME), *spare = folder_file(folder, SPARE_MODEL_NAME);
    bool is_spare_free = may_hold_model(spare, setup->model, resolved);
    if (may_hold_model(usual, setup->model, resolved))
        return file_write(usual, resolved, strlen(resolved), error) &&
               (!is_spare_free || paths_are_one_file(spare, setup->model->path) || remove_file(spare, error));
    if (!is_spare_free) {
        add_note(setup->notes, NOTE_WARNING, "the model as run is not saved: that would replace %s or %s",
                 usual, spare);
        return true;
    }
    add_note(setup->notes, NOTE_INFO, "%s stays as it is; the model as run is in %s", usual, spare);
    return file_write(spare, resolved, strlen(resolved), error);
}

bool folder_keep_model(Folder *folder, const Setup *setup, Error *error)
{
    Choices choices = {setup->blueprint->offered_ranks, setup->blueprint->has_chosen_stages};
    Text resolved = {0};
    Error reason;
    bool ok = true;
    if (model_write_resolved(setup->model, choices, &resolved, &reason))
        ok = write_model(folder, setup, text_string(&resolved), error);
    else
        add_note(setup->notes, NOTE_WARNING, "the model as run is not saved: %s", reason.message);
    text_free(&resolved);
    return ok;
}

static void show_record(Folder *folder, const Json *record)
{
    events_add(folder->events, record);
    curves_add(folder->curves, record);
    folder->records++;
    if (json_member(record, "lr"))
        json_as_int(json_member(record, "step"), &folder->last_step);
}

/* Returns how many bytes those records take. */
static size_t replay_records(Folder *folder, FileContent content, int64_t count)
{
    const char *text = (const char *)content.bytes;
    size_t kept = 0;
    for (const char *end;
         folder->records < count && (end = memchr(text + kept, '\n', content.size - kept));) {
        Error ignored;
        Json *record = json_parse(text + kept, (size_t)(end - text) - kept, folder->metrics_path, &ignored);
        if (record)
            show_record(folder, record);
        json_free(record);
        kept = (size_t)(end + 1 - text);
    }
    return kept;
}

bool folder_keep_records(Folder *folder, int64_t count, Error *error)
{
    FileContent content;
    remove_abandoned_files(folder->path);
    folder->events = events_open(folder->path, error);
    if (!folder->events || !file_read(folder->metrics_path, SIZE_MAX, &content, error))
        return false;
    size_t kept = replay_records(folder, content, count);
    file_release(&content);
    return !ftruncate(folder->metrics, (off_t)kept) || cannot("write", folder->metrics_path, error);
}

void folder_add_record(Folder *folder, const Json *record)
{
    json_write(&folder->unwritten, record, JSON_SHORT_DIGITS);
    text_append(&folder->unwritten, "\n", 1);
    show_record(folder, record);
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
    bool ok = write_all(folder->metrics, folder->unwritten.bytes, folder->unwritten.size) ||
              cannot("write", folder->metrics_path, error);
    text_free(&folder->unwritten);
    return ok && events_flush(folder->events, error);
}

bool folder_sync(const Folder *folder, Error *error)
{
    return !fdatasync(folder->metrics) || cannot("write", folder->metrics_path, error);
}

void folder_draw_curves(const Folder *folder, Text *svg)
{
    curves_draw(folder->curves, folder->title, svg);
}
