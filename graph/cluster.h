/* How fast a run's devices and links are, and how much they hold. It is measured, or read from a file. */
#pragma once

#include "graph/placement.h"
#include "graph/work.h"

typedef struct {
    double per_second[WORK_KIND_COUNT];
} Speed;

typedef struct {
    double latency; /* seconds */
    double rate;    /* bytes a second */
} LinkSpeed;

typedef struct {
    Place place;
    Speed speed;    /* while all devices work */
    double memory;  /* bytes */
    LinkSpeed link; /* to the other devices of its rank */
} ClusterDevice;

typedef struct {
    int machine;    /* the first rank on it. The CPU devices of a machine divide its cores and memory */
    LinkSpeed link; /* to the other ranks */
} ClusterRank;

struct Cluster {
    VEC(ClusterDevice) devices; /* in the order of compare_places */
    VEC(ClusterRank) ranks;
    Speed lone_cpu; /* of rank 0's CPU while nothing else works; zeroes if that is not known */
};

/* NULL if it has none there. */
const ClusterDevice *cluster_find(const Cluster *cluster, Place place);

/* Round figures for hardware of this kind, for when nothing better is known. The memory has no limit. */
ClusterDevice typical_device(Place place);
#define TYPICAL_NETWORK ((LinkSpeed){50e-6, 1.25e9})

/* A speed from the two figures that data sheets give, and the time that the smallest op takes. */
Speed speed_from(double flops, double bandwidth, double launch_seconds);

/* A transfer that needs both. */
LinkSpeed slower_link(LinkSpeed a, LinkSpeed b);
