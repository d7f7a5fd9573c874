/* Gathers a plan's outputs from all devices into whole batches, in a ring buffer on the host. */
#pragma once

#include "run/session.h"

/* A StepSequence that uses a collector may have this many steps in flight. */
enum { COLLECTED_BATCHES = 4 };

typedef struct {
    Setup *setup;
    IntVec outputs;    /* values of the net */
    size_t *row_bytes; /* for each output */
    char **rows;       /* for each output: [COLLECTED_BATCHES, batch size, row_bytes] */
} Collector;

/* What collector_make allocates, in the setup's arena. */
double collector_bytes(const Setup *setup, IntVec outputs);
Collector collector_make(Setup *setup, IntVec outputs);
/* For a Host's `take`, where that has other plans to serve too. */
void collector_take(void *context, const StepOrder *order, const Node *output, const void *source,
                    size_t bytes);
/* It also fills the state from the setup's weights. */
Host collector_host(Collector *collector);

/* Valid while the batch's StepResult is being handled. */
void *collected_row(const Collector *collector, int output, int64_t batch, int64_t row);
