/* A classifier's confusion matrix, and its precision and recall for each class. */
#pragma once

#include "base/json.h"
#include "run/infer/collector.h"
#include "run/infer/output_info.h"

/* With more, a confusion matrix is too large to read. */
enum { MOST_CONFUSED_CLASSES = 20 };

typedef struct {
    OutputInfo output;
    int64_t classes;
    int64_t *samples, *predicted, *correct; /* for each class */
    int64_t *matrix;                        /* [true class, predicted class], or NULL */
} Confusion;
typedef VEC(Confusion) ConfusionVec;

/* One for each classification output, which `outputs` then lists. In the setup's arena. */
ConfusionVec confusions_make(Setup *setup, IntVec *outputs);
/* `scratch` is the `eval` dataset's. */
void confusions_add(ConfusionVec confusions, const Collector *collector, const StepOrder *order,
                    void *scratch);

/* NaN where they have nothing to count. */
double confusion_precision(const Confusion *confusion, int64_t class_index);
double confusion_recall(const Confusion *confusion, int64_t class_index);

/* [{"output", "target", "classes": [{"name", "samples", "precision", "recall"}], "confusion": [[…]]}] */
Json *confusions_to_json(Setup *setup, ConfusionVec confusions);
