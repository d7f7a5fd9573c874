#include "run/compare/compare.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "cli/commands/commands.h"
#include "cli/terminal/console.h"
#include "cli/terminal/table.h"
#include "run/destination.h"
#include "run/progress.h"
#include "run/record.h"

enum { VALUE_ROOM = 36, MOST_DIFFERENCES = 40, WIDTH_IN_A_FILE = 120 };

typedef struct {
    Arena arena;
    const RunComparison *comparison;
    StringVec scores;
    bool names_records; /* some run's scores are not those of its kept weights */
    bool marks_best;
} Report;

/* A lone loss would only repeat `loss`. */
static void choose_scores(Report *report)
{
    vec_each (const RunSummary, run, report->comparison->runs) {
        const Json *record = run->record, *loss = json_member(record, "loss");
        bool has_skipped = false;
        for (const char *key = loss ? "loss" : NULL; key; key = json_next_key(record, key)) {
            if (!has_skipped && strcmp(key, "loss") != 0 && json_same(json_member(record, key), loss))
                has_skipped = true;
            else if (!strings_have(report->scores, key))
                vec_push(&report->arena, &report->scores, key);
        }
        report->names_records |=
            record && (record_step(record) != run->kept_step || !json_member(record, "samples"));
    }
}

static Label format_step(int64_t step)
{
    return step == NONE ? label_printf("-") : format_count(step);
}

static void add_results(Report *report, const RunSummary *run, Table *table)
{
    table_add(table, "%s", run->state);
    if (run->steps == NONE || run->step == run->steps)
        table_add(table, "%s", format_count(run->step).text);
    else
        table_add(table, "%s/%s", format_count(run->step).text, format_count(run->steps).text);
    table_add(table, "%s", isnan(run->seconds) ? "-" : format_duration(run->seconds).text);
    table_add(table, "%s", format_step(run->kept_step).text);
    if (report->names_records && run->record)
        table_add(table, "%s %s", json_as_text(json_member(run->record, "split")),
                  format_count(record_step(run->record)).text);
    else if (report->names_records)
        table_add(table, "-");
    vec_each (const char *const, score, report->scores) {
        double value = record_number(run->record, *score);
        bool is_best = has_best_score(report->comparison, run, *score);
        report->marks_best |= is_best;
        table_add(table, "%s%s", is_best ? "*" : "", isnan(value) ? "-" : format_score(value).text);
    }
}

/* That many of the first letter, then of the second. */
static const char *alignments_of(Arena *arena, int left, int right)
{
    char *letters = memset(arena_new(arena, char, left + right + 1), 'l', (size_t)left);
    memset(letters + left, 'r', (size_t)right);
    return letters;
}

static void add_value(Report *report, Table *table, const Difference *difference, int run)
{
    table_add(table, "%s", abridge_value(&report->arena, report->comparison, difference, run, VALUE_ROOM));
}

/* A row for each run, with these differences, and maybe its results. */
static void describe_by_run(Report *report, DifferenceVec shown, bool has_results, Text *text)
{
    int figures = has_results ? 3 + report->names_records + report->scores.count : 0;
    Table table = {.alignments = alignments_of(&report->arena, 1 + shown.count + has_results, figures)};
    table_add(&table, "run");
    vec_each (const Difference, difference, shown)
        table_add(&table, "%s", difference->key);
    if (has_results) {
        table_add_titles(&table,
                         report->names_records ? "state|steps|time|kept|scores of" : "state|steps|time|kept");
        vec_each (const char *const, score, report->scores)
            table_add(&table, "%s", *score);
    }
    for (int k = 0; k < report->comparison->runs.count; k++) {
        table_add(&table, "%s", report->comparison->runs.items[k].folder);
        vec_each (const Difference, difference, shown)
            add_value(report, &table, difference, k);
        if (has_results)
            add_results(report, &report->comparison->runs.items[k], &table);
    }
    table_finish(&table, text);
}

static void describe_by_key(Report *report, DifferenceVec shown, Text *text)
{
    int count = report->comparison->runs.count;
    Table table = {.alignments = alignments_of(&report->arena, 1 + count, 0)};
    table_add(&table, "setting");
    vec_each (const RunSummary, run, report->comparison->runs)
        table_add(&table, "%s", run->folder);
    vec_each (const Difference, difference, shown) {
        table_add(&table, "%s", difference->key);
        for (int k = 0; k < count; k++)
            add_value(report, &table, difference, k);
    }
    table_finish(&table, text);
}

/* In characters, of the longest line. */
static int width_of(const Text *text)
{
    int widest = 0, width = 0;
    for (const char *at = text_string(text); *at; at++) {
        width = *at == '\n' ? 0 : width + ((*at & 0xC0) != 0x80);
        widest = (int)max_i64(widest, width);
    }
    return widest;
}

/* One table if that fits. Else the differences get their own, turned whichever way is narrower. */
static void print_tables(const RunComparison *comparison)
{
    Report report = {.comparison = comparison};
    DifferenceVec shown = comparison->differences;
    shown.count = (int)min_i64(shown.count, MOST_DIFFERENCES);
    choose_scores(&report);
    Text whole = {0}, by_run = {0}, by_key = {0};
    describe_by_run(&report, shown, true, &whole);
    if (shown.count && width_of(&whole) > (isatty(STDOUT_FILENO) ? console_width() : WIDTH_IN_A_FILE)) {
        describe_by_run(&report, shown, false, &by_run);
        describe_by_key(&report, shown, &by_key);
        printf("%s", text_string(width_of(&by_run) < width_of(&by_key) ? &by_run : &by_key));
        if (shown.count < comparison->differences.count)
            printf("and %d more, which --json lists\n", comparison->differences.count - shown.count);
        text_free(&whole);
        text_printf(&whole, "\n");
        describe_by_run(&report, (DifferenceVec){0}, true, &whole);
    }
    printf("%s%s", text_string(&whole), report.marks_best ? "* the best in that metric\n" : "");
    text_free(&whole);
    text_free(&by_run);
    text_free(&by_key);
    arena_free(&report.arena);
}

static bool check_picture(const Setup *setup, const char *path, int runs, Error *error)
{
    const char *dot = strrchr(path, '.');
    if (dot && !strchr(dot, '/') && strcasecmp(dot, ".svg") != 0)
        return fail(
            error, STATUS_USAGE,
            "--to writes an SVG picture, so end its name in .svg; the table and --json go to standard "
            "output");
    if (runs > MOST_COMPARED_CURVES)
        return fail(error, STATUS_USAGE,
                    "a picture tells at most %d runs apart, not %d; name fewer, or drop --to",
                    MOST_COMPARED_CURVES, runs);
    return check_destination(setup, DESTINATION_CURVES, path, error);
}

bool command_compare(Setup *setup, const Options *options, Error *error)
{
    const char *picture = options->predict.destination;
    StringVec folders = {0};
    /* The second time, a pattern of the shell finds the picture too. */
    vec_each (const char *, folder, options->runs)
        if (!picture || path_is_folder(*folder) || !paths_are_one_file(*folder, picture))
            vec_push(&setup->arena, &folders, *folder);
    if (picture && !check_picture(setup, picture, folders.count, error))
        return false;
    RunComparison comparison;
    bool ok = comparison_open(&comparison, folders.count ? folders : options->runs, &console_notes, error) &&
              (!picture || comparison_draw(&comparison, picture, error));
    if (ok && options->wants_json) {
        Json *json = comparison_to_json(&comparison);
        print_json(json);
        json_free(json);
    } else if (ok) {
        print_tables(&comparison);
    }
    if (ok && picture)
        console_printf("the curves are in %s\n", picture);
    comparison_close(&comparison);
    return ok;
}
