/* A net's tensors as a model without adapters has them: each adapted weight is W + scale · B·A. */
#pragma once

#include "formats/weights.h"

typedef struct {
    const char *name;
    Shape shape;
    int state;
    const LoraAdapter *adapter; /* or NULL */
    double factor, offset;      /* for each element, last; they put a head's result into its target's units */
} MergedTensor;

typedef struct {
    const Net *net;
    const Weights *weights;
    VEC(MergedTensor) tensors;
    bool is_untied; /* a layer that shared its weight has one of its own, as when only it was adapted */
} MergedModel;

/* Of the state that was loaded. Borrows its arguments. */
MergedModel merged_model_make(Arena *arena, const Net *net, const Weights *weights);
/* Or NULL. */
MergedTensor *merged_find(const MergedModel *model, const char *name);

void merged_fill(const MergedModel *model, const MergedTensor *tensor, float *destination);
/* The tensor in its file, if that holds these very values; else NULL. */
const StoredTensor *merged_as_stored(const MergedModel *model, const MergedTensor *tensor);
