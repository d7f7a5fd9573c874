/* Writes the kernel for a `map` or a `reduce`, in the dialect of kernels/dialect.h. The source depends on the
 * program, the operands' types and which loops each runs along. Sizes and constants are in the job. */
#pragma once

#include <dfrun/formula.h>

#include "devices/gpu/driver.h"

/* A set of loops, or of a shape's dimensions: a bit for each. */
typedef unsigned LoopSet;

typedef enum {
    EACH_POSITION, /* `map`: a thread for each position */
    /* A thread for each of the `parts` of each result, which takes every `parts`-th term. It writes
     * [results, parts] if the innermost loop is reduced, else [parts, results], so that reads coalesce. */
    PARTIAL_RESULTS,
    GROUP_TOTALS, /* each group sums its positions in doubles, and writes F64[groups, results] */
} KernelForm;

/* The kernel's operands are the node's inputs, and then the outputs of its form. */
typedef struct {
    const DfrunNode *node;
    KernelForm form;
    DfrunReduction operation;
    bool has_valid_rows, needs_64_bits;
    int rank;                                   /* the number of loops */
    LoopSet reduced;                            /* for PARTIAL_RESULTS */
    LoopSet inputs[DFRUN_MAX_FORMULA_OPERANDS]; /* those along which each is not broadcast */
    LoopSet indices[DFRUN_MAX_RANK];            /* the loop of a dimension that DFRUN_INDEX reads, if any */
} KernelShape;

/* The text that follows `formula_prelude`, on the heap; NULL if memory runs out. Sets `job->constants`. */
char *generate_kernel(const KernelShape *shape, FormulaJob *job);
