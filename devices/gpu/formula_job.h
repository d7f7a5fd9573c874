/* The job of every kernel that is generated from a formula; see jobs.h. It holds what the source leaves open,
 * so that one kernel serves many nodes. */
#pragma once

#include "devices/gpu/job_types.h"

/* With 40 operands, this many keep the arguments within the 1024 bytes that OpenCL promises. */
#define JOB_CONSTANTS 48

typedef struct {
    int64_t count;               /* of the threads or positions that have work */
    int64_t dims[MAX_NEST_RANK]; /* of the loops */
    int64_t first_row, row_size;
    int64_t results, terms, parts; /* of a reduction along some dimensions */
    double factor;
    float constants[JOB_CONSTANTS];
} FormulaJob;
