/* Conditions on a record, as in --expect 'accuracy>=0.9'. */
#pragma once

#include "run/record.h"

typedef struct {
    const char *text; /* as it was written */
    const char *key;
    bool if_less, if_equal, if_greater;
    double bound;
    Label (*format)(double value); /* with its unit; NULL for a plain number */
} Expectation;
typedef VEC(Expectation) ExpectationVec;

/* Borrows the text. */
bool expectation_parse(Arena *arena, const char *text, Expectation *expectation, Error *error);

/* Before a run: whether each names a number that this net's records of `split` will have. */
bool expectations_check_keys(ExpectationVec expectations, const Net *net, const DataSpec *data, Split split,
                             Error *error);

/* Fails with STATUS_UNMET, and names every one that does not hold. */
bool expectations_check(ExpectationVec expectations, const Json *record, Error *error);

/* Conditions on a plan, as in `check --expect 'memory<=70GB'`. They name `memory`, `step_time`, or a number
 * of check's JSON report; one that each device has stands for its largest. Sizes and times take units. */

bool expectation_parse_for_plan(Arena *arena, const char *text, Expectation *expectation, Error *error);
bool expects_step_time(ExpectationVec expectations);
/* Fails with STATUS_USAGE for a name that the report lacks, and else as expectations_check does. */
bool expectations_check_plan(ExpectationVec expectations, const Json *report, Error *error);
