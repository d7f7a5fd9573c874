/* Models and their plans, for the tests of rewrite/ and engine/. Everything lives as long as the test. */
#pragma once

#include <criterion/criterion.h>

#include "graph/ops/ops.h"
#include "parser/model.h"
#include "rewrite/passes.h"
#include "tests/support/scratch.h"

typedef struct {
    const Model *model;
    const Blueprint *blueprint; /* NULL only from try_design */
    bool unrolls;               /* its plans have no loops */
} Design;

Design try_design(const char *text, Error *error);
/* The model is given as for printf. Fails the test if it is refused. */
Design design_of(const char *format, ...) PRINTF_LIKE(1, 2);
/* The same, with rank r on machine r % `machines`. */
Design on_machines(Design design, int machines);

/* Load and save plans move all state; a predict plan gives the net's usual outputs. */
Plan *plan_at(Design design, PlanKind kind, PlanStage stage);
Plan *training_plan(Design design);

/* A rank's parts of the train, eval, load and save plans. */
typedef struct {
    Plan *of[PLAN_KIND_COUNT];
} Parts;

Parts parts_of(Design design, int rank);
bool parts_are_safe(Design design, Parts parts, int rank, Error *error);

/* The first node of this op and rank, or of any rank for NONE. Fails the test if there is none. */
Node *find_node(const Plan *plan, const Op *op, int rank);
int count_nodes(const Plan *plan, const Op *op);

/* A net with every op that users may write. `recipe` adds keys to `train`; `placement` is that section's. */
Design every_op(const char *recipe, const char *placement);
/* `layers` equal layers in a pipeline over `devices`, with 64 rows in each microbatch. */
Design pipeline_of(int layers, const char *devices, int microbatches);
