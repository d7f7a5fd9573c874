/* Keeps a plan's size from growing with the microbatches. Expansion makes nodes only for those that fill the
 * pipeline, one period of the steady state, and those that drain it. `final` then marks that period as a
 * loop. */
#pragma once

#include "rewrite/passes.h"

/* Before expansion: sets rewrite->microbatches, and the plan's loops but for their nodes. Where loops would
 * save nothing or cannot be had, there are none, and all microbatches are listed. */
void choose_microbatches(Rewrite *rewrite);

/* In `final`, on the ordered nodes, which have no edges yet. `times` has each one's step of the 1F1B
 * schedule. Gives the loops their nodes and their scalars, and all that follows them its true microbatch and
 * rows. */
void form_loops(Rewrite *rewrite, const int64_t *times);

/* final.c */
int count_pipeline_stages(const Blueprint *blueprint, Arena *scratch);

/* Whether so many of one size are enough for a loop. */
bool microbatches_make_a_loop(int microbatches, int stages);
