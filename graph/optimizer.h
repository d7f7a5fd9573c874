/* An optimizer is one descriptor, as an op is: its options, its state and the op that updates a weight.
 * The parser, the backward pass, state placement and the resume check all read it. */
#pragma once

#include "base/text.h"
#include "graph/op.h"

#define EVERY_OPTIMIZER(X) X(sgd) X(adam) X(adamw)

enum { MAX_MOMENTS = 2, MAX_OPTION_NUMBERS = 2 };

typedef struct OptimizerType OptimizerType;

/* The model file's `train.optimizer`. Every type has `lr` and `weight_decay`, and lists its other options. */
typedef struct {
    const OptimizerType *type;
    double lr, weight_decay;
    double momentum;
    bool nesterov;
    double betas[2], eps;
} Optimizer;

typedef struct {
    const char *name; /* its key in the model file */
    size_t offset;    /* in Optimizer, of a bool if `is_flag`, else of a double for each attribute */
    const char *attributes[MAX_OPTION_NUMBERS]; /* of the update op, which get its numbers */
    bool is_flag;
    bool is_off_at_zero; /* and then left out of the description */
} OptimizerOption;

struct OptimizerType {
    const char *name;
    const OptimizerOption *options;
    int option_count;
    double weight_decay; /* the default */
    /* grad, weight, moments…, lr, [step], [all_squares] → squares, weight, moments… */
    const Op *update;
    bool reads_step;
    const char *variant; /* NULL, or a flag of the op that this type turns on */
    /* Its state for each weight, which starts at zero. Named as in PyTorch; checkpoints store the names. */
    const char *moments[MAX_MOMENTS];
    bool (*needs_moments)(const Optimizer *optimizer); /* NULL: always */
};

#define DECLARE_OPTIMIZER(name) extern const OptimizerType optimizer_##name;
EVERY_OPTIMIZER(DECLARE_OPTIMIZER)
#undef DECLARE_OPTIMIZER

/* In the same order. Both end with NULL. */
extern const OptimizerType *const all_optimizers[];
extern const char *const optimizer_names[];

bool optimizer_has_option(const OptimizerType *type, const char *name);
/* How many of its type's `moments` it keeps. */
int optimizer_moment_count(const Optimizer *optimizer);
/* The update op's attributes. `max_norm` 0: gradients are not clipped. */
Setting *optimizer_settings(Arena *arena, const Optimizer *optimizer, bool decays, double max_norm);
/* "sgd lr=0.1 momentum=0.9", for the resume check. */
void optimizer_describe(Text *text, const Optimizer *optimizer);
