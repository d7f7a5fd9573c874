/* How training is going: a bar on a terminal, a line now and then anywhere else. */
#pragma once

#include "run/train/train.h"

typedef struct {
    TrainStart start;
    int64_t batch_size;
    double began;
    /* Since the last time that it was shown: */
    double shown_at, loss_sum;
    int64_t steps_unshown;
} ProgressBar;

ProgressBar progress_bar_make(const TrainStart *start, int64_t batch_size, double now);
void progress_bar_step(ProgressBar *bar, int64_t step, double loss, double now);
void progress_bar_evaluated(const ProgressBar *bar, const Json *record, double now);
