/* The names of a net's nodes: making them unique, and finding what they stand for. */
#pragma once

#include "parser/definition.h"

typedef struct {
    const char *name;
    Span span;
} NameClaim;

/* Every full name in use. A name is claimed before its node is read, and known to the net only after. */
typedef struct {
    Reader *reader;
    Net *net;
    Arena *scratch;
    VEC(NameClaim) claims;
    Map claim_index;
    Map next_suffix; /* for a full name such as "block.relu", the next number to try after it */
} Names;

/* One list of nodes: the net, or the net of one call of a block. */
typedef struct {
    const char *prefix;           /* of its nodes' full names: "" or "layer1.0." */
    const BlockDefinition *block; /* NULL for the net, whose inputs are names like any other */
    IntVec inputs;                /* a ValueId for each input that the call gives */
} NodeList;

/* `first`, `second` and `third` in the model's arena, or NULL past a limit. */
const char *names_join(Names *names, const char *first, const char *second, const char *third, Span span);

bool names_claim_full(Names *names, const char *full_name, Span span);
/* Both return the full name, or NULL. */
const char *names_claim(Names *names, const NodeList *list, const char *name, Span span);
/* The first free one of `op`, `op_1`, `op_2`, … */
const char *names_claim_default(Names *names, const NodeList *list, const char *op, Span span);

/* Whether it is an optional input that this call of the block does not give. */
bool names_is_left_out(const NodeList *list, const char *name);
/* Whether the list has an input or an earlier node of this name. */
bool names_has(const Names *names, const NodeList *list, const char *name);
/* Reads the name of one of the list's inputs or earlier nodes. `name` is as written, without the prefix. */
bool names_resolve(Names *names, const NodeList *list, Term term, const char **name, ValueId *value);
