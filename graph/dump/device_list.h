/* Lists of devices as text, in full or folded into ranges. Folding sorts them, unless they form sets. */
#pragma once

#include "graph/placement.h"

/* A list of no more devices than this is short enough to write in full. */
enum { SHORT_DEVICE_LIST = 4 };

typedef struct {
    Arena *arena;
    PlaceVec places;
    int ranks;
    bool folds;
    bool folds_short_lists;
} DeviceLister;

/* "cpu:0,cpu:1"; folded, "0-7/cuda:0-7" or "cuda:{0,2,4,6,7}". */
const char *list_places(DeviceLister lister, IntVec places);
/* "cpu:0,cpu:1*2", or with sets "cpu:0+cpu:1,cpu:2+cpu:3"; folded, "0-7/cuda:0-7 in sets of 8". */
const char *list_shares(DeviceLister lister, ShareVec shares);

/* In the order given: "3", "0-7", "{0,2-5}", or for many "{0,2,...,62}". */
Label format_ranges(IntVec numbers);
