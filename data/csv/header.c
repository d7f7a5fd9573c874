/* Dialect sniffing. Each delimiter is tried on the first rows. The header is the row with most of the
 * expected names; among equals, the first that is as wide as the table and mostly filled, which a title is
 * not, and not all numbers, as data is. */
#include "data/csv/header.h"

#include <stdlib.h>

#include "base/map.h"
#include "data/unicode.h"

enum { SAMPLED_ROWS = 200, SAMPLED_BYTES = 1 << 20, MOST_TITLES = 60, LONGEST_NAME = 1024 };

typedef struct {
    int width, filled, matches;
    int numbers; /* cells that start with a digit, or a minus and a digit */
} RowTraits;

typedef struct {
    char delimiter;
    int header; /* an index into the rows that are not blank */
    RowTraits traits;
    int rows, agreeing; /* from the header on: all, and those as wide as the table */
    int width;          /* of most rows */
    bool is_too_wide;   /* a row is past the limit on columns */
} Dialect;

static RowTraits describe_row(const CsvScanner *scanner, const Map *expected)
{
    RowTraits traits = {.width = scanner->count};
    Arena arena = {0};
    Text text = {0};
    for (const Cell *cell = scanner->cells; cell < scanner->cells + scanner->count; cell++) {
        traits.filled += cell->size > 0;
        bool has_minus = cell->size > 1 && *cell->text == '-';
        const char *first = has_minus ? cell->text + 1 : cell->text;
        traits.numbers += cell->size && *first >= '0' && *first <= '9';
        if (!cell->size || cell->size > LONGEST_NAME || !expected->count)
            continue;
        text.size = 0;
        text_append(&text, cell->text, cell->size);
        traits.matches += map_get(expected, fold_name(&arena, text_string(&text))) != NONE;
    }
    text_free(&text);
    arena_free(&arena);
    return traits;
}

static int count_of_width(const RowTraits *rows, int count, int width)
{
    int found = 0;
    for (int k = 0; k < count; k++)
        found += rows[k].width == width;
    return found;
}

static bool looks_like_header(RowTraits row, int width, int most_filled)
{
    int fewest_filled = width > 2 || row.width != width ? 2 : 1;
    return abs(row.width - width) <= 1 && row.filled >= fewest_filled && 2 * row.filled > most_filled &&
           row.numbers < row.filled;
}

static Dialect choose_header(const RowTraits *rows, int count)
{
    int width = 0, most_filled = 0;
    for (int k = 0; k < count; k++) {
        if (count_of_width(rows, count, rows[k].width) >= count_of_width(rows, count, width))
            width = rows[k].width;
        most_filled = (int)max_i64(most_filled, rows[k].filled);
    }
    int header = 0, best = 0;
    for (int k = 0; k < count && k <= MOST_TITLES; k++) {
        /* A title yields to a fuller row of words right below it. */
        bool is_title = k + 1 < count && rows[k + 1].filled > rows[k].filled && !rows[k + 1].numbers &&
                        (rows[k].filled == 1 || rows[k].width != width);
        bool is_likely = looks_like_header(rows[k], width, most_filled) && !is_title;
        int score = 2 * rows[k].matches + (is_likely ? 1 : 0);
        if (score > best) {
            best = score;
            header = k;
        }
    }
    return (Dialect){.header = header,
                     .traits = rows[header],
                     .rows = count - header,
                     .width = width,
                     .agreeing = count_of_width(rows + header, count - header, rows[header].width)};
}

static Dialect try_delimiter(const CsvScanner *start, char delimiter, const Map *expected)
{
    RowTraits rows[SAMPLED_ROWS];
    CsvScanner scanner = csv_scanner_fork(start);
    scanner.delimiter = delimiter;
    Error ignored; /* csv_next reports it later */
    int count = 0;
    for (; count < SAMPLED_ROWS && (count < 4 || scanner.at - start->at < SAMPLED_BYTES) &&
           csv_scan(&scanner, &ignored) == CSV_ROW;
         count++)
        rows[count] = describe_row(&scanner, count <= MOST_TITLES ? expected : &(Map){0});
    free(scanner.cells);
    Dialect dialect = count ? choose_header(rows, count) : (Dialect){0};
    dialect.delimiter = delimiter;
    dialect.is_too_wide = scanner.count == CSV_MOST_COLUMNS;
    return dialect;
}

static bool is_regular(Dialect dialect)
{
    return dialect.traits.width > 1 && dialect.agreeing == dialect.rows;
}

/* Positive if `a` is the likelier dialect. Decimal commas split rows evenly too, but not the header;
 * punctuation in a title splits the title, but not the rows. */
static int compare_dialects(Dialect a, Dialect b)
{
    if (a.is_too_wide != b.is_too_wide && (a.is_too_wide ? b : a).width <= 1)
        return a.is_too_wide - b.is_too_wide;
    if (a.traits.matches != b.traits.matches)
        return a.traits.matches - b.traits.matches;
    if ((a.traits.width > 1) != (b.traits.width > 1))
        return a.traits.width - b.traits.width;
    if ((a.width > 1) != (b.width > 1) && a.traits.width > 1)
        return a.width - b.width;
    if (!a.traits.numbers != !b.traits.numbers)
        return b.traits.numbers - a.traits.numbers;
    if (is_regular(a) != is_regular(b))
        return is_regular(a) - is_regular(b);
    return a.agreeing - b.agreeing;
}

static const char *delimiter_name(char delimiter)
{
    switch (delimiter) {
    case '\t': return "tab";
    case ',': return "\",\"";
    case ';': return "\";\"";
    default: return "\"|\"";
    }
}

static bool choose_dialect(const CsvScanner *scanner, const Map *expected, Dialect *best, Error *error)
{
    *best = try_delimiter(scanner, (char)(scanner->delimiter ? scanner->delimiter : ','), expected);
    char rival = 0;
    for (const char *delimiter = ";\t|"; !scanner->delimiter && *delimiter; delimiter++) {
        Dialect dialect = try_delimiter(scanner, *delimiter, expected);
        int order = compare_dialects(dialect, *best);
        if (order > 0) {
            *best = dialect;
            rival = 0;
        } else if (!order && is_regular(dialect)) {
            rival = *delimiter;
        }
    }
    return !rival ||
           fail(error, STATUS_FILE,
                "%s splits into columns in two ways; write `delimiter: %s` or `delimiter: %s` beside `csv`",
                scanner->path, delimiter_name(best->delimiter), delimiter_name(rival));
}

bool csv_find_header(CsvScanner *scanner, StringVec expected, int *titles, int *matches, Error *error)
{
    Arena arena = {0};
    Map folded = {0};
    vec_each (const char *, name, expected)
        map_put(&arena, &folded, fold_name(&arena, *name), 0);
    Dialect dialect;
    bool ok = choose_dialect(scanner, &folded, &dialect, error);
    arena_free(&arena);
    if (!ok)
        return false;
    scanner->delimiter = dialect.delimiter;
    *titles = dialect.header;
    *matches = dialect.traits.matches;
    CsvStep step = CSV_ROW;
    for (int k = 0; step == CSV_ROW && k <= dialect.header; k++)
        step = csv_scan(scanner, error);
    if (step == CSV_END)
        error_set(error, STATUS_FILE, "%s is empty; a table has a header row, then a sample in each row",
                  scanner->path);
    return step == CSV_ROW;
}
