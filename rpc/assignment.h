/* All that a rank is told before the first step: its parts of the plans, its data, and where its peers are.
 */
#pragma once

#include <wire.pb-c.h>

#include "data/feed.h"
#include "engine/rank.h"

/* What all ranks are told alike. `run` and `feed` are rank 0's own, with the whole plans. The result borrows
 * from them, and lives in the arena. Blocks while it takes the data's fingerprints. */
Wire__Assignment *assignment_make(Arena *arena, const RankOptions *run, const FeedOptions *feed,
                                  const DataSpec *data);
/* Replaces the plans with one rank's parts. */
void assignment_set_parts(Arena *arena, Wire__Assignment *assignment, const RankOptions *run, int rank);

/* An assignment on its rank, checked and ready for rank_open. */
typedef struct {
    Arena arena;
    RankOptions options; /* but for its cores and transport */
    FeedOptions feed;
    Recipe recipe;
    DataSpec data;
    struct Processor *processor; /* the one that `data` borrows; may be NULL */
    Dataset *datasets[PLAN_KIND_COUNT];
} RankAssignment;

/* Verifies the plans, then blocks while it opens the data that they read and compares it with rank 0's.
 * `data_root` is a real path, or NULL for no limit. Close it whatever the outcome. */
bool rank_assignment_open(RankAssignment *assigned, const Wire__Assignment *assignment, int rank, int ranks,
                          const char *data_root, Error *error);
void rank_assignment_close(RankAssignment *assigned);

/* One more than the highest channel of any send or recv. */
int count_channels(const RankOptions *options);
