/* Plans for people and scripts to read. */
#pragma once

#include "graph/plan.h"

typedef enum { DUMP_TEXT, DUMP_DOT, DUMP_JSON } DumpFormat;

/* Which ops a dump shows, and how. */
typedef struct {
    DumpFormat format;
    PatternVec nodes;         /* empty: all */
    int64_t rank, microbatch; /* NONE: all */
    bool unfolds;             /* else long lists are shortened, and a long text shows like ops once */
} DumpView;

#define WHOLE_DUMP(form) ((DumpView){form, .rank = NONE, .microbatch = NONE})

/* Appends to `out`. Fails if the view is narrowed to what the plan lacks. */
bool dump_view(const Plan *plan, DumpView view, Text *out, Error *error);
/* Every op, unfolded. */
void dump_plan(const Plan *plan, DumpFormat format, Text *out);
