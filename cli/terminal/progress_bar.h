/* How training is going: a bar on a terminal, a line now and then anywhere else. */
#pragma once

#include "run/train/train.h"

typedef struct {
    TrainStart start;
    int64_t batch_size;
    double began, last_ended; /* the latter of a step */
    int64_t tokens;
    /* Since the last time that it was shown: */
    double shown_at, loss_sum, log_perplexity_sum;
    int64_t steps_unshown;
} ProgressBar;

ProgressBar progress_bar_make(const TrainStart *start, int64_t batch_size, double now);
void progress_bar_step(ProgressBar *bar, const TrainStep *done);
void progress_bar_evaluated(const ProgressBar *bar, const Json *record, double now);
/* Says how many tokens were trained on, if any, and how fast. */
void progress_bar_finish(const ProgressBar *bar);
