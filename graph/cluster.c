#include "graph/cluster.h"

#include <math.h>
#include <stdlib.h>

const ClusterDevice *cluster_find(const Cluster *cluster, Place place)
{
    /* A ClusterDevice starts with its place. */
    return cluster->devices.count ? bsearch(&place, cluster->devices.items, (size_t)cluster->devices.count,
                                            sizeof(ClusterDevice), compare_places)
                                  : NULL;
}

Speed speed_from(double flops, double bandwidth, double launch_seconds)
{
    return (Speed){{
        [WORK_GEMM] = flops,
        [WORK_CONVOLUTIONS] = flops,
        [WORK_SMALL_FILTERS] = flops,
        [WORK_CACHED_BYTES] = bandwidth,
        [WORK_MEMORY_BYTES] = bandwidth,
        [WORK_LAUNCHES] = 1 / launch_seconds,
    }};
}

ClusterDevice typical_device(Place place)
{
    if (place.kind == DEVICE_CPU)
        return (ClusterDevice){place, speed_from(300e9, 60e9, 1e-6), INFINITY, {2e-6, 20e9}};
    return (ClusterDevice){place, speed_from(10e12, 600e9, 5e-6), INFINITY, {10e-6, 12e9}};
}

LinkSpeed slower_link(LinkSpeed a, LinkSpeed b)
{
    return (LinkSpeed){fmax(a.latency, b.latency), fmin(a.rate, b.rate)};
}
