/* What may follow `|`. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

static Object to_string(const Invocation *call)
{
    return (Object){OBJECT_STRING, call->self.is_markup,
                    .string = object_to_string(call->runtime, call->self)};
}

static Object mark_safe(const Invocation *call)
{
    return (Object){OBJECT_STRING, true, .string = to_string(call).string};
}

static Object call_method(const Invocation *call, const char *name, Arguments arguments)
{
    return builtin_call(call->runtime, builtin_find(jinja_string_methods, string_of(name)), to_string(call),
                        arguments);
}

static Object trim(const Invocation *call)
{
    return call_method(call, "strip", call->all);
}

static Object replace(const Invocation *call)
{
    Object given[] = {STRING_OBJECT(object_to_string(call->runtime, call->given[0])),
                      STRING_OBJECT(object_to_string(call->runtime, call->given[1])), call->given[2]};
    return call_method(call, "replace", (Arguments){{given, COUNT_OF(given)}});
}

static Object change_case(const Invocation *call)
{
    Object changed = to_string(call);
    changed.string = string_change_case(call->runtime, changed.string, (LetterCase)call->variant);
    return changed;
}

static Object escape(const Invocation *call)
{
    return object_escape(call->runtime, call->self);
}

static Object interpolate(const Invocation *call)
{
    return string_interpolate(call->runtime, to_string(call).string, call->all.positional);
}

/* A string, or a number of spaces. */
static String read_indent(Runtime *runtime, Object width)
{
    if (width.kind == OBJECT_STRING)
        return width.string;
    return objects_combine(runtime, string_of("*"), STRING_OBJECT(string_of(" ")), width).string;
}

static Object indent(const Invocation *call)
{
    Runtime *runtime = call->runtime;
    String margin = read_indent(runtime, call->given[0].kind ? call->given[0] : INT_OBJECT(4));
    Invocation ended = {runtime,
                        objects_combine(runtime, string_of("+"), call->self, STRING_OBJECT(string_of("\n")))};
    List lines = call_method(&ended, "splitlines", (Arguments){0}).list;
    Writer writer = {runtime};
    for (int k = 0; k < lines.count; k++) {
        writer_add_text(&writer, k ? "\n" : "");
        if (k ? lines.items[k].string.size || object_is_true(call->given[2]) : object_is_true(call->given[1]))
            writer_add(&writer, margin);
        writer_add(&writer, lines.items[k].string);
    }
    return STRING_OBJECT(writer_string(&writer));
}

/* transformers' own, which is json.dumps and so leaves HTML's characters alone. */
static Object to_json(const Invocation *call)
{
    Runtime *runtime = call->runtime;
    JsonStyle style = {object_is_true(call->given[0]), object_is_true(call->given[3]),
                       object_is_given(call->given[1])};
    if (style.has_lines)
        style.indent = read_indent(runtime, call->given[1]);
    style.comma = string_of(style.has_lines ? "," : ", ");
    style.colon = string_of(": ");
    if (object_is_given(call->given[2])) {
        style.comma = object_string(runtime, object_subscript(runtime, call->given[2], INT_OBJECT(0)));
        style.colon = object_string(runtime, object_subscript(runtime, call->given[2], INT_OBJECT(1)));
    }
    return STRING_OBJECT(object_to_json(runtime, call->self, &style));
}

static Object or_default(const Invocation *call)
{
    if (call->self.kind != OBJECT_UNDEFINED &&
        (!object_is_true(call->given[1]) || object_is_true(call->self)))
        return call->self;
    return call->given[0].kind ? call->given[0] : STRING_OBJECT(string_of(""));
}

/* Absent unless it spells a decimal number. */
static Object parse_number(Runtime *runtime, String string)
{
    string = string_strip(runtime, string, BOTH_SIDES, NULL);
    char *text = memcpy(runtime_allocate(runtime, string.size + 1, 1), string.bytes, string.size), *end;
    if (!string.size || strspn(text, "+-.0123456789Ee") < string.size)
        return (Object){0};
    errno = 0;
    int64_t integer = strtoll(text, &end, 10);
    if (!*end && !errno)
        return INT_OBJECT(integer);
    double real = strtod(text, &end);
    return *end ? (Object){0} : FLOAT_OBJECT(real);
}

static Object to_number(const Invocation *call)
{
    Object number =
        call->self.kind == OBJECT_STRING ? parse_number(call->runtime, call->self.string) : call->self;
    if (number.kind == OBJECT_UNDEFINED)
        object_refuse(call->runtime, number, "a value");
    if (!object_is_number(number) && call->given[0].kind)
        return call->given[0];
    number = object_is_number(number) ? number : INT_OBJECT(0);
    if (call->variant == OBJECT_FLOAT)
        return FLOAT_OBJECT(object_real(number));
    if (number.kind == OBJECT_FLOAT && fabs(number.real) >= 0x1p63)
        runtime_fail(call->runtime, "the result does not fit in 64 bits");
    return INT_OBJECT(number.kind == OBJECT_FLOAT ? (int64_t)number.real : number.integer);
}

static Object absolute(const Invocation *call)
{
    bool is_negative = objects_compare(call->runtime, call->self, INT_OBJECT(0)) < 0;
    return objects_combine(call->runtime, string_of(is_negative ? "-" : "+"), INT_OBJECT(0), call->self);
}

static Object round_number(const Invocation *call)
{
    int64_t decimals = call->given[0].kind ? object_integer(call->runtime, call->given[0]) : 0;
    if (!object_is_number(call->self) || decimals < 0 || decimals > 20)
        runtime_fail(call->runtime, "'round' takes a number, and 0 to 20 decimals");
    if (call->self.kind != OBJECT_FLOAT || fabs(call->self.real) > 0x1p53)
        return call->self.kind == OBJECT_BOOL ? INT_OBJECT(call->self.integer) : call->self;
    return FLOAT_OBJECT(strtod(label_printf("%.*f", (int)decimals, call->self.real).text, NULL));
}

static Object length(const Invocation *call)
{
    return INT_OBJECT(object_length(call->runtime, call->self));
}

static Object to_list(const Invocation *call)
{
    return LIST_OBJECT(object_items(call->runtime, call->self));
}

static Object take_end(const Invocation *call)
{
    List items = object_items(call->runtime, call->self);
    if (!items.count)
        return UNDEFINED_OBJECT(string_of("an item of the empty list"));
    if (call->self.kind == OBJECT_GENERATOR)
        *call->self.generator = (List){items.items + 1, items.count - 1};
    return items.items[call->variant == LEFT_SIDE ? 0 : items.count - 1];
}

static Object reverse(const Invocation *call)
{
    Object backward[] = {NONE_OBJECT, NONE_OBJECT, INT_OBJECT(-1)};
    if (call->self.kind == OBJECT_STRING)
        return object_slice(call->runtime, call->self, backward);
    Object reversed = object_slice(call->runtime, to_list(call), backward);
    return call->self.kind == OBJECT_GENERATOR ? reversed
                                               : object_new_generator(call->runtime, reversed.list);
}

static List list_pairs(const Invocation *call)
{
    if (call->self.kind != OBJECT_DICT)
        object_refuse(call->runtime, call->self, "a dict");
    return dict_items(call->runtime, call->self.dict);
}

static Object to_items(const Invocation *call)
{
    return object_new_generator(call->runtime,
                                call->self.kind == OBJECT_UNDEFINED ? (List){0} : list_pairs(call));
}

/* `path` is like 'function.name' or 0. The item itself if there is none. */
static Object follow(Runtime *runtime, Object item, Object path)
{
    if (path.kind != OBJECT_STRING)
        return object_is_given(path) ? object_subscript(runtime, item, path) : item;
    for (size_t at = 0; at <= path.string.size;) {
        int64_t dot = string_find(runtime, path.string, at, string_of("."));
        String part = string_slice(path.string, at, dot == NONE ? path.string.size : (size_t)dot);
        Object index = part.size && *part.bytes <= '9' ? parse_number(runtime, part) : (Object){0};
        item = object_subscript(runtime, item, index.kind == OBJECT_INT ? index : STRING_OBJECT(part));
        at += part.size + 1;
    }
    return item;
}

static Object join(const Invocation *call)
{
    Runtime *runtime = call->runtime;
    Writer writer = {runtime};
    List items = object_items(runtime, call->self);
    for (int k = 0; k < items.count; k++) {
        if (k && call->given[0].kind)
            writer_add(&writer, object_to_string(runtime, call->given[0]));
        writer_add(&writer, object_to_string(runtime, follow(runtime, items.items[k], call->given[1])));
    }
    return STRING_OBJECT(writer_string(&writer));
}

static Object sum(const Invocation *call)
{
    Object total = call->given[1].kind ? call->given[1] : INT_OBJECT(0);
    List items = object_items(call->runtime, call->self);
    vec_each (Object, item, items)
        total = objects_combine(call->runtime, string_of("+"), total,
                                follow(call->runtime, *item, call->given[0]));
    return total;
}

/* Each item as a tuple of what it is compared by, and itself. */
static List add_keys(Runtime *runtime, List items, Object minds_case, Object path)
{
    List keyed = {0};
    vec_each (Object, item, items) {
        Object key = follow(runtime, *item, path);
        if (key.kind == OBJECT_STRING && !object_is_true(minds_case))
            key.string = string_change_case(runtime, key.string, CASE_LOWER);
        runtime_push(runtime, &keyed, object_new_pair(runtime, key, *item));
    }
    return keyed;
}

static Object sort(const Invocation *call)
{
    List keyed = add_keys(call->runtime, to_list(call).list, call->given[1], call->given[2]);
    return LIST_OBJECT(objects_sort(call->runtime, keyed, object_is_true(call->given[0])));
}

static Object sort_dict(const Invocation *call)
{
    bool is_by_value = objects_equal(call->runtime, call->given[1], STRING_OBJECT(string_of("value")));
    List keyed = add_keys(call->runtime, list_pairs(call), call->given[0], INT_OBJECT(is_by_value));
    return LIST_OBJECT(objects_sort(call->runtime, keyed, object_is_true(call->given[2])));
}

static Object find_extreme(const Invocation *call)
{
    List keyed = add_keys(call->runtime, to_list(call).list, call->given[0], call->given[1]);
    const Object *best = NULL;
    vec_each (Object, pair, keyed)
        if (!best || objects_relate(call->runtime, string_of(call->variant > 0 ? ">" : "<"),
                                    pair->list.items[0], best[0]))
            best = pair->list.items;
    return best ? best[1] : UNDEFINED_OBJECT(string_of("an item of the empty list"));
}

static Object unique(const Invocation *call)
{
    List keyed = add_keys(call->runtime, to_list(call).list, call->given[0], call->given[1]), kept = {0};
    Dict seen = {0};
    vec_each (Object, pair, keyed) {
        dict_put(call->runtime, &seen, pair->list.items[0], NONE_OBJECT);
        if (seen.count > kept.count)
            runtime_push(call->runtime, &kept, pair->list.items[1]);
    }
    return object_new_generator(call->runtime, kept);
}

/* Absent if there is none. */
static Object take_first(Arguments *arguments)
{
    if (!arguments->positional.count)
        return (Object){0};
    arguments->positional.count--;
    return *arguments->positional.items++;
}

/* For `map` and `select`, whatever is false has no items. */
static List items_if_true(const Invocation *call)
{
    return object_is_true(call->self) ? object_items(call->runtime, call->self) : (List){0};
}

static Object map(const Invocation *call)
{
    Runtime *runtime = call->runtime;
    Arguments rest = call->all;
    Object filter = take_first(&rest);
    const Object *path =
        filter.kind ? NULL : dict_find(runtime, &rest.named, STRING_OBJECT(string_of("attribute")));
    const Object *fallback =
        path ? dict_find(runtime, &rest.named, STRING_OBJECT(string_of("default"))) : NULL;
    List items = items_if_true(call), mapped = {0};
    vec_each (Object, item, items) {
        Object value = path ? follow(runtime, *item, *path)
                            : object_filter(runtime, *item, object_string(runtime, filter), rest);
        runtime_push(runtime, &mapped,
                     value.kind == OBJECT_UNDEFINED && fallback && object_is_given(*fallback) ? *fallback
                                                                                              : value);
    }
    return object_new_generator(runtime, mapped);
}

enum { REJECTS = 1, HAS_PATH = 2 };

static Object select_items(const Invocation *call)
{
    Runtime *runtime = call->runtime;
    Arguments rest = call->all;
    Object path = call->variant & HAS_PATH ? take_first(&rest) : NONE_OBJECT, test = take_first(&rest);
    List items = items_if_true(call), kept = {0};
    vec_each (Object, item, items) {
        Object value = follow(runtime, *item, path);
        bool passes = test.kind ? object_passes(runtime, value, object_string(runtime, test), rest)
                                : object_is_true(value);
        if (passes != (call->variant & REJECTS))
            runtime_push(runtime, &kept, *item);
    }
    return object_new_generator(runtime, kept);
}

static const Builtin filters[] = {
    {"trim", trim, {"chars"}},
    {"length", length},
    {"count", length},
    {"tojson", to_json, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"default", or_default, {"default_value", "boolean"}},
    {"d", or_default, {"default_value", "boolean"}},
    {"string", to_string},
    {"safe", mark_safe},
    {"escape", escape},
    {"e", escape},
    {"replace", replace, {"old", "new", "count"}},
    {"lower", change_case, {0}, CASE_LOWER},
    {"upper", change_case, {0}, CASE_UPPER},
    {"capitalize", change_case, {0}, CASE_CAPITAL},
    {"title", change_case, {0}, CASE_WORDS},
    {"indent", indent, {"width", "first", "blank"}},
    {"format", interpolate, {"*"}},
    {"int", to_number, {"default"}, OBJECT_INT},
    {"float", to_number, {"default"}, OBJECT_FLOAT},
    {"abs", absolute},
    {"round", round_number, {"precision"}},
    {"list", to_list},
    {"items", to_items},
    {"first", take_end, {0}, LEFT_SIDE},
    {"last", take_end, {0}, RIGHT_SIDE},
    {"reverse", reverse},
    {"join", join, {"d", "attribute"}},
    {"sum", sum, {"attribute", "start"}},
    {"sort", sort, {"reverse", "case_sensitive", "attribute"}},
    {"dictsort", sort_dict, {"case_sensitive", "by", "reverse"}},
    {"min", find_extreme, {"case_sensitive", "attribute"}, -1},
    {"max", find_extreme, {"case_sensitive", "attribute"}, 1},
    {"unique", unique, {"case_sensitive", "attribute"}},
    {"map", map, {"*"}},
    {"select", select_items, {"*"}},
    {"reject", select_items, {"*"}, REJECTS},
    {"selectattr", select_items, {"*"}, HAS_PATH},
    {"rejectattr", select_items, {"*"}, HAS_PATH | REJECTS},
    {0},
};

Object object_filter(Runtime *runtime, Object subject, String name, Arguments arguments)
{
    const Builtin *builtin = builtin_find(filters, name);
    if (!builtin)
        runtime_fail(runtime, "the filter '%.*s' is not supported", STRING_SHOWN(name));
    runtime_enter(runtime);
    Object result = builtin_call(runtime, builtin, subject, arguments);
    runtime_leave(runtime);
    return result;
}
