/* The optimizers: one pass that updates a weight and its moments, and sums the gradient's squares. */
#pragma once

#include "devices/cpu/loops/vector.h"

/* What is the same for every element of one step. */
typedef struct {
    float clip, decay, shrink, rate;
    float first_keep, first_take, second_keep, second_take, second_correction, eps;
} Rates;

typedef void Update(const UpdateJob *job, const Rates *rates, Floats grad, int64_t at, int64_t count);

/* Squares are summed in floats over this many elements, and in doubles beyond. */
enum { SQUARES_RUN = 64 * LANES };

INLINE void update_all(UpdateJob job, Tasks tasks, Rates rates, Update *update)
{
    Doubles total = {0};
    for (int64_t at = tasks.begin; at < tasks.end;) {
        Floats squares = {0};
        for (int64_t end = min_i64(at + SQUARES_RUN, tasks.end); at < end; at += LANES) {
            Floats grad = load_some(job.grad + at, end - at);
            squares += grad * grad;
            if (update)
                update(&job, &rates, grad * rates.clip, at, end - at);
        }
        total += WIDEN(squares);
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
    update_all(*(const UpdateJob *)job, tasks, (Rates){0}, NULL);
}

INLINE void sgd_step(const UpdateJob *job, const Rates *rates, Floats grad, int64_t at, int64_t count)
{
    Floats weight = load_some(job->weight + at, count);
    grad += weight * rates->decay;
    if (job->first_moment) {
        Floats velocity = load_some(job->first_moment + at, count) * rates->first_keep + grad;
        store_some(job->first_moment + at, velocity, count);
        grad = job->is_nesterov ? grad + velocity * rates->first_keep : velocity;
    }
    store_some(job->weight + at, weight - grad * rates->rate, count);
}

static void loop_sgd_update(const void *data, Tasks tasks)
{
    const UpdateJob *job = data;
    Rates rates = {.clip = clip_factor(job),
                   .decay = (float)job->weight_decay,
                   .rate = *job->lr,
                   .first_keep = (float)job->momentum};
    update_all(*job, tasks, rates, sgd_step);
}

INLINE void adam_step(const UpdateJob *job, const Rates *rates, Floats grad, int64_t at, int64_t count)
{
    Floats weight = load_some(job->weight + at, count);
    grad += weight * rates->decay;
    Floats first = load_some(job->first_moment + at, count) * rates->first_keep + grad * rates->first_take;
    Floats second =
        load_some(job->second_moment + at, count) * rates->second_keep + grad * grad * rates->second_take;
    store_some(job->first_moment + at, first, count);
    store_some(job->second_moment + at, second, count);
    Floats change = first / (square_root(second) * rates->second_correction + rates->eps);
    store_some(job->weight + at, weight * rates->shrink - change * rates->rate, count);
}

static void loop_adam_update(const void *data, Tasks tasks)
{
    const UpdateJob *job = data;
    Rates rates = {
        .clip = clip_factor(job),
        .decay = job->is_decoupled ? 0 : (float)job->weight_decay,
        .shrink = job->is_decoupled ? (float)(1 - *job->lr * job->weight_decay) : 1,
        .rate = (float)(*job->lr / (1 - pow(job->beta1, *job->step))),
        .first_keep = (float)job->beta1,
        .first_take = (float)(1 - job->beta1),
        .second_keep = (float)job->beta2,
        .second_take = (float)(1 - job->beta2),
        .second_correction = (float)(1 / sqrt(1 - pow(job->beta2, *job->step))),
        .eps = (float)job->eps,
    };
    update_all(*job, tasks, rates, adam_step);
}
