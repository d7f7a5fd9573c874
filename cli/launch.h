/* A command under a launcher: which rank this process is, and what that changes about its options. */
#pragma once

#include "cli/options.h"

/* Blocks. Rank 0, as which a plain run counts, gathers the others into `options->group`. Any other rank
 * serves until rank 0 is done. Close the group at the very end, whatever the outcome. */
bool join_launched_ranks(Options *options, bool *is_rank_0, Error *error);
