/* What each layer of a net asks of whichever devices get it: enough to balance and rank layouts without
 * planning them. */
#pragma once

#include "rewrite/auto/cost_model.h"
#include "rewrite/passes.h"

/* For a whole batch. */
typedef struct {
    Work work;
    double state_bytes;   /* a copy on each device */
    double trained_bytes; /* of those: their gradients are exchanged */
    double moment_bytes;  /* divided among the devices */
    double kept_bytes;    /* activations that wait for the backward pass */
    double shared_sums;   /* for which all its devices wait, as for batch norm's */
} Load;

/* Layers that stay together: one with parameters, and those that follow until the next. */
typedef struct {
    int first_layer;
    Load load;
    double entering_bytes; /* that would travel if a stage began here */
} Segment;

typedef struct {
    VEC(Segment) segments; /* of the layers that the strategy places, in order; at least one */
    int ops;               /* in the plan for one device */
    int microbatches;
    bool trains;
} Loads;

bool loads_find(Arena *arena, const Blueprint *blueprint, PlanRequest request, Loads *loads, Error *error);

void load_add(Load *sum, Load term);
/* Of segments begin … end-1. */
Load load_of(const Loads *loads, int begin, int end);
