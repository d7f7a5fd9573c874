/* Plans for people and scripts to read. */
#pragma once

#include "graph/plan.h"

typedef enum { DUMP_TEXT, DUMP_DOT, DUMP_JSON } DumpFormat;

/* Appends to `out`. */
void dump_plan(const Plan *plan, DumpFormat format, Text *out);

/* Shared by the formats: */

/* By ValueId. Where two values of one rank have the same name, the later is NAME~2, and so on. */
const char **unique_value_names(Arena *arena, const Plan *plan);
/* "cpu:0,cpu:1*2": where a node runs, from `placed` on; before that, "". */
const char *node_devices(Arena *arena, const Plan *plan, const Node *node);

void dump_dot(Arena *arena, const Plan *plan, Text *out);
