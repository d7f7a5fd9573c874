/* SGD and Adam, with weight decay and clipping by the global norm. */
#pragma once

#include "devices/gpu/kernels/dialect.h"

KERNEL(update, UpdateJob)
{
    SHARED double shared[GROUP_SIZE];
    SHARED float corrections[2];
    double lr = HAS(5) ? *FLOATS(5) : 0, squares = 0;
    if (THREAD < 2 && job.formula == UPDATE_ADAM)
        corrections[THREAD] = (float)(1 - pow(THREAD ? job.beta2 : job.beta1, (double)*INTS(6)));
    BARRIER();
    float clip = HAS(7) ? (float)fmin(1.0, job.max_norm / (sqrt(*DOUBLES(7)) + 1e-6)) : 1;
    float decay_factor = (float)(job.is_decoupled ? 1 - lr * job.weight_decay : 1);
    float decay = job.is_decoupled ? 0 : (float)job.weight_decay, momentum = (float)job.momentum;
    FOR_EACH (k, job.count) {
        float grad = FLOATS(1)[k];
        squares += (double)grad * grad;
        if (job.formula == UPDATE_NONE)
            continue;
        float weight = FLOATS(2)[k], change = grad = grad * clip + decay * weight;
        if (job.formula == UPDATE_ADAM) {
            float m = FLOATS(3)[k] = FLOATS(3)[k] + (float)(1 - job.beta1) * (grad - FLOATS(3)[k]);
            float v = FLOATS(4)[k] = FLOATS(4)[k] * (float)job.beta2 + (float)(1 - job.beta2) * grad * grad;
            change = m / corrections[0] / (sqrt(v / corrections[1]) + (float)job.eps);
        } else if (HAS(3)) {
            float velocity = FLOATS(3)[k] = FLOATS(3)[k] * momentum + grad;
            change = job.is_nesterov ? grad + momentum * velocity : velocity;
        }
        FLOATS(2)[k] = weight * decay_factor - (float)lr * change;
    }
    squares = tree_sum(shared, squares, GROUP_SIZE);
    if (THREAD == 0)
        DOUBLES(0)[GROUP] = squares;
}
