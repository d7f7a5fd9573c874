/* What one step of a final plan asks of each device, worked out without opening any. It lays memory out as
 * the engine will, and makes allowances for what only a back end can know; see docs/memory.md. */
#pragma once

#include "devices/allowance.h"
#include "rewrite/blueprint.h"

typedef struct {
    double state_bytes; /* parameters, their rounded copies, and running statistics */
    double optimizer_bytes;
    double working_bytes; /* all that lives for less than a step, sharing memory by lifetime */
    /* A margin on that, and a GPU's driver. On a rank's first CPU device that computes: the program, its
     * plans, its data, the loader's batches, messages in flight, and what loading and saving hold. */
    double overhead_bytes;
    double data_bytes; /* of that */

    /* Parts of the working memory, at the moment when it is fullest: */
    double gradient_bytes;   /* of parameters */
    double activation_bytes; /* and their gradients */
    double saved_bytes;      /* the most that is kept for the backward pass, at any moment */

    double sent_bytes, received_bytes;
    double flops;
    const Value *largest; /* NULL on a device that holds nothing */
} Budget;

/* The figure that is held against a limit. */
static inline double budget_bytes(const Budget *budget)
{
    return budget->state_bytes + budget->optimizer_bytes + budget->working_bytes + budget->overhead_bytes;
}

/* All but weights, gradients, optimizer state and activations: gathered weights, scratch space, gaps and the
 * overhead. */
static inline double budget_other_bytes(const Budget *budget)
{
    return budget->working_bytes - budget->gradient_bytes - budget->activation_bytes + budget->overhead_bytes;
}

/* What a process is counted for, however small its net. */
double least_process_bytes(void);

/* One for each place. */
Budget *plan_budgets(Arena *arena, const Blueprint *blueprint, const Plan *plan);
