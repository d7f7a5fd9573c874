/* A template's values, which behave as Python's do. Only a namespace is ever changed. */
#pragma once

#include "base/json.h"
#include "base/vec.h"
#include "text/jinja/string.h"

typedef enum {
    OBJECT_ABSENT, /* an argument that was left out; templates never see one */
    OBJECT_UNDEFINED,
    OBJECT_NONE,
    OBJECT_BOOL,
    OBJECT_INT,
    OBJECT_FLOAT,
    OBJECT_STRING,
    OBJECT_LIST,
    OBJECT_TUPLE,
    OBJECT_RANGE,
    OBJECT_VIEW,      /* of a dict's keys, values or items */
    OBJECT_GENERATOR, /* always true, without a length, and used up by reading */
    OBJECT_DICT,
    OBJECT_NAMESPACE,
    OBJECT_LOOP,
    OBJECT_BUILTIN,
    OBJECT_MACRO,
} ObjectKind;

typedef struct Object Object;
typedef VEC(Object) List;
typedef VEC(struct Pair) Dict;

struct Object {
    ObjectKind kind;
    bool is_markup; /* a string that `safe` gave: what is added to it is escaped for HTML */
    union {
        int64_t integer; /* also a bool's */
        double real;
        String string; /* also the name of what is undefined */
        List list;
        List *generator;
        Dict *dict; /* also a namespace's */
        struct {
            const List *items;
            int index;
        } loop;
        struct {
            const struct Builtin *entry;
            const Object *self; /* of a method */
        } builtin;
        struct {
            const struct Tree *tree;
            struct Scope *scope;
        } macro;
    };
};

typedef struct Pair {
    Object key, value;
} Pair;

#define NONE_OBJECT ((Object){OBJECT_NONE})
#define UNDEFINED_OBJECT(name) ((Object){OBJECT_UNDEFINED, .string = (name)})
#define BOOL_OBJECT(truth) ((Object){OBJECT_BOOL, .integer = (bool)(truth)})
#define INT_OBJECT(number) ((Object){OBJECT_INT, .integer = (number)})
#define FLOAT_OBJECT(number) ((Object){OBJECT_FLOAT, .real = (number)})
#define STRING_OBJECT(text) ((Object){OBJECT_STRING, .string = (text)})
#define LIST_OBJECT(items) ((Object){OBJECT_LIST, .list = (items)})

static inline bool object_is_integer(Object object)
{
    return object.kind == OBJECT_INT || object.kind == OBJECT_BOOL;
}

static inline bool object_is_number(Object object)
{
    return object_is_integer(object) || object.kind == OBJECT_FLOAT;
}

static inline double object_real(Object number)
{
    return number.kind == OBJECT_FLOAT ? number.real : (double)number.integer;
}

/* Whether its `list` can be indexed. */
static inline bool object_is_sequence(Object object)
{
    return object.kind >= OBJECT_LIST && object.kind <= OBJECT_RANGE;
}

/* Whether it is neither left out nor none. */
static inline bool object_is_given(Object object)
{
    return object.kind != OBJECT_ABSENT && object.kind != OBJECT_NONE;
}

/* Borrows the JSON's bytes, and gives them this origin. NULL becomes none. */
Object object_from_json(Runtime *runtime, const Json *json, Origin origin);
Object object_new_dict(Runtime *runtime);
Object object_new_generator(Runtime *runtime, List items);

/* NULL if it has no such key. */
Object *dict_find(Runtime *runtime, const Dict *dict, Object key);
void dict_put(Runtime *runtime, Dict *dict, Object key, Object value);
/* As tuples. */
List dict_items(Runtime *runtime, const Dict *dict);

/* "a string" */
const char *object_kind_name(Object object);
/* Fails with "WANTED, not a string", or names what is undefined. */
_Noreturn void object_refuse(Runtime *runtime, Object object, const char *wanted);
/* These fail for another kind. */
String object_string(Runtime *runtime, Object object);
int64_t object_integer(Runtime *runtime, Object object);

bool object_is_true(Object object);
bool object_is_iterable(Object object);
/* What a loop over it gives. The caller must not change the list. */
List object_items(Runtime *runtime, Object object);
int64_t object_length(Runtime *runtime, Object object);

bool objects_equal(Runtime *runtime, Object a, Object b);
/* Below, at or above zero. */
int objects_compare(Runtime *runtime, Object a, Object b);
/* A stable sort of tuples by their first items. Returns their second. */
List objects_sort(Runtime *runtime, List keyed, bool is_reversed);
Object object_new_pair(Runtime *runtime, Object first, Object second);
