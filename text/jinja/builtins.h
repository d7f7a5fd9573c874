/* The filters, tests, methods and functions that a template can call. Each is a row in its file's table. */
#pragma once

#include "text/jinja/object.h"

typedef struct {
    List positional;
    Dict named;
} Arguments;

enum { MOST_PARAMETERS = 4 };

typedef struct {
    Runtime *runtime;
    Object self;                   /* a method's object, or the subject of a filter or a test */
    Object given[MOST_PARAMETERS]; /* in the order of the parameters; absent if left out */
    Arguments all;
    int variant;
} Invocation;

typedef struct Builtin {
    const char *name; /* NULL ends a table */
    Object (*run)(const Invocation *call);
    const char *parameters[MOST_PARAMETERS]; /* a first one of "*" takes any, which are then in `all` */
    int variant;                             /* tells apart the rows that share a function */
} Builtin;

extern const Builtin jinja_functions[], jinja_string_methods[];

/* Or NULL. */
const Builtin *builtin_find(const Builtin *table, String name);
Object builtin_call(Runtime *runtime, const Builtin *builtin, Object self, Arguments arguments);
/* These fail for a name that is not supported. */
Object object_filter(Runtime *runtime, Object subject, String name, Arguments arguments);
bool object_passes(Runtime *runtime, Object subject, String test, Arguments arguments);

/* Bound to the object; absent if it has no such method. */
Object object_method(Runtime *runtime, Object object, String name);
/* format % values */
Object string_interpolate(Runtime *runtime, String format, List values);

typedef enum {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITAL,
    CASE_TITLE, /* a word is a run of letters, as for the method */
    CASE_WORDS, /* a word follows a space, a hyphen or a bracket, as for the filter `title` */
} LetterCase;

String string_change_case(Runtime *runtime, String string, LetterCase wanted);
