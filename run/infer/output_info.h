/* How to read an output of the net, as told by its scorer: the loss or metric that compares it with a
 * target. A mean_loss counts if its terms subtract the output from just one input, or ask which is larger. */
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

/* The first loss that names no prediction and target, or NULL. */
const Node *first_bare_loss(const Net *net);

/* Which input the value is, or NONE. The second looks through ops that keep all elements in their order. */
int input_number(const Block *block, ValueId value);
int input_behind(const Net *net, ValueId value);

OutputInfo output_info_of(const Net *net, ValueId id);

/* For OUTPUT_CLASSIFICATION: how many classes there are, and the argmax. A single logit is thresholded at
 * 0. */
int64_t output_class_count(const OutputInfo *info);
int64_t output_predicted_class(const OutputInfo *info, const float *logits);
