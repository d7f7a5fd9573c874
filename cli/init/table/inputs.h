/* Writes the inputs of a table's model, and works out the nodes that encode them. */
#pragma once

#include "cli/init/table/analysis.h"

/* Of the further lines of a long list. */
enum { LIST_INDENT = 6 };

/* All are in the scaffold's arena. */
typedef struct {
    const char *target, *weight; /* the names of those inputs; the latter may be NULL */
    const char *judges;          /* both, as a loss lists them */
    const char *encoders;        /* whole lines of `net` */
    StringVec features;          /* what the first hidden layer reads */
    StringVec trends;            /* what only the last layer reads; the first is a straight line */
    bool has_bins, has_words;    /* the encoders use the var `bins`, and the block `mean_of_tokens` */
} TableInputs;

/* Appends the key `inputs`. */
TableInputs write_inputs(const TableAnalysis *analysis);
