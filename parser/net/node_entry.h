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
} Step;

/* Given its `term`: claims the name that it was written with, if any. */
bool step_claim_name(Names *names, const NodeList *list, Step *step);
/* Then, once the steps before it are in the net: the rest. `last` is its input unless it names any. */
bool step_read(Names *names, const Definition *definition, const NodeList *list, Step *step, ValueId last);
