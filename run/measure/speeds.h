/* The speeds and memory of a run's devices: from the user's cache, or measured and then cached. */
#pragma once

#include "run/session.h"

/* Sets the setup's cluster, for its blueprint's places. Unless it `needs_devices`, it contacts no peer, and
 * takes what it cannot measure to be typical. Blocks. */
bool find_speeds(Setup *setup, const SessionConfig *config, bool needs_devices, Error *error);

/* With speeds that are typical of their kinds, and this machine's memory or else no end of it. */
const Cluster *unmeasured_cluster(Setup *setup, const SessionConfig *config, bool has_this_memory);
