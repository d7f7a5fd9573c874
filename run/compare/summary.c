#include "run/compare/summary.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "formats/checkpoint.h"
#include "run/progress.h"
#include "run/record.h"

typedef struct {
    Arena *arena;
    RunSummary *summary;
    const Notes *notes;
} SummaryReader;

static const char *path_of(const SummaryReader *reader, RunFile file)
{
    return run_file_path(reader->arena, reader->summary->folder, file);
}

/* Leaves it alone if there is no such text. */
static void take_text(const SummaryReader *reader, const Json *object, const char *key, const char **field)
{
    const char *text = json_as_text(json_member(object, key));
    if (text)
        *field = arena_string(reader->arena, text);
}

static void raise_count(const Json *object, const char *key, int64_t *field)
{
    int64_t count;
    if (json_as_int(json_member(object, key), &count))
        *field = max_i64(*field, count);
}

static void take_rows(const SummaryReader *reader, const Json *identity)
{
    take_text(reader, identity, "data.train", &reader->summary->rows[SPLIT_TRAIN]);
    take_text(reader, identity, "data.eval", &reader->summary->rows[SPLIT_EVAL]);
}

static Safetensors *open_tensors(const SummaryReader *reader, RunFile file)
{
    Error error;
    const char *path = path_of(reader, file);
    Safetensors *tensors = file_has_content(path) ? safetensors_open(path, &error) : NULL;
    if (!tensors && file_has_content(path))
        add_note(reader->notes, NOTE_WARNING, "%s", error.message);
    return tensors;
}

static Json *parse_metadata(const Safetensors *file, const char *key)
{
    Error ignored;
    const char *text = file ? safetensors_metadata(file, key) : NULL;
    return text ? json_parse(text, strlen(text), key, &ignored) : NULL;
}

static void read_weights(const SummaryReader *reader)
{
    RunSummary *summary = reader->summary;
    Safetensors *file = open_tensors(reader, RUN_WEIGHTS);
    const char *step = file ? safetensors_metadata(file, STEP_KEY) : NULL;
    if (step)
        summary->kept_step = summary->step = max_i64(strtoll(step, NULL, 10), 0);
    Json *rows = parse_metadata(file, "dfrun.rows");
    take_text(reader, rows, "trained", &summary->rows[SPLIT_TRAIN]);
    take_text(reader, rows, "held_out", &summary->held_out);
    json_free(rows);
    safetensors_close(file);
}

/* All that a run without an outcome says of its end. */
static const char *state_of_progress(const Progress *progress)
{
    const char *stopping = json_as_text(json_member(progress->identity, "train.early_stopping"));
    const char *patience = stopping ? strrchr(stopping, '=') : NULL;
    if (progress->step == progress->steps)
        return OUTCOME_FINISHED;
    return patience && progress->misses >= strtoll(patience + 1, NULL, 10) ? OUTCOME_STOPPED_EARLY
                                                                           : OUTCOME_UNFINISHED;
}

static void read_checkpoint(const SummaryReader *reader)
{
    RunSummary *summary = reader->summary;
    Safetensors *file = open_tensors(reader, RUN_CHECKPOINT);
    Json *json = parse_metadata(file, PROGRESS_KEY);
    Progress progress = {0};
    Error error;
    if (file && progress_from_json(&progress, json, path_of(reader, RUN_CHECKPOINT), &error)) {
        summary->state = state_of_progress(&progress);
        summary->step = progress.step;
        summary->steps = progress.steps;
        take_rows(reader, progress.identity);
    } else if (file) {
        add_note(reader->notes, NOTE_WARNING, "%s", error.message);
    }
    progress_free(&progress);
    json_free(json);
    safetensors_close(file);
}

/* A run that starts at this moment waits for the shared lock to go. */
static bool is_locked(const char *path)
{
    int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    bool is_held = flock(descriptor, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK;
    close(descriptor);
    return is_held;
}

static double seconds_since_written(const char *path)
{
    struct stat status;
    return stat(path, &status) ? 0 : fmax(difftime(time(NULL), status.st_mtime), 0);
}

/* One that says it is running, but holds no lock, was killed. */
static void read_outcome(const SummaryReader *reader)
{
    RunSummary *summary = reader->summary;
    bool is_held = is_locked(path_of(reader, RUN_RECORDS));
    const Json *outcome = summary->outcome = outcome_read(summary->folder);
    const char *state = OUTCOME_RUNNING;
    take_text(reader, outcome, "state", &state);
    summary->seconds = record_number(outcome, "seconds");
    if (strcmp(state, OUTCOME_RUNNING) != 0) {
        summary->state = state;
    } else if (is_held) {
        summary->state = OUTCOME_RUNNING;
        summary->seconds += seconds_since_written(path_of(reader, RUN_OUTCOME));
    } else if (outcome) {
        summary->state = OUTCOME_UNFINISHED;
        summary->seconds = summary->seconds > 0 ? summary->seconds : NAN;
    }
    raise_count(outcome, "step", &summary->step);
    raise_count(outcome, "steps", &summary->steps);
    take_rows(reader, outcome);
    curves_take_baselines(summary->curves, outcome);
    take_text(reader, outcome, "judged", &summary->judged);
}

/* Of two that rank alike, the later counts. */
static int rank_of_record(const RunSummary *summary, const Json *record)
{
    const char *split = json_as_text(json_member(record, "split"));
    if (!split || strcmp(split, "eval") != 0)
        return split && !strcmp(split, "train");
    return record_step(record) == summary->kept_step ? 3 : 2;
}

/* Not mapped, since a run that resumes cuts the file short. Its last line may be half written. */
static void read_records(const SummaryReader *reader)
{
    RunSummary *summary = reader->summary;
    const char *path = path_of(reader, RUN_RECORDS);
    FILE *file = file_has_content(path) ? fopen(path, "re") : NULL;
    if (!file && file_has_content(path))
        add_note(reader->notes, NOTE_WARNING, "cannot read %s: %s", path, strerror(errno));
    if (!file)
        return;
    char *line = NULL;
    size_t room = 0;
    int64_t damaged = 0;
    for (ssize_t size; (size = getline(&line, &room, file)) > 0;) {
        Error ignored;
        Json *record = json_parse_lenient(line, (size_t)size, path, &ignored);
        int rank = rank_of_record(summary, record);
        damaged += !rank && line[size - 1] == '\n' && line[strspn(line, " \r")] != '\n';
        if (rank) {
            curves_add(summary->curves, record);
            summary->step = max_i64(summary->step, record_step(record));
        }
        bool is_better = rank && rank >= rank_of_record(summary, summary->record);
        json_free(is_better ? summary->record : record);
        summary->record = is_better ? record : summary->record;
    }
    free(line);
    fclose(file);
    if (damaged)
        add_note(reader->notes, NOTE_WARNING,
                 "%s has %s line%s with no record, which the comparison leaves out", path,
                 format_count(damaged).text, plural(damaged));
}

static bool check_holds_run(const SummaryReader *reader, Error *error)
{
    const char *folder = reader->summary->folder;
    if (access(folder, F_OK) || (path_is_folder(folder) && access(folder, X_OK)))
        return fail(error, STATUS_FILE, "cannot read %s: %s", folder, strerror(errno));
    if (!path_is_folder(folder))
        return fail(error, STATUS_FILE, "%s is a file; name the folders that `dfrun train` wrote", folder);
    if (reader->summary->model_path ||
        (path_exists(path_of(reader, RUN_RECORDS)) && !run_file_is_foreign(folder, RUN_RECORDS)))
        return true;
    return fail(error, STATUS_FILE, "%s holds no run; if its folders do, name those: dfrun compare %s/*",
                folder, folder);
}

bool summary_read(Arena *arena, const char *folder, RunSummary *summary, const Notes *notes, Error *error)
{
    *summary = (RunSummary){folder,
                            resolved_model_path(arena, folder),
                            OUTCOME_UNFINISHED,
                            .steps = NONE,
                            .kept_step = NONE,
                            .curves = curves_new()};
    SummaryReader reader = {arena, summary, notes};
    if (!check_holds_run(&reader, error))
        return false;
    if (!summary->model_path)
        add_note(notes, NOTE_WARNING,
                 "%s has no model.yaml that dfrun wrote, so its settings are not compared", folder);
    read_weights(&reader);
    read_checkpoint(&reader);
    read_outcome(&reader);
    read_records(&reader);
    return true;
}

void summary_close(RunSummary *summary)
{
    json_free(summary->record);
    json_free(summary->outcome);
    curves_free(summary->curves);
    *summary = (RunSummary){0};
}

bool summary_is_finished(const RunSummary *summary)
{
    return !strcmp(summary->state, OUTCOME_FINISHED) || !strcmp(summary->state, OUTCOME_STOPPED_EARLY) ||
           !strcmp(summary->state, OUTCOME_OUT_OF_TIME);
}
