/* The cases that every back end must get right. Each is a small net, in a notation of its own:
 *
 *     x: input shape=4,3,8,8; conv2d out_channels=3 kernel_size=1; y: relu; add x y
 *
 * A node is `[NAME:] OP [INPUT…] [ATTRIBUTE=NUMBERS…]`, and reads the node before it by default. An input's
 * shape includes the rows; it may have `classes`, or a `mean` and a `deviation`. The last node is the result.
 */
#pragma once

#include "graph/block.h"

typedef struct {
    const char *net;
    const char *update; /* an optimizer op with its attributes; NULL: plain SGD with momentum */
    double tolerance;   /* as a share of a tensor's largest element; 0: the usual */
    bool is_frozen;     /* batch norm runs as in evaluation */
    int64_t first_row;  /* of the rows in the global batch */
    int valid_rows;     /* in evaluation; 0: all */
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

/* Every value is on place 0, and state tensor k is in slot k. */
typedef struct {
    Block block;
    int slot_count;
    double **start;     /* by ValueId: the elements of each input and state tensor, else NULL */
    ValueId result, dy; /* dy is the result's gradient, or NONE */
    ValueId *gradients; /* by ValueId; or NONE */
} Trial;

Trial make_trial(Arena *arena, const Case *source, Form form);
