/* A command under a launcher: which rank this process is, and what that changes about its options. */
#pragma once

#include "cli/options.h"

/* Blocks. On rank 0, and in a plain run, it gathers the others into options->launch and sets `*leads`. On any
 * other rank it serves until rank 0 is done. Close options->process group at the very end, whatever the
 * outcome. */
bool join_launched_ranks(Options *options, bool *is_rank_0, Error *error);
