#include "cli/model_argument.h"

#include <fnmatch.h>

#include "base/file.h"
#include "cli/terminal/console.h"
#include "run/destination.h"
#include "run/infer/data_flag.h"
#include "run/run_files.h"

/* A trained net is used wherever the flags say, not on the machines that trained it. */
static void drop_placement(Options *options)
{
    OverrideVec given = options->overrides;
    options->overrides = (OverrideVec){0};
    vec_push(&options->arena, &options->overrides, (Override){"the run's folder", "", OVERRIDE_UNPLACE});
    vec_each (const Override, override, given)
        vec_push(&options->arena, &options->overrides, *override);
}

static bool expand_run_folder(CommandId command, Options *options, Error *error)
{
    const char *folder = options->model;
    TrainOptions *train = &options->train;
    options->model = resolved_model_path(&options->arena, folder);
    if (!options->model)
        return fail(
            error, STATUS_USAGE,
            "%s is a folder, but holds no model that a run has written; name the model's YAML file, or the "
            "--out of a run",
            folder);
    if (command == COMMAND_TRAIN) {
        if (train->resumes && !train->folder)
            train->folder = folder;
        if (train->resumes && !train->init && !paths_are_one_file(train->folder, folder))
            return fail(
                error, STATUS_USAGE,
                "a run goes on in its own folder, so drop --out, or copy %s to %s first; for a new run "
                "from its weights, add --init %s",
                folder, train->folder, folder);
        if (!train->init && !train->resumes)
            train->init = folder;
    } else if (command == COMMAND_CHECK) {
        options->weights = path_exists(run_file_path(&options->arena, folder, RUN_WEIGHTS)) ? folder : NULL;
    } else if (command != COMMAND_BENCH) {
        options->weights = options->weights ? options->weights : folder;
        drop_placement(options);
    }
    return true;
}

static bool check_destinations(Setup *setup, CommandId command, const Options *options, Error *error)
{
    const char *result = options->predict.destination, *trace = options->session.trace_path;
    vec_each (const char *, entry, options->predict.data)
        vec_push(&setup->arena, &setup->files_read, data_entry_path(setup, *entry, &(const char *){0}));
    if (options->session.peers.authority)
        vec_push(&setup->arena, &setup->files_read, options->session.peers.authority);
    if (destinations_collide(result, trace))
        return fail(error, STATUS_USAGE, "--to and --trace both name %s; give each a file of its own", trace);
    return (command == COMMAND_EXPORT || check_destination(setup, DESTINATION_PREDICTIONS, result, error)) &&
           check_destination(setup, DESTINATION_TRACE, trace, error);
}

bool open_model_argument(Setup *setup, CommandId command, Options *options, Error *error)
{
    PredictOptions *predict = &options->predict;
    if (predict->masks && predict->data.count != 1)
        return fail(error, STATUS_USAGE, "--masks go with one folder of pictures; give that with --data");
    if (predict->masks)
        vec_push(&options->arena, &predict->data, predict->masks);
    bool is_folder = path_is_folder(options->model);
    if (!fnmatch("*.safetensors", options->model, 0))
        return fail(error, STATUS_USAGE,
                    "%s holds weights; name its run's folder, or a model file with %s %s", options->model,
                    command == COMMAND_TRAIN ? "--init" : "--weights", options->model);
    if (is_folder && !expand_run_folder(command, options, error))
        return false;
    const TrainOptions *train = &options->train;
    /* A dump needs no weights, but takes columns and classes from those that are there. */
    if (options->wants_dump && options->weights && !path_exists(options->weights))
        options->weights = NULL;
    EarlierRun earlier = {options->weights, train->resumes ? train->folder : NULL,
                          options->wants_dump ? NULL : train->init, train->reinit, is_folder};
    bool only_measures = command == COMMAND_CHECK || command == COMMAND_BENCH;
    earlier.needs_weights = !only_measures && !options->wants_dump;
    earlier.only_infers = !only_measures && command != COMMAND_TRAIN;
    return setup_open(setup, options->model, options->overrides, earlier, &console_notes, error) &&
           check_destinations(setup, command, options, error);
}
