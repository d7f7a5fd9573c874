/* Two passes: the first finds the keys, and the second writes the rows. The parser is not base/json.h's,
 * since that rounds long numbers, refuses the NaN that Python writes, and knows no line of a record in an
 * array. */
#include "data/convert/records.h"

#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/encoding.h"
#include "base/map.h"
#include "data/unicode.h"

enum { MOST_KEYS = 100000, MOST_DEPTH = 64, END = -1, RECORD_SEPARATOR = 0x1E };

typedef struct {
    const char *name; /* with those of the objects and lists around it, as in a.b.0 */
    bool has_value, has_members;
    /* In the last record that had it: */
    int64_t record;
    size_t begin, size; /* in Records.values */
    bool is_text;
} Key;

typedef struct {
    ConvertedTable *table;
    Error *error;
    const char *at, *end;
    bool is_utf8, is_writing;
    int64_t line, record_line, first_line;
    int64_t record;              /* counts on through both passes */
    bool is_in_record, is_lines; /* is_lines: the record before this one took one line */
    Arena arena;
    VEC(Key) keys;
    Map key_index;
    Text name, values;
    const char *list_of_objects; /* the first key that has one */
} Records;

bool is_json_table(const char *path, FileContent content)
{
    char start[4] = "";
    size_t at = byte_order_mark_size(content.bytes, content.size);
    for (int count = 0; at < content.size && count < 3; at++)
        if (!isspace(content.bytes[at]) && content.bytes[at] != RECORD_SEPARATOR)
            start[count++] = (char)content.bytes[at];
    const char *inner = start + (*start == '[');
    return *inner == '[' || !strncmp(inner, "{\"", 2) || !strncmp(inner, "{}", 2) ||
           !fnmatch("*.@(json|jsonl|ndjson)?(.gz)", path, FNM_EXTMATCH | FNM_CASEFOLD);
}

/* A line that is cut short runs on into the next ones, so among JSON lines the record's start is blamed. */
PRINTF_LIKE(2, 3) static void report(Records *records, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_vset_at(records->error, STATUS_FILE, (Span){0}, format, arguments);
    va_end(arguments);
    bool blames_start = records->is_in_record && (records->is_lines || records->at == records->end);
    snprintf(records->error->where, sizeof records->error->where, "%.480s:%" PRId64, records->table->path,
             blames_start ? records->record_line : records->line);
}

#define refuse(records, ...) (report(records, __VA_ARGS__), false)

static bool refuse_cut(Records *records)
{
    return refuse(records, "this record is cut short; complete it, or remove it");
}

static bool refuse_syntax(Records *records, const char *wanted)
{
    if (records->is_in_record &&
        (records->at == records->end || (records->is_lines && records->line > records->record_line)))
        return refuse_cut(records);
    if (records->at == records->end)
        return refuse(records, "the file ends before its array does, so it is cut short; copy it again");
    int length = 0;
    while (length < 20 && records->at + length < records->end && isprint((uint8_t)records->at[length]))
        length++;
    Label found = length ? label_printf("`%.*s`", length, records->at)
                         : label_printf("the byte 0x%02X", (uint8_t)*records->at);
    return refuse(records, "this is not JSON: %s stands where %s belongs; correct it, or remove the line",
                  found.text, wanted);
}

/* The next byte that is no space. */
static int peek(Records *records)
{
    for (; records->at < records->end; records->at++) {
        char byte = *records->at;
        if (byte != ' ' && byte != '\t' && byte != '\n' && byte != '\r')
            return (uint8_t)byte;
        bool is_crlf = byte == '\r' && records->at + 1 < records->end && records->at[1] == '\n';
        records->line += (byte == '\n' || byte == '\r') && !is_crlf;
    }
    return END;
}

static bool take(Records *records, char byte)
{
    bool is_there = peek(records) == byte;
    records->at += is_there;
    return is_there;
}

static bool take_word(Records *records, const char *word)
{
    size_t length = strlen(word);
    bool is_there = (size_t)(records->end - records->at) >= length && !memcmp(records->at, word, length);
    records->at += is_there ? length : 0;
    return is_there;
}

/* Of \uXXXX; or NONE. */
static int32_t code_unit_at(const char *at, const char *end)
{
    char digits[5] = "";
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u')
        return NONE;
    memcpy(digits, at + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? (int32_t)strtol(digits, NULL, 16) : NONE;
}

static bool read_escape(Records *records, Text *to)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter =
        records->end - records->at > 1 ? memchr(letters, records->at[1], sizeof letters - 1) : NULL;
    if (letter) {
        text_append(to, &meanings[letter - letters], 1);
        records->at += 2;
        return true;
    }
    int32_t code = code_unit_at(records->at, records->end);
    if (code == NONE)
        return records->end - records->at < 6 && !memchr(records->at, '"', records->end - records->at)
                   ? refuse_cut(records)
                   : refuse_syntax(records, "an escape such as \\\\ or \\n");
    records->at += 6;
    int32_t low = code_unit_at(records->at, records->end);
    if (code >> 10 == 0xD800 >> 10 && low >> 10 == 0xDC00 >> 10) {
        code = 0x10000 + ((code & 0x3FF) << 10) + (low & 0x3FF);
        records->at += 6;
    }
    uint8_t bytes[4];
    code = !code ? ' ' : utf8proc_codepoint_valid(code) ? code : 0xFFFD;
    text_append(to, bytes, (size_t)utf8proc_encode_char(code, bytes));
    return true;
}

/* From after its opening quote. */
static bool read_string(Records *records, Text *to)
{
    for (;;) {
        const char *begin = records->at, *at = begin;
        while (at < records->end && *at != '"' && *at != '\\' && *at != '\n' && *at != '\r' && *at)
            at++;
        records->at = at;
        if (records->is_utf8)
            text_append(to, begin, at - begin);
        else if (!append_file_name(to, begin, at - begin, records->error))
            return false;
        if (at == records->end || !*at)
            return refuse_cut(records);
        if (take_word(records, "\""))
            return true;
        if (*at != '\\')
            return refuse(records, "this line ends inside a string; complete the record or remove it, and "
                                   "write a line break in a string as \\n");
        if (!read_escape(records, to))
            return false;
    }
}

static bool take_digits(Records *records)
{
    const char *begin = records->at;
    while (records->at < records->end && isdigit((uint8_t)*records->at))
        records->at++;
    return records->at > begin;
}

static bool take_number(Records *records)
{
    take_word(records, "-");
    if (!take_digits(records))
        return take_word(records, "Infinity");
    if (take_word(records, ".") && !take_digits(records))
        return false;
    if (!take_word(records, "e") && !take_word(records, "E"))
        return true;
    if (!take_word(records, "+"))
        take_word(records, "-");
    return take_digits(records);
}

/* A number keeps its spelling, and so all its digits. */
static bool read_literal(Records *records)
{
    const char *begin = records->at;
    if (take_number(records) ||
        (records->at == begin && (take_word(records, "true") || take_word(records, "false")))) {
        text_append(&records->values, begin, records->at - begin);
        return true;
    }
    records->at = begin;
    if (take_word(records, "null") || take_word(records, "NaN"))
        return true;
    while (records->at < records->end && (isalnum((uint8_t)*records->at) || strchr("+-.", *records->at)))
        records->at++;
    records->at = records->at == records->end ? records->end : begin;
    return refuse_syntax(records, "a value");
}

/* From after its bracket. If it holds anything but strings and null, nothing is consumed. */
static bool join_strings(Records *records)
{
    const char *begin = records->at;
    int64_t line = records->line;
    size_t size = records->values.size;
    bool has_string = false, fits;
    do {
        fits = peek(records) == 'n' && take_word(records, "null");
        if (fits || !take(records, '"'))
            continue;
        text_append(&records->values, "; ", has_string ? 2 : 0);
        fits = has_string = read_string(records, &records->values);
    } while (fits && take(records, ','));
    if (fits && has_string && take(records, ']'))
        return true;
    records->at = begin;
    records->line = line;
    records->values.size = size;
    return false;
}

static int find_key(Records *records, const char *name, size_t size)
{
    int index = map_get_bytes(&records->key_index, name, size);
    if (index != NONE)
        return index;
    map_put_bytes(&records->arena, &records->key_index, name, size, records->keys.count);
    vec_push(&records->arena, &records->keys, (Key){arena_copy(&records->arena, name, size)});
    return records->keys.count - 1;
}

static bool read_value(Records *records, int depth);

/* These two start after their bracket, and add a member's name to `name` while they read it. */

static bool read_members(Records *records, int depth)
{
    size_t outer = records->name.size;
    while (!take(records, '}')) {
        records->name.size = outer;
        text_append(&records->name, ".", depth ? 1 : 0);
        if (!take(records, '"'))
            return refuse_syntax(records, "a key in double quotes");
        if (!read_string(records, &records->name))
            return false;
        if (!take(records, ':'))
            return refuse_syntax(records, "a colon");
        if (!read_value(records, depth + 1))
            return false;
        if (!take(records, ',') && peek(records) != '}')
            return refuse_syntax(records, "a comma or }");
    }
    return true;
}

static bool read_items(Records *records, int depth)
{
    size_t outer = records->name.size;
    for (int k = 0; !take(records, ']'); k++) {
        records->name.size = outer;
        text_printf(&records->name, ".%d", k);
        if (!read_value(records, depth + 1))
            return false;
        if (!take(records, ',') && peek(records) != ']')
            return refuse_syntax(records, "a comma or ]");
    }
    return true;
}

static bool refuse_many_keys(Records *records)
{
    report(records, "the records are past the limit of %s keys and items; save long lists as a .npy array",
           format_count(MOST_KEYS).text);
    if (records->record == 1)
        error_add_line(records->error, "if this object holds the whole table, save a record for each row");
    return false;
}

static bool read_value(Records *records, int depth)
{
    if (depth > MOST_DEPTH)
        return refuse(records, "this record is past the limit of %d levels; flatten it", MOST_DEPTH);
    int index = find_key(records, text_string(&records->name), records->name.size);
    if (index >= MOST_KEYS)
        return refuse_many_keys(records);
    Key *key = &records->keys.items[index];
    if (key->record == records->record)
        return refuse(records, "this record has the key '%.200s' twice; remove one", key->name);
    key->record = records->record;
    key->begin = records->values.size;
    key->size = 0;
    if (take(records, '{')) {
        key->has_members |= peek(records) != '}';
        return read_members(records, depth);
    }
    bool is_list = take(records, '[');
    if (is_list && !join_strings(records)) {
        key->has_members |= peek(records) != ']';
        if (depth == 1 && peek(records) == '{' && !records->list_of_objects)
            records->list_of_objects = key->name;
        return read_items(records, depth);
    }
    key->is_text = is_list || take(records, '"');
    if (!is_list && !(key->is_text ? read_string(records, &records->values) : read_literal(records)))
        return false;
    key->size = records->values.size - key->begin;
    key->has_value |= key->size > 0;
    return true;
}

/* A null in place of an object or a list is a gap in the columns of its members. */
static bool is_column(const Key *key)
{
    return key->has_value || !key->has_members;
}

static bool write_row(Records *records, bool is_header)
{
    converted_start_row(records->table, is_header ? records->first_line : records->record_line);
    int column = 0;
    vec_each (const Key, key, records->keys) {
        if (!is_column(key))
            continue;
        bool ok = true;
        if (is_header)
            ok = converted_put_cell(records->table, column, key->name, strlen(key->name), true,
                                    records->error);
        else if (key->record == records->record && key->size)
            ok = converted_put_cell(records->table, column, records->values.bytes + key->begin, key->size,
                                    key->is_text, records->error);
        if (!ok)
            return false;
        column++;
    }
    return true;
}

static bool read_record(Records *records, bool is_in_array)
{
    if (!take(records, '{')) {
        if (!is_in_array || peek(records) == END)
            return refuse_syntax(records, "a record such as {\"size\": 1}");
        return refuse(records, "this array holds something other than records, so its columns have no names; "
                               "write each row as an object, such as {\"size\": 1}");
    }
    records->record++;
    records->record_line = records->line;
    records->first_line = records->first_line ? records->first_line : records->line;
    records->name.size = records->values.size = 0;
    records->is_in_record = true;
    if (!read_members(records, 0))
        return false;
    records->is_in_record = false;
    records->is_lines = records->line == records->record_line;
    return !records->is_writing || write_row(records, false);
}

static bool read_records(Records *records, FileContent content)
{
    records->at = (const char *)content.bytes;
    records->end = records->at + content.size;
    records->line = 1;
    bool is_in_array = false;
    while (peek(records) != END || is_in_array) {
        /* Files that were joined have a byte-order mark at each seam. */
        if (take(records, ',') || take(records, RECORD_SEPARATOR) || take_word(records, "\xEF\xBB\xBF"))
            continue;
        if (take(records, is_in_array ? ']' : '['))
            is_in_array = !is_in_array;
        else if (!read_record(records, is_in_array))
            return false;
    }
    return true;
}

/* One object that wraps the table would pass for a single row with very many columns. */
static bool check_not_wrapped(Records *records, StringVec expected)
{
    bool is_nested = false;
    vec_each (const Key, key, records->keys)
        is_nested |= key->has_members;
    vec_each (const char *, name, expected) {
        int index = map_get_bytes(&records->key_index, *name, strlen(*name));
        if (strchr(*name, '*') || (index != NONE && is_column(&records->keys.items[index])))
            return true;
    }
    if (records->record > 1 || !is_nested)
        return true;
    const char *path = records->table->path;
    error_set(records->error, STATUS_FILE, "%s holds one object, but a table has a record for each row",
              path);
    if (records->list_of_objects)
        error_add_line(records->error, "take the records out: jq -c '.\"%s\"[]' %s >rows.jsonl",
                       records->list_of_objects, path);
    else
        error_add_line(records->error, "from pandas, save it with orient=\"records\"");
    return false;
}

/* A few rows to predict for may all have null where the training rows had an object or a list. */
static void add_members_of_nulls(Records *records, StringVec expected)
{
    int known = records->keys.count;
    vec_each (const char *, name, expected) {
        for (const char *dot = *name; !strchr(*name, '*') && (dot = strchr(dot, '.')); dot++) {
            int outer = map_get_bytes(&records->key_index, *name, dot - *name);
            if (outer != NONE && outer < known && !records->keys.items[outer].has_value &&
                !records->keys.items[outer].has_members && records->keys.count < MOST_KEYS)
                find_key(records, *name, strlen(*name));
        }
    }
}

static bool convert(Records *records, FileContent content, StringVec expected)
{
    if (!read_records(records, content))
        return false;
    if (!records->keys.count)
        return fail(records->error, STATUS_FILE,
                    "%s is empty; a table in JSON has a record for each sample, such as {\"size\": 1}",
                    records->table->path);
    if (!check_not_wrapped(records, expected))
        return false;
    add_members_of_nulls(records, expected);
    records->is_writing = true;
    return write_row(records, true) && read_records(records, content);
}

bool convert_records(FileContent content, StringVec expected, ConvertedTable *table, Error *error)
{
    Records records = {table, error, .is_utf8 = is_utf8(content)};
    table->form = TABLE_RECORDS;
    bool ok = convert(&records, content, expected);
    text_free(&records.name);
    text_free(&records.values);
    arena_free(&records.arena);
    return ok;
}
