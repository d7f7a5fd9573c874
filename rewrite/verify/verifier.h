/* Shared by the files that verify whole plans and single ranks' parts. */
#pragma once

#include "base/error.h"
#include "graph/plan.h"

typedef struct {
    const Plan *plan;
    const Node *nodes;
    int count;
    int rank; /* whose part the plan is; NONE for a whole plan */
    Arena *scratch;
    Error *error;
} Verifier;

static inline bool verifier_covers(const Verifier *verifier, int rank)
{
    return verifier->rank == NONE || verifier->rank == rank;
}

/* For `return refuse(...)`. `id` is NONE, or a node whose place is known to exist. */
void report_refusal(const Verifier *verifier, NodeId id, const char *format, ...) PRINTF_LIKE(3, 4);
#define refuse(...) (report_refusal(__VA_ARGS__), false)

/* Every index but those in `after` and `peer` is in range, and every op has the operands that it needs. */
bool plan_is_well_formed(const Verifier *verifier);

/* collectives.c, in this order, of a well-formed plan. */
bool collectives_suit_nccl(const Verifier *verifier);
bool collectives_are_complete(const Verifier *verifier);

/* loops.c, likewise. */
bool loops_are_periodic(const Verifier *verifier);

/* Those, and every invariant of verify.h that needs no look at another rank. */
bool keeps_local_invariants(const Verifier *verifier);
