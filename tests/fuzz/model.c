/* A model file, through every pass and dump. A light net also takes a step of each plan on synthetic data. */
#include <string.h>

#include "data/feed.h"
#include "formats/huggingface/family_pictures.h"
#include "formats/huggingface/family_pooling.h"
#include "graph/dump/dump.h"
#include "parser/resolved.h"
#include "rewrite/budget.h"
#include "run/setup.h"
#include "tests/fuzz/lone_rank.h"
#include "tests/fuzz/targets.h"

enum { MOST_EXPANDED_NODES = 4000 };

static void check_dumps(const Plan *plan)
{
    for (DumpFormat format = DUMP_TEXT; format <= DUMP_JSON; format++) {
        Error error;
        Text text = {0};
        REQUIRE(dump_view(plan, WHOLE_DUMP(format), &text, &error), &error);
        Json *json = format == DUMP_JSON ? json_parse(text.bytes, text.size, "the dump", &error) : NULL;
        REQUIRE(json || format != DUMP_JSON, &error);
        json_free(json);
        text_free(&text);
    }
}

/* What a run's folder keeps of the model must read as a model again. */
static void check_resolved(Model *model, const Blueprint *blueprint)
{
    Error error;
    Text text = {0};
    if (model_write_resolved(model, (ResolvedPlacement){.ranks = blueprint->ranks}, &text, &error)) {
        Model *again = model_parse("again.yaml", text.bytes, (OverrideVec){0}, NULL, &error);
        REQUIRE(again || strstr(error.message, "limit"), &error);
        model_free(again);
    }
    text_free(&text);
}

/* A net may lack what a plan needs, but no pass may make a plan that the verifier refuses. */
static bool add_plan(Setup *setup, PlanRequest request, Error *error)
{
    bool ok = setup_plan(setup, request, error);
    REQUIRE(ok || error->status == STATUS_USAGE, error);
    return ok;
}

static bool add_plans(Setup *setup, Error *error)
{
    PlanRequest prediction = {.kind = PLAN_PREDICT};
    vec_each (const NamedValue, output, setup->net->outputs)
        ints_add_once(&setup->arena, &prediction.outputs, output->value);
    int count = add_plan(setup, (PlanRequest){.kind = PLAN_TRAIN}, error);
    count += add_plan(setup, (PlanRequest){.kind = PLAN_EVAL}, error);
    count += prediction.outputs.count && add_plan(setup, prediction, error);
    count += has_averages(setup->blueprint) && add_plan(setup, (PlanRequest){.kind = PLAN_SWAP}, error);
    return count && add_plan(setup, request_for_all_state(setup, PLAN_LOAD), error) &&
           add_plan(setup, request_for_all_state(setup, PLAN_SAVE), error);
}

static bool take_steps(Setup *setup, Error *error)
{
    DataSpec *data = &setup->model->data;
    FeedOptions feed = {.recipe = &setup->model->recipe};
    RankOptions options = {.batches = feed_from_datasets(&feed), .precision = feed.recipe->precision};
    memcpy(options.plans, setup->plans, sizeof options.plans);
    double elements = 0;
    vec_each (const InputSpec, input, data->inputs)
        elements += (double)shape_elements(input->shape);
    if (!plans_are_light(&options) || elements * (double)setup->net->rows > 1e5)
        return true;
    data->sources[SPLIT_TRAIN] = (SourceSpec){SOURCE_SYNTHETIC, .synthetic_rows = setup->net->rows};
    data->sources[SPLIT_EVAL] = (SourceSpec){.kind = SOURCE_ABSENT};
    if (!(setup->data[SPLIT_TRAIN] = dataset_open(&(DatasetOptions){.spec = data}, error)))
        return false;
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++)
        feed.data[kind] = setup->data[SPLIT_TRAIN];
    return run_alone(options, error);
}

static bool use_model(Setup *setup, Error *error)
{
    Model *model = setup->model;
    if (!(setup->net = model_build_net(model, &unheard_notes, error)) ||
        !(setup->blueprint =
              blueprint_make(&setup->arena, setup->net, &model->recipe, &model->placement, error)))
        return false;
    check_resolved(model, setup->blueprint);
    if ((double)setup->net->block.nodes.count * model->recipe.microbatches * setup->blueprint->places.count >
        MOST_EXPANDED_NODES)
        return true;
    if (!add_plans(setup, error))
        return false;
    check_dumps(setup_main_plan(setup));
    plan_budgets(&setup->arena, setup->blueprint, setup_main_plan(setup));
    return take_steps(setup, error);
}

bool fuzz_model(Input input)
{
    Error error = {0};
    Setup setup = {0};
    put_file(&setup.arena, "included.yaml", text_input("blocks: {twice: {net: [relu, tanh]}}\n"));
    setup.model =
        model_read(put_file(&setup.arena, "model.yaml", input), (OverrideVec){0}, &unheard_notes, &error);
    bool ok = setup.model && use_model(&setup, &error);
    setup_close(&setup);
    return verdict(ok, &error);
}

/* The one text stands for each of a pretrained model's files of settings. */
bool fuzz_config(Input input)
{
    static const char *const files[] = {"config.json", "preprocessor_config.json",
                                        "sentence_bert_config.json"};
    Error error = {0};
    Arena arena = {0};
    for (int k = 0; k < COUNT_OF(files); k++)
        put_file(&arena, files[k], input);
    put_file(&arena, "modules.json", text_input("[{\"type\": \"models.Pooling\", \"path\": \"\"}]"));
    Repository *repository = repository_open(&arena, target_folder, NULL, &unheard_notes, &error);
    REQUIRE(repository, &error);
    Family family;
    bool ok = family_open(repository, &family, &error);
    if (ok && family.kind == FAMILY_VISION)
        ok = family_read_pictures(repository, &family, &(InputSpec){0}, &error);
    if (ok && family.kind == FAMILY_ENCODER)
        ok = family_read_pooling(repository, &family, &(Pooling){0}, &error);
    Text text = {0};
    if (ok)
        family_write_model(&family, 1, 2, &text);
    Model *model = ok ? model_parse("m.yaml", text_string(&text), (OverrideVec){0}, NULL, &error) : NULL;
    ok = model && model_build_net(model, NULL, &error);
    model_free(model);
    text_free(&text);
    arena_free(&arena);
    return verdict(ok, &error);
}
