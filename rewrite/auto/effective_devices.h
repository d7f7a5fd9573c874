/* A cluster's devices as they are when only some of them work. */
#pragma once

#include "graph/cluster.h"

/* One for each of `places`. The busy CPU devices of a machine take over the cores and memory of its idle
 * ones. A device that the cluster lacks is a typical one. `memory_limit` 0 is none. */
ClusterDevice *effective_devices(Arena *arena, const Cluster *cluster, PlaceVec places, const bool *is_busy,
                                 double memory_limit);

/* For a transfer between any two. */
LinkSpeed link_between(const Cluster *cluster, const ClusterDevice *from, const ClusterDevice *to);

int machine_of(const Cluster *cluster, Place place);
