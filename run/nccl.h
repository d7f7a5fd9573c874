/* Whether NCCL runs the collectives among CUDA devices. Rank 0 settles that for all ranks, before it plans.
 */
#pragma once

#include "run/session.h"

/* Sets the scope in the setup's placement and blueprint. It asks the devices and the other ranks only if
 * there may be such a collective. Without `needs_devices`, it takes a cluster's description, and workers, on
 * trust. */
bool settle_nccl(Setup *setup, const SessionConfig *config, bool needs_devices, Error *error);

/* NCCL listens on a network interface even within one machine, and lets anyone in. This gives it the
 * loopback, unless the user has named another. Call it before any other thread starts. */
void keep_nccl_off_the_network(void);
