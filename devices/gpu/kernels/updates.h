/* SGD and Adam, with weight decay and clipping by the global norm. */
#pragma once

#include "devices/gpu/kernels/dialect.h"

KERNEL(update, UpdateJob)
{
    enum { SQUARES, GRAD, WEIGHT, FIRST_MOMENT, SECOND_MOMENT, LR, STEP, ALL_SQUARES };
    SHARED double shared[GROUP_SIZE];
    SHARED float corrections[2]; /* Adam's bias corrections, 1 - β^step */
    double lr = HAS(LR) ? *FLOATS(LR) : 0, squares = 0;
    if (THREAD < 2 && job.formula == UPDATE_ADAM)
        corrections[THREAD] = (float)(1 - pow(THREAD ? job.beta2 : job.beta1, (double)*INTS(STEP)));
    BARRIER();
    float clip = HAS(ALL_SQUARES) ? (float)fmin(1.0, job.max_norm / (sqrt(*DOUBLES(ALL_SQUARES)) + 1e-6)) : 1;
    /* Decoupled weight decay (AdamW) scales the weight; the L2 kind adds to the gradient. */
    float decay_factor = (float)(job.is_decoupled ? 1 - lr * job.weight_decay : 1);
    float decay = job.is_decoupled ? 0 : (float)job.weight_decay, momentum = (float)job.momentum;
    FOR_EACH (k, job.count) {
        float grad = FLOATS(GRAD)[k];
        squares += (double)grad * grad;
        if (job.formula == UPDATE_NONE)
            continue;
        float weight = FLOATS(WEIGHT)[k];
        grad = grad * clip + decay * weight;
        float change = grad;
        if (job.formula == UPDATE_ADAM) {
            float m = FLOATS(FIRST_MOMENT)[k] + (float)(1 - job.beta1) * (grad - FLOATS(FIRST_MOMENT)[k]);
            FLOATS(FIRST_MOMENT)[k] = m;
            float v = FLOATS(SECOND_MOMENT)[k] * (float)job.beta2 + (float)(1 - job.beta2) * grad * grad;
            FLOATS(SECOND_MOMENT)[k] = v;
            change = m / corrections[0] / (sqrt(v / corrections[1]) + (float)job.eps);
        } else if (HAS(FIRST_MOMENT)) {
            float velocity = FLOATS(FIRST_MOMENT)[k] * momentum + grad;
            FLOATS(FIRST_MOMENT)[k] = velocity;
            change = job.is_nesterov ? grad + momentum * velocity : velocity;
        }
        FLOATS(WEIGHT)[k] = weight * decay_factor - (float)lr * change;
    }
    squares = tree_sum(shared, squares, GROUP_SIZE);
    if (THREAD == 0)
        DOUBLES(SQUARES)[GROUP] = squares;
}
