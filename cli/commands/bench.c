#include <sys/resource.h>

#include "cli/commands/check/choice_report.h"
#include "cli/commands/commands.h"
#include "cli/terminal/console.h"
#include "cli/terminal/table.h"
#include "run/measure/benchmark.h"
#include "run/placement.h"

static double peak_memory(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return 1024 * (double)usage.ru_maxrss;
}

static Label billions_per_second(double amount, double seconds)
{
    return amount > 0 && seconds > 0 ? label_printf("%.1f", amount / seconds / 1e9) : (Label){""};
}

static void add_profile_row(Table *table, const ProfileRow *row, double total_seconds)
{
    table_add(table, "%s", row->name);
    table_add(table, "%.0f", row->calls);
    table_add(table, "%.3f", 1e3 * row->seconds);
    table_add(table, "%.1f%%", 100 * row->seconds / total_seconds);
    table_add(table, "%s", billions_per_second(row->flops, row->seconds).text);
    table_add(table, "%s", billions_per_second(row->bytes, row->seconds).text);
    table_add(table, "%s", row->method);
}

static void describe_profile(Text *out, Timeline *timeline, Grouping grouping)
{
    enum { MOST_NODES = 15 };
    Profile profile = timeline_profile(timeline, grouping);
    ProfileRow total = {"total", .method = ""};
    vec_each (const ProfileRow, row, profile) {
        total.calls += row->calls;
        total.seconds += row->seconds;
        total.flops += row->flops;
        total.bytes += row->bytes;
    }
    bool has_nodes = grouping == BY_NODE;
    int shown = has_nodes && profile.count > MOST_NODES ? MOST_NODES : profile.count;
    Table table = {.alignments = has_nodes ? "llrrrrrl" : "lrrrrrl"};
    table_add_titles(&table, has_nodes ? "node" : "");
    table_add_titles(&table, "kernel|calls|ms|share|GFLOP/s|GB/s|method");
    for (const ProfileRow *row = profile.items; row < profile.items + shown; row++) {
        if (has_nodes)
            table_add(&table, "%s", row->node);
        add_profile_row(&table, row, total.seconds);
    }
    if (!has_nodes)
        add_profile_row(&table, &total, total.seconds);
    table_finish(&table, out);
    if (shown < profile.count)
        text_printf(out, "and %d more, which --json lists\n", profile.count - shown);
    text_printf(out, "\n");
}

static void put_profile(Json *rows, Timeline *timeline, Grouping grouping)
{
    Profile profile = timeline_profile(timeline, grouping);
    vec_each (const ProfileRow, row, profile) {
        Json *entry = json_push(rows, json_new_object());
        if (grouping == BY_NODE)
            json_put(entry, "node", json_new_text(row->node));
        json_put(entry, "kernel", json_new_text(row->name));
        json_put(entry, "method", json_new_text(row->method));
        json_put(entry, "calls", json_new_number(row->calls));
        json_put(entry, "ms", json_new_number(1e3 * row->seconds));
        json_put(entry, "flops", json_new_number(row->flops));
        json_put(entry, "bytes", json_new_number(row->bytes));
    }
}

static void print_report(const Setup *setup, const Options *options, Benchmark *result)
{
    Text text = {0};
    if (options->wants_profile) {
        describe_profile(&text, &result->timeline, BY_NODE);
        describe_profile(&text, &result->timeline, BY_KERNEL);
        TimeShares shares = timeline_shares(&result->timeline);
        text_printf(&text, "devices     %.0f%% compute, %.0f%% exchange, %.0f%% waiting\n",
                    100 * shares.compute, 100 * shares.exchange, 100 * shares.waiting);
    }
    text_printf(&text, "step        %.3f ms (median of %s; least %.3f ms)\n", 1e3 * result->median_seconds,
                format_count(result->steps).text, 1e3 * result->least_seconds);
    text_printf(&text, "samples/s   %s, in batches of %s\n",
                format_rate((double)setup->net->rows / result->median_seconds).text,
                format_count(setup->net->rows).text);
    text_printf(&text, "first step  done %.0f ms after the start\n",
                1e3 * (result->first_step_ended - options->started));
    text_printf(&text, "memory      %s planned; the host's peak was %s\n",
                format_bytes((double)result->planned_bytes).text, format_bytes(peak_memory()).text);
    fputs(text_string(&text), stdout);
    text_free(&text);
}

static void print_json_report(const Setup *setup, const Options *options, Benchmark *result)
{
    Json *report = json_new_object();
    json_put(report, "step_ms", json_new_number(1e3 * result->median_seconds));
    json_put(report, "step_ms_min", json_new_number(1e3 * result->least_seconds));
    json_put(report, "steps", json_new_int(result->steps));
    json_put(report, "batch_size", json_new_int(setup->net->rows));
    json_put(report, "samples_per_second",
             json_new_number((double)setup->net->rows / result->median_seconds));
    json_put(report, "first_step_ms", json_new_number(1e3 * (result->first_step_ended - options->started)));
    json_put(report, "threads", json_new_int(result->threads));
    json_put(report, "tasks", json_new_int(result->tasks));
    json_put(report, "planned_bytes", json_new_int((int64_t)result->planned_bytes));
    json_put(report, "peak_bytes", json_new_int((int64_t)peak_memory()));
    if (setup->choice)
        json_put(report, "auto", choice_to_json(setup));
    if (options->wants_profile) {
        TimeShares shares = timeline_shares(&result->timeline);
        json_put(report, "compute_share", json_new_number(shares.compute));
        json_put(report, "exchange_share", json_new_number(shares.exchange));
        json_put(report, "waiting_share", json_new_number(shares.waiting));
        put_profile(json_put(report, "profile", json_new_array()), &result->timeline, BY_KERNEL);
        put_profile(json_put(report, "profile_by_node", json_new_array()), &result->timeline, BY_NODE);
    }
    print_json(report);
    json_free(report);
}

bool command_bench(Setup *setup, const Options *options, Error *error)
{
    Benchmark result;
    if (!place_and_plan(setup, &options->session, (PlanRequest){.kind = PLAN_TRAIN}, error) ||
        !run_benchmark(setup, &options->session,
                       (BenchmarkOptions){options->timed_steps, options->wants_profile}, &result, error))
        return false;
    if (options->wants_json)
        print_json_report(setup, options, &result);
    else
        print_report(setup, options, &result);
    timeline_free(&result.timeline);
    return true;
}
