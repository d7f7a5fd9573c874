/* Shared by the files that give layers their devices. assign_devices.c has the steps in order. */
#pragma once

#include "rewrite/blueprint.h"

typedef struct {
    Blueprint *blueprint;
    const Placement *placement;
    DeviceNameVec devices;   /* where the strategy puts nodes */
    PipelineStageVec stages; /* the placement's, if they apply */
    DeviceNameVec *pinned;   /* by layer; empty if nothing pins it */
    int *producer;           /* by value: its layer */
    int *colocation_root;    /* by layer: whose devices it takes, maybe its own; NONE if it needs none */
} DeviceAssignment;

/* assign_places.c: which ranks and devices the run has. */

/* Once the pins are known. Also settles `devices` and `stages`. */
bool find_places(DeviceAssignment *assignment, Error *error);
/* Appends a share for each device that the names stand for. */
bool resolve_shares(const Blueprint *blueprint, DeviceNameVec names, ShareVec *shares, Error *error);

/* assign_stages.c: pipelines. `free_layers` are the colocation roots that nothing pins, in order. */

/* Cuts them into a stage for each share, by their work and by what would cross. */
void cut_pipeline(DeviceAssignment *assignment, IntVec free_layers, ShareVec devices);
/* Puts them into the assignment's stages. */
bool fill_stages(DeviceAssignment *assignment, IntVec free_layers, Error *error);
