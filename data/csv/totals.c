/* A row is one of totals if its numbers match the sums or means of samples. A label such as "Total" lowers
 * the evidence that is needed, but is none by itself: it may be a firm's name. */
#include "data/csv/totals.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "data/csv/number.h"
#include "data/csv/running_sums.h"

enum {
    LAST_ROWS = 10,
    EDGE_ROWS = 4,
    FEWEST_ADDENDS = 5,
    ALWAYS_SEARCHED_BYTES = 512 << 10,
    MOST_WORDS = 1000
};

typedef struct {
    Csv csv; /* a copy with scanners of its own */
    Arena arena;
    VEC(int64_t) totals;
    RunningSums all, group, ahead; /* the samples so far, those since the last totals, and some that follow */
    Map words; /* of the samples: all that look like labels, and the first of the others */
    ParsedRow row, next, last[LAST_ROWS];
    const char *edge;   /* where the last few rows start */
    const char *footer; /* the start of the trailing rows that have a label or no number */
    int footer_rows;
    int64_t next_head;     /* the line after a group that has its totals above it */
    int64_t excluded_line; /* a line that stays out of the sums; or 0 */
    ParsedRow grand_total; /* that row; else the sample that is likeliest to sum up all others */
    bool grand_total_is_first;
} TotalsSearch;

static bool is_word(const char *text, size_t size, const char *const *words)
{
    for (; *words; words++)
        if (strlen(*words) == size && !strncasecmp(text, *words, size))
            return true;
    return false;
}

typedef enum { LABEL_NONE, LABEL_STATISTIC, LABEL_MEAN, LABEL_SUM, LABEL_TOTAL } LabelKind;

/* "Total", "Grand total:", "Total sales", "Average". */
static LabelKind label_kind(Cell cell)
{
    static const char *const totals[] = {"total",  "totals", "subtotal", "sub-total", "totale",
                                         "totaal", "totalt", "summe",    "gesamt",    "Итого",
                                         "合計",   "合计",   NULL};
    static const char *const sums[] = {"sum", "sums", "all", NULL};
    static const char *const means[] = {"average", "avg", "mean", "overall", NULL};
    static const char *const statistics[] = {"median", "min", "minimum", "max",     "maximum", "count",
                                             "sd",     "std", "stdev",   "std dev", NULL};
    bool ends_in_colon = cell.size && cell.text[cell.size - 1] == ':';
    size_t size = ends_in_colon ? cell.size - 1 : cell.size;
    if (!size || size >= 60)
        return LABEL_NONE;
    const char *end = cell.text + size, *first = memchr(cell.text, ' ', size),
               *last = memrchr(cell.text, ' ', size);
    if (is_word(cell.text, (first ? first : end) - cell.text, totals) ||
        (last && is_word(last + 1, end - last - 1, totals)))
        return LABEL_TOTAL;
    if (is_word(cell.text, size, sums))
        return LABEL_SUM;
    if (is_word(cell.text, size, means))
        return LABEL_MEAN;
    return is_word(cell.text, size, statistics) ? LABEL_STATISTIC : LABEL_NONE;
}

static void make_row(TotalsSearch *search, ParsedRow *row)
{
    int width = search->csv.columns.count;
    *row = (ParsedRow){0, arena_new(&search->arena, Cell, width), arena_new(&search->arena, double, width),
                       NONE};
}

static void copy_row(ParsedRow *to, const ParsedRow *from, int width)
{
    memcpy(to->cells, from->cells, width * sizeof *to->cells);
    memcpy(to->numbers, from->numbers, width * sizeof *to->numbers);
    to->line = from->line;
    to->label = from->label;
}

/* Errors are left for csv_next to report. */
static bool read_row(TotalsSearch *search, ParsedRow *row)
{
    Csv *csv = &search->csv;
    Error ignored;
    do {
        if (csv_scan(&csv->row, &ignored) != CSV_ROW)
            return false;
    } while (csv_rows_are_equal(&csv->row, &csv->header));
    row->line = csv->row.line;
    row->label = NONE;
    /* The cells of a row that is too wide have shifted. */
    int count = csv->row.count > csv->columns.count + 1 ? 0 : csv->row.count;
    for (int k = 0; k < csv->columns.count; k++) {
        Cell cell = k < count ? csv->row.cells[k] : (Cell){.text = ""};
        row->cells[k] = cell;
        if (cell_is_number(cell) && csv_number(csv, k, &row->numbers[k], &ignored))
            continue;
        row->numbers[k] = NAN;
        if (row->label == NONE && label_kind(cell) != LABEL_NONE)
            row->label = k;
    }
    csv_release_pages_before(csv, csv->row.at);
    return true;
}

static bool is_sample_word(const TotalsSearch *search, Cell cell)
{
    return map_get_bytes(&search->words, cell.text, cell.size) != NONE;
}

static bool has_totals_label(const TotalsSearch *search, const ParsedRow *row)
{
    return row->label != NONE && !is_sample_word(search, row->cells[row->label]);
}

static bool has_sample_word(const TotalsSearch *search, const ParsedRow *row)
{
    for (int k = 0; k < search->all.width; k++)
        if (isnan(row->numbers[k]) && is_sample_word(search, row->cells[k]))
            return true;
    return false;
}

static bool has_numbers(const TotalsSearch *search, const ParsedRow *row)
{
    for (int k = 0; k < search->all.width; k++)
        if (!isnan(row->numbers[k]))
            return true;
    return false;
}

/* A significance test with a Bonferroni correction: `trials` is the number of places where such a match could
 * have come by chance. A gap where every sample has a cell counts for totals, and a word that samples have
 * counts against them. */
static bool is_significant_match(const TotalsSearch *search, const ParsedRow *row, const RunningSums *sums,
                                 double trials)
{
    if (sums->rows < 2 || !sums_match_any(sums, row))
        return false;
    SumMatches matches = sums_count_matches(sums, row);
    int others = matches.others + matches.weak_means, numbers = matches.sums + matches.means + others;
    double chance =
        trials * matches.chance * (matches.gaps ? 0.1 : 1) * (has_sample_word(search, row) ? 100 : 1);
    /* A small group's sums are no outliers, so the row must also have the gaps that totals have. */
    bool has_precedent = search->totals.count > (search->excluded_line ? 1 : 0);
    if (matches.gaps && matches.sums > 1 && !others &&
        (has_precedent ? matches.chance < 0.05 : chance < 1e-5))
        return true;
    return sums->rows >= FEWEST_ADDENDS && matches.strong_sums && chance < 1e-3 && 2 * others <= numbers &&
           (2 * matches.out_of_range >= numbers || !others);
}

/* Small whole numbers, such as flags, match a sum easily, and one number a mean. */
static bool confirms_label(const TotalsSearch *search, const ParsedRow *row, const RunningSums *sums)
{
    if (!sums->rows || !has_totals_label(search, row))
        return false;
    LabelKind kind = label_kind(row->cells[row->label]);
    SumMatches matches = sums_count_matches(sums, row);
    if (kind == LABEL_STATISTIC || sums->rows == 1)
        return kind == LABEL_TOTAL && !matches.others && matches.sums > 1 && matches.chance < 0.01;
    bool mostly_matches = matches.strong_sums || matches.sums + matches.means >= matches.others;
    if (matches.chance < 0.02 && mostly_matches)
        return true;
    int fewest_means = kind == LABEL_MEAN ? 1 : 2;
    return !matches.others && (matches.out_of_range || matches.means >= fewest_means);
}

static bool sums_up(const TotalsSearch *search, const ParsedRow *row, const RunningSums *sums,
                    bool is_at_edge)
{
    return confirms_label(search, row, sums) ||
           is_significant_match(search, row, sums, is_at_edge ? 1 : 100 * (double)sums->rows);
}

/* Whether the current row is the total of the rows below it. Reads ahead while their sums may yet reach its
 * numbers, then rewinds. */
static bool heads_a_group(TotalsSearch *search)
{
    const ParsedRow *row = &search->row;
    bool has_label = has_totals_label(search, row);
    if (search->all.rows && !has_label && row->line != search->next_head &&
        !sums_row_is_outlier(&search->all, row))
        return false;
    CsvScanner *scanner = &search->csv.row, start = *scanner;
    RunningSums *ahead = &search->ahead;
    sums_clear(ahead);
    bool found = false, is_matched = false;
    while (!sums_exceed_row(ahead, row)) {
        bool has_next = read_row(search, &search->next);
        if (has_next && is_matched)
            search->next_head = search->next.line;
        if (!has_next || (has_label && has_totals_label(search, &search->next))) {
            found |= confirms_label(search, row, ahead);
            break;
        }
        sums_add(ahead, &search->next);
        is_matched = is_significant_match(search, row, ahead, 100 * (double)ahead->rows);
        found |= is_matched;
    }
    scanner->at = start.at;
    scanner->next_line = start.next_line;
    return found;
}

static bool is_likelier_grand_total(const TotalsSearch *search, const ParsedRow *row)
{
    if (search->excluded_line)
        return false;
    if (!search->all.rows)
        return true;
    if (search->grand_total_is_first && has_totals_label(search, &search->grand_total))
        return false;
    return sums_row_is_larger(&search->all, row, &search->grand_total);
}

static void add_sample(TotalsSearch *search)
{
    const ParsedRow *row = &search->row;
    int width = search->all.width;
    bool is_first = !search->all.rows;
    if (is_likelier_grand_total(search, row)) {
        copy_row(&search->grand_total, row, width);
        search->grand_total_is_first = is_first;
    }
    sums_add(&search->all, row);
    sums_add(&search->group, row);
    /* The first row may be a grand total, so its label is a sample's word only once another sample has it. */
    for (int k = 0; k < width; k++)
        if (isnan(row->numbers[k]) && row->cells[k].size &&
            (k == row->label ? !is_first : search->words.count < MOST_WORDS))
            map_put_bytes(&search->arena, &search->words, row->cells[k].text, row->cells[k].size, 0);
}

/* From the end backwards, by lines that are not blank. Where a cell has several, fewer rows are found. */
static void read_last_rows(TotalsSearch *search)
{
    CsvScanner *scanner = &search->csv.row, start = *scanner;
    const char *at = scanner->end;
    search->edge = search->footer = at;
    for (int k = 0; k < LAST_ROWS && at > start.at; k++) {
        while (at > start.at && ((uint8_t)at[-1] <= ' ' || at[-1] == start.delimiter))
            at--;
        while (at > start.at && at[-1] != '\n' && at[-1] != '\r')
            at--;
        scanner->at = at;
        search->edge = k < EDGE_ROWS ? at : search->edge;
        ParsedRow *row = &search->last[k];
        make_row(search, row);
        if (read_row(search, row) && search->footer_rows == k &&
            (row->label != NONE || !has_numbers(search, row))) {
            search->footer = at;
            search->footer_rows++;
        }
    }
    scanner->at = start.at;
    scanner->next_line = start.next_line;
}

/* A median cannot be checked from running sums, but is accepted beside a sum or a mean that can. */
static bool footer_is_summary(const TotalsSearch *search)
{
    for (int k = 0; k < search->footer_rows; k++)
        if (search->all.rows > 1 && confirms_label(search, &search->last[k], &search->all))
            return true;
    return false;
}

static bool is_candidate(const TotalsSearch *search, const ParsedRow *row)
{
    return row->line && (has_totals_label(search, row) || sums_row_may_be_total(&search->all, row));
}

static bool has_candidates(const TotalsSearch *search)
{
    bool found = search->totals.count || is_candidate(search, &search->grand_total);
    for (int k = 0; k < LAST_ROWS && (k < EDGE_ROWS || k < search->footer_rows); k++)
        found |= is_candidate(search, &search->last[k]);
    return found;
}

/* False if it stops early, since no candidate for totals is left. */
static bool classify_rows(TotalsSearch *search)
{
    const CsvScanner *scanner = &search->csv.row;
    const ParsedRow *row = &search->row;
    bool is_in_footer = false, is_in_summary = false;
    for (int64_t next_check = ALWAYS_SEARCHED_BYTES; read_row(search, &search->row);) {
        if (!is_in_footer && scanner->at > search->footer) {
            is_in_footer = true;
            is_in_summary = footer_is_summary(search);
        }
        bool is_at_edge = scanner->at > search->edge;
        if (row->line == search->excluded_line) {
            copy_row(&search->grand_total, row, search->all.width);
            vec_push(&search->arena, &search->totals, row->line);
        } else if ((is_in_summary && has_totals_label(search, row)) ||
                   sums_up(search, row, &search->all, is_at_edge) ||
                   (search->totals.count && sums_up(search, row, &search->group, false)) ||
                   heads_a_group(search)) {
            vec_push(&search->arena, &search->totals, row->line);
            sums_clear(&search->group);
        } else {
            add_sample(search);
        }
        if (search->excluded_line || scanner->at - search->csv.header.at < next_check)
            continue;
        if (!has_candidates(search))
            return false;
        next_check += next_check / 2;
    }
    return true;
}

static bool search_table(TotalsSearch *search, const Csv *csv, int64_t excluded_line)
{
    int width = csv->columns.count;
    *search = (TotalsSearch){*csv, .excluded_line = excluded_line};
    search->csv.row = csv_scanner_fork(&csv->header);
    search->csv.lookahead = csv_scanner_fork(&csv->header);
    search->csv.columns.items = arena_copy(&search->arena, csv->columns.items, width * sizeof(CsvColumn));
    search->csv.text = (Text){0};
    search->csv.notes = NULL;
    search->all = (RunningSums){width, arena_new(&search->arena, ColumnSums, width)};
    search->group = (RunningSums){width, arena_new(&search->arena, ColumnSums, width)};
    search->ahead = (RunningSums){width, arena_new(&search->arena, ColumnSums, width)};
    make_row(search, &search->row);
    make_row(search, &search->next);
    make_row(search, &search->grand_total);
    read_last_rows(search);
    return classify_rows(search);
}

static void end_search(TotalsSearch *search)
{
    free(search->csv.row.cells);
    free(search->csv.lookahead.cells);
    text_free(&search->csv.text);
    arena_free(&search->arena);
}

static void store_totals(Csv *csv, const TotalsSearch *search)
{
    csv->totals.count = 0;
    vec_each (const int64_t, line, search->totals)
        vec_push(&csv->arena, &csv->totals, *line);
}

/* A grand total must stay out of the sums that it is compared with, so it takes a second search. */
static bool check_grand_total(Csv *csv, int64_t line, bool is_first, Error *error)
{
    TotalsSearch search;
    search_table(&search, csv, line);
    const ParsedRow *row = &search.grand_total;
    SumMatches matches = sums_count_matches(&search.all, row);
    bool is_totals = sums_up(&search, row, &search.all, is_first);
    bool is_doubtful = !is_totals && has_totals_label(&search, row) &&
                       label_kind(row->cells[row->label]) >= LABEL_SUM && search.all.rows >= FEWEST_ADDENDS &&
                       2 * matches.large > matches.sums + matches.means + matches.weak_means + matches.others;
    if (is_totals)
        store_totals(csv, &search);
    if (is_doubtful)
        csv_error(
            &(CsvScanner){csv->row.path, .line = line}, error,
            "this row has %s and numbers as large as totals, but they are not the sums of the other rows; "
            "remove it, or give it another name if it is a sample",
            csv_quote(csv, row->cells[row->label]).text);
    end_search(&search);
    return !is_doubtful;
}

bool csv_find_totals(Csv *csv, Error *error)
{
    TotalsSearch search;
    bool has_read_all = search_table(&search, csv, 0);
    int64_t grand_total =
        has_read_all && is_candidate(&search, &search.grand_total) ? search.grand_total.line : 0;
    bool is_first = search.grand_total_is_first;
    store_totals(csv, &search);
    end_search(&search);
    if (grand_total && !check_grand_total(csv, grand_total, is_first, error))
        return false;
    if (csv->totals.count == 1)
        add_note(csv->notes, NOTE_INFO, "%s:%" PRId64 ": this row sums up the others, so it is no sample",
                 csv->row.path, csv->totals.items[0]);
    else if (csv->totals.count)
        add_note(csv->notes, NOTE_INFO,
                 "%s: %d rows sum up others, so they are no samples (the first is line %" PRId64 ")",
                 csv->row.path, csv->totals.count, csv->totals.items[0]);
    return true;
}
