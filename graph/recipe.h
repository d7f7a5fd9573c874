/* How a net is trained: the model file's `train` section, with defaults filled in. */
#pragma once

#include "base/names.h"
#include "graph/optimizer.h"

typedef enum { SCHEDULE_CONSTANT, SCHEDULE_COSINE, SCHEDULE_LINEAR, SCHEDULE_STEP } ScheduleType;

typedef struct {
    ScheduleType type;
    int64_t warmup_steps, step_size;
    double min_lr, gamma;
} Schedule;

typedef struct {
    const char *metric; /* "loss", or a loss or metric by name; NULL: never stop early */
    int64_t patience;   /* evaluations without improvement */
    Span span;
} EarlyStopping;

/* Low-rank adaptation, as in PEFT. */
typedef struct {
    int64_t rank; /* 0: none */
    double alpha, dropout;
    PatternVec targets;         /* of linear layers */
    PatternVec modules_to_save; /* of parameters that are trained whole */
    PatternVec fresh;           /* likewise, because they were not loaded: `reinit`. No key sets it */
    Span span;
} Lora;

/* The rate of the parameters that match `patterns[k]` is multiplied by `factors[k]`. The last match wins. */
typedef struct {
    PatternVec patterns;
    const double *factors;
} RateScales;

typedef enum { PRECISION_FP32, PRECISION_BF16 } Precision;

typedef struct {
    int64_t batch_size;
    Span batch_size_span;
    int64_t epochs, steps;       /* exactly one is above 0 */
    int microbatches;            /* 1 … batch_size */
    bool has_given_microbatches; /* else `auto` may give its blueprint a recipe with more */
    bool shuffle;
    uint64_t seed;
    Optimizer optimizer;
    Schedule schedule;
    double clip_grad_norm; /* 0: none */
    PatternVec freeze, no_decay;
    RateScales lr_scale;
    double ema; /* the decay of the weights' moving average; 0: none */
    Lora lora;
    bool trains_nothing; /* set by a command that only evaluates or predicts: all is as if frozen */
    bool sync_batch_norm;
    Precision precision;
    int64_t eval_every, checkpoint_every; /* in steps; 0: the default */
    EarlyStopping early_stopping;
} Recipe;

Recipe recipe_defaults(void);

/* `step` counts from 0 of `steps`. */
double learning_rate_at(const Recipe *recipe, int64_t step, int64_t steps);

/* Rows begin … end-1 of a batch. */
typedef struct {
    int64_t begin, end;
} RowRange;

/* Earlier microbatches take the odd rows. */
RowRange microbatch_rows(const Recipe *recipe, int microbatch);
