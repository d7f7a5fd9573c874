/* What the formats of a dump share. */
#pragma once

#include "graph/dump/dump.h"

typedef struct {
    Arena *arena;
    const Plan *plan;
    const char **names; /* by ValueId. Where two values of one rank have a name, the later is NAME~2 */
    bool *is_shown;     /* by NodeId */
    bool folds;
    Text *out;
} Dump;

/* "cpu:0,cpu:1*2": where a node runs, from `placed` on; before that, "". */
const char *node_devices(const Dump *dump, const Node *node);
/* Why the node is where it is, or NULL. */
const char *node_reason(const Plan *plan, const Node *node);
/* How a set shares the node, in the one stage that has this; else NULL. */
const Division *node_division(const Plan *plan, const Node *node);

/* Appends the name that the net gave a value: without rows, elements, a member, a device or a ~2. */
void append_plain_name(Text *text, const char *name);

/* Sets `is_shown`. */
bool narrow_dump(Dump *dump, DumpView view, Error *error);

void dump_text(const Dump *dump);
void dump_dot(const Dump *dump);
void dump_json(const Dump *dump);
