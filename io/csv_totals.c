/* A row is judged by its numbers against those of the samples. A label such as "Total" lowers the evidence
 * that is needed, but is none by itself: it may be a firm's name. */
#include "io/csv_totals.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "io/csv_number.h"

enum { LAST_ROWS = 4, FEWEST_ADDENDS = 5, FIRST_LOOK_BYTES = 16 << 10, MOST_WORDS = 1000 };

/* Of a column's samples. */
typedef struct {
    int64_t filled, count; /* cells, and numbers */
    double sum, lowest, highest;
    double group_sum; /* since the last row of totals */
    bool has_fractions;
} Tally;

typedef struct {
    CsvScanner row;
    double *numbers; /* for each column; NaN where there is none */
    int label;       /* the column that has one, or NONE */
} Row;

typedef struct {
    Csv csv; /* a copy that reads for itself */
    Arena arena;
    Tally *tallies;
    int64_t samples, group_samples;
    Map words; /* of the samples: all that look like labels, and the first of the others */
    Row first, last[LAST_ROWS];
    const char *tail; /* where the last rows start */
} Search;

/* How many of a row's cells say what. */
typedef struct {
    int sums;    /* equal to the sum */
    int telling; /* those of them that chance would not give */
    int means, others;
    int beyond;      /* outside the samples' range */
    int holes;       /* empty where no sample is */
    int usual_words; /* that samples have too */
    double chance;   /* roughly, of a sample that matches the sums so closely */
} Evidence;

static bool is_word(const char *text, size_t size, const char *const *words)
{
    for (; *words; words++)
        if (strlen(*words) == size && !strncasecmp(text, *words, size))
            return true;
    return false;
}

/* "Total", "Grand total:", "Total sales", "Average". */
static bool is_label(Cell cell)
{
    static const char *const totals[] = {"total",  "totals", "subtotal", "sub-total", "totale",
                                         "totaal", "totalt", "summe",    "gesamt",    "Итого",
                                         "合計",   "合计",   NULL};
    static const char *const alone[] = {"sum", "sums", "average", "avg", "mean", "overall", "all", NULL};
    size_t size = cell.size - (cell.size && cell.text[cell.size - 1] == ':');
    const char *end = cell.text + size, *first = memchr(cell.text, ' ', size),
               *last = memrchr(cell.text, ' ', size);
    if (!first)
        return is_word(cell.text, size, totals) || is_word(cell.text, size, alone);
    return size < 60 &&
           (is_word(cell.text, first - cell.text, totals) || is_word(last + 1, end - last - 1, totals));
}

/* Of the copy's current row, whose cells `row` borrows. */
static void read_row(Search *search, Row *row)
{
    Csv *csv = &search->csv;
    row->row = csv->row;
    row->label = NONE;
    if (!row->numbers)
        row->numbers = arena_new(&search->arena, double, csv->columns.count);
    for (int k = 0; k < csv->columns.count; k++) {
        Error ignored; /* the reading proper meets it again */
        if (k < csv->row.count && cell_is_number(csv->row.cells[k]) &&
            csv_number(csv, k, &row->numbers[k], &ignored))
            continue;
        row->numbers[k] = NAN;
        if (k < csv->row.count && row->label == NONE && is_label(csv->row.cells[k]))
            row->label = k;
    }
}

static bool keep_next_row(Search *search, Row *row)
{
    Error ignored;
    if (csv_scan(&search->csv.row, &ignored) != CSV_ROW)
        return false;
    read_row(search, row);
    row->row.cells = arena_copy(&search->arena, row->row.cells, row->row.count * sizeof(Cell));
    return true;
}

static bool is_usual_word(const Search *search, Cell cell)
{
    return map_get_bytes(&search->words, cell.text, cell.size) != NONE;
}

static void add_sample(Search *search, const Row *row)
{
    search->samples++;
    search->group_samples++;
    for (int k = 0; k < search->csv.columns.count && k < row->row.count; k++) {
        Tally *tally = &search->tallies[k];
        double number = row->numbers[k];
        Cell cell = row->row.cells[k];
        tally->filled += cell.size > 0;
        if (isnan(number) && cell.size && (k == row->label || search->words.count < MOST_WORDS))
            map_put_bytes(&search->arena, &search->words, cell.text, cell.size, 0);
        if (isnan(number))
            continue;
        tally->lowest = tally->count && tally->lowest < number ? tally->lowest : number;
        tally->highest = tally->count++ && tally->highest > number ? tally->highest : number;
        tally->sum += number;
        tally->group_sum += number;
        tally->has_fractions |= number != floor(number);
    }
}

/* The place of a number's last digit: 0.01 for 3.25. */
static double last_place(double number)
{
    double place = 1;
    while (place > 1e-9 && fabs(remainder(number, place)) > 1e-6 * place)
        place /= 10;
    return place;
}

/* A sheet adds up numbers that it shows rounded, and rounds the result. */
static bool is_near(double number, double exact, int64_t addends)
{
    double slack = fmin(last_place(number) * sqrt((double)addends), 0.005 * fabs(exact));
    return fabs(number - exact) <= fmax(slack, 1e-5 * fabs(exact)) + 1e-9;
}

static bool is_far_out(const Tally *tally, double number)
{
    return fabs(number) > 2 * fmax(tally->highest, -tally->lowest);
}

static Evidence weigh(const Search *search, const Row *row)
{
    Evidence evidence = {.chance = 1};
    bool is_after_group = row->label != NONE && search->group_samples;
    for (int k = 0; k < search->csv.columns.count; k++) {
        const Tally *tally = &search->tallies[k];
        double number = row->numbers[k];
        bool is_empty = k >= row->row.count || !row->row.cells[k].size;
        evidence.holes += is_empty && tally->filled == search->samples;
        evidence.usual_words += !is_empty && isnan(number) && is_usual_word(search, row->row.cells[k]);
        if (isnan(number) || !tally->count || (number == 0 && tally->lowest == 0 && tally->highest == 0))
            continue;
        bool is_far = is_far_out(tally, number);
        bool is_beyond = number < tally->lowest || number > tally->highest;
        evidence.beyond += is_beyond;
        if (is_near(number, tally->sum, tally->count) ||
            (is_after_group && number != 0 && is_near(number, tally->group_sum, search->group_samples))) {
            evidence.sums++;
            double width = last_place(number) + 2 * fabs(number - tally->sum);
            evidence.chance *= fmin(width / fabs(number), 1) / (is_far ? (double)tally->count : 1);
            evidence.telling +=
                is_far || (tally->lowest < 0 && tally->has_fractions && number != floor(number));
        } else if (!is_beyond && number != floor(number) &&
                   fabs(number - tally->sum / (double)tally->count) <= 0.51 * last_place(number)) {
            evidence.means++;
        } else {
            evidence.others++;
        }
    }
    return evidence;
}

static bool has_own_label(const Search *search, const Row *row)
{
    return row->label != NONE && !is_usual_word(search, row->row.cells[row->label]);
}

/* A gap where every sample has a name speaks for totals, and a name that samples have against them. */
static bool is_beyond_chance(Evidence seen)
{
    return seen.telling && seen.chance * (seen.holes ? 0.1 : 1) * (seen.usual_words ? 100 : 1) < 1e-3;
}

static bool is_totals(const Search *search, const Row *row, bool is_at_edge)
{
    if (search->samples < 2 || row->row.count > search->csv.columns.count + 1)
        return false;
    Evidence seen = weigh(search, row);
    int numbers = seen.sums + seen.means + seen.others;
    if (!has_own_label(search, row))
        return is_at_edge && search->samples >= FEWEST_ADDENDS && seen.sums + seen.means >= seen.others &&
               is_beyond_chance(seen) && (2 * seen.beyond >= numbers || !seen.others);
    if (!is_at_edge)
        return seen.sums && seen.sums + seen.means >= seen.others;
    return seen.telling || (numbers && seen.sums + seen.means >= seen.others) ||
           (seen.holes && (seen.beyond || !numbers)) ||
           (search->samples >= FEWEST_ADDENDS && 2 * seen.beyond > numbers);
}

/* Whether the row may yet prove to be one of totals, when more samples have been added. */
static bool is_suspect(const Search *search, const Row *row)
{
    if (!row->numbers || row->label != NONE)
        return row->numbers && has_own_label(search, row);
    int numbers = 0, large = 0;
    for (int k = 0; k < search->csv.columns.count; k++) {
        const Tally *tally = &search->tallies[k];
        double number = row->numbers[k];
        if (isnan(number) || !tally->count || (tally->lowest == tally->highest && number == tally->lowest))
            continue;
        numbers++;
        large += tally->lowest < 0 ? is_far_out(tally, number)
                                   : number > tally->highest && number >= 0.99 * tally->sum;
    }
    return large && 3 * large >= numbers;
}

static bool has_suspects(const Search *search)
{
    bool found = is_suspect(search, &search->first);
    for (int k = 0; k < LAST_ROWS; k++)
        found |= is_suspect(search, &search->last[k]);
    return found;
}

/* From the end backwards, by lines that are not blank. Where a cell has several, fewer rows are found. */
static void read_last_rows(Search *search)
{
    CsvScanner *scanner = &search->csv.row, start = *scanner;
    const char *at = scanner->end;
    for (int lines = 0; lines < LAST_ROWS && at > start.at; lines++) {
        while (at > start.at && ((uint8_t)at[-1] <= ' ' || at[-1] == start.delimiter))
            at--;
        while (at > start.at && at[-1] != '\n' && at[-1] != '\r')
            at--;
        scanner->at = search->tail = at;
        keep_next_row(search, &search->last[lines]);
    }
    scanner->at = start.at;
    scanner->next_line = start.next_line;
}

static void judge(Search *search, Csv *csv, const Row *row, bool is_at_edge)
{
    if (!is_totals(search, row, is_at_edge)) {
        add_sample(search, row);
        return;
    }
    vec_push(&csv->arena, &csv->totals, row->row.line);
    search->group_samples = 0;
    for (int k = 0; k < csv->columns.count; k++)
        search->tallies[k].group_sum = 0;
}

/* Judges each row against those above it. False if it stops early, since no suspect is left. */
static bool judge_rows(Search *search, Csv *csv)
{
    CsvScanner *scanner = &search->csv.row;
    Row row = {0};
    Error ignored; /* the reading proper meets it again */
    for (int64_t next_look = FIRST_LOOK_BYTES; csv_scan(scanner, &ignored) == CSV_ROW;) {
        if (csv_rows_are_equal(scanner, &csv->header))
            continue;
        read_row(search, &row);
        judge(search, csv, &row, scanner->at > search->tail);
        csv_forget_before(&search->csv, scanner->at);
        if (scanner->at - csv->header.at < next_look || search->samples < FEWEST_ADDENDS || csv->totals.count)
            continue;
        if (!has_suspects(search))
            return false;
        next_look += next_look / 2;
    }
    return true;
}

/* Totals above the samples must stay out of the sums, so they have a search of their own. */
static bool search_table(Csv *csv, bool from_above)
{
    Search search = {*csv, .tail = csv->row.end};
    search.csv.row = csv_scanner_fork(&csv->header);
    search.csv.scout = csv_scanner_fork(&csv->header);
    search.csv.columns.items =
        arena_copy(&search.arena, csv->columns.items, csv->columns.count * sizeof(CsvColumn));
    search.csv.text = (Text){0};
    search.csv.notes = NULL;
    search.tallies = arena_new(&search.arena, Tally, csv->columns.count);
    read_last_rows(&search);
    if (from_above) {
        memset(search.last, 0, sizeof search.last);
        keep_next_row(&search, &search.first);
    }
    bool found = judge_rows(&search, csv) &&
                 (!from_above || (search.first.numbers && is_totals(&search, &search.first, true)));
    if (found && from_above) {
        vec_push(&csv->arena, &csv->totals, search.first.row.line);
        memmove(csv->totals.items + 1, csv->totals.items, (csv->totals.count - 1) * sizeof(int64_t));
        csv->totals.items[0] = search.first.row.line;
    }
    csv->totals.count *= found;
    free(search.csv.row.cells);
    free(search.csv.scout.cells);
    text_free(&search.csv.text);
    arena_free(&search.arena);
    return found;
}

void csv_find_totals(Csv *csv)
{
    if (!search_table(csv, true))
        search_table(csv, false);
    if (csv->totals.count == 1)
        add_note(csv->notes, NOTE_INFO, "%s:%" PRId64 ": this row sums up the others, so it is no sample",
                 csv->row.path, csv->totals.items[0]);
    else if (csv->totals.count)
        add_note(csv->notes, NOTE_INFO,
                 "%s: %d rows sum up others, so they are no samples (the first is line %" PRId64 ")",
                 csv->row.path, csv->totals.count, csv->totals.items[0]);
}
