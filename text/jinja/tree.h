/* A parsed template. The comments give each kind's parts; those in brackets may be NULL. */
#pragma once

#include "text/jinja/object.h"

typedef enum {
    TREE_CONSTANT,
    TREE_VARIABLE,
    TREE_LIST,       /* item... */
    TREE_TUPLE,      /* item... */
    TREE_DICT,       /* key, value, ... */
    TREE_ATTRIBUTE,  /* object */
    TREE_SUBSCRIPT,  /* object, key */
    TREE_SLICE,      /* object, [start], [stop], [step] */
    TREE_CALL,       /* function, argument... */
    TREE_FILTER,     /* subject, argument... */
    TREE_TEST,       /* subject, argument... */
    TREE_KEYWORD,    /* [value]: an argument with a name, * or **; a macro's parameter and its default */
    TREE_NOT,        /* operand */
    TREE_SIGN,       /* operand */
    TREE_AND,        /* left, right */
    TREE_OR,         /* left, right */
    TREE_ARITHMETIC, /* left, right */
    TREE_COMPARISON, /* first, and a TREE_KEYWORD for each operator with its right side */
    TREE_CHOICE,     /* value, condition, [other value] */
    TREE_CAPTURE,    /* body, whose output is the value */

    TREE_BODY,  /* statement... */
    TREE_PRINT, /* value */
    TREE_IF,    /* condition, body, ..., and perhaps the body of `else` */
    TREE_FOR,   /* target, items, [condition], body, [body of `else`] */
    TREE_SET,   /* target, value */
    TREE_MACRO, /* body, parameter... */
    TREE_BREAK,
    TREE_CONTINUE,
} TreeKind;

typedef struct Tree {
    TreeKind kind;
    size_t at;   /* in the source */
    String name; /* of a variable, attribute, filter, test, keyword, operator or macro */
    Object constant;
    VEC(const struct Tree *) parts;
} Tree;
