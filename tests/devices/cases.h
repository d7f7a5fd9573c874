/* The cases that every back end must get right. Each is a small net, in a notation of its own:
 *
 *     x: input shape=4,3,8,8; conv2d out_channels=3 kernel_size=1; y: relu; formula x y = x * exp(y)
 *
 * A node is `[NAME:] OP [INPUT…] [ATTRIBUTE=NUMBERS…] [= FORMULA]`, and reads the node before it by default.
 * The last node is the result. An input's shape includes the rows. It may have `classes`; or a `mean`, a
 * `deviation` and a `step` that it is rounded to; or `values`, which repeat to fill it. */
#pragma once

#include "graph/net.h"

typedef struct {
    const char *net;
    /* Known values, from another source such as PyTorch. With them, the float inputs without `values` and
     * the parameters hold sin(1), sin(2), …, counted on from one tensor to the next. */
    const char *result;   /* in evaluation; of a loss, the mean before its `weight` */
    const char *gradient; /* of the first input, where the result's is 1; for kinks and ties */

    const char *update; /* an optimizer op with its attributes; NULL: plain SGD with momentum */
    double ema;         /* the decay of a moving average after each update; 0: none */
    double tolerance;   /* as a share of a tensor's largest element; 0: the usual */
    bool is_frozen;     /* batch norm runs as in evaluation, and a loss leaves out its layer's gradient */
    bool is_at_kinks;   /* finite differences do not give its gradient */
    bool absorbs;      /* the loss takes over the linear layer before it, as plans have it for many classes */
    int piece;         /* and the positions that its decomposition takes at a time; 0: all */
    bool is_shared;    /* its layers are decomposed as for a set of devices */
    int64_t first_row; /* of the rows in the global batch */
    int valid_rows;    /* in evaluation; 0: all */
} Case;

extern const Case cases[];
extern const int case_count;

typedef enum {
    FORM_EVALUATION, /* gives the result */
    FORM_GRADIENTS,  /* also the gradient of every input and parameter */
    FORM_TRAINING,   /* updates the parameters instead, which leaves their layouts to the back end */
    FORM_SHARED,     /* the same, with batch norm's sums passing the engine as they do between devices */
    FORM_COUNT,
} Form;

/* A plan as it is before fusion, with the net's ValueIds. Every value is on place 0, and state tensor k is in
 * slot k. */
typedef struct {
    Block block;
    bool is_training;
    bool stores_bf16; /* see store_in_bf16 */
    int slot_count;
    double **start;     /* by ValueId: the elements of each input and state tensor, else NULL */
    ValueId result, dy; /* dy is the result's gradient, or NONE */
    ValueId *gradients; /* by ValueId; or NONE */
} Trial;

Trial make_trial(Arena *arena, const Case *source, Form form);
/* For a net from a model file. Its inputs are standard normal. */
Trial make_net_trial(Arena *arena, const Net *net, ValueId result, Form form);
