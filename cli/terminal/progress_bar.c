#include "cli/terminal/progress_bar.h"

#include <inttypes.h>
#include <math.h>

#include "cli/terminal/console.h"
#include "run/progress.h"

ProgressBar progress_bar_make(const TrainStart *start, int64_t batch_size, double now)
{
    return (ProgressBar){*start, batch_size, .began = now, .shown_at = now};
}

static Label describe_position(const TrainStart *start, int64_t step)
{
    return label_printf("epoch %" PRId64 "/%" PRId64 "  step %" PRId64 "/%" PRId64,
                        divide_up(step, start->epoch_steps), divide_up(start->steps, start->epoch_steps),
                        step, start->steps);
}

void progress_bar_step(ProgressBar *bar, int64_t step, double loss, double now)
{
    const TrainStart *start = &bar->start;
    if (!isnan(loss)) {
        bar->loss_sum += loss;
        bar->steps_unshown++;
    }
    if (now < bar->shown_at + console_progress_interval())
        return;
    double steps_per_second = (double)(step - start->first_step + 1) / (now - bar->began);
    Label figures = label_printf("%s  loss %s  %s samples/s  %s left", describe_position(start, step).text,
                                 format_score(bar->loss_sum / (double)bar->steps_unshown).text,
                                 format_rate(steps_per_second * (double)bar->batch_size).text,
                                 format_duration((double)(start->steps - step) / steps_per_second).text);
    console_progress(figures.text, (double)step / (double)start->steps);
    bar->shown_at = now;
    bar->loss_sum = 0;
    bar->steps_unshown = 0;
}

void progress_bar_evaluated(const ProgressBar *bar, const Json *record, double now)
{
    Text figures = {0};
    describe_record(&figures, record);
    console_printf("%s  eval %s  (%s)\n", describe_position(&bar->start, record_step(record)).text,
                   text_string(&figures), format_duration(now - bar->began).text);
    text_free(&figures);
}
