/* Finds the ops of a dump that are alike. They do the same to values of the same names and shapes, but in
 * another repeat of a block, on another device, or for other rows or elements. */
#pragma once

#include "graph/dump/writer.h"

typedef struct {
    NodeId node;      /* the first of its like */
    int more;         /* how many follow */
    const char *span; /* what they cover, to end a sentence: "; all are in layers.0-79 on cuda:0-7" */
} Fold;
typedef VEC(Fold) FoldVec;

/* In the plan's order. */
FoldVec fold_nodes(const Dump *dump);
