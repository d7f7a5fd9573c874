/* The optimizers: one pass that updates a weight and its moments, and sums the gradient's squares. */
#pragma once

#include "devices/cpu/loops/vector.h"

/* What is the same for every element of one step. SGD's momentum is beta1. */
typedef struct {
    float clip, l2_decay, decoupled_decay, step_size;
    float beta1, one_minus_beta1, beta2, one_minus_beta2, second_correction, eps;
} StepConstants;

typedef void Update(const UpdateJob *job, const StepConstants *constants, Floats grad, int64_t at,
                    int64_t count);

/* Squares are summed in floats over this many elements, and in doubles beyond. */
enum { SQUARES_RUN = 64 * LANES };

INLINE void update_all(UpdateJob job, Tasks tasks, StepConstants constants, Update *update)
{
    Doubles total = {0};
    for (int64_t at = tasks.begin; at < tasks.end;) {
        Floats squares = {0};
        for (int64_t end = min_i64(at + SQUARES_RUN, tasks.end); at < end; at += LANES) {
            Floats grad = load_some(job.grad + at, end - at);
            squares += grad * grad;
            if (update)
                update(&job, &constants, grad * constants.clip, at, end - at);
        }
        total += TO_DOUBLES(squares);
    }
    for (int lane = 1; lane < LANES; lane++)
        total[0] += total[lane];
    job.squares.parts[tasks.thread][0] = total[0];
}

INLINE float clip_factor(const UpdateJob *job)
{
    double factor = job->all_squares ? job->max_norm / (sqrt(*job->all_squares) + 1e-6) : 1;
    return factor > 1 ? 1 : (float)factor;
}

static void loop_sum_of_squares(const void *job, Tasks tasks)
{
    update_all(*(const UpdateJob *)job, tasks, (StepConstants){0}, NULL);
}

INLINE void sgd_step(const UpdateJob *job, const StepConstants *constants, Floats grad, int64_t at,
                     int64_t count)
{
    Floats weight = load_some(job->weight + at, count);
    grad += weight * constants->l2_decay;
    if (job->first_moment) {
        Floats velocity = load_some(job->first_moment + at, count) * constants->beta1 + grad;
        store_some(job->first_moment + at, velocity, count);
        grad = job->is_nesterov ? grad + velocity * constants->beta1 : velocity;
    }
    store_some(job->weight + at, weight - grad * constants->step_size, count);
}

static void loop_sgd_update(const void *data, Tasks tasks)
{
    const UpdateJob *job = data;
    StepConstants constants = {.clip = clip_factor(job),
                               .l2_decay = (float)job->weight_decay,
                               .step_size = *job->lr,
                               .beta1 = (float)job->momentum};
    update_all(*job, tasks, constants, sgd_step);
}

INLINE void adam_step(const UpdateJob *job, const StepConstants *constants, Floats grad, int64_t at,
                      int64_t count)
{
    Floats weight = load_some(job->weight + at, count);
    grad += weight * constants->l2_decay;
    Floats first =
        load_some(job->first_moment + at, count) * constants->beta1 + grad * constants->one_minus_beta1;
    Floats second = load_some(job->second_moment + at, count) * constants->beta2 +
                    grad * grad * constants->one_minus_beta2;
    store_some(job->first_moment + at, first, count);
    store_some(job->second_moment + at, second, count);
    Floats change = first / (square_root(second) * constants->second_correction + constants->eps);
    store_some(job->weight + at, weight * constants->decoupled_decay - change * constants->step_size, count);
}

static void loop_adam_update(const void *data, Tasks tasks)
{
    const UpdateJob *job = data;
    StepConstants constants = {
        .clip = clip_factor(job),
        .l2_decay = job->is_decoupled ? 0 : (float)job->weight_decay,
        .decoupled_decay = job->is_decoupled ? (float)(1 - *job->lr * job->weight_decay) : 1,
        .step_size = (float)(*job->lr / (1 - pow(job->beta1, *job->step))),
        .beta1 = (float)job->beta1,
        .one_minus_beta1 = (float)(1 - job->beta1),
        .beta2 = (float)job->beta2,
        .one_minus_beta2 = (float)(1 - job->beta2),
        .second_correction = (float)(1 / sqrt(1 - pow(job->beta2, *job->step))),
        .eps = (float)job->eps,
    };
    update_all(*job, tasks, constants, adam_step);
}

static void loop_ema_update(const void *data, Tasks tasks)
{
    EmaJob job = *(const EmaJob *)data;
    for (int64_t at = tasks.begin; at < tasks.end; at += LANES) {
        Floats average = load_some(job.average + at, tasks.end - at);
        average += (load_some(job.value + at, tasks.end - at) - average) * job.share;
        store_some(job.average + at, average, tasks.end - at);
    }
}
