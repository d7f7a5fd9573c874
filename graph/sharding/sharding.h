/* How a value lies along one axis of a grid of devices: whole on each, split, or as partial results. */
#pragma once

#include "graph/shape.h"

typedef enum { SPREAD_WHOLE, SPREAD_SPLIT, SPREAD_PARTIAL } Spread;

enum { MAX_SECTIONS = 3 };

/* How a dimension is split. It consists of sections, such as q, k and v side by side, and each section of
 * `units` equal pieces, such as heads. A member takes the same units of every section, and all of the tail.
 * Earlier members take the odd units, and one may get none. */
typedef struct {
    int64_t units;
    int64_t sections[MAX_SECTIONS]; /* their sizes; zeroed if there is just one */
    int64_t tail;                   /* elements after the sections */
} Cut;

/* Along the axis of tensor parallelism, whose devices are the members of a set. Zeroed: whole. */
typedef struct {
    Spread spread;
    int members; /* 0 if it is whole */
    int dim;     /* if it is split, with: */
    Cut cut;
    int operation; /* if it is partial: the DfrunReduction that gives the value */
} Sharding;

/* Indices along a dimension. */
typedef struct {
    int64_t begin, count;
} IndexRange;

typedef struct {
    IndexRange items[MAX_SECTIONS + 1];
    int count;
} IndexRanges;

bool cuts_equal(Cut a, Cut b);
bool shardings_equal(Sharding a, Sharding b);

/* The units that a member takes. */
IndexRange member_units(int64_t units, int members, int member);
/* What a member has of the split dimension of a value of this shape, in the order in which it keeps them: a
 * range for each section, and the tail. None if it gets no unit. */
IndexRanges member_ranges(Sharding sharding, Shape whole, int member);
/* The whole shape, unless the value is split. */
Shape member_shape(Sharding sharding, Shape whole, int member);

/* "split on 2", "partial"; empty if it is whole. */
Label format_sharding(Sharding sharding);
