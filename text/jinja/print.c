#include "text/jinja/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unictype.h>

/* The fewest digits that read back as the same number. */
static Label format_float(double real)
{
    if (!isfinite(real))
        return label_printf("%s", isnan(real) ? "nan" : real > 0 ? "inf" : "-inf");
    int decimals = 0;
    Label label = label_printf("%.0e", real);
    while (strtod(label.text, NULL) != real)
        label = label_printf("%.*e", ++decimals, real);
    int exponent = (int)strtol(strchr(label.text, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        return label;
    return label_printf("%.*f", (int)max_i64(decimals - exponent, 1), real);
}

static void write_number(Writer *writer, Object number)
{
    runtime_spend(writer->runtime, number.kind == OBJECT_FLOAT ? 200 : 4);
    Label label =
        number.kind == OBJECT_FLOAT ? format_float(number.real) : label_printf("%" PRId64, number.integer);
    writer_add_text(writer, label.text);
}

static bool is_printable(int32_t character)
{
    return character == ' ' ||
           !uc_is_general_category_withtable(character, UC_CATEGORY_MASK_C | UC_CATEGORY_MASK_Z);
}

/* `json` is NULL for repr(). */
static bool needs_escape(int32_t c, char quote, const JsonStyle *json)
{
    if (c >= ' ' && c <= '~')
        return c == quote || c == '\\';
    return c < ' ' || (json ? json->is_ascii : !is_printable(c));
}

static Label format_escape(int32_t c, const JsonStyle *json)
{
    const char *named = json ? "\"\\\n\r\t\b\f" : "\"\\\n\r\t'", *names = json ? "\"\\nrtbf" : "\"\\nrt'";
    const char *found = c && c < 0x80 ? strchr(named, c) : NULL;
    if (found)
        return label_printf("\\%c", names[found - named]);
    if (c > 0xFFFF && json)
        return label_printf("\\u%04x\\u%04x", 0xD7C0 + (c >> 10), 0xDC00 + (c & 0x3FF));
    if (c > 0xFFFF)
        return label_printf("\\U%08x", c);
    return c > 0xFF || json ? label_printf("\\u%04x", c) : label_printf("\\x%02x", c);
}

static void write_quoted(Writer *writer, String string, const JsonStyle *json)
{
    bool is_double =
        json || (memchr(string.bytes, '\'', string.size) && !memchr(string.bytes, '"', string.size));
    const char *quote = is_double ? "\"" : "'";
    writer_add_text(writer, quote);
    size_t copied = 0;
    for (size_t begin = 0, end = 0; end < string.size; begin = end) {
        int32_t character = string_next(string, &end);
        if (!needs_escape(character, *quote, json))
            continue;
        Label escape = format_escape(character, json);
        writer_add(writer, string_slice(string, copied, begin));
        writer_add_bytes(writer, escape.text, strlen(escape.text), string_origin(string, begin));
        copied = end;
    }
    writer_add(writer, string_slice(string, copied, string.size));
    writer_add_text(writer, quote);
}

static void write_repr(Writer *writer, Object object)
{
    runtime_enter(writer->runtime);
    switch (object.kind) {
    case OBJECT_UNDEFINED: writer_add_text(writer, "Undefined"); break;
    case OBJECT_NONE: writer_add_text(writer, "None"); break;
    case OBJECT_BOOL: writer_add_text(writer, object.integer ? "True" : "False"); break;
    case OBJECT_INT:
    case OBJECT_FLOAT: write_number(writer, object); break;
    case OBJECT_STRING: write_quoted(writer, object.string, NULL); break;
    case OBJECT_LIST:
    case OBJECT_TUPLE:
        writer_add_text(writer, object.kind == OBJECT_LIST ? "[" : "(");
        for (int k = 0; k < object.list.count; k++) {
            writer_add_text(writer, k ? ", " : "");
            write_repr(writer, object.list.items[k]);
        }
        writer_add_text(writer, object.kind == OBJECT_LIST ? "]" : object.list.count == 1 ? ",)" : ")");
        break;
    case OBJECT_DICT:
        writer_add_text(writer, "{");
        for (int k = 0; k < object.dict->count; k++) {
            writer_add_text(writer, k ? ", " : "");
            write_repr(writer, object.dict->items[k].key);
            writer_add_text(writer, ": ");
            write_repr(writer, object.dict->items[k].value);
        }
        writer_add_text(writer, "}");
        break;
    default: object_refuse(writer->runtime, object, "something that can be printed");
    }
    runtime_leave(writer->runtime);
}

String object_to_string(Runtime *runtime, Object object)
{
    if (object.kind == OBJECT_STRING)
        return object.string;
    Writer writer = {runtime};
    if (object.kind != OBJECT_UNDEFINED)
        write_repr(&writer, object);
    return writer_string(&writer);
}

static void start_line(Writer *writer, const JsonStyle *style, int level)
{
    writer_add_text(writer, style->has_lines ? "\n" : "");
    for (int k = 0; style->has_lines && k < level; k++)
        writer_add(writer, style->indent);
}

static void write_json(Writer *writer, Object object, const JsonStyle *style, int level);

static void write_json_container(Writer *writer, Object object, const JsonStyle *style, int level)
{
    Runtime *runtime = writer->runtime;
    bool is_dict = object.kind == OBJECT_DICT;
    List items = is_dict ? dict_items(runtime, object.dict) : object.list;
    if (is_dict && style->sorts_keys) {
        vec_each (Object, item, items)
            *item = object_new_pair(runtime, item->list.items[0], *item);
        items = objects_sort(runtime, items, false);
    }
    writer_add_text(writer, is_dict ? "{" : "[");
    for (int k = 0; k < items.count; k++) {
        if (k)
            writer_add(writer, style->comma);
        start_line(writer, style, level + 1);
        if (is_dict) {
            Object key = items.items[k].list.items[0];
            write_quoted(writer, key.kind == OBJECT_STRING ? key.string : object_to_json(runtime, key, style),
                         style);
            writer_add(writer, style->colon);
        }
        write_json(writer, is_dict ? items.items[k].list.items[1] : items.items[k], style, level + 1);
    }
    if (items.count)
        start_line(writer, style, level);
    writer_add_text(writer, is_dict ? "}" : "]");
}

static void write_json(Writer *writer, Object object, const JsonStyle *style, int level)
{
    runtime_enter(writer->runtime);
    switch (object.kind) {
    case OBJECT_NONE: writer_add_text(writer, "null"); break;
    case OBJECT_BOOL: writer_add_text(writer, object.integer ? "true" : "false"); break;
    case OBJECT_INT:
    case OBJECT_FLOAT: write_number(writer, object); break;
    case OBJECT_STRING: write_quoted(writer, object.string, style); break;
    case OBJECT_LIST:
    case OBJECT_TUPLE:
    case OBJECT_DICT: write_json_container(writer, object, style, level); break;
    default: object_refuse(writer->runtime, object, "something that JSON can hold");
    }
    runtime_leave(writer->runtime);
}

String object_to_json(Runtime *runtime, Object object, const JsonStyle *style)
{
    Writer writer = {runtime};
    write_json(&writer, object, style, 0);
    return writer_string(&writer);
}

Object object_escape(Runtime *runtime, Object object)
{
    static const char escaped[] = "&<>'\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    if (object.is_markup)
        return object;
    String string = object_to_string(runtime, object);
    Writer writer = {runtime};
    for (size_t k = 0; k < string.size; k++) {
        const char *found = string.bytes[k] ? strchr(escaped, string.bytes[k]) : NULL;
        String piece = found ? string_of(entities[found - escaped]) : string_slice(string, k, k + 1);
        writer_add_bytes(&writer, piece.bytes, piece.size, string_origin(string, k));
    }
    return (Object){OBJECT_STRING, true, .string = writer_string(&writer)};
}
