#include "text/jinja/object.h"

#include <string.h>

Object object_from_json(Runtime *runtime, const Json *json, Origin origin)
{
    Object object = NONE_OBJECT;
    bool truth;
    int64_t integer;
    double real;
    runtime_enter(runtime);
    if (json_as_text(json)) {
        object = STRING_OBJECT(string_from(runtime, json_as_text(json), json_text_size(json), origin));
    } else if (json_as_bool(json, &truth)) {
        object = BOOL_OBJECT(truth);
    } else if (json_as_int(json, &integer)) {
        object = INT_OBJECT(integer);
    } else if (json_as_number(json, &real)) {
        object = FLOAT_OBJECT(real);
    } else if (json_holds_object(json)) {
        object = object_new_dict(runtime);
        for (const char *key = json_next_key(json, NULL); key; key = json_next_key(json, key))
            runtime_push(runtime, object.dict,
                         (Pair){STRING_OBJECT(string_from(runtime, key, strlen(key), origin)),
                                object_from_json(runtime, json_member(json, key), origin)});
    } else if (json_length(json) != NONE) {
        object = LIST_OBJECT((List){0});
        for (int k = 0; k < json_length(json); k++)
            runtime_push(runtime, &object.list, object_from_json(runtime, json_item(json, k), origin));
    }
    runtime_leave(runtime);
    return object;
}

Object object_new_dict(Runtime *runtime)
{
    return (Object){OBJECT_DICT, .dict = runtime_new(runtime, Dict)};
}

Object object_new_generator(Runtime *runtime, List items)
{
    Object object = {OBJECT_GENERATOR, .generator = runtime_new(runtime, List)};
    *object.generator = items;
    return object;
}

Object object_new_pair(Runtime *runtime, Object first, Object second)
{
    Object pair = {OBJECT_TUPLE, .list = {0}};
    runtime_push(runtime, &pair.list, first);
    runtime_push(runtime, &pair.list, second);
    return pair;
}

Object *dict_find(Runtime *runtime, const Dict *dict, Object key)
{
    runtime_spend(runtime, dict->count / 4);
    vec_each (Pair, pair, *dict) {
        bool are_strings = key.kind == OBJECT_STRING && pair->key.kind == OBJECT_STRING;
        if ((!are_strings || pair->key.string.size == key.string.size) &&
            objects_equal(runtime, pair->key, key))
            return &pair->value;
    }
    return NULL;
}

void dict_put(Runtime *runtime, Dict *dict, Object key, Object value)
{
    Object *old = dict_find(runtime, dict, key);
    if (old)
        *old = value;
    else
        runtime_push(runtime, dict, (Pair){key, value});
}

List dict_items(Runtime *runtime, const Dict *dict)
{
    List items = {0};
    vec_each (Pair, pair, *dict)
        runtime_push(runtime, &items, object_new_pair(runtime, pair->key, pair->value));
    return items;
}

const char *object_kind_name(Object object)
{
    static const char *const names[] = {
        [OBJECT_ABSENT] = "nothing",
        [OBJECT_UNDEFINED] = "an undefined value",
        [OBJECT_NONE] = "none",
        [OBJECT_BOOL] = "a boolean",
        [OBJECT_INT] = "an integer",
        [OBJECT_FLOAT] = "a float",
        [OBJECT_STRING] = "a string",
        [OBJECT_LIST] = "a list",
        [OBJECT_TUPLE] = "a tuple",
        [OBJECT_RANGE] = "a range",
        [OBJECT_VIEW] = "a view of a dict",
        [OBJECT_GENERATOR] = "a generator",
        [OBJECT_DICT] = "a dict",
        [OBJECT_NAMESPACE] = "a namespace",
        [OBJECT_LOOP] = "a loop",
        [OBJECT_BUILTIN] = "a function",
        [OBJECT_MACRO] = "a macro",
    };
    return names[object.kind];
}

_Noreturn void object_refuse(Runtime *runtime, Object object, const char *wanted)
{
    if (object.kind == OBJECT_UNDEFINED)
        runtime_fail(runtime, "'%.*s' is undefined", STRING_SHOWN(object.string));
    runtime_fail(runtime, "this needs %s, not %s", wanted, object_kind_name(object));
}

String object_string(Runtime *runtime, Object object)
{
    if (object.kind != OBJECT_STRING)
        object_refuse(runtime, object, "a string");
    return object.string;
}

int64_t object_integer(Runtime *runtime, Object object)
{
    if (!object_is_integer(object))
        object_refuse(runtime, object, "an integer");
    return object.integer;
}

static bool has_list(Object object)
{
    return object_is_sequence(object) || object.kind == OBJECT_VIEW;
}

bool object_is_true(Object object)
{
    if (object_is_number(object))
        return object_real(object) != 0;
    if (has_list(object))
        return object.list.count;
    if (object.kind == OBJECT_STRING)
        return object.string.size;
    return object.kind == OBJECT_DICT ? object.dict->count : object.kind > OBJECT_NONE;
}

bool object_is_iterable(Object object)
{
    return object.kind == OBJECT_UNDEFINED || (object.kind >= OBJECT_STRING && object.kind <= OBJECT_DICT);
}

List object_items(Runtime *runtime, Object object)
{
    List items = {0};
    if (!object_is_iterable(object))
        object_refuse(runtime, object, "something to loop over");
    if (has_list(object))
        items = object.list;
    if (object.kind == OBJECT_GENERATOR) {
        items = *object.generator;
        object.generator->count = 0;
    }
    for (int k = 0; object.kind == OBJECT_DICT && k < object.dict->count; k++)
        runtime_push(runtime, &items, object.dict->items[k].key);
    for (size_t begin = 0, end = 0; object.kind == OBJECT_STRING && end < object.string.size; begin = end) {
        string_next(object.string, &end);
        runtime_push(runtime, &items, STRING_OBJECT(string_slice(object.string, begin, end)));
    }
    runtime_spend(runtime, items.count);
    return items;
}

int64_t object_length(Runtime *runtime, Object object)
{
    if (has_list(object))
        return object.list.count;
    switch (object.kind) {
    case OBJECT_UNDEFINED: return 0;
    case OBJECT_STRING: return string_length(runtime, object.string);
    case OBJECT_DICT: return object.dict->count;
    case OBJECT_LOOP: return object.loop.items->count;
    default: object_refuse(runtime, object, "something with a length");
    }
}

static bool containers_equal(Runtime *runtime, Object a, Object b)
{
    runtime_enter(runtime);
    int64_t count = object_length(runtime, a);
    bool are_equal = count == object_length(runtime, b);
    for (int k = 0; are_equal && k < count; k++) {
        const Object *other =
            has_list(b) ? &b.list.items[k] : dict_find(runtime, b.dict, a.dict->items[k].key);
        are_equal =
            other && objects_equal(runtime, has_list(a) ? a.list.items[k] : a.dict->items[k].value, *other);
    }
    runtime_leave(runtime);
    return are_equal;
}

bool objects_equal(Runtime *runtime, Object a, Object b)
{
    runtime_spend(runtime, 1);
    if (object_is_number(a) && object_is_number(b))
        return object_is_integer(a) && object_is_integer(b) ? a.integer == b.integer
                                                            : object_real(a) == object_real(b);
    if (a.kind != b.kind)
        return false;
    if (object_is_sequence(a) || a.kind == OBJECT_DICT)
        return containers_equal(runtime, a, b);
    if (a.kind == OBJECT_STRING)
        return a.string.size == b.string.size && !objects_compare(runtime, a, b);
    if (a.kind > OBJECT_NONE && a.kind != OBJECT_NAMESPACE)
        object_refuse(runtime, a, "values that can be compared");
    return a.kind != OBJECT_NAMESPACE || a.dict == b.dict;
}

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

int objects_compare(Runtime *runtime, Object a, Object b)
{
    if (object_is_integer(a) && object_is_integer(b))
        return ORDER(a.integer, b.integer);
    if (object_is_number(a) && object_is_number(b))
        return ORDER(object_real(a), object_real(b));
    if (a.kind == OBJECT_STRING && b.kind == OBJECT_STRING) {
        size_t shared = a.string.size < b.string.size ? a.string.size : b.string.size;
        runtime_spend(runtime, (int64_t)(shared / 16));
        int order = memcmp(a.string.bytes, b.string.bytes, shared);
        return order ? order : ORDER(a.string.size, b.string.size);
    }
    if (a.kind != b.kind || !object_is_sequence(a))
        runtime_fail(runtime, "%s and %s have no order", object_kind_name(a), object_kind_name(b));
    runtime_enter(runtime);
    int order = 0;
    for (int k = 0; !order && k < a.list.count && k < b.list.count; k++)
        if (!objects_equal(runtime, a.list.items[k], b.list.items[k]))
            order = objects_compare(runtime, a.list.items[k], b.list.items[k]);
    runtime_leave(runtime);
    return order ? order : ORDER(a.list.count, b.list.count);
}

/* Insertion sort, since a comparison may jump out of qsort. What templates sort is short. */
List objects_sort(Runtime *runtime, List keyed, bool is_reversed)
{
    for (int k = 1; k < keyed.count; k++) {
        Object moved = keyed.items[k];
        int place = k;
        for (; place; place--) {
            runtime_spend(runtime, 1);
            int order = objects_compare(runtime, keyed.items[place - 1].list.items[0], moved.list.items[0]);
            if (is_reversed ? order >= 0 : order <= 0)
                break;
            keyed.items[place] = keyed.items[place - 1];
        }
        keyed.items[place] = moved;
    }
    vec_each (Object, pair, keyed)
        *pair = pair->list.items[1];
    return keyed;
}
