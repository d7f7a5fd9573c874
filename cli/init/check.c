#include "cli/init/check.h"

#include <string.h>

#include "cli/commands/check/data.h"
#include "data/infer_spec.h"
#include "data/loader.h"
#include "data/pictures/named_pictures.h"
#include "run/infer/predict.h"

enum { MOST_DECODED_PICTURES = 2000 };

static bool check_scaffold_data(Setup *setup, Error *error)
{
    const DataSpec *spec = &setup->model->data;
    int64_t pictures = 0;
    bool has_pictures = spec->sources[SPLIT_TRAIN].kind == SOURCE_IMAGES || first_named_picture(spec) != NONE;
    for (int split = 0; split < SPLIT_COUNT && has_pictures; split++) {
        if (!setup_split(setup, split, setup_fed_inputs(setup), error))
            return false;
        pictures += dataset_rows(setup->data[split]);
    }
    if (pictures <= MOST_DECODED_PICTURES) {
        for (int split = 0; split < SPLIT_COUNT; split++) {
            dataset_close(setup->data[split]);
            setup->data[split] = NULL;
        }
        if (!check_data(setup, error))
            return false;
    }
    const Recipe *recipe = &setup->model->recipe;
    return loader_check_batch_size(setup->data[SPLIT_TRAIN], recipe->shuffle, recipe->batch_size, (Span){0},
                                   error);
}

/* As in "correct it, or give input 'label' `unknown: true`": there is no model yet to put a key in. */
static void drop_advice_on_keys(Error *error)
{
    char *advice = strstr(error->message, ", or give ");
    if (advice && strchr(advice, '`'))
        *advice = '\0';
}

static bool make_plan(Setup *setup, const Scaffold *scaffold, Error *error)
{
    Model *model = setup->model;
    model->data.processor = scaffold->processor;
    if (!infer_data_spec(&model->arena, &model->data, NULL, NULL, error))
        return false;
    setup->net = model_build_net(model, NULL, error);
    if (!setup->net)
        return false;
    setup->blueprint = blueprint_make(&setup->arena, setup->net, &model->recipe, &model->placement, error);
    PlanRequest request = {.kind = PLAN_TRAIN};
    return setup->blueprint &&
           (!scaffold->only_predicts || prediction_request(setup, (StringVec){0}, &request, error)) &&
           setup_plan(setup, request, error);
}

/* Without notes: the template has given those that matter now, and `train` gives the rest. */
bool check_scaffold(Scaffold *scaffold, Error *error)
{
    if (!scaffold->data)
        return true;
    Model *model =
        model_parse(scaffold->destination, text_string(&scaffold->text), (OverrideVec){0}, NULL, error);
    Setup setup = {.model = model, .picture_check = CHECK_PICTURE_HEADERS};
    bool ok = model && make_plan(&setup, scaffold, error) &&
              (scaffold->only_predicts || check_scaffold_data(&setup, error));
    setup_close(&setup);
    if (ok)
        return true;
    drop_advice_on_keys(error);
    error_add_line(error, "%s is not written, since it would not %s; correct the data, and start again",
                   scaffold->destination, scaffold->only_predicts ? "predict" : "train");
    return false;
}
