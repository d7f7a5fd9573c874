/* Each score of an evaluation beside what it should beat: the metric that its `baseline` names, or else the
 * trivial guess. The guess also stands there if the net beats that metric, but not the guess. */
#pragma once

#include "run/session.h"

typedef struct {
    const char *name; /* its key in the record */
    double score, baseline;
    const char *source; /* the other metric's name, or the guess in words */
    bool is_trivial, is_beaten;
} Comparison;
typedef VEC(Comparison) ComparisonVec;

/* The metric that the node's `baseline` names, or NULL. */
const Node *baseline_of(Setup *setup, const Node *node);

/* For a record of the eval split, in its order and in the setup's arena. It leaves out a score that has no
 * value or no baseline, or that serves as one. Blocks while it reads the split's targets. */
bool compare_with_baselines(Setup *setup, const SessionConfig *config, const Json *record,
                            ComparisonVec *comparisons, Error *error);

/* {NAME: {"score", "guess" or "metric", "beaten"}} */
Json *comparisons_to_json(ComparisonVec comparisons);
