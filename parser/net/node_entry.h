/* Reads one entry of a list of nodes: what it calls, under which name, and on what. */
#pragma once

#include "parser/net/naming.h"

typedef struct {
    Term term;
    const char *name;             /* in full */
    const Op *op;                 /* either this, */
    const BlockDefinition *block; /* or this */
    IntVec inputs;
    const char *owner; /* the full name of the node that it shares with, or NULL */
    Term repeat;       /* followed; null if there is none */
} NodeEntry;

/* Given its `term`: claims the name that it was written with, if any. */
bool node_entry_claim_name(Names *names, const NodeList *list, NodeEntry *node_entry);
/* Then, once the entries before it are in the net: the rest. `last` is its input unless it names any. */
bool node_entry_read(Names *names, const Definition *definition, const NodeList *list, NodeEntry *node_entry,
                     ValueId last);
