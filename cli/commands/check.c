#include "cli/commands/check/choice_report.h"
#include "cli/commands/check/data.h"
#include "cli/commands/check/device_table.h"
#include "cli/commands/check/layer_table.h"
#include "cli/commands/check/verdict.h"
#include "cli/commands/commands.h"
#include "cli/terminal/console.h"
#include "graph/dump/device_list.h"
#include "run/infer/evaluate.h"
#include "run/measure/speeds.h"
#include "run/memory.h"
#include "run/placement.h"
#include "run/pretrained.h"
#include "run/setup_notes.h"

/* Training, if the net has a loss and something to train; else whatever it can do. */
static bool main_request(Setup *setup, PlanRequest *request, Error *error)
{
    bool has_loss = false, has_metric = false;
    vec_each (const Node, node, setup->net->block.nodes) {
        has_loss |= node->op->role == ROLE_LOSS;
        has_metric |= node->op->role == ROLE_METRIC;
    }
    *request = has_loss ? (PlanRequest){.kind = PLAN_TRAIN} : evaluation_request(setup, NULL);
    if (!has_loss)
        add_note(setup->notes, NOTE_INFO, "the net has no loss, so it cannot be trained; checking it for %s",
                 has_metric ? "eval" : "predict");
    return has_loss || has_metric || prediction_request(setup, (StringVec){0}, request, error);
}

/* A short report on a net that nothing limits or times needs none. */
static bool needs_verdict(const Setup *setup)
{
    return setup->cluster || setup->model->placement.memory_limit || net_is_long(setup->net) ||
           setup->blueprint->places.count > SHORT_DEVICE_LIST;
}

static void print_report(Setup *setup, const Plan *plan, const Budget *budgets, Verdict verdict, bool folds)
{
    Text text = {0};
    if (needs_verdict(setup))
        describe_verdict(&text, setup, verdict);
    describe_layers(&text, setup->blueprint, folds ? LAYERS_FOLDED : LAYERS_UNFOLDED);
    describe_choice(&text, setup, folds);
    text_printf(&text, "\nOne %s step of %s sample%s:\n", plan_kind_name(plan->kind),
                format_count(setup->net->rows).text, plural(setup->net->rows));
    describe_budgets(&text, plan, budgets, folds);
    text_printf(&text, "\nThe plan's %s ops are proved free of races and deadlock.\n",
                format_count(plan->block.nodes.count).text);
    describe_data(&text, setup);
    fputs(text_string(&text), stdout);
    text_free(&text);
}

static void put_layers(Json *layers, Setup *setup)
{
    const Net *net = setup->net;
    const int64_t *parameters = parameters_by_layer(&setup->arena, net);
    DeviceLister lister = {&setup->arena, setup->blueprint->places, setup->blueprint->ranks, .folds = false};
    vec_each (const Node, node, net->block.nodes) {
        Json *layer = json_push(layers, json_new_object());
        json_put(layer, "name", json_new_text(node->name));
        json_put(layer, "op", json_new_text(node->op->name));
        if (node->out.count && node_output(&net->block, node, 0)->kind == VALUE_ROWS) {
            Shape shape = node_output(&net->block, node, 0)->shape;
            Json *dims = json_put(layer, "shape", json_new_array());
            for (int k = 1; k < shape.rank; k++)
                json_push(dims, json_new_int(shape.dims[k]));
        }
        json_put(layer, "parameters", json_new_int(parameters[node->layer]));
        json_put(layer, "devices", json_new_text(list_shares(lister, setup->blueprint->shares[node->layer])));
        json_put(layer, "why", json_new_text(setup->blueprint->reasons[node->layer]));
    }
}

static void put_budgets(Json *devices, const Plan *plan, const Budget *budgets)
{
    for (PlaceId place = 0; place < plan->places.count; place++) {
        const Budget *budget = &budgets[place];
        Json *device = json_push(devices, json_new_object());
        json_put(device, "rank", json_new_int(plan->places.items[place].rank));
        json_put(device, "device", json_new_text(format_device(plan->places.items[place]).text));
        json_put(device, "weights_bytes", json_new_int((int64_t)budget->state_bytes));
        json_put(device, "optimizer_bytes", json_new_int((int64_t)budget->optimizer_bytes));
        json_put(device, "working_bytes", json_new_int((int64_t)budget->working_bytes));
        json_put(device, "overhead_bytes", json_new_int((int64_t)budget->overhead_bytes));
        json_put(device, "gradients_bytes", json_new_int((int64_t)budget->gradient_bytes));
        json_put(device, "activations_bytes", json_new_int((int64_t)budget->activation_bytes));
        json_put(device, "memory_bytes", json_new_int((int64_t)budget_bytes(budget)));
        json_put(device, "sent_bytes", json_new_int((int64_t)budget->sent_bytes));
        json_put(device, "received_bytes", json_new_int((int64_t)budget->received_bytes));
        json_put(device, "flops", json_new_number(budget->flops));
    }
}

static Json *report_to_json(Setup *setup, const Plan *plan, const Budget *budgets, Verdict verdict)
{
    Json *report = json_new_object();
    json_put(report, "name", json_new_text(setup->model->name));
    json_put(report, "parameters", json_new_int(net_parameter_count(setup->net)));
    json_put(report, "trained_parameters", json_new_int(trained_parameter_count(setup->blueprint)));
    json_put(report, "plan", json_new_text(plan_kind_name(plan->kind)));
    json_put(report, "ops", json_new_int(plan->block.nodes.count));
    json_put(report, "ranks", json_new_int(plan->ranks));
    json_put(report, "fits", json_new_bool(verdict_fits(verdict)));
    json_put(report, "memory_bytes", json_new_int((int64_t)verdict.most_bytes));
    if (setup->cluster)
        json_put(report, "predicted_step_ms", json_new_number(1e3 * verdict.estimate.seconds));
    if (setup->choice)
        json_put(report, "auto", choice_to_json(setup));
    put_budgets(json_put(report, "devices", json_new_array()), plan, budgets);
    put_layers(json_put(report, "layers", json_new_array()), setup);
    json_put(report, "data", data_to_json(setup));
    return report;
}

/* Speeds are otherwise known only to a cluster's description, or where `auto` had a choice. */
static bool find_speeds_if_expected(Setup *setup, const Options *options, Error *error)
{
    return setup->cluster || !expects_step_time(options->expectations) ||
           find_speeds(setup, &options->session, false, error);
}

bool command_check(Setup *setup, const Options *options, Error *error)
{
    PlanRequest request;
    if (!pretrained_assume_types(setup, error) || !main_request(setup, &request, error))
        return false;
    if (options->wants_dump)
        return print_graph(setup, request, options, error);
    if (!place_without_devices(setup, &options->session, request, error) ||
        !build_main_plan(setup, &options->session, request, error) ||
        !find_speeds_if_expected(setup, options, error))
        return false;
    /* What is wrong with the data comes last, below a report that is still of use. */
    bool data_is_sound = options->skips_data || check_data(setup, error);
    if (!options->skips_data && data_is_sound && !make_room_for_data(setup, &options->session, error))
        return false;
    const Plan *plan = setup->plans[request.kind];
    const Budget *budgets = setup_budgets(setup);
    Error shortage;
    bool fits = check_memory_limit(setup, &options->session, request, budgets, &shortage) &&
                check_device_memory(setup, plan, budgets, &shortage) &&
                check_accelerators_here(setup, &options->session, budgets, &shortage);
    Verdict verdict = reach_verdict(setup, budgets, fits);
    Json *report = report_to_json(setup, plan, budgets, verdict);
    Error unmet;
    bool is_met = expectations_check_plan(options->expectations, report, &unmet);
    bool has_keys = is_met || unmet.status == STATUS_UNMET;
    if (has_keys && options->wants_json)
        print_json(report);
    else if (has_keys)
        print_report(setup, plan, budgets, verdict, !options->dump.unfolds);
    json_free(report);
    if (request.kind == PLAN_TRAIN)
        warn_of_idle_parameters(setup);
    /* Only a warning: the model may be meant for a larger machine. */
    Error problem;
    if (!setup->model->placement.cluster && !setup_check_memory(setup, 0, &problem))
        add_note(setup->notes, NOTE_WARNING, "%s", problem.message);
    if (!data_is_sound)
        error_add_line(error, "--no-data checks the model without its data");
    if (!has_keys || (data_is_sound && verdict.is_within_limits && !is_met))
        *error = unmet;
    else if (data_is_sound && !verdict.is_within_limits)
        *error = shortage;
    return data_is_sound && verdict.is_within_limits && is_met;
}
