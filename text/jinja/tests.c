/* What may follow `is`. */
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

#define KIND(name) (1 << OBJECT_##name)

enum {
    SEQUENCES = KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT),
    ITERABLES = SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP),
};

static Object has_kind(const Invocation *call)
{
    return BOOL_OBJECT(call->variant >> call->self.kind & 1);
}

static Object is_truth(const Invocation *call)
{
    return BOOL_OBJECT(call->self.kind == OBJECT_BOOL && call->self.integer == call->variant);
}

static Object has_remainder(const Invocation *call)
{
    Object rest = objects_combine(call->runtime, string_of("%"), call->self,
                                  call->given[0].kind ? call->given[0] : INT_OBJECT(2));
    return BOOL_OBJECT(objects_equal(call->runtime, rest, INT_OBJECT(call->variant)));
}

enum { EQUAL, UNEQUAL, LESS, AT_MOST, GREATER, AT_LEAST, INSIDE };

static Object relates(const Invocation *call)
{
    static const char *const signs[] = {"==", "!=", "<", "<=", ">", ">=", "in"};
    if (!call->given[0].kind)
        runtime_fail(call->runtime, "this test needs an argument");
    return BOOL_OBJECT(
        objects_relate(call->runtime, string_of(signs[call->variant]), call->self, call->given[0]));
}

static Object is_same(const Invocation *call)
{
    Object other = call->given[0];
    if (other.kind != OBJECT_NONE && other.kind != OBJECT_BOOL)
        object_refuse(call->runtime, other, "true, false or none");
    return BOOL_OBJECT(call->self.kind == other.kind && objects_equal(call->runtime, call->self, other));
}

static Object is_in_case(const Invocation *call)
{
    const Builtin *method =
        builtin_find(jinja_string_methods, string_of(call->variant == CASE_LOWER ? "islower" : "isupper"));
    return builtin_call(call->runtime, method, STRING_OBJECT(object_to_string(call->runtime, call->self)),
                        call->all);
}

static const Builtin tests[] = {
    {"defined", has_kind, {0}, ~KIND(UNDEFINED)},
    {"undefined", has_kind, {0}, KIND(UNDEFINED)},
    {"none", has_kind, {0}, KIND(NONE)},
    {"string", has_kind, {0}, KIND(STRING)},
    {"mapping", has_kind, {0}, KIND(DICT)},
    {"iterable", has_kind, {0}, ITERABLES},
    {"sequence", has_kind, {0}, SEQUENCES},
    {"boolean", has_kind, {0}, KIND(BOOL)},
    {"integer", has_kind, {0}, KIND(INT)},
    {"float", has_kind, {0}, KIND(FLOAT)},
    {"number", has_kind, {0}, KIND(BOOL) | KIND(INT) | KIND(FLOAT)},
    {"callable", has_kind, {0}, KIND(UNDEFINED) | KIND(LOOP) | KIND(BUILTIN) | KIND(MACRO)},
    {"true", is_truth, {0}, true},
    {"false", is_truth, {0}, false},
    {"even", has_remainder, {0}, 0},
    {"odd", has_remainder, {0}, 1},
    {"divisibleby", has_remainder, {"num"}, 0},
    {"lower", is_in_case, {0}, CASE_LOWER},
    {"upper", is_in_case, {0}, CASE_UPPER},
    {"sameas", is_same, {"other"}},
    {"in", relates, {"seq"}, INSIDE},
    {"equalto", relates, {"b"}, EQUAL},
    {"eq", relates, {"b"}, EQUAL},
    {"==", relates, {"b"}, EQUAL},
    {"ne", relates, {"b"}, UNEQUAL},
    {"!=", relates, {"b"}, UNEQUAL},
    {"lessthan", relates, {"b"}, LESS},
    {"lt", relates, {"b"}, LESS},
    {"<", relates, {"b"}, LESS},
    {"le", relates, {"b"}, AT_MOST},
    {"<=", relates, {"b"}, AT_MOST},
    {"greaterthan", relates, {"b"}, GREATER},
    {"gt", relates, {"b"}, GREATER},
    {">", relates, {"b"}, GREATER},
    {"ge", relates, {"b"}, AT_LEAST},
    {">=", relates, {"b"}, AT_LEAST},
    {0},
};

bool object_passes(Runtime *runtime, Object subject, String test, Arguments arguments)
{
    const Builtin *builtin = builtin_find(tests, test);
    if (!builtin)
        runtime_fail(runtime, "the test '%.*s' is not supported", STRING_SHOWN(test));
    return builtin_call(runtime, builtin, subject, arguments).integer;
}
