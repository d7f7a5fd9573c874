/* Office Open XML (ECMA-376). A cell holds a number, or the index of a shared string. Only its style's number
 * format tells a date from a number. */
#include <ctype.h>
#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <utf8proc.h>

#include "base/map.h"
#include "data/convert/sheets.h"

/* What a number format shows: these flags, or ZERO_PADDING times the digits of a format such as 00000. */
enum { SHOWS_DATE = 1, SHOWS_TIME = 2, ZERO_PADDING = 4, MOST_PADDED_DIGITS = 30 };

typedef struct {
    const char *name, *part;
    bool is_hidden;
} Sheet;

typedef struct {
    Workbook *book;
    Map part_index; /* by a relationship's id */
    StringVec parts;
    const char *strings_part, *styles_part;
    VEC(Sheet) sheets;
    bool counts_from_1904, asks_for_calculation;

    StringVec strings;
    size_t string_bytes;
    Map formats;   /* from a number format's id to what it shows */
    IntVec styles; /* what each shows */
    bool is_in_cell_styles;

    int64_t row, column, style;
    Label type;
    bool has_formula;
    bool has_results;                    /* some formula's result is not 0 */
    int64_t formula_row, formula_column; /* of the first */
} Xlsx;

static bool is(const char *a, const char *b)
{
    return !strcmp(a, b);
}

static bool is_true(const char *value)
{
    return is(value, "1") || is(value, "true");
}

/* NONE unless it is all digits. */
static int64_t to_index(const char *text)
{
    size_t digits = strspn(text, "0123456789");
    return digits && digits < 10 && !text[digits] ? strtol(text, NULL, 10) : NONE;
}

static bool start_relationship(void *context, const char *element, const char **attributes)
{
    Xlsx *xlsx = context;
    Arena *arena = &xlsx->book->arena;
    if (!is(element, "Relationship"))
        return true;
    const char *target = xml_attribute(attributes, "Target"), *type = xml_attribute(attributes, "Type");
    const char *part =
        *target == '/' ? arena_string(arena, target + 1) : arena_printf(arena, "xl/%s", target);
    map_put(arena, &xlsx->part_index, xml_attribute(attributes, "Id"), xlsx->parts.count);
    vec_push(arena, &xlsx->parts, part);
    if (!fnmatch("*/sharedStrings", type, 0))
        xlsx->strings_part = part;
    if (!fnmatch("*/styles", type, 0))
        xlsx->styles_part = part;
    return true;
}

static bool start_in_workbook(void *context, const char *element, const char **attributes)
{
    Xlsx *xlsx = context;
    Arena *arena = &xlsx->book->arena;
    if (is(element, "workbookPr"))
        xlsx->counts_from_1904 |= is_true(xml_attribute(attributes, "date1904"));
    if (is(element, "calcPr"))
        xlsx->asks_for_calculation = is_true(xml_attribute(attributes, "fullCalcOnLoad"));
    const char *id = xml_attribute(attributes, ":id"), *state = xml_attribute(attributes, "state");
    if (!is(element, "sheet") || !*id) /* a sheet of macros has none */
        return true;
    int part = map_get(&xlsx->part_index, id);
    if (part == NONE)
        return workbook_is_damaged(xlsx->book, "a sheet has no part");
    vec_push(arena, &xlsx->sheets,
             (Sheet){arena_string(arena, xml_attribute(attributes, "name")), xlsx->parts.items[part],
                     *state && !is(state, "visible")});
    return true;
}

/* A duration, such as [h]:mm, stays a number of days. An m is a month unless hours or seconds are shown. */
static int classify_format(const char *code)
{
    size_t zeros = strspn(code, "0");
    if (zeros <= MOST_PADDED_DIGITS && (!code[zeros] || code[zeros] == ';'))
        return ZERO_PADDING * (int)zeros;
    int shows = 0;
    bool has_m = false;
    for (const char *at = code; *at && *at != ';'; at++) {
        size_t elapsed = *at == '[' ? strspn(at + 1, "hmsHMS") : 0;
        if (elapsed && at[1 + elapsed] == ']')
            return 0;
        if (*at == '"' || *at == '[') {
            at = strchr(at + 1, *at == '"' ? '"' : ']');
            if (!at)
                break;
        } else if (strchr("\\_*", *at) && at[1]) {
            at++;
        } else if (!strncasecmp(at, "General", 7) || !strncasecmp(at, "Standard", 8) || strchr("#?", *at)) {
            return 0;
        } else {
            shows |= (strchr("ydYD", *at) ? SHOWS_DATE : 0) | (strchr("hsHS", *at) ? SHOWS_TIME : 0);
            has_m |= tolower((uint8_t)*at) == 'm';
        }
    }
    return !shows && has_m ? SHOWS_DATE : shows;
}

/* The formats that a file need not spell out, with those of East Asia and Thailand. */
static int classify_built_in(int64_t id)
{
    static const struct {
        int first, last, shows;
    } ranges[] = {
        {14, 17, SHOWS_DATE}, {18, 21, SHOWS_TIME}, {22, 22, SHOWS_DATE | SHOWS_TIME},
        {27, 31, SHOWS_DATE}, {32, 35, SHOWS_TIME}, {36, 36, SHOWS_DATE},
        {45, 45, SHOWS_TIME}, {47, 47, SHOWS_TIME}, {50, 58, SHOWS_DATE},
        {71, 74, SHOWS_DATE}, {75, 76, SHOWS_TIME}, {77, 77, SHOWS_DATE | SHOWS_TIME},
        {81, 81, SHOWS_DATE},
    };
    for (int k = 0; k < COUNT_OF(ranges); k++)
        if (id >= ranges[k].first && id <= ranges[k].last)
            return ranges[k].shows;
    return 0;
}

static bool start_in_styles(void *context, const char *element, const char **attributes)
{
    Xlsx *xlsx = context;
    Arena *arena = &xlsx->book->arena;
    const char *id = xml_attribute(attributes, "numFmtId");
    if (is(element, "numFmt")) {
        map_put(arena, &xlsx->formats, id, classify_format(xml_attribute(attributes, "formatCode")));
    } else if (is(element, "cellXfs")) {
        xlsx->is_in_cell_styles = true;
    } else if (is(element, "xf") && xlsx->is_in_cell_styles) {
        int shows = map_get(&xlsx->formats, id);
        vec_push(arena, &xlsx->styles, shows == NONE ? classify_built_in(to_index(id)) : shows);
    }
    return converted_check_size(xlsx->book->table, xlsx->styles.count * sizeof(int), xlsx->book->error);
}

static bool end_in_styles(void *context, const char *element)
{
    ((Xlsx *)context)->is_in_cell_styles &= !is(element, "cellXfs");
    return true;
}

/* In place: _x000D_ stands for a character that XML cannot hold. */
static const char *unescaped_text(Workbook *book)
{
    text_append(&book->text, "", 0);
    char *to = book->text.bytes;
    for (const char *at = to; *at;) {
        bool is_escape =
            at[0] == '_' && at[1] == 'x' && strspn(at + 2, "0123456789abcdefABCDEF") == 4 && at[6] == '_';
        int32_t code = is_escape ? (int32_t)strtol(at + 2, NULL, 16) : 0;
        if (code && utf8proc_codepoint_valid(code)) {
            to += utf8proc_encode_char(code, (uint8_t *)to);
            at += 7;
        } else {
            *to++ = *at++;
        }
    }
    *to = '\0';
    return book->text.bytes;
}

/* A string may come in several runs, and with a phonetic reading that is no part of it. */
static void start_in_text(Workbook *book, const char *element)
{
    book->takes_text = is(element, "t") || is(element, "v");
    book->skipped_depth = is(element, "rPh") || is(element, "extLst");
}

static bool start_in_strings(void *context, const char *element, const char **attributes)
{
    (void)attributes;
    start_in_text(((Xlsx *)context)->book, element);
    return true;
}

static bool end_in_strings(void *context, const char *element)
{
    Xlsx *xlsx = context;
    Workbook *book = xlsx->book;
    book->takes_text = false;
    if (!is(element, "si"))
        return true;
    vec_push(&book->arena, &xlsx->strings, arena_string(&book->arena, unescaped_text(book)));
    xlsx->string_bytes += book->text.size + 4 * sizeof(char *);
    book->text.size = 0;
    return converted_check_size(book->table, xlsx->string_bytes, book->error);
}

/* ISO 8601, to the millisecond; empty if the number is no date. The 1900 system takes that year for a leap
 * year, so its first two months count from a day later. */
static Label format_serial(const char *number, int shows, bool counts_from_1904)
{
    enum { DAY = 86400000, FROM_1900_TO_1970 = 25569, FROM_1904_TO_1970 = 24107, MARCH_1900 = 61 };
    char *end;
    double serial = strtod(number, &end);
    if (*end || !(serial > -690000 && serial < 2950000))
        return (Label){""};
    int64_t total = llround(serial * DAY), within_day = (total % DAY + DAY) % DAY,
            day = (total - within_day) / DAY;
    int seconds = (int)(within_day / 1000), milliseconds = (int)(within_day % 1000);
    Label clock = label_printf("%02d:%02d:%02d%s", seconds / 3600, seconds / 60 % 60, seconds % 60,
                               milliseconds ? label_printf(".%03d", milliseconds).text : "");
    if (!day && (shows & SHOWS_TIME) && !(counts_from_1904 && (shows & SHOWS_DATE)))
        return clock;
    day -= counts_from_1904 ? FROM_1904_TO_1970 : FROM_1900_TO_1970 - (day > 0 && day < MARCH_1900 - 1);
    struct tm date;
    gmtime_r(&(time_t){day * (DAY / 1000)}, &date);
    bool has_clock = within_day || (shows & SHOWS_TIME);
    return label_printf("%04d-%02d-%02d%s%.20s", date.tm_year + 1900, date.tm_mon + 1, date.tm_mday,
                        has_clock ? "T" : "", has_clock ? clock.text : "");
}

/* The number with the fewest digits that give the same double, as a spreadsheet shows 0.10000000000000001. It
 * may lie in `room`. */
static const char *shortest_number(const char *number, Label *room)
{
    enum { FEWEST_DIGITS = 15, MOST_DIGITS = 17 };
    if (strlen(number) <= FEWEST_DIGITS || !strchr(number, '.'))
        return number;
    char *end;
    double value = strtod(number, &end);
    for (int digits = FEWEST_DIGITS; !*end && digits <= MOST_DIGITS; digits++) {
        *room = label_printf("%.*g", digits, value);
        if (strtod(room->text, NULL) == value)
            return room->text;
    }
    return number;
}

/* NULL if the cell names a string that is not there. */
static const char *cell_value(Xlsx *xlsx, Label *room, bool *is_text)
{
    const char *value = unescaped_text(xlsx->book), *type = xlsx->type.text;
    *is_text = is(type, "s") || is(type, "str") || is(type, "inlineStr");
    if (!*value)
        return value;
    if (is(type, "s")) {
        int64_t index = to_index(value);
        return index != NONE && index < xlsx->strings.count ? xlsx->strings.items[index] : NULL;
    }
    if (is(type, "b"))
        return is_true(value) ? "TRUE" : "FALSE";
    if (*type && !is(type, "n"))
        return value;
    int shows = xlsx->style < xlsx->styles.count ? xlsx->styles.items[xlsx->style] : 0;
    int digits = shows / ZERO_PADDING, length = (int)strlen(value);
    *room = (Label){""};
    if (length < digits && strspn(value, "0123456789") == (size_t)length)
        *room = label_printf("%0*d%s", digits - length, 0, value);
    else if (shows && !digits)
        *room = format_serial(value, shows, xlsx->counts_from_1904);
    return *room->text ? room->text : shortest_number(value, room);
}

static bool finish_cell(Xlsx *xlsx)
{
    Workbook *book = xlsx->book;
    Label room;
    bool is_text;
    const char *value = cell_value(xlsx, &room, &is_text);
    if (!value)
        return workbook_is_damaged(book, "a cell's text is lost");
    if (!*value && !xlsx->has_formula)
        return true;
    if (!workbook_meet_content(book))
        return book->is_done = true;
    if (xlsx->has_formula) {
        if (!*value && !is_text)
            return workbook_lacks_result(book, xlsx->row, xlsx->column);
        xlsx->has_results |= !is(text_string(&book->text), "0");
        xlsx->formula_column = xlsx->formula_row ? xlsx->formula_column : xlsx->column;
        xlsx->formula_row = xlsx->formula_row ? xlsx->formula_row : xlsx->row;
    }
    return !*value || workbook_put_cell(book, xlsx->row, xlsx->column, value, is_text);
}

/* Of the letters in a reference such as B7, which it moves past; or NONE. */
static int64_t take_column(const char **reference)
{
    int64_t letters = 0;
    for (int k = 0; isalpha((uint8_t) * *reference) && k < 4; k++)
        letters = 26 * letters + toupper((uint8_t) * (*reference)++) - 'A' + 1;
    return letters - 1;
}

/* A range such as B7:C9. */
static bool note_merge(Workbook *book, const char *range)
{
    int64_t column = take_column(&range);
    const char *last = strchr(range, ':');
    if (!last)
        return true;
    last++;
    take_column(&last);
    return workbook_note_merge(book, column, strtoll(range, NULL, 10), to_index(last));
}

/* A cell without a reference follows the one before it. */
static void start_cell(Xlsx *xlsx, const char **attributes)
{
    const char *reference = xml_attribute(attributes, "r");
    int64_t column = take_column(&reference);
    xlsx->column = column != NONE ? column : xlsx->column + 1;
    xlsx->row = *reference ? to_index(reference) : xlsx->row;
    xlsx->style = max_i64(to_index(xml_attribute(attributes, "s")), 0);
    *stpncpy(xlsx->type.text, xml_attribute(attributes, "t"), sizeof "inlineStr") = '\0';
    xlsx->has_formula = false;
    xlsx->book->text.size = 0;
}

static bool start_in_sheet(void *context, const char *element, const char **attributes)
{
    Xlsx *xlsx = context;
    start_in_text(xlsx->book, element);
    if (is(element, "c")) {
        start_cell(xlsx, attributes);
    } else if (is(element, "f")) {
        xlsx->has_formula = true;
    } else if (is(element, "row")) {
        const char *number = xml_attribute(attributes, "r");
        xlsx->row = *number ? to_index(number) : xlsx->row + 1;
        xlsx->column = NONE;
    } else if (is(element, "mergeCell")) {
        return note_merge(xlsx->book, xml_attribute(attributes, "ref"));
    }
    return true;
}

static bool end_in_sheet(void *context, const char *element)
{
    Xlsx *xlsx = context;
    xlsx->book->takes_text = false;
    return !is(element, "c") || finish_cell(xlsx);
}

static bool parse_sheet(Xlsx *xlsx, const Sheet *sheet)
{
    xlsx->row = 0;
    return workbook_parse(xlsx->book, sheet->part, (XmlHandlers){start_in_sheet, end_in_sheet, xlsx});
}

/* A sheet lists its merged cells after all others, so one that has any is read again. */
static bool read_sheet(Xlsx *xlsx, const Sheet *sheet)
{
    Workbook *book = xlsx->book;
    workbook_start_sheet(book, sheet->name, sheet->is_hidden);
    if (!parse_sheet(xlsx, sheet))
        return false;
    if (!book->is_chosen || !book->merges.count)
        return true;
    workbook_restart_sheet(book);
    return parse_sheet(xlsx, sheet) && workbook_finish_row(book);
}

bool read_xlsx(Workbook *book)
{
    Xlsx xlsx = {book};
    if (!workbook_parse(book, "xl/_rels/workbook.xml.rels", (XmlHandlers){start_relationship, NULL, &xlsx}) ||
        !workbook_parse(book, "xl/workbook.xml", (XmlHandlers){start_in_workbook, NULL, &xlsx}))
        return false;
    if (xlsx.styles_part &&
        !workbook_parse(book, xlsx.styles_part, (XmlHandlers){start_in_styles, end_in_styles, &xlsx}))
        return false;
    /* Some programs list the strings' part although they write none. */
    if (xlsx.strings_part && archive_find(book->archive, xlsx.strings_part, true) != NONE &&
        !workbook_parse(book, xlsx.strings_part, (XmlHandlers){start_in_strings, end_in_strings, &xlsx}))
        return false;
    vec_each (const Sheet, sheet, xlsx.sheets)
        if (!read_sheet(&xlsx, sheet))
            return false;
    /* Libraries that cannot calculate write 0 for every result, and ask the spreadsheet to do it. */
    return !xlsx.asks_for_calculation || !xlsx.formula_row || xlsx.has_results ||
           workbook_lacks_result(book, xlsx.formula_row, xlsx.formula_column);
}
