/* A YAML document, with aliases and `<<` resolved and `x-` keys left out. Scalars stay text, since the key
 * that reads one decides its type. An alias shares its anchor's node, so a finished tree never changes. */
#pragma once

#include "base/error.h"
#include "base/vec.h"

typedef enum { TREE_NULL, TREE_SCALAR, TREE_LIST, TREE_MAPPING } TreeKind;

typedef struct Tree Tree;

typedef struct {
    const Tree *key; /* in a mapping; it always has text */
    const Tree *value;
} Entry;

struct Tree {
    TreeKind kind;
    bool is_quoted;
    bool is_flow; /* a list or mapping written with brackets */
    Span span;
    const char *text; /* of a scalar, or a null's spelling; else "" */
    size_t size;      /* of the text */
    VEC(Entry) entries;
};

/* Reads the source's text from `offset` on. An empty document gives a null. NULL on failure. */
const Tree *tree_load(Arena *arena, const Source *source, size_t offset, Error *error);

/* Borrows the text. */
Tree tree_scalar(const char *text, Span span);

/* The index of a mapping's entry, or NONE. Linear. */
int tree_find(const Tree *tree, const char *key);

/* The place of part of a scalar's text; of all of it, where escapes or line breaks hide the position. */
Span tree_part_span(const Tree *tree, const char *part, size_t size);
