#include "cli/commands/check_data.h"
#include "cli/commands/choice_report.h"
#include "cli/commands/commands.h"
#include "cli/commands/layer_table.h"
#include "cli/terminal/console.h"
#include "cli/terminal/table.h"
#include "rewrite/budget.h"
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
    *request = (PlanRequest){.kind = has_loss ? PLAN_TRAIN : PLAN_EVAL};
    if (!has_loss)
        add_note(setup->notes, NOTE_INFO, "the net has no loss, so it cannot be trained; checking it for %s",
                 has_metric ? "eval" : "predict");
    return has_loss || has_metric || prediction_request(setup, (StringVec){0}, request, error);
}

static void describe_budgets(Text *out, const Plan *plan, const Budget *budgets)
{
    Table table = {.alignments = "lrrrrrrr"};
    table_add_titles(&table, "device|weights|optimizer|working|memory|sends|receives|GFLOP");
    for (PlaceId place = 0; place < plan->places.count; place++) {
        const Budget *budget = &budgets[place];
        const double bytes[] = {budget->state_bytes,  budget->optimizer_bytes, budget->working_bytes,
                                budget_bytes(budget), budget->sent_bytes,      budget->received_bytes};
        table_add(&table, "%s", plan_place_name(plan, place).text);
        for (int k = 0; k < COUNT_OF(bytes); k++)
            table_add(&table, "%s", format_bytes(bytes[k]).text);
        table_add(&table, "%.3f", budget->flops / 1e9);
    }
    table_finish(&table, out);
}

static double predicted_seconds(const Setup *setup)
{
    if (setup->choice && setup->choice->winner != NONE)
        return setup->choice->candidates.items[setup->choice->winner].estimate.seconds;
    return estimate_plan(setup->blueprint, setup_main_plan(setup), setup->cluster, 0).seconds;
}

static void print_report(Setup *setup, const Plan *plan, const Budget *budgets)
{
    Text text = {0};
    describe_layers(&text, setup->blueprint, true);
    describe_choice(&text, setup);
    text_printf(&text, "\nOne %s step of %s sample%s:\n", plan_kind_name(plan->kind),
                format_count(setup->net->rows).text, plural(setup->net->rows));
    describe_budgets(&text, plan, budgets);
    if (setup->cluster && !setup->choice)
        text_printf(&text, "\nBy simulation, the step takes %s.\n",
                    format_step(predicted_seconds(setup)).text);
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
        json_put(layer, "devices",
                 json_new_text(describe_shares(&setup->arena, setup->blueprint,
                                               setup->blueprint->shares[node->layer])));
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
        json_put(device, "sent_bytes", json_new_int((int64_t)budget->sent_bytes));
        json_put(device, "received_bytes", json_new_int((int64_t)budget->received_bytes));
        json_put(device, "flops", json_new_number(budget->flops));
    }
}

static void print_json_report(Setup *setup, const Plan *plan, const Budget *budgets)
{
    Json *report = json_new_object();
    json_put(report, "name", json_new_text(setup->model->name));
    json_put(report, "parameters", json_new_int(net_parameter_count(setup->net)));
    json_put(report, "trained_parameters", json_new_int(trained_parameter_count(setup->blueprint)));
    json_put(report, "plan", json_new_text(plan_kind_name(plan->kind)));
    json_put(report, "ops", json_new_int(plan->block.nodes.count));
    json_put(report, "ranks", json_new_int(plan->ranks));
    if (setup->cluster)
        json_put(report, "predicted_step_ms", json_new_number(1e3 * predicted_seconds(setup)));
    if (setup->choice)
        json_put(report, "auto", choice_to_json(setup));
    put_budgets(json_put(report, "devices", json_new_array()), plan, budgets);
    put_layers(json_put(report, "layers", json_new_array()), setup);
    json_put(report, "data", data_to_json(setup));
    print_json(report);
    json_free(report);
}

bool command_check(Setup *setup, const Options *options, Error *error)
{
    PlanRequest request;
    if (!pretrained_assume_types(setup, error) || !main_request(setup, &request, error))
        return false;
    if (options->wants_dump)
        return print_graph(setup, request, options, error);
    if (!place_without_devices(setup, &options->session, request, error) ||
        !build_main_plan(setup, request, error))
        return false;
    const Plan *plan = setup->plans[request.kind];
    const Budget *budgets = plan_budgets(&setup->arena, setup->blueprint, plan);
    /* What is wrong with the data comes last, below a report that is still of use. */
    bool data_is_sound = options->skips_data || check_data(setup, error);
    if (options->wants_json)
        print_json_report(setup, plan, budgets);
    else
        print_report(setup, plan, budgets);
    if (request.kind == PLAN_TRAIN)
        warn_of_idle_parameters(setup);
    /* Only a warning: the model may be meant for a larger machine. */
    Error problem;
    if (!setup->model->placement.cluster && !setup_check_memory(setup, 0, &problem))
        add_note(setup->notes, NOTE_WARNING, "%s", problem.message);
    if (!data_is_sound)
        error_add_line(error, "--no-data checks the model without its data");
    return data_is_sound && check_memory_limit(setup, budgets, error);
}
