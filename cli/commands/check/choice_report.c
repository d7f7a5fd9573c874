#include "cli/commands/check/choice_report.h"

#include <math.h>

#include "cli/terminal/table.h"
#include "run/memory.h"
#include "run/placement.h"

/* With more, their names would crowd the table. */
enum { MOST_NAMED_DEVICES = 4 };

Label format_step(double seconds)
{
    return seconds < 0.1 ? label_printf("%#.3g ms", 1e3 * seconds)
                         : label_printf("%s ms", format_count((int64_t)fmin(1e3 * seconds + 0.5, 1e18)).text);
}

static const char *verdict(const Choice *choice, int index)
{
    const Candidate *candidate = &choice->candidates.items[index];
    if (candidate->obstacle)
        return "cannot be planned";
    if (!candidate->is_simulated)
        return candidate->seems_to_fit ? "rough estimate" : "seems too large";
    if (index == choice->winner)
        return "chosen";
    if (index == choice->nearest)
        return "nearest";
    return candidate_fits(candidate) ? "" : "does not fit";
}

/* What was simulated matters most, then what seems to fit, and then speed. */
static bool matters_more(const Candidate *a, const Candidate *b)
{
    if (a->is_simulated != b->is_simulated)
        return a->is_simulated;
    if (!a->is_simulated && a->seems_to_fit != b->seems_to_fit)
        return a->seems_to_fit;
    return a->estimate.seconds != b->estimate.seconds ? a->estimate.seconds < b->estimate.seconds : a < b;
}

static bool is_shown(const Choice *choice, int index)
{
    enum { MOST_ROWS = 8 };
    int before = 0;
    vec_each (const Candidate, other, choice->candidates)
        before += matters_more(other, &choice->candidates.items[index]);
    return index == choice->nearest || before < MOST_ROWS;
}

static void add_row(Table *table, Setup *setup, int index)
{
    const Candidate *candidate = &setup->choice->candidates.items[index];
    table_add(table, "%s%s", candidate->title, candidate->recomputes ? ", recomputing" : "");
    table_add(table, "%d", candidate->device_count);
    if (setup->blueprint->offered.count <= MOST_NAMED_DEVICES)
        table_add(table, "%s",
                  describe_stages(&setup->arena, candidate->stages, setup->blueprint->offered_ranks));
    table_add(table, "%s", format_count(candidate->microbatches).text);
    table_add(table, "%s", format_step(candidate->estimate.seconds).text);
    table_add(table, "%s", candidate->is_simulated ? format_bytes(candidate->estimate.bytes).text : "");
    table_add(table, "%s", verdict(setup->choice, index));
}

void describe_choice(Text *out, Setup *setup, bool folds)
{
    const Choice *choice = setup->choice;
    if (!choice)
        return;
    text_printf(out, "\nWhat `strategy: auto` predicts:\n");
    int hidden = 0;
    bool names_devices = setup->blueprint->offered.count <= MOST_NAMED_DEVICES;
    Table table = {.alignments = names_devices ? "lrlrrrl" : "lrrrrl"};
    table_add_titles(&table, names_devices ? "placement|devices|on|microbatches|step|most memory|verdict"
                                           : "placement|devices|microbatches|step|most memory|verdict");
    for (int k = 0; k < choice->candidates.count; k++) {
        if (!folds || is_shown(choice, k))
            add_row(&table, setup, k);
        else
            hidden++;
    }
    table_finish(&table, out);
    if (hidden)
        text_printf(out, "and %d more, which --json lists.\n", hidden);
    if (choice->winner == NONE)
        text_printf(out, "None fits: %s. The rest of this report is for that one.\n", choice->reason);
    else
        text_printf(out, "It chose %s: %s.\n", choice->candidates.items[choice->winner].title,
                    choice->reason);
    if (choice->advice && choice->winner != NONE)
        text_printf(out, "But %s.\n", choice->advice);
    else if (choice->advice && !has_memory_limit(setup)) /* else the error has it */
        text_printf(out, "%s\n", choice->advice);
    text_printf(out, "The speeds are %s.\n", setup->cluster_origin);
}

static void put_stages(Json *stages, const Candidate *candidate, int ranks)
{
    vec_each (const PipelineStage, stage, candidate->stages) {
        Json *devices = json_put(stages, stage->first.text, json_new_array());
        vec_each (const DeviceName, name, stage->devices)
            json_push(devices, json_new_text(format_device_name(*name, ranks).text));
    }
}

Json *choice_to_json(const Setup *setup)
{
    const Choice *choice = setup->choice;
    Json *report = json_new_object(), *candidates = json_put(report, "candidates", json_new_array());
    vec_each (const Candidate, candidate, choice->candidates) {
        Json *entry = json_push(candidates, json_new_object());
        json_put(entry, "placement", json_new_text(candidate->title));
        json_put(entry, "devices", json_new_int(candidate->device_count));
        put_stages(json_put(entry, "stages", json_new_object()), candidate, setup->blueprint->offered_ranks);
        json_put(entry, "tensor_parallel", json_new_int(candidate->set_size));
        json_put(entry, "sharded", json_new_bool(candidate->is_sharded));
        json_put(entry, "microbatches", json_new_int(candidate->microbatches));
        json_put(entry, "recomputes", json_new_bool(candidate->recomputes));
        json_put(entry, "step_ms", json_new_number(1e3 * candidate->estimate.seconds));
        json_put(entry, "simulated", json_new_bool(candidate->is_simulated));
        if (candidate->is_simulated) {
            json_put(entry, "memory_bytes", json_new_int((int64_t)candidate->estimate.bytes));
            json_put(entry, "fits", json_new_bool(candidate_fits(candidate)));
        }
    }
    json_put(report, choice->winner == NONE ? "nearest" : "chosen",
             json_clone(json_item(candidates, choice->nearest)));
    json_put(report, "why", json_new_text(choice->reason));
    if (choice->advice)
        json_put(report, "advice", json_new_text(choice->advice));
    json_put(report, "speeds", json_new_text(setup->cluster_origin));
    return report;
}
