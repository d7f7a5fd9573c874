/* Calling a builtin; the global functions; the methods of dicts, lists and loops. */
#include "text/jinja/builtins.h"

#include <string.h>
#include <time.h>

#include "text/jinja/print.h"

const Builtin *builtin_find(const Builtin *table, String name)
{
    while (table->name && !string_is(name, table->name))
        table++;
    return table->name ? table : NULL;
}

Object builtin_call(Runtime *runtime, const Builtin *builtin, Object self, Arguments arguments)
{
    Invocation call = {runtime, self, .all = arguments, .variant = builtin->variant};
    int count = 0;
    while (count < MOST_PARAMETERS && builtin->parameters[count])
        count++;
    if (count && *builtin->parameters[0] == '*')
        return builtin->run(&call);
    if (arguments.positional.count > count)
        runtime_fail(runtime, "'%s' takes at most %d argument%s here", builtin->name, count, plural(count));
    for (int k = 0; k < arguments.positional.count; k++)
        call.given[k] = arguments.positional.items[k];
    vec_each (Pair, named, arguments.named) {
        int k = arguments.positional.count;
        while (k < count && !string_is(named->key.string, builtin->parameters[k]))
            k++;
        if (k == count)
            runtime_fail(runtime, "'%s' takes no argument '%.*s' here", builtin->name,
                         STRING_SHOWN(named->key.string));
        call.given[k] = named->value;
    }
    return builtin->run(&call);
}

static Object make_dict(const Invocation *call)
{
    Runtime *runtime = call->runtime;
    Object made = object_new_dict(runtime);
    vec_each (Object, source, call->all.positional) {
        List pairs =
            source->kind == OBJECT_DICT ? dict_items(runtime, source->dict) : object_items(runtime, *source);
        vec_each (Object, pair, pairs) {
            if (!object_is_sequence(*pair) || pair->list.count != 2)
                object_refuse(runtime, *pair, "pairs of a key and a value");
            dict_put(runtime, made.dict, pair->list.items[0], pair->list.items[1]);
        }
    }
    vec_each (Pair, pair, call->all.named)
        dict_put(runtime, made.dict, pair->key, pair->value);
    made.kind = (ObjectKind)call->variant;
    return made;
}

static Object make_range(const Invocation *call)
{
    enum { LONGEST = 100000 }; /* as in Jinja's sandbox */
    Runtime *runtime = call->runtime;
    bool has_start = call->given[1].kind;
    int64_t value = has_start ? object_integer(runtime, call->given[0]) : 0;
    int64_t stop = object_integer(runtime, call->given[has_start]);
    int64_t step = call->given[2].kind ? object_integer(runtime, call->given[2]) : 1;
    Object range = {OBJECT_RANGE, .list = {0}};
    for (bool overflows = false; !overflows && (step < 0 ? value > stop : value < stop);) {
        if (range.list.count == LONGEST)
            runtime_fail(runtime, "a range may have at most %s items", format_count(LONGEST).text);
        runtime_push(runtime, &range.list, INT_OBJECT(value));
        overflows = __builtin_add_overflow(value, step, &value);
    }
    return range;
}

static Object raise_exception(const Invocation *call)
{
    String message = object_to_string(call->runtime, call->given[0]);
    runtime_fail(call->runtime, "the chat template refuses this conversation: %.*s", STRING_SHOWN(message));
}

/* Always 26 July 2024, which Llama 3's templates use where they have no clock. With today's date, ranks, a
 * resumed run and a later `generate` would each see other tokens. */
static Object strftime_now(const Invocation *call)
{
    static const struct tm day = {
        .tm_year = 124, .tm_mon = 6, .tm_mday = 26, .tm_wday = 5, .tm_yday = 207, .tm_zone = ""};
    String format = object_string(call->runtime, call->given[0]);
    Writer writer = {call->runtime};
    for (size_t at = 0, end; at < format.size; at = end) {
        end = at + 1;
        if (format.bytes[at] != '%') {
            writer_add(&writer, string_slice(format, at, end));
            continue;
        }
        end += 1 + string_has_at(format, end, string_of("-"));
        if (end > format.size || !format.bytes[end - 1] ||
            !strchr("aAbBcCdDeFgGhHIjmMpRSTuUVwWxXyY%", format.bytes[end - 1]))
            runtime_fail(call->runtime, "the format '%.*s' is not supported", STRING_SHOWN(format));
        char text[64];
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
        size_t size =
            strftime(text, sizeof text, label_printf("%.*s", (int)(end - at), format.bytes + at).text, &day);
#pragma GCC diagnostic pop
        writer_add_bytes(&writer, text, size, string_origin(format, at));
    }
    return STRING_OBJECT(writer_string(&writer));
}

const Builtin jinja_functions[] = {
    {"namespace", make_dict, {"*"}, OBJECT_NAMESPACE}, {"dict", make_dict, {"*"}, OBJECT_DICT},
    {"range", make_range, {"start", "stop", "step"}},  {"raise_exception", raise_exception, {"message"}},
    {"strftime_now", strftime_now, {"format"}},        {0},
};

enum { VIEW_KEYS, VIEW_VALUES, VIEW_ITEMS };

static Object view_dict(const Invocation *call)
{
    List items = dict_items(call->runtime, call->self.dict);
    for (int k = 0; k < items.count && call->variant != VIEW_ITEMS; k++)
        items.items[k] = items.items[k].list.items[call->variant];
    return (Object){OBJECT_VIEW, .list = items};
}

static Object get_item(const Invocation *call)
{
    const Object *value = dict_find(call->runtime, call->self.dict, call->given[0]);
    return value ? *value : call->given[1].kind ? call->given[1] : NONE_OBJECT;
}

static Object copy(const Invocation *call)
{
    return call->self;
}

static Object count_items(const Invocation *call)
{
    int count = 0;
    vec_each (Object, item, call->self.list)
        count += objects_equal(call->runtime, *item, call->given[0]);
    return INT_OBJECT(count);
}

static Object index_item(const Invocation *call)
{
    for (int k = 0; k < call->self.list.count; k++)
        if (objects_equal(call->runtime, call->self.list.items[k], call->given[0]))
            return INT_OBJECT(k);
    runtime_fail(call->runtime, "the list has no such item");
}

static Object cycle(const Invocation *call)
{
    List choices = call->all.positional;
    if (!choices.count)
        runtime_fail(call->runtime, "'cycle' needs some values");
    return choices.items[call->self.loop.index % choices.count];
}

Object object_method(Runtime *runtime, Object object, String name)
{
    static const Builtin dict_methods[] = {
        {"get", get_item, {"key", "default"}},
        {"items", view_dict, {0}, VIEW_ITEMS},
        {"keys", view_dict, {0}, VIEW_KEYS},
        {"values", view_dict, {0}, VIEW_VALUES},
        {"copy", copy},
        {0},
    };
    static const Builtin list_methods[] = {
        {"count", count_items, {"value"}}, {"index", index_item, {"value"}}, {"copy", copy}, {0}};
    static const Builtin loop_methods[] = {{"cycle", cycle, {"*"}}, {0}};
    static const Builtin *const tables[OBJECT_MACRO + 1] = {
        [OBJECT_STRING] = jinja_string_methods, [OBJECT_LIST] = list_methods, [OBJECT_TUPLE] = list_methods,
        [OBJECT_DICT] = dict_methods,           [OBJECT_LOOP] = loop_methods,
    };
    const Builtin *method = tables[object.kind] ? builtin_find(tables[object.kind], name) : NULL;
    if (!method)
        return (Object){0};
    Object *self = runtime_new(runtime, Object);
    *self = object;
    return (Object){OBJECT_BUILTIN, .builtin = {method, self}};
}
