/* What a value of the net means to its user, as told by the loss or metric that judges it. */
#pragma once

#include "graph/net.h"

typedef enum {
    READOUT_RAW,
    READOUT_CLASS,         /* a logit for each class, or one logit for two */
    READOUT_PROBABILITIES, /* a logit for each of the target's values */
    READOUT_QUANTITY,      /* the target's values, normalised as it is */
} ReadoutKind;

typedef struct {
    ReadoutKind kind;
    const Value *value;
    int64_t width;     /* elements in a sample */
    const Node *judge; /* NULL if raw */
    int target;        /* an input; NONE if raw */
} Readout;

Readout readout_of(const Net *net, ValueId id);

/* For READOUT_CLASS: how many there are, and the likeliest. */
int64_t readout_classes(const Readout *readout);
int64_t readout_class(const Readout *readout, const float *logits);
