/* What a value of the net means to its user, as told by the loss or metric that judges it. */
#pragma once

#include "graph/net.h"

typedef enum {
    OUTPUT_RAW,
    OUTPUT_CLASSIFICATION, /* a logit for each class, or one logit for two */
    OUTPUT_MULTILABEL,     /* a logit for each of the target's values */
    OUTPUT_REGRESSION,     /* the target's values, normalised as it is */
} OutputKind;

typedef struct {
    OutputKind kind;
    const Value *value;
    int64_t width;      /* elements in a sample */
    const Node *scorer; /* NULL if raw */
    int target;         /* an input; NONE if raw */
} OutputInfo;

OutputInfo output_info_of(const Net *net, ValueId id);

/* For OUTPUT_CLASSIFICATION: how many there are, and the likeliest. */
int64_t output_class_count(const OutputInfo *info);
int64_t output_predicted_class(const OutputInfo *info, const float *logits);
