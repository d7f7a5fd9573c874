/* Where a launched rank is, and what it shares with others. */
#pragma once

typedef struct {
    const char *title;   /* "rank 3 (process 812 on gpu07)" */
    const char *address; /* of its listener; "" for rank 0 */
    /* The lowest rank that has the same: */
    int machine, cores, accelerators;
} RankInfo;
