/* A column's decimal mark is set by its first number that has one. Where that number reads both ways, as
 * 1,234 does, later rows of the column decide, then the other columns; nothing is guessed. */
#include "data/csv/number.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { LONGEST_NUMBER = 400, MOST_EXACT_DIGITS = 19 };

static const char percent[] = "%";

static inline bool is_digit(char byte)
{
    return byte >= '0' && byte <= '9';
}

static bool is_one_of(Cell cell, const char *const *words, int (*compare)(const char *, const char *, size_t))
{
    for (; *words; words++)
        if (strlen(*words) == cell.size && !compare(cell.text, *words, cell.size))
            return true;
    return false;
}

/* Letter case matters among names: Na and Nan may be meant. */
const char *const missing_anywhere[] = {"NA",   "N/A",  "n/a", "NaN",  "nan", "#N/A", "#NA",
                                        "null", "NULL", "?",   "<NA>", "\\N", NULL};
const char *const missing_among_numbers[] = {"-",     "--",     "–",       "—",   ".",       "none",
                                             "-nan",  "n.a.",   "missing", "#NV", "#DIV/0!", "#VALUE!",
                                             "#NUM!", "#NULL!", "NaT",     NULL};

bool cell_is_missing(Cell cell, bool is_for_number)
{
    if (!cell.size || is_digit(*cell.text) || (cell.is_string && !is_for_number))
        return !cell.size;
    return is_for_number ? is_one_of(cell, missing_anywhere, strncasecmp) ||
                               is_one_of(cell, missing_among_numbers, strncasecmp)
                         : is_one_of(cell, missing_anywhere, strncmp);
}

bool cell_is_na(Cell cell)
{
    return !cell.is_string && cell.size == 2 && !memcmp(cell.text, "NA", 2);
}

bool cell_as_integer(Cell cell, int64_t *integer)
{
    const char *at = cell.text, *end = at + cell.size;
    bool is_negative = at < end && *at == '-';
    if (is_negative)
        at++;
    const char *first = at;
    for (*integer = 0; at < end && is_digit(*at) && at - first < MOST_EXACT_DIGITS - 1; at++)
        *integer = *integer * 10 + (*at - '0');
    *integer = is_negative ? -*integer : *integer;
    if (at > first && at < end && (*at == '.' || *at == ','))
        for (const char *mark = at++; at < end && *at == '0' && at - mark < 3;)
            at++;
    return at > first && at == end;
}

/* The fast path, for digits with at most a minus and the decimal mark. It takes nearly every cell, and is
 * several times faster than strtod. */
static inline bool parse_plain(Cell cell, char mark, double *number)
{
    static const double powers[MOST_EXACT_DIGITS + 1] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,
                                                         1e7,  1e8,  1e9,  1e10, 1e11, 1e12, 1e13,
                                                         1e14, 1e15, 1e16, 1e17, 1e18, 1e19};
    const char *at = cell.text, *end = at + cell.size, *fraction = end;
    if (at == end)
        return false;
    bool is_negative = *at == '-';
    at += is_negative;
    const char *first = at;
    uint64_t digits = 0;
    for (; at < end && is_digit(*at); at++)
        digits = digits * 10 + (*at - '0');
    int64_t count = at - first;
    if (at < end && mark && *at == mark)
        for (fraction = ++at; at < end && is_digit(*at); at++)
            digits = digits * 10 + (*at - '0');
    count += end - fraction;
    if (at != end || !count || count > MOST_EXACT_DIGITS)
        return false;
    *number = (1 - 2 * is_negative) * (double)digits / powers[end - fraction];
    return true;
}

typedef struct {
    const char *at, *end;
} Cursor;

/* Consumes and returns the first of the words that the text starts with; or NULL. */
static const char *take_one_of(Cursor *cursor, const char *const *words)
{
    for (; *words; words++) {
        size_t length = strlen(*words);
        if ((size_t)(cursor->end - cursor->at) >= length && !memcmp(cursor->at, *words, length)) {
            cursor->at += length;
            return *words;
        }
    }
    return NULL;
}

#define TAKE(cursor, ...) take_one_of(cursor, (const char *const[]){__VA_ARGS__, NULL})
#define SPACES " ", "\xC2\xA0", "\xE2\x80\xAF", "\xE2\x80\x89"

static const char *take_unit(Cursor *cursor)
{
    static const char *const units[] = {percent, "$", "€", "£", "¥", "₹", NULL};
    TAKE(cursor, SPACES);
    const char *unit = take_one_of(cursor, units);
    TAKE(cursor, SPACES);
    return unit;
}

static int take_digits(Cursor *cursor, char **to)
{
    int count = 0;
    for (; cursor->at < cursor->end && is_digit(*cursor->at); count++)
        *(*to)++ = *cursor->at++;
    return count;
}

/* True only if a digit follows. */
static bool take_thousands_separator(Cursor *cursor, char decimal_mark)
{
    if (!TAKE(cursor, decimal_mark == '.' ? "," : ".", "'", "’", SPACES))
        return false;
    return cursor->at < cursor->end && is_digit(*cursor->at);
}

/* Thousands come in threes, or in India in twos before the last three. Gives the digits' count, or NONE. */
static int take_whole_part(Cursor *cursor, char mark, char **to)
{
    bool starts_with_zero = cursor->at < cursor->end && *cursor->at == '0';
    int group = take_digits(cursor, to), count = group, groups = 1;
    Cursor ahead = *cursor;
    while (take_thousands_separator(&ahead, mark)) {
        int fewest_digits = groups > 1 ? 2 : 1;
        if (starts_with_zero || group > 3 || group < fewest_digits)
            return NONE;
        group = take_digits(&ahead, to);
        count += group;
        groups++;
        *cursor = ahead;
    }
    return groups > 1 && group != 3 ? NONE : count;
}

typedef struct {
    bool is_valid;
    double number;
    const char *unit;
} ParsedNumber;

static ParsedNumber parse_number(Cell cell, char mark)
{
    if (cell.size > LONGEST_NUMBER)
        return (ParsedNumber){0};
    char plain[LONGEST_NUMBER + 1], *to = plain;
    Cursor cursor = {cell.text, cell.text + cell.size};
    TAKE(&cursor, "'");
    bool is_bracketed = TAKE(&cursor, "(");
    const char *sign = TAKE(&cursor, "-", "+", "−", "–"), *unit = take_unit(&cursor);
    sign = sign ? sign : TAKE(&cursor, "-", "−");
    int digits = take_whole_part(&cursor, mark, &to);
    if (digits != NONE && TAKE(&cursor, mark == '.' ? "." : ",")) {
        *to++ = '.';
        digits += take_digits(&cursor, &to);
    }
    if (TAKE(&cursor, "e", "E")) {
        *to++ = 'e';
        if (cursor.at < cursor.end && (*cursor.at == '-' || *cursor.at == '+'))
            *to++ = *cursor.at++;
        digits = take_digits(&cursor, &to) ? digits : 0;
    }
    *to = '\0';
    unit = unit ? unit : take_unit(&cursor);
    if (digits <= 0 || (is_bracketed && (sign || !TAKE(&cursor, ")"))) || cursor.at != cursor.end)
        return (ParsedNumber){0};
    double number = strtod(plain, NULL) / (unit == percent ? 100 : 1);
    return (ParsedNumber){true, is_bracketed || (sign && *sign != '+') ? -number : number, unit};
}

bool cell_is_infinite(Cell cell)
{
    static const char *const words[] = {"inf", "infinity", "∞", "1.#INF", NULL};
    Cursor cursor = {cell.text, cell.text + cell.size};
    TAKE(&cursor, "-", "+", "−");
    return is_one_of((Cell){.text = cursor.at, .size = (uint32_t)(cursor.end - cursor.at)}, words,
                     strncasecmp);
}

double cell_rough_number(Cell cell)
{
    double number;
    if (parse_plain(cell, '.', &number))
        return number;
    if (!cell.size || isalpha((uint8_t)*cell.text))
        return cell_is_infinite(cell) ? INFINITY : NAN;
    ParsedNumber parsed = parse_number(cell, '.');
    if (!parsed.is_valid)
        parsed = parse_number(cell, ',');
    if (parsed.is_valid)
        return parsed.number;
    return cell_is_infinite(cell) ? INFINITY : NAN;
}

bool cell_is_number(Cell cell)
{
    return !isnan(cell_rough_number(cell));
}

/* The digits after the comma of a cell such as 2,12, where both sides could be whole numbers; else 0. */
static int second_item_length(Cell cell)
{
    const char *comma = memchr(cell.text, ',', cell.size), *end = cell.text + cell.size;
    if (!comma || comma == cell.text)
        return 0;
    for (const char *at = cell.text; at < end; at++)
        if (at != comma && !is_digit(*at))
            return 0;
    int length = (int)(end - comma - 1);
    bool has_leading_zero = length > 1 && comma[1] == '0';
    return has_leading_zero ? 0 : length;
}

/* Whether the cell is a number with this decimal mark, and none with the other. */
static bool has_only_mark(Cell cell, char mark)
{
    return memchr(cell.text, mark, cell.size) && parse_number(cell, mark).is_valid &&
           !parse_number(cell, mark == '.' ? ',' : '.').is_valid;
}

/* Three signs tell lists such as 2,12 from decimals: commas are also the delimiter; other columns have
 * decimal points; and 1,20 stands beside 1,2, whereas programs write all of a column's zeros or none.
 * Semicolons are a sign of decimal commas, and so are those of other columns. A list's items are alike, so
 * 72,7 and 68,0, with more digits before the comma than ever after it, are numbers. */
static bool looks_like_lists(const Csv *csv, int index)
{
    enum { SAMPLED_ROWS = 1000, SAMPLED_BYTES = 1 << 18 };
    CsvScanner scanner = csv_scanner_fork(&csv->header);
    Error ignored; /* csv_next reports it later */
    bool fits = second_item_length(csv->row.cells[index]), has_points = false, has_commas = false;
    int shortest = INT_MAX, longest = 0, longest_with_zero = 0, cells = 0, longer_first_items = 0;
    for (int rows = 0; fits && rows < SAMPLED_ROWS && scanner.at - csv->header.at < SAMPLED_BYTES &&
                       csv_scan(&scanner, &ignored) == CSV_ROW;
         rows++) {
        for (const Cell *cell = scanner.cells; cell < scanner.cells + scanner.count; cell++) {
            has_points = has_points || has_only_mark(*cell, '.');
            has_commas = has_commas || (!second_item_length(*cell) && has_only_mark(*cell, ','));
        }
        Cell cell = index < scanner.count ? scanner.cells[index] : (Cell){.text = ""};
        if (!memchr(cell.text, ',', cell.size) || !cell_is_number(cell))
            continue;
        int length = second_item_length(cell);
        fits = length;
        cells++;
        longer_first_items += (int)cell.size - 1 - length > length;
        shortest = (int)min_i64(shortest, length);
        longest = (int)max_i64(longest, length);
        if (cell.text[cell.size - 1] == '0')
            longest_with_zero = (int)max_i64(longest_with_zero, length);
    }
    free(scanner.cells);
    char delimiter = csv->row.delimiter;
    bool has_steady_decimals = shortest == longest && 2 * longer_first_items > cells;
    int signs_of_lists = (delimiter == ',') + has_points + (longest_with_zero > shortest);
    int signs_of_decimals = (delimiter == ';') + has_commas;
    return fits && !has_steady_decimals && signs_of_lists > signs_of_decimals;
}

/* A converted table has quotes around its text, so any other cell has a type: no decimal mark is in doubt. */
static bool is_typed(const Csv *csv, Cell cell)
{
    return csv->row.form != TABLE_CSV && !cell.is_quoted;
}

static ParsedNumber parse_truth(Cell cell)
{
    bool is_true = is_one_of(cell, (const char *const[]){"true", NULL}, strncasecmp);
    return (ParsedNumber){is_true || is_one_of(cell, (const char *const[]){"false", NULL}, strncasecmp),
                          is_true};
}

static bool look_ahead(Csv *csv)
{
    Error ignored; /* csv_next reports it later */
    csv_release_pages_before(csv, csv->lookahead.at);
    if (csv_scan(&csv->lookahead, &ignored) != CSV_ROW) {
        csv->lookahead.at = csv->lookahead.end;
        return false;
    }
    for (int k = 0; k < csv->lookahead.count && k < csv->columns.count; k++) {
        CsvColumn *column = &csv->columns.items[k];
        Cell cell = csv->lookahead.cells[k];
        if (column->has_points || column->has_commas || is_typed(csv, cell) ||
            (!memchr(cell.text, '.', cell.size) && !memchr(cell.text, ',', cell.size)))
            continue;
        bool by_point = parse_number(cell, '.').is_valid, by_comma = parse_number(cell, ',').is_valid;
        column->has_points = by_point && !by_comma;
        column->has_commas = by_comma && !by_point;
    }
    return true;
}

/* For a cell that is valid with either mark. 0 if the file gives no evidence. */
static char infer_decimal_mark(Csv *csv, const CsvColumn *column, Cell cell)
{
    bool has_point = memchr(cell.text, '.', cell.size);
    if (has_point && csv->row.delimiter == ',' && csv->row.form == TABLE_CSV)
        return '.';
    while (!column->has_points && !column->has_commas && look_ahead(csv))
        continue;
    if (column->has_points || column->has_commas)
        return column->has_points ? '.' : ',';
    bool any_points = false, any_commas = false;
    vec_each (const CsvColumn, other, csv->columns) {
        any_points |= other->has_points;
        any_commas |= other->has_commas;
    }
    if (any_points != any_commas)
        return any_points ? '.' : ',';
    /* Semicolons come from the places that write a thousand as 1.000. */
    return has_point && !any_commas && csv->row.delimiter != ';' ? '.' : 0;
}

static bool refuse_list(Csv *csv, const CsvColumn *column, Cell cell, Error *error)
{
    return csv_fail(
        &csv->row, error,
        "column '%s' has %s, which may be a list or a number; give a list an input with `classes: "
        "auto`; for a number write a point, or `decimal: \",\"` beside `csv` if all have commas",
        column->name, csv_quote(csv, cell).text);
}

static bool parse_in_column(Csv *csv, CsvColumn *column, Cell cell, ParsedNumber *parsed, Error *error)
{
    if (is_typed(csv, cell) || column->decimal) {
        *parsed = parse_number(cell, (char)(is_typed(csv, cell) ? '.' : column->decimal));
        if (parsed->is_valid)
            return true;
    }
    *parsed = parse_truth(cell);
    if (parsed->is_valid)
        return true;
    ParsedNumber by_point = parse_number(cell, '.'), by_comma = parse_number(cell, ',');
    if (cell_is_infinite(cell))
        return csv_fail(
            &csv->row, error,
            "column '%s' has %s, and a net cannot compute with infinity; write a number there, or "
            "empty the cell",
            column->name, csv_quote(csv, cell).text);
    if (!by_point.is_valid && !by_comma.is_valid)
        return csv_fail(
            &csv->row, error,
            "column '%s' has %s, which is not a number; correct it, or give the column an input with "
            "`classes: auto` if it holds names",
            column->name, csv_quote(csv, cell).text);
    if (csv->is_decimal_given)
        return csv_fail(
            &csv->row, error,
            "column '%s' has %s, but the model's decimal mark is '%c'; correct the cell or the mark, or give "
            "the column an input with `classes: auto` if it holds names",
            column->name, csv_quote(csv, cell).text, column->decimal);
    if (column->decimal)
        return csv_fail(&csv->row, error,
                        "column '%s' has %s, but its decimal mark is '%c' by line %" PRId64
                        "; correct the cell, or set "
                        "`decimal` beside `csv`",
                        column->name, csv_quote(csv, cell).text, column->decimal, column->decimal_line);
    *parsed = by_point.is_valid ? by_point : by_comma;
    if (!memchr(cell.text, '.', cell.size) && !memchr(cell.text, ',', cell.size))
        return true;
    if (column->may_hold_lists || (!by_point.is_valid && !csv->has_format1_rows &&
                                   looks_like_lists(csv, (int)(column - csv->columns.items)))) {
        column->may_hold_lists = true;
        return refuse_list(csv, column, cell, error);
    }
    column->decimal_line = csv->row.line;
    if (by_point.is_valid && by_comma.is_valid)
        column->decimal = infer_decimal_mark(csv, column, cell);
    else
        column->decimal = by_point.is_valid ? '.' : ',';
    *parsed = column->decimal == '.' ? by_point : by_comma;
    return column->decimal ||
           csv_fail(
               &csv->row, error,
               "column '%s' has %s, which may be %.15g or %.15g; write `decimal: \".\"` for the first or "
               "`decimal: \",\"` for the second, beside `csv`",
               column->name, csv_quote(csv, cell).text, by_point.number, by_comma.number);
}

static bool check_unit(Csv *csv, CsvColumn *column, Cell cell, ParsedNumber parsed, Error *error)
{
    if (parsed.unit && !column->unit) {
        column->unit = parsed.unit;
        if (parsed.unit == percent)
            add_note(csv->notes, NOTE_INFO, "%s: column '%s' has percentages, so %s is read as %g",
                     csv->row.path, column->name, csv_quote(csv, cell).text, parsed.number);
    }
    column->has_plain_numbers |= !parsed.unit && parsed.number != 0;
    bool has_other_unit = parsed.unit && parsed.unit != column->unit;
    bool mixes_percentages = column->unit == percent && column->has_plain_numbers;
    if (!has_other_unit && !mixes_percentages)
        return true;
    return csv_fail(&csv->row, error,
                    "column '%s' has %s, but another unit in earlier rows; write it in one unit",
                    column->name, csv_quote(csv, cell).text);
}

bool csv_number(Csv *csv, int index, double *number, Error *error)
{
    CsvColumn *column = &csv->columns.items[index];
    Cell cell = csv->row.cells[index];
    if (!column->unit && parse_plain(cell, (char)(is_typed(csv, cell) ? '.' : column->decimal), number)) {
        column->has_plain_numbers |= *number != 0;
        return true;
    }
    ParsedNumber parsed = {.number = NAN};
    bool ok = cell_is_missing(cell, true) || (parse_in_column(csv, column, cell, &parsed, error) &&
                                              check_unit(csv, column, cell, parsed, error));
    *number = parsed.number;
    return ok;
}

bool csv_has_na_among_numbers(Csv *csv)
{
    enum { NA = 1, NUMBER = 2, WORD = 4 };
    uint8_t *kinds = allocate(csv->columns.count, sizeof *kinds);
    CsvScanner scanner = csv_scanner_fork(&csv->header);
    Error ignored; /* csv_next reports it later */
    while (csv_scan(&scanner, &ignored) == CSV_ROW) {
        csv_release_pages_before(csv, scanner.at);
        if (csv_rows_are_equal(&scanner, &csv->header))
            continue;
        for (int k = 0; k < scanner.count && k < csv->columns.count; k++) {
            Cell cell = scanner.cells[k];
            if (kinds[k] & WORD)
                continue;
            if (cell_is_na(cell))
                kinds[k] |= NA;
            else if (cell_is_number(cell))
                kinds[k] |= NUMBER;
            else if (!cell_is_missing(cell, true))
                kinds[k] |= WORD;
        }
    }
    bool found = memchr(kinds, NA | NUMBER, csv->columns.count);
    free(scanner.cells);
    free(kinds);
    return found;
}
