/* A layout is consecutive stages, each with its rows split over a squad of devices. One device, data parallel
 * and pipelines are all cases of it. */
#pragma once

#include "rewrite/auto/net_cost.h"

typedef struct {
    ClusterDevice device;
    double weight; /* its share of the rows */
} Member;

typedef struct {
    VEC(Member) members;
    int begin, end; /* its segments */
    double room;    /* the share of its devices' memory that a cut may count on */
} Squad;

typedef struct {
    VEC(Squad) squads;
    int device_count;
    bool seems_to_fit; /* as it was first cut */
} Layout;
typedef VEC(Layout) LayoutVec;

/* The layouts worth trying on these devices, the simplest first, each already cut. */
LayoutVec layouts_list(Arena *arena, const Cluster *cluster, PlaceVec places, double memory_limit,
                       const Loads *loads);

/* Gives each squad its segments, so that the slowest stage is as fast as can be. Returns whether they seem to
 * fit; if not, the cut spreads the memory evenly. */
bool layout_cut(Layout *layout, const Cluster *cluster, const Loads *loads);

/* A step's seconds by a formula: rougher than a simulation, but it needs no plan. */
double layout_estimate(const Layout *layout, const Cluster *cluster, const Loads *loads);

/* As the model language has it. */
PipelineStageVec layout_stages(Arena *arena, const Layout *layout, const Net *net, const Loads *loads);
/* "data parallel", "3 stages on 2 devices each" */
Label layout_title(const Layout *layout);
