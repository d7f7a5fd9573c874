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

static Label describe_losses(const ProgressBar *bar)
{
    double steps = (double)bar->steps_unshown, perplexity = exp(bar->log_perplexity_sum / steps);
    Label loss = label_printf("loss %s", format_score(bar->loss_sum / steps).text);
    return isnan(perplexity) ? loss
                             : label_printf("%s  perplexity %s", loss.text, format_score(perplexity).text);
}

void progress_bar_step(ProgressBar *bar, const TrainStep *done)
{
    const TrainStart *start = &bar->start;
    int64_t step = done->step;
    double now = bar->last_ended = done->ended;
    bar->tokens += done->tokens;
    if (!isnan(done->loss)) {
        bar->loss_sum += done->loss;
        bar->log_perplexity_sum += done->log_perplexity;
        bar->steps_unshown++;
    }
    if (now < bar->shown_at + console_progress_interval())
        return;
    double steps_per_second = (double)(step - start->first_step + 1) / (now - bar->began);
    double rate =
        bar->tokens ? (double)bar->tokens / (now - bar->began) : steps_per_second * (double)bar->batch_size;
    Label figures =
        label_printf("%s  %s  %s %s/s  %s left", describe_position(start, step).text,
                     describe_losses(bar).text, format_rate(rate).text, bar->tokens ? "tokens" : "samples",
                     format_duration((double)(start->steps - step) / steps_per_second).text);
    console_progress(figures.text, (double)step / (double)start->steps);
    bar->shown_at = now;
    bar->loss_sum = bar->log_perplexity_sum = 0;
    bar->steps_unshown = 0;
}

void progress_bar_evaluated(const ProgressBar *bar, const Json *record, double now)
{
    Text figures = {0};
    int64_t tokens;
    describe_record(&figures, record);
    if (bar->tokens && json_as_int(json_member(record, "tokens"), &tokens))
        text_printf(&figures, "  %s tokens/s", format_rate((double)tokens / (now - bar->last_ended)).text);
    console_printf("%s  eval %s  (%s)\n", describe_position(&bar->start, record_step(record)).text,
                   text_string(&figures), format_duration(now - bar->began).text);
    text_free(&figures);
}

void progress_bar_finish(const ProgressBar *bar)
{
    if (bar->tokens)
        console_printf("trained on %s\n", describe_tokens(bar->tokens, bar->last_ended - bar->began).text);
}
