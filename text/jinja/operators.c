#include "text/jinja/operators.h"

#include <math.h>
#include <string.h>

#include "text/jinja/builtins.h"
#include "text/jinja/print.h"

static Object concatenate(Runtime *runtime, String a, String b, bool is_markup)
{
    Writer writer = {runtime};
    writer_reserve(&writer, a.size + b.size);
    writer_add(&writer, a);
    writer_add(&writer, b);
    return (Object){OBJECT_STRING, is_markup, .string = writer_string(&writer)};
}

static void extend(Runtime *runtime, List *list, List more)
{
    vec_each (Object, item, more)
        runtime_push(runtime, list, *item);
}

static Object repeat(Runtime *runtime, Object object, int64_t times)
{
    Writer writer = {runtime};
    List items = {0};
    for (int64_t k = 0; k < times && object_is_true(object); k++) {
        if (object.kind == OBJECT_STRING)
            writer_add(&writer, object.string);
        else
            extend(runtime, &items, object.list);
    }
    return object.kind == OBJECT_STRING ? STRING_OBJECT(writer_string(&writer))
                                        : (Object){object.kind, .list = items};
}

/* Returns whether it overflows. */
static bool raise_to(int64_t base, int64_t exponent, int64_t *power)
{
    for (*power = 1; exponent; exponent /= 2)
        if ((exponent % 2 && __builtin_mul_overflow(*power, base, power)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    return false;
}

/* Division rounds down, and a remainder has the divisor's sign. */
static Object combine_integers(Runtime *runtime, String sign, int64_t a, int64_t b)
{
    int64_t result = 0;
    bool overflows;
    if (string_is(sign, "+")) {
        overflows = __builtin_add_overflow(a, b, &result);
    } else if (string_is(sign, "-")) {
        overflows = __builtin_sub_overflow(a, b, &result);
    } else if (string_is(sign, "*")) {
        overflows = __builtin_mul_overflow(a, b, &result);
    } else if (string_is(sign, "**")) {
        overflows = raise_to(a, b, &result);
    } else {
        overflows = !b || (a == INT64_MIN && b == -1);
        bool is_lowered = !overflows && a % b && (a < 0) != (b < 0);
        if (!overflows)
            result = string_is(sign, "%") ? a % b + (is_lowered ? b : 0) : a / b - is_lowered;
    }
    if (overflows)
        runtime_fail(runtime, "the result does not fit in 64 bits");
    return INT_OBJECT(result);
}

static Object combine_numbers(Runtime *runtime, String sign, Object left, Object right)
{
    double a = object_real(left), b = object_real(right);
    if (b == 0 && strchr("/%", *sign.bytes))
        runtime_fail(runtime, "division by zero");
    if (object_is_integer(left) && object_is_integer(right) && !string_is(sign, "/") &&
        !(string_is(sign, "**") && b < 0))
        return combine_integers(runtime, sign, left.integer, right.integer);
    double rest = fmod(a, b), result;
    rest += rest != 0 && (rest < 0) != (b < 0) ? b : 0;
    switch (*sign.bytes) {
    case '+': result = a + b; break;
    case '-': result = a - b; break;
    case '*': result = sign.size == 1 ? a * b : pow(a, b); break;
    case '/': result = sign.size == 1 ? a / b : round((a - rest) / b); break;
    default: result = rest;
    }
    if (!isfinite(result))
        runtime_fail(runtime, "the result is not a finite number");
    return FLOAT_OBJECT(result);
}

static bool is_repeatable(Object object)
{
    return object.kind >= OBJECT_STRING && object.kind <= OBJECT_TUPLE;
}

Object objects_combine(Runtime *runtime, String sign, Object a, Object b)
{
    if (string_is(sign, "~"))
        return concatenate(runtime, object_to_string(runtime, a), object_to_string(runtime, b), false);
    if (object_is_number(a) && object_is_number(b))
        return combine_numbers(runtime, sign, a, b);
    if (string_is(sign, "+") && a.kind == b.kind && is_repeatable(a)) {
        if (a.is_markup || b.is_markup)
            return concatenate(runtime, object_escape(runtime, a).string, object_escape(runtime, b).string,
                               true);
        if (a.kind == OBJECT_STRING)
            return concatenate(runtime, a.string, b.string, false);
        Object sum = {a.kind, .list = {0}};
        extend(runtime, &sum.list, a.list);
        extend(runtime, &sum.list, b.list);
        return sum;
    }
    if (string_is(sign, "*") && is_repeatable(a) && object_is_integer(b))
        return repeat(runtime, a, b.integer);
    if (string_is(sign, "*") && is_repeatable(b) && object_is_integer(a))
        return repeat(runtime, b, a.integer);
    if (string_is(sign, "%") && a.kind == OBJECT_STRING)
        return string_interpolate(runtime, a.string, b.kind == OBJECT_TUPLE ? b.list : (List){&b, 1});
    if (a.kind == OBJECT_UNDEFINED || b.kind == OBJECT_UNDEFINED)
        object_refuse(runtime, a.kind == OBJECT_UNDEFINED ? a : b, "a value");
    runtime_fail(runtime, "'%.*s' cannot join %s and %s", STRING_SHOWN(sign), object_kind_name(a),
                 object_kind_name(b));
}

static bool contains(Runtime *runtime, Object whole, Object part)
{
    if (whole.kind == OBJECT_STRING)
        return string_find(runtime, whole.string, 0, object_string(runtime, part)) != NONE;
    if (whole.kind == OBJECT_DICT)
        return dict_find(runtime, whole.dict, part);
    List items = object_items(runtime, whole);
    vec_each (Object, item, items)
        if (objects_equal(runtime, *item, part))
            return true;
    return false;
}

bool objects_relate(Runtime *runtime, String sign, Object a, Object b)
{
    switch (*sign.bytes) {
    case '=': return objects_equal(runtime, a, b);
    case '!': return !objects_equal(runtime, a, b);
    case 'i': return contains(runtime, b, a);
    case 'n': return !contains(runtime, b, a);
    default: break;
    }
    int order = objects_compare(runtime, a, b);
    return order ? (order < 0) == (*sign.bytes == '<') : sign.size == 2;
}

static Object find_in_loop(Object loop, String name)
{
    int index = loop.loop.index, count = loop.loop.items->count;
    const Object *items = loop.loop.items->items;
    const struct {
        const char *name;
        ObjectKind kind;
        int value;
    } members[] = {
        {"index0", OBJECT_INT, index},
        {"index", OBJECT_INT, index + 1},
        {"first", OBJECT_BOOL, !index},
        {"last", OBJECT_BOOL, index == count - 1},
        {"revindex0", OBJECT_INT, count - index - 1},
        {"revindex", OBJECT_INT, count - index},
        {"length", OBJECT_INT, count},
        {"depth", OBJECT_INT, 1},
        {"depth0", OBJECT_INT, 0},
    };
    for (int k = 0; k < COUNT_OF(members); k++)
        if (string_is(name, members[k].name))
            return (Object){members[k].kind, .integer = members[k].value};
    if (string_is(name, "previtem") && index)
        return items[index - 1];
    return string_is(name, "nextitem") && index + 1 < count ? items[index + 1] : (Object){0};
}

/* Absent if there is none. */
static Object find_item(Runtime *runtime, Object object, Object key)
{
    if (object.kind == OBJECT_UNDEFINED)
        object_refuse(runtime, object, "a value");
    if (object.kind == OBJECT_DICT || object.kind == OBJECT_NAMESPACE) {
        const Object *value = dict_find(runtime, object.dict, key);
        return value ? *value : (Object){0};
    }
    if (object.kind == OBJECT_LOOP && key.kind == OBJECT_STRING)
        return find_in_loop(object, key.string);
    if (!object_is_integer(key) || (object.kind != OBJECT_STRING && !object_is_sequence(object)))
        return (Object){0};
    int64_t count = object_length(runtime, object), index = key.integer + (key.integer < 0 ? count : 0);
    if (index < 0 || index >= count)
        return (Object){0};
    if (object.kind == OBJECT_STRING)
        return object_slice(runtime, object,
                            (Object[]){INT_OBJECT(index), INT_OBJECT(index + 1), NONE_OBJECT});
    return object.list.items[index];
}

Object object_attribute(Runtime *runtime, Object object, String name)
{
    static const char *const mutators[] = {"clear", "pop", "popitem", "setdefault", "update"};
    for (int k = 0; k < COUNT_OF(mutators) && object.kind == OBJECT_DICT; k++)
        if (string_is(name, mutators[k])) /* the sandbox hides the method, which hides the item */
            return UNDEFINED_OBJECT(name);
    Object found = object_method(runtime, object, name);
    if (!found.kind)
        found = find_item(runtime, object, STRING_OBJECT(name));
    return found.kind ? found : UNDEFINED_OBJECT(name);
}

Object object_subscript(Runtime *runtime, Object object, Object key)
{
    Object found = find_item(runtime, object, key);
    if (!found.kind && key.kind == OBJECT_STRING)
        found = object_method(runtime, object, key.string);
    return found.kind ? found
                      : UNDEFINED_OBJECT(key.kind == OBJECT_STRING ? key.string : string_of("the item"));
}

static int64_t clamp_bound(Runtime *runtime, Object bound, int64_t count, int64_t step, int64_t fallback)
{
    if (!object_is_given(bound))
        return fallback;
    int64_t index = object_integer(runtime, bound), lowest = step < 0 ? -1 : 0;
    return max_i64(lowest, min_i64(index < 0 ? index + count : index, count + lowest));
}

static size_t skip_characters(String string, size_t at, int64_t count)
{
    for (; count > 0; count--)
        string_next(string, &at);
    return at;
}

Object object_slice(Runtime *runtime, Object object, const Object bounds[3])
{
    if (object.kind != OBJECT_STRING && !object_is_sequence(object))
        object_refuse(runtime, object, "a string or a list");
    int64_t count = object_length(runtime, object);
    int64_t step = object_is_given(bounds[2]) ? object_integer(runtime, bounds[2]) : 1;
    if (!step)
        runtime_fail(runtime, "a slice's step cannot be zero");
    step = max_i64(-count - 1, min_i64(step, count + 1));
    int64_t start = clamp_bound(runtime, bounds[0], count, step, step < 0 ? count - 1 : 0);
    int64_t stop = clamp_bound(runtime, bounds[1], count, step, step < 0 ? -1 : count);
    if (object.kind == OBJECT_STRING && step == 1) {
        size_t begin = skip_characters(object.string, 0, start);
        return STRING_OBJECT(
            string_slice(object.string, begin, skip_characters(object.string, begin, stop - start)));
    }
    if (step == 1 && stop > start)
        return (Object){object.kind, .list = {object.list.items + start, (int)(stop - start)}};
    List all = object_items(runtime, object), items = {0};
    Writer writer = {runtime};
    for (int64_t k = start; step < 0 ? k > stop : k < stop; k += step) {
        if (object.kind == OBJECT_STRING)
            writer_add(&writer, all.items[k].string);
        else
            runtime_push(runtime, &items, all.items[k]);
    }
    return object.kind == OBJECT_STRING ? STRING_OBJECT(writer_string(&writer))
                                        : (Object){object.kind, .list = items};
}
