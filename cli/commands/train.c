#include <inttypes.h>

#include "base/clock.h"
#include "cli/commands/check/layer_table.h"
#include "cli/commands/commands.h"
#include "cli/commands/eval_baselines.h"
#include "cli/signals.h"
#include "cli/terminal/console.h"
#include "cli/terminal/progress_bar.h"
#include "run/setup_notes.h"

typedef struct {
    const Setup *setup;
    bool has_begun;
    ProgressBar bar;
} TrainDisplay;

static void show_beginning(void *context, const TrainStart *start)
{
    TrainDisplay *display = context;
    const Setup *setup = display->setup;
    /* Until now there was nothing to save, so a signal simply ended the program. */
    catch_stop_signals();
    if (!display->has_begun) {
        Text table = {0};
        describe_layers(&table, setup->blueprint, LAYERS_BRIEF);
        console_printf("%s\n", text_string(&table));
        text_free(&table);
        warn_of_idle_parameters(setup);
    }
    if (start->first_step > 1)
        console_printf("resuming %s after step %" PRId64 " of %" PRId64 "\n", start->folder,
                       start->first_step - 1, start->steps);
    else
        console_printf("training on %s samples: %s step%s of %s, into %s\n",
                       format_count(dataset_rows(setup->data[SPLIT_TRAIN])).text,
                       format_count(start->steps).text, plural(start->steps),
                       format_count(setup->net->rows).text, start->folder);
    display->has_begun = true;
    display->bar = progress_bar_make(start, setup->net->rows, now_seconds());
}

static void show_step(void *context, const TrainStep *step)
{
    progress_bar_step(&((TrainDisplay *)context)->bar, step);
}

static void show_evaluation(void *context, const Json *record)
{
    progress_bar_evaluated(&((TrainDisplay *)context)->bar, record, now_seconds());
}

/* The run has succeeded whether or not its targets can be read again. */
static void judge_result(Setup *setup, const Options *options, const TrainResult *training)
{
    ComparisonVec comparisons;
    Error ignored;
    if (!training->is_paused && record_split(training->record) == SPLIT_EVAL &&
        compare_with_baselines(setup, &options->session, training->record, &comparisons, &ignored))
        note_unbeaten_baselines(setup->notes, comparisons);
}

bool command_train(Setup *setup, const Options *options, Error *error)
{
    if (options->wants_dump)
        return print_graph(setup, (PlanRequest){.kind = PLAN_TRAIN}, options, error);
    TrainDisplay display = {.setup = setup};
    TrainCallbacks callbacks = {show_beginning, show_step, show_evaluation, &display, options->started};
    TrainResult training;
    if (!run_training(setup, &options->session, &options->train, options->expectations, &callbacks, &training,
                      error))
        return false;
    progress_bar_finish(&display.bar);
    judge_result(setup, options, &training);
    console_printf(training.is_paused ? "paused; to go on, repeat the command with --resume --out %s\n"
                                      : "the weights are in %s\n",
                   training.folder);
    print_record(training.record, options->wants_json);
    bool ok = training.is_paused || expectations_check(options->expectations, training.record, error);
    json_free(training.record);
    return ok;
}
