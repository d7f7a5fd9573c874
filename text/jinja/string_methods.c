#include <string.h>
#include <unicase.h>
#include <unictype.h>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

static Object strip(const Invocation *call)
{
    String characters =
        object_is_given(call->given[0]) ? object_string(call->runtime, call->given[0]) : (String){0};
    Object stripped = call->self;
    stripped.string =
        string_strip(call->runtime, stripped.string, call->variant, characters.bytes ? &characters : NULL);
    return stripped;
}

static bool has_at_side(String string, String part, int side)
{
    return part.size <= string.size &&
           string_has_at(string, side == LEFT_SIDE ? 0 : string.size - part.size, part);
}

static Object has_affix(const Invocation *call)
{
    Object affix = call->given[0];
    List choices = affix.kind == OBJECT_TUPLE ? affix.list : (List){&affix, 1};
    vec_each (Object, choice, choices) {
        String part = object_string(call->runtime, *choice);
        runtime_scan(call->runtime, part.size);
        if (has_at_side(call->self.string, part, call->variant))
            return BOOL_OBJECT(true);
    }
    return BOOL_OBJECT(false);
}

static Object remove_affix(const Invocation *call)
{
    String string = call->self.string, part = object_string(call->runtime, call->given[0]);
    size_t cut = has_affix(call).integer ? part.size : 0, begin = call->variant == LEFT_SIDE ? cut : 0;
    return STRING_OBJECT(string_slice(string, begin, begin + string.size - cut));
}

/* The first or the last place, or NONE. */
static int64_t find_from_side(Runtime *runtime, String string, String part, int side)
{
    if (side == LEFT_SIDE)
        return string_find(runtime, string, 0, part);
    for (int64_t at = (int64_t)string.size - (int64_t)part.size; at >= 0; at--) {
        runtime_scan(runtime, part.size);
        if (string_has_at(string, at, part))
            return at;
    }
    return NONE;
}

typedef struct {
    int64_t at; /* or NONE */
    size_t size;
} Separator;

static Separator find_space(Runtime *runtime, String string, int side)
{
    for (size_t at = side == LEFT_SIDE ? 0 : string.size; side == LEFT_SIDE ? at < string.size : at;) {
        size_t begin = side == LEFT_SIDE ? at : string_previous(string, at), end = begin;
        runtime_spend(runtime, 1);
        if (is_python_space(string_next(string, &end)))
            return (Separator){(int64_t)begin, end - begin};
        at = side == LEFT_SIDE ? end : begin;
    }
    return (Separator){NONE};
}

/* A negative count is no limit. */
static int64_t read_count(const Invocation *call, int parameter)
{
    return object_is_given(call->given[parameter]) ? object_integer(call->runtime, call->given[parameter])
                                                   : -1;
}

static Object split(const Invocation *call)
{
    Runtime *runtime = call->runtime;
    bool is_at_spaces = !object_is_given(call->given[0]);
    String rest = call->self.string,
           mark = is_at_spaces ? string_of(" ") : object_string(runtime, call->given[0]);
    int side = call->variant;
    if (!mark.size)
        runtime_fail(runtime, "the separator is empty");
    List parts = {0};
    for (int64_t most = read_count(call, 1);;) {
        rest = is_at_spaces ? string_strip(runtime, rest, side, NULL) : rest;
        Separator found = is_at_spaces ? find_space(runtime, rest, side)
                                       : (Separator){find_from_side(runtime, rest, mark, side), mark.size};
        if (found.at == NONE || parts.count == most)
            break;
        String before = string_slice(rest, 0, found.at),
               after = string_slice(rest, found.at + found.size, rest.size);
        runtime_push(runtime, &parts, STRING_OBJECT(side == LEFT_SIDE ? before : after));
        rest = side == LEFT_SIDE ? after : before;
    }
    if (rest.size || !is_at_spaces)
        runtime_push(runtime, &parts, STRING_OBJECT(rest));
    Object order[] = {NONE_OBJECT, NONE_OBJECT, INT_OBJECT(side == LEFT_SIDE ? 1 : -1)};
    return object_slice(runtime, LIST_OBJECT(parts), order);
}

static Object split_lines(const Invocation *call)
{
    String string = call->self.string;
    List lines = {0};
    size_t start = 0;
    runtime_scan(call->runtime, 4 * string.size);
    for (size_t begin = 0, end = 0; end < string.size; begin = end) {
        int32_t c = string_next(string, &end);
        if (!((c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 ||
              c == 0x2029))
            continue;
        end += c == '\r' && string_has_at(string, end, string_of("\n"));
        runtime_push(
            call->runtime, &lines,
            STRING_OBJECT(string_slice(string, start, object_is_true(call->given[0]) ? end : begin)));
        start = end;
    }
    if (start < string.size)
        runtime_push(call->runtime, &lines, STRING_OBJECT(string_slice(string, start, string.size)));
    return LIST_OBJECT(lines);
}

static Object partition(const Invocation *call)
{
    String string = call->self.string, mark = object_string(call->runtime, call->given[0]);
    int64_t found = find_from_side(call->runtime, string, mark, call->variant);
    size_t begin = found != NONE ? (size_t)found : call->variant == LEFT_SIDE ? string.size : 0;
    size_t cuts[] = {0, begin, begin + (found == NONE ? 0 : mark.size), string.size};
    Object parts = {OBJECT_TUPLE, .list = {0}};
    for (int k = 0; k < 3; k++)
        runtime_push(call->runtime, &parts.list, STRING_OBJECT(string_slice(string, cuts[k], cuts[k + 1])));
    return parts;
}

static Object find(const Invocation *call)
{
    String string = call->self.string;
    int64_t at =
        find_from_side(call->runtime, string, object_string(call->runtime, call->given[0]), call->variant);
    return INT_OBJECT(at == NONE ? -1 : string_length(call->runtime, string_slice(string, 0, at)));
}

static Object find_or_fail(const Invocation *call)
{
    Object index = find(call);
    if (index.integer < 0)
        runtime_fail(call->runtime, "the string has no such part");
    return index;
}

static Object count_parts(const Invocation *call)
{
    if (!object_string(call->runtime, call->given[0]).size)
        return INT_OBJECT(string_length(call->runtime, call->self.string) + 1);
    return INT_OBJECT(split(call).list.count - 1);
}

static Object replace(const Invocation *call)
{
    Runtime *runtime = call->runtime;
    String string = call->self.string;
    String old = object_string(runtime, call->given[0]), new = object_string(runtime, call->given[1]);
    Writer writer = {runtime};
    size_t copied = 0, from = 0;
    for (int64_t most = read_count(call, 2), done = 0; done != most; done++) {
        int64_t at = string_find(runtime, string, from, old);
        if (at == NONE)
            break;
        writer_add(&writer, string_slice(string, copied, at));
        writer_add(&writer, new);
        from = copied = at + old.size;
        if (!old.size && from == string.size)
            break;
        if (!old.size)
            string_next(string, &from);
    }
    writer_add(&writer, string_slice(string, copied, string.size));
    return STRING_OBJECT(writer_string(&writer));
}

static Object join(const Invocation *call)
{
    Writer writer = {call->runtime};
    List items = object_items(call->runtime, call->given[0]);
    for (int k = 0; k < items.count; k++) {
        if (k)
            writer_add(&writer, call->self.string);
        writer_add(&writer, object_string(call->runtime, items.items[k]));
    }
    return STRING_OBJECT(writer_string(&writer));
}

static bool is_cased(int32_t character)
{
    return uc_is_property_cased(character);
}

static bool starts_word(int32_t previous, LetterCase wanted)
{
    if (wanted == CASE_WORDS)
        return is_python_space(previous) || (previous && previous < 0x80 && strchr("-({[<", previous));
    return wanted == CASE_TITLE && !is_cased(previous);
}

String string_change_case(Runtime *runtime, String string, LetterCase wanted)
{
    enum { CAPITAL_SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2 };
    Writer writer = {runtime};
    int32_t previous = 0;
    for (size_t begin = 0, end = 0; end < string.size; begin = end) {
        int32_t character = string_next(string, &end);
        bool is_raised =
            wanted == CASE_UPPER || (wanted != CASE_LOWER && (!begin || starts_word(previous, wanted)));
        bool is_title = is_raised && (wanted == CASE_CAPITAL || wanted == CASE_TITLE);
        size_t after = end;
        Origin origin = string_origin(string, begin);
        if (character < 0x80) {
            writer_add_character(&writer, (int32_t)(is_raised ? uc_toupper : uc_tolower)(character), origin);
        } else if (character == CAPITAL_SIGMA && !is_raised && is_cased(previous) &&
                   (end == string.size || !is_cased(string_next(string, &after)))) {
            writer_add_character(&writer, FINAL_SIGMA, origin);
        } else {
            uint8_t changed[32]; /* a character becomes at most three */
            size_t size = sizeof changed;
            runtime_spend(runtime, 8);
            (is_title    ? u8_totitle
             : is_raised ? u8_toupper
                         : u8_tolower)((const uint8_t *)string.bytes + begin, end - begin, NULL, NULL,
                                       changed, &size);
            writer_add_bytes(&writer, changed, size, origin);
        }
        previous = character;
    }
    return writer_string(&writer);
}

static Object change_case(const Invocation *call)
{
    return STRING_OBJECT(string_change_case(call->runtime, call->self.string, (LetterCase)call->variant));
}

static Object is_in_case(const Invocation *call)
{
    Object other = STRING_OBJECT(string_change_case(call->runtime, call->self.string,
                                                    call->variant == CASE_LOWER ? CASE_UPPER : CASE_LOWER));
    return BOOL_OBJECT(objects_equal(call->runtime, change_case(call), call->self) &&
                       !objects_equal(call->runtime, other, call->self));
}

enum { CLASS_SPACE = 1, CLASS_LETTER = 2, CLASS_DIGIT = 4, CLASS_NUMERAL = 8 };

static Object is_in_class(const Invocation *call)
{
    String string = call->self.string;
    bool are_all = string.size;
    for (size_t at = 0; are_all && at < string.size;) {
        int32_t c = string_next(string, &at);
        runtime_spend(call->runtime, 1);
        are_all = call->variant & (CLASS_SPACE * is_python_space(c) | CLASS_DIGIT * (uc_digit_value(c) >= 0) |
                                   CLASS_LETTER * uc_is_general_category_withtable(c, UC_CATEGORY_MASK_L) |
                                   CLASS_NUMERAL * uc_is_general_category_withtable(c, UC_CATEGORY_MASK_N));
    }
    return BOOL_OBJECT(are_all);
}

static Object find_field(const Invocation *call, String field, int *next)
{
    const Object *named = dict_find(call->runtime, &call->all.named, STRING_OBJECT(field));
    int index = !field.size ? (*next)++ : field.size == 1 ? *field.bytes - '0' : NONE;
    if (!named && (index < 0 || (field.size && index > 9) || index >= call->all.positional.count))
        runtime_fail(call->runtime,
                     "'format' has no argument for {%.*s}; only {}, {0} and {name} are supported",
                     STRING_SHOWN(field));
    return named ? *named : call->all.positional.items[index];
}

static Object fill_fields(const Invocation *call)
{
    String string = call->self.string;
    Writer writer = {call->runtime};
    int next = 0;
    for (size_t at = 0; at < string.size; at++) {
        String byte = string_slice(string, at, at + 1);
        bool is_brace = string_is(byte, "{") || string_is(byte, "}");
        if (!is_brace || string_has_at(string, at + 1, byte)) {
            writer_add(&writer, byte);
            at += is_brace;
            continue;
        }
        int64_t end = string_find(call->runtime, string, at, string_of("}"));
        if (end <= (int64_t)at)
            runtime_fail(call->runtime, "a brace in the format has no partner");
        writer_add(&writer, object_to_string(call->runtime,
                                             find_field(call, string_slice(string, at + 1, end), &next)));
        at = end;
    }
    return STRING_OBJECT(writer_string(&writer));
}

Object string_interpolate(Runtime *runtime, String format, List values)
{
    Writer writer = {runtime};
    int used = 0;
    for (size_t at = 0; at < format.size; at++) {
        if (format.bytes[at] != '%' || string_has_at(format, ++at, string_of("%"))) {
            writer_add(&writer, string_slice(format, at, at + 1));
            continue;
        }
        bool is_integer = string_has_at(format, at, string_of("d"));
        if (!is_integer && !string_has_at(format, at, string_of("s")))
            runtime_fail(runtime, "a format may have only %%s, %%d and %%%%");
        if (used == values.count)
            runtime_fail(runtime, "the format needs more values");
        Object value = values.items[used++];
        writer_add(&writer, object_to_string(runtime, is_integer ? INT_OBJECT(object_integer(runtime, value))
                                                                 : value));
    }
    if (used < values.count)
        runtime_fail(runtime, "the format has too many values");
    return STRING_OBJECT(writer_string(&writer));
}

const Builtin jinja_string_methods[] = {
    {"strip", strip, {"chars"}, BOTH_SIDES},
    {"lstrip", strip, {"chars"}, LEFT_SIDE},
    {"rstrip", strip, {"chars"}, RIGHT_SIDE},
    {"startswith", has_affix, {"prefix"}, LEFT_SIDE},
    {"endswith", has_affix, {"suffix"}, RIGHT_SIDE},
    {"removeprefix", remove_affix, {"prefix"}, LEFT_SIDE},
    {"removesuffix", remove_affix, {"suffix"}, RIGHT_SIDE},
    {"split", split, {"sep", "maxsplit"}, LEFT_SIDE},
    {"rsplit", split, {"sep", "maxsplit"}, RIGHT_SIDE},
    {"splitlines", split_lines, {"keepends"}},
    {"partition", partition, {"sep"}, LEFT_SIDE},
    {"rpartition", partition, {"sep"}, RIGHT_SIDE},
    {"find", find, {"sub"}, LEFT_SIDE},
    {"rfind", find, {"sub"}, RIGHT_SIDE},
    {"index", find_or_fail, {"sub"}, LEFT_SIDE},
    {"rindex", find_or_fail, {"sub"}, RIGHT_SIDE},
    {"count", count_parts, {"sub"}, LEFT_SIDE},
    {"replace", replace, {"old", "new", "count"}},
    {"join", join, {"iterable"}},
    {"format", fill_fields, {"*"}},
    {"lower", change_case, {0}, CASE_LOWER},
    {"upper", change_case, {0}, CASE_UPPER},
    {"capitalize", change_case, {0}, CASE_CAPITAL},
    {"title", change_case, {0}, CASE_TITLE},
    {"islower", is_in_case, {0}, CASE_LOWER},
    {"isupper", is_in_case, {0}, CASE_UPPER},
    {"isspace", is_in_class, {0}, CLASS_SPACE},
    {"isalpha", is_in_class, {0}, CLASS_LETTER},
    {"isdigit", is_in_class, {0}, CLASS_DIGIT},
    {"isalnum", is_in_class, {0}, CLASS_LETTER | CLASS_NUMERAL},
    {0},
};
