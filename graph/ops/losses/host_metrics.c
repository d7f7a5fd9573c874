/* Metrics that do not add up over batches, or that need the target's own units. Only their shape rules are
 * here; run/infer/metrics.c has their arithmetic. */
#include <inttypes.h>

#include "graph/ops/losses/common.h"
#include "graph/ops/ops.h"

/* Once inferred, an absent `dim` means that every element is a logit for the same two classes. */
static const Attribute class_attributes[] = {
    {"dim", ATTR_INT, .is_optional = true, .may_stay_absent = true,
     .help = "the dimension of the classes or labels; by default the last"},
    IGNORE_ATTRIBUTE,
    BASELINE_ATTRIBUTE,
};

static const Attribute number_attributes[] = {BASELINE_ATTRIBUTE};

static bool has_dim(const Inference *inference)
{
    return node_setting(&inference->node, "dim").count > 0;
}

/* A logit for each element of the target. */
static bool infer_labels(Inference *inference)
{
    int rank = inference->shape.rank;
    if (!has_dim(inference) && rank == 2)
        resolve_setting(inference, "dim", (double[]){1}, 1);
    return (!has_dim(inference) || resolve_dims(inference, "dim", rank)) && check_sample_weights(inference);
}

static bool infer_classes(Inference *inference)
{
    Value target = operand(inference, 1);
    if (shapes_agree(inference->shape, target.shape))
        return target.classes > 2
                   ? reject(inference, NULL,
                            "%s gets one logit from '%s', but '%s' has %" PRId64
                            " classes; give it one for each class ($INPUT.classes)",
                            inference->node.op->name, operand(inference, 0).name, target.name, target.classes)
                   : infer_labels(inference);
    if (!has_dim(inference))
        resolve_setting(inference, "dim", (double[]){-1}, 1);
    int64_t logits;
    return infer_class_metric(inference, &logits) &&
           (inference->node.op != &op_auc || logits <= 2 ||
            reject(inference, NULL,
                   "auc tells two classes apart, but '%s' has logits for %" PRId64 "; use f1 or accuracy",
                   operand(inference, 0).name, logits));
}

static bool infer_numbers(Inference *inference)
{
    if (operand(inference, 1).type == TYPE_I32)
        return reject(
            inference, NULL,
            "%s needs a target of numbers, but '%s' holds classes; drop 'classes' from that input, or "
            "use accuracy or f1",
            inference->node.op->name, operand(inference, 1).name);
    return infer_regression(inference);
}

#define OF_CLASSES                                                                                           \
    ROLE_METRIC, ATTRIBUTES(class_attributes), TARGET_AND_WEIGHTS, .is_host_metric = true,                   \
                                                                   .infer = infer_classes
#define OF_NUMBERS                                                                                           \
    ROLE_METRIC, ATTRIBUTES(number_attributes), TARGET_AND_WEIGHTS, .is_host_metric = true,                  \
                                                                    .infer = infer_numbers

const Op op_auc = {"auc", "the area under the ROC curve", OF_CLASSES};
const Op op_f1 = {"f1", "the harmonic mean of precision and recall", OF_CLASSES};
const Op op_iou = {"iou", "the classes' mean intersection over union", OF_CLASSES};
const Op op_mae = {"mae", "the mean absolute error, in the target's units", OF_NUMBERS,
                   .prefers_lower = true};
const Op op_rmse = {"rmse", "the root of the mean squared error, in the target's units", OF_NUMBERS,
                    .prefers_lower = true};
const Op op_r2 = {"r2", "the share of the target's variance that is explained", OF_NUMBERS};
