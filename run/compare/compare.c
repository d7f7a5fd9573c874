#include "run/compare/compare.h"

#include <math.h>
#include <string.h>

#include "base/file.h"
#include "run/record.h"

static const char **new_values(RunComparison *comparison)
{
    return arena_new(&comparison->arena, const char *, comparison->runs.count);
}

/* Where NULL means that a value is unknown, it differs from none. */
static void add_if_different(RunComparison *comparison, const char *key, const char **values,
                             bool may_be_unknown)
{
    const char *first = NULL;
    bool is_lacking = false, differs = false;
    for (int k = 0; k < comparison->runs.count; k++) {
        first = first ? first : values[k];
        is_lacking |= !values[k] && !may_be_unknown;
        differs |= values[k] && strcmp(values[k], first) != 0;
    }
    if (differs || (first && is_lacking))
        vec_push(&comparison->arena, &comparison->differences, (Difference){key, values});
}

static void compare_flags(RunComparison *comparison)
{
    static const char *const flags[] = {"--init", "--reinit", "--threads"};
    for (int flag = 0; flag < COUNT_OF(flags); flag++) {
        const char **values = new_values(comparison);
        for (int k = 0; k < comparison->runs.count; k++)
            values[k] = json_as_text(
                json_member(json_member(comparison->runs.items[k].outcome, "flags"), flags[flag]));
        add_if_different(comparison, flags[flag], values, false);
    }
}

/* "120 #1f0a33c2", of "120 rows with fingerprint 1f0a33c2…". */
static const char *shorten_rows(Arena *arena, const char *rows)
{
    const char *space = rows ? strrchr(rows, ' ') : NULL;
    return space ? arena_printf(arena, "%.*s #%.8s", (int)strcspn(rows, " "), rows, space + 1) : rows;
}

static bool was_evaluated(const RunSummary *run)
{
    return json_member(run->record, "samples") != NULL;
}

/* As after a table's rows were reordered. */
static bool hold_out_alike(const RunSummary *a, const RunSummary *b)
{
    const Json *targets = json_member(a->outcome, "held_targets");
    return a->held_out && b->held_out && !strcmp(a->held_out, b->held_out) && targets &&
           json_same(targets, json_member(b->outcome, "held_targets"));
}

/* A run without an outcome has only fingerprints that cover its features too. */
static bool were_judged_apart(const RunSummary *a, const RunSummary *b)
{
    if (a->judged && b->judged)
        return strcmp(a->judged, b->judged) != 0 && !hold_out_alike(a, b);
    if (a->held_out && b->held_out)
        return strcmp(a->held_out, b->held_out) != 0;
    if (a->rows[SPLIT_EVAL] && b->rows[SPLIT_EVAL])
        return strcmp(a->rows[SPLIT_EVAL], b->rows[SPLIT_EVAL]) != 0;
    return was_evaluated(a) && was_evaluated(b) &&
           record_number(a->record, "samples") != record_number(b->record, "samples");
}

static const char *find_caveat(RunComparison *comparison)
{
    const RunSummary *runs = comparison->runs.items, *end = runs + comparison->runs.count;
    for (const RunSummary *a = runs; a < end; a++) {
        const RunSummary *other = NULL;
        int more = 0;
        for (const RunSummary *b = a + 1; b < end; b++) {
            more += other && were_judged_apart(a, b);
            other = !other && were_judged_apart(a, b) ? b : other;
        }
        if (other)
            return arena_printf(&comparison->arena,
                                "%s was judged on other rows or %s than %s%s, so their scores do not compare",
                                a->folder, a->judged && other->judged ? "targets" : "columns", other->folder,
                                more ? label_printf(" and %d more", more).text : "");
    }
    return NULL;
}

static void compare_rows(RunComparison *comparison, const Notes *notes)
{
    static const char *const keys[] = {[SPLIT_TRAIN] = "rows.train", [SPLIT_EVAL] = "rows.eval"};
    comparison->caveat = find_caveat(comparison);
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        const char **values = new_values(comparison);
        for (int k = 0; k < comparison->runs.count; k++)
            values[k] = shorten_rows(&comparison->arena, comparison->runs.items[k].rows[split]);
        if (split == SPLIT_TRAIN || comparison->caveat)
            add_if_different(comparison, keys[split], values, true);
    }
    if (comparison->caveat)
        add_note(notes, NOTE_WARNING,
                 "%s; give all one data.eval that is a file, or a holdout with `groups` or `latest`",
                 comparison->caveat);
    vec_each (const RunSummary, run, comparison->runs)
        if (run->record && !was_evaluated(run))
            add_note(notes, NOTE_WARNING,
                     "%s has no evaluation, so its scores are those of one training batch", run->folder);
}

bool comparison_open(RunComparison *comparison, StringVec folders, const Notes *notes, Error *error)
{
    *comparison = (RunComparison){0};
    Arena *arena = &comparison->arena;
    const char **models = arena_new(arena, const char *, folders.count);
    for (int k = 0; k < folders.count; k++) {
        size_t length = strlen(folders.items[k]);
        while (length > 1 && folders.items[k][length - 1] == '/')
            length--;
        vec_push(arena, &comparison->runs, (RunSummary){0});
        if (!summary_read(arena, arena_printf(arena, "%.*s", (int)length, folders.items[k]),
                          &comparison->runs.items[k], notes, error))
            return false;
        models[k] = comparison->runs.items[k].model_path;
    }
    comparison->differences = find_differences(arena, models, folders.count, notes);
    compare_flags(comparison);
    compare_rows(comparison, notes);
    return true;
}

void comparison_close(RunComparison *comparison)
{
    vec_each (RunSummary, run, comparison->runs)
        summary_close(run);
    arena_free(&comparison->arena);
}

static const char *which_is_better(const RunSummary *run, const char *score)
{
    return json_as_text(json_member(json_member(run->outcome, "better"), score));
}

bool has_best_score(const RunComparison *comparison, const RunSummary *run, const char *score)
{
    const char *better = which_is_better(run, score);
    double own = record_number(run->record, score);
    if (comparison->caveat || !better || !was_evaluated(run))
        return false;
    bool beats_one = false;
    vec_each (const RunSummary, other, comparison->runs) {
        double lead = was_evaluated(other) ? own - record_number(other->record, score) : NAN;
        lead *= strcmp(better, "higher") ? -1 : 1;
        if (lead < 0)
            return false;
        beats_one |= lead > 0;
    }
    return beats_one;
}

static Json *new_null(void)
{
    return json_new_number(NAN);
}

static Json *count_to_json(int64_t count)
{
    return count == NONE ? new_null() : json_new_int(count);
}

/* A number or a truth is one in JSON too. */
static Json *value_to_json(const char *value)
{
    if (!value)
        return new_null();
    Error ignored;
    Json *json = strchr("[{\"", *value) ? NULL : json_parse_lenient(value, strlen(value), "", &ignored);
    return json ? json : json_new_text(value);
}

static Json *run_to_json(const RunComparison *comparison, int index)
{
    const RunSummary *run = &comparison->runs.items[index];
    Json *json = json_new_object();
    json_put(json, "run", json_new_text(run->folder));
    Json *settings = json_put(json, "settings", json_new_object());
    vec_each (const Difference, difference, comparison->differences)
        json_put(settings, difference->key, value_to_json(difference->values[index]));
    json_put(json, "state", json_new_text(run->state));
    json_put(json, "finished", json_new_bool(summary_is_finished(run)));
    json_put(json, "step", json_new_int(run->step));
    json_put(json, "steps", count_to_json(run->steps));
    json_put(json, "kept_step", count_to_json(run->kept_step));
    json_put(json, "seconds", json_new_number(run->seconds));
    json_put(json, "record", run->record ? json_clone(run->record) : new_null());
    Json *best = json_put(json, "best_in", json_new_array());
    for (const char *key = json_next_key(run->record, NULL); key; key = json_next_key(run->record, key))
        if (has_best_score(comparison, run, key))
            json_push(best, json_new_text(key));
    return json;
}

Json *comparison_to_json(const RunComparison *comparison)
{
    Json *json = json_new_object();
    Json *runs = json_put(json, "runs", json_new_array());
    for (int k = 0; k < comparison->runs.count; k++)
        json_push(runs, run_to_json(comparison, k));
    json_put(json, "judged_on_different_rows", json_new_bool(comparison->caveat != NULL));
    return json;
}

static bool continues_character(char byte)
{
    return (byte & 0xC0) == 0x80;
}

/* What it has in common with the value that is most like it, but is not the same. */
static size_t shared_length(const RunComparison *comparison, const Difference *difference, const char *value)
{
    size_t longest = 0;
    for (int k = 0; k < comparison->runs.count; k++) {
        const char *other = difference->values[k];
        size_t length = 0;
        while (other && value[length] && other[length] == value[length])
            length++;
        if (other && other[length] != value[length] && length > longest)
            longest = length;
    }
    return longest;
}

const char *abridge_value(Arena *arena, const RunComparison *comparison, const Difference *difference,
                          int run, int room)
{
    const char *value = difference->values[run];
    if (!value || strlen(value) <= (size_t)room)
        return value ? value : "-";
    int64_t length = (int64_t)strlen(value), shared = (int64_t)shared_length(comparison, difference, value);
    int64_t begin = shared < room * 2 / 3 ? 0 : min_i64(shared - room / 3, length - room);
    while (begin > 0 && continues_character(value[begin]))
        begin--;
    int64_t end = min_i64(begin + room, length);
    while (continues_character(value[end]))
        end++;
    return arena_printf(arena, "%s%.*s%s", begin ? "…" : "", (int)(end - begin), value + begin,
                        end < length ? "…" : "");
}

static bool is_that_of_most(const RunComparison *comparison, const Difference *difference, const char *value)
{
    int count = 0;
    for (int k = 0; k < comparison->runs.count; k++)
        count += difference->values[k] && !strcmp(difference->values[k], value);
    return 2 * count > comparison->runs.count;
}

/* "stopped early · width=64 · optimizer.lr=0.01" */
static const char *describe_run(RunComparison *comparison, int index)
{
    enum { VALUE_ROOM = 24, FEW = 4 };
    Text text = {0};
    const char *state = comparison->runs.items[index].state;
    if (strcmp(state, OUTCOME_FINISHED) != 0)
        text_printf(&text, "%s", state);
    vec_each (const Difference, difference, comparison->differences) {
        const char *key = difference->key;
        if (!strncmp(key, "vars.", 5) || !strncmp(key, "train.", 6))
            key = strchr(key, '.') + 1;
        const char *value = difference->values[index];
        /* A fingerprint is worth its room only if nothing else explains the run. */
        bool is_noise = !strncmp(key, "rows.", 5) && strchr(text_string(&text), '=');
        if (value && !is_noise &&
            (comparison->differences.count <= FEW || !is_that_of_most(comparison, difference, value)))
            text_printf(&text, "%s%s=%s", text.size ? " · " : "", key,
                        abridge_value(&comparison->arena, comparison, difference, index, VALUE_ROOM));
    }
    const char *description = arena_string(&comparison->arena, text_string(&text));
    text_free(&text);
    return description;
}

bool comparison_draw(RunComparison *comparison, const char *path, Error *error)
{
    int count = comparison->runs.count;
    ComparedCurves *runs = arena_new(&comparison->arena, ComparedCurves, count);
    for (int k = 0; k < count; k++) {
        const RunSummary *run = &comparison->runs.items[k];
        runs[k] = (ComparedCurves){run->curves, run->folder, describe_run(comparison, k), run->kept_step};
    }
    Text svg = {0};
    curves_draw_comparison(runs, count, comparison->caveat, &svg);
    bool ok = file_write(path, svg.bytes, svg.size, error);
    text_free(&svg);
    return ok;
}
