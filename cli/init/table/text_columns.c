#include "cli/init/table/text_columns.h"

#include <ctype.h>
#include <string.h>

#include "data/classes.h"
#include "data/csv/csv.h"

enum { MEASURED_ROWS = 5000 };

int64_t count_spaced_words(const char *text, size_t size)
{
    int64_t words = 0;
    bool is_counted = false;
    for (size_t k = 0; k < size; k++) {
        uint8_t byte = (uint8_t)text[k];
        bool is_letter = isalpha(byte) || byte >= 0x80;
        words += (is_letter && !is_counted) || (byte >= 0xE3 && byte < 0xF0);
        is_counted = !isspace(byte) && (is_counted || is_letter);
    }
    return words;
}

static bool is_target(const TableAnalysis *analysis, int column)
{
    return analysis->target && column == analysis->profile.target;
}

static bool guess_column(const TableAnalysis *analysis, Csv *csv, IntVec *chosen, Error *error)
{
    Arena *arena = &analysis->scaffold->arena;
    int64_t *words = arena_new(arena, int64_t, csv->columns.count), rows = 0;
    CsvStep step = CSV_END;
    for (; rows < MEASURED_ROWS && (step = csv_next(csv, error)) == CSV_ROW; rows++)
        for (int k = 0; k < csv->columns.count; k++)
            words[k] += is_target(analysis, k) || !*csv->columns.items[k].name
                            ? 0
                            : count_spaced_words(csv->row.cells[k].text, csv->row.cells[k].size);
    if (step == CSV_FAILED || (!rows && !csv_refuse_empty(csv, error)))
        return false;
    csv_rewind(csv);
    int best = 0;
    for (int k = 0; k < csv->columns.count; k++)
        best = words[k] > words[best] ? k : best;
    StringVec rivals = {0};
    for (int k = 0; k < csv->columns.count; k++)
        if (2 * words[k] > words[best])
            vec_push(arena, &rivals, csv->columns.items[k].name);
    vec_push(arena, chosen, best);
    if (!rivals.count)
        return fail(
            error, STATUS_FILE,
            "%s seems to have no column of text; name one with --text COLUMN, or leave out --from for a "
            "model of numbers and categories",
            analysis->scaffold->data);
    return rivals.count == 1 || fail(error, STATUS_USAGE,
                                     "%s has several columns of text (%s); name one with --text COLUMN, or "
                                     "give that twice for a pair",
                                     analysis->scaffold->data, list_names(rivals).text);
}

static bool find_named_columns(const TableAnalysis *analysis, Csv *csv, IntVec *chosen, Error *error)
{
    vec_each (const char *, name, analysis->scaffold->flags->text_columns) {
        int column = csv_find_column(csv, *name, error);
        if (column == NONE)
            return false;
        if (is_target(analysis, column))
            return fail(error, STATUS_USAGE, "--text and --target both name '%s'; change one", *name);
        vec_push(&analysis->scaffold->arena, chosen, column);
    }
    return true;
}

/* A text that cannot be tokenized is left for the check of the data, which knows its line. */
static bool measure_longest(const Tokenizer *tokenizer, Csv *csv, IntVec chosen, int64_t *longest,
                            Error *error)
{
    Tokens texts[2] = {0}, wrapped = {0};
    CsvStep step = CSV_END;
    for (int row = 0; row < MEASURED_ROWS && (step = csv_next(csv, error)) == CSV_ROW; row++) {
        for (int k = 0; k < chosen.count; k++) {
            const char *text = csv_text(csv, csv->row.cells[chosen.items[k]]);
            texts[k].count = 0;
            (void)tokenizer_encode(tokenizer, (Passage){text, strlen(text)}, &texts[k], error);
        }
        wrapped.count = 0;
        tokenizer_wrap(tokenizer, &texts[0], chosen.count > 1 ? &texts[1] : NULL, &wrapped, NULL);
        *longest = max_i64(*longest, wrapped.count);
    }
    tokens_free(&texts[0]);
    tokens_free(&texts[1]);
    tokens_free(&wrapped);
    return step != CSV_FAILED;
}

bool find_text_columns(const TableAnalysis *analysis, TextColumns *columns, Error *error)
{
    Scaffold *scaffold = analysis->scaffold;
    Arena *arena = &scaffold->arena;
    *columns = (TextColumns){0};
    if (scaffold->flags->text_columns.count > 2)
        return fail(error, STATUS_USAGE, "an encoder reads one text or a pair, so give --text at most twice");
    if (!scaffold->data) {
        columns->names = scaffold->flags->text_columns;
        if (!columns->names.count)
            vec_push(arena, &columns->names, "text");
        columns->longest = 100;
        return true;
    }
    StringVec expected =
        scaffold->target ? (StringVec){&scaffold->target, 1, 0} : scaffold->flags->text_columns;
    /* With a target, the analysis has given the file's notes. */
    Csv *csv = csv_open(&analysis->source, expected, analysis->target ? NULL : scaffold->notes, error);
    IntVec chosen = {0};
    bool ok = csv && (csv_classify_header(&csv->header) != HEADER_SAMPLE || csv_refuse_header(csv, error)) &&
              (scaffold->flags->text_columns.count ? find_named_columns : guess_column)(analysis, csv,
                                                                                        &chosen, error) &&
              measure_longest(scaffold->processor->tokenizer, csv, chosen, &columns->longest, error);
    for (int k = 0; ok && k < chosen.count; k++)
        vec_push(arena, &columns->names, arena_string(arena, csv->columns.items[chosen.items[k]].name));
    for (int k = 0; ok && k < csv->columns.count; k++)
        if (ints_find(chosen, k) == NONE && !is_target(analysis, k) && *csv->columns.items[k].name)
            vec_push(arena, &columns->left_out, arena_string(arena, csv->columns.items[k].name));
    csv_close(csv);
    return ok;
}
