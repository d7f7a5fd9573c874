/* What the losses share. Each gives a sum and a count, so that parts of a batch can be added up. */
#pragma once

#include "graph/inference.h"

#define WEIGHT_ATTRIBUTE                                                                                     \
    {                                                                                                        \
        "weight", ATTR_FLOAT, .default_value = 1, .help = "its factor in the total loss"                     \
    }

#define BASELINE_ATTRIBUTE                                                                                   \
    {                                                                                                        \
        "baseline", ATTR_NAME, .is_optional = true,                                                          \
                               .help = "another metric, to be beaten in place of the trivial guess"          \
    }

#define IGNORE_ATTRIBUTE                                                                                     \
    {                                                                                                        \
        "ignore_index", ATTR_INT, .default_value = -100, .range = {-MAX_SIZE, MAX_SIZE},                     \
                                  .help = "a label that does not count"                                      \
    }

#define CLASS_ATTRIBUTES                                                                                     \
    {"dim", ATTR_INT, .default_value = -1, .help = "the dimension of the classes"}, IGNORE_ATTRIBUTE

#define CROSS_ENTROPY_ATTRIBUTES                                                                             \
    CLASS_ATTRIBUTES,                                                                                        \
        {"label_smoothing", ATTR_FLOAT, .range = {0, 1},                                                     \
         .help = "share of the target spread over all classes"},                                             \
        {"class_weights", ATTR_FLOATS, .is_optional = true, .range = AT_LEAST(0),                            \
         .help = "a weight for each class"},                                                                 \
        WEIGHT_ATTRIBUTE

/* A built-in loss or metric reads a prediction, a target, and maybe a weight for each sample. */
#define TARGET_AND_WEIGHTS .min_inputs = 2, .max_inputs = 3
enum { SAMPLE_WEIGHTS = 2 };

/* Equal, but for a last size of 1. */
bool shapes_agree(Shape a, Shape b);
bool has_one_number_a_sample(Shape shape);
bool check_sample_weights(Inference *inference);
/* The shape rules for a target in the prediction's shape; and for a target of classes, with a logit for each
 * class along `dim`, or one for two. The second gives the size of that dimension. */
bool infer_regression(Inference *inference);
bool infer_class_metric(Inference *inference, int64_t *logits);
/* cross_entropy's `absorb` rule. */
bool absorb_linear(Builder *builder, const Node *producer, Node *loss, Absorption where);

/* split_classes.c: the rules by which cross_entropy and accuracy are split among the members of a set. */
bool classes_can_split(const Block *block, const Node *node);
void classifier_dimensions(Dimensions *dimensions);
void decompose_cross_entropy(Builder *builder, const Node *node, ValueId *y);
void decompose_accuracy(Builder *builder, const Node *node, ValueId *y);
