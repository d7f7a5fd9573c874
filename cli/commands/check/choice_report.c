#include "cli/commands/check/choice_report.h"

#include <math.h>

#include "cli/terminal/table.h"
#include "run/placement.h"

Label format_step(double seconds)
{
    return seconds < 0.1 ? label_printf("%#.3g ms", 1e3 * seconds)
                         : label_printf("%s ms", format_count((int64_t)fmin(1e3 * seconds + 0.5, 1e18)).text);
}

static const char *verdict(const Choice *choice, int index)
{
    const Candidate *candidate = &choice->candidates.items[index];
    if (!candidate->is_simulated)
        return "rough estimate";
    if (index == choice->winner)
        return "chosen";
    return candidate_fits(candidate) ? "" : "does not fit";
}

/* Of those that were only estimated, the fastest few. */
static bool is_shown(const Choice *choice, const Candidate *candidate)
{
    enum { MOST_ESTIMATES = 4 };
    int faster = 0;
    vec_each (const Candidate, other, choice->candidates)
        faster += !other->is_simulated && other->estimate.seconds < candidate->estimate.seconds;
    return candidate->is_simulated || faster < MOST_ESTIMATES;
}

void describe_choice(Text *out, Setup *setup)
{
    const Choice *choice = setup->choice;
    if (!choice)
        return;
    text_printf(out, "\nWhat `strategy: auto` predicts:\n");
    int hidden = 0;
    Table table = {.alignments = "lrlrrl"};
    table_add_titles(&table, "placement|devices|on|step|most memory|verdict");
    for (int k = 0; k < choice->candidates.count; k++) {
        const Candidate *candidate = &choice->candidates.items[k];
        if (!is_shown(choice, candidate)) {
            hidden++;
            continue;
        }
        table_add(&table, "%s", candidate->title);
        table_add(&table, "%d", candidate->device_count);
        table_add(&table, "%s",
                  describe_stages(&setup->arena, candidate->stages, setup->blueprint->offered_ranks));
        table_add(&table, "%s", format_step(candidate->estimate.seconds).text);
        table_add(&table, "%s", candidate->is_simulated ? format_bytes(candidate->estimate.bytes).text : "");
        table_add(&table, "%s", verdict(choice, k));
    }
    table_finish(&table, out);
    if (hidden)
        text_printf(out, "and %d slower one%s, which --json lists.\n", hidden, plural(hidden));
    if (choice->winner == NONE)
        text_printf(out, "None fits: %s. The rest of this report is for data parallel.\n", choice->reason);
    else
        text_printf(out, "It chose %s: %s.\n", choice->candidates.items[choice->winner].title,
                    choice->reason);
    if (choice->advice)
        text_printf(out, "But %s.\n", choice->advice);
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
        json_put(entry, "step_ms", json_new_number(1e3 * candidate->estimate.seconds));
        json_put(entry, "simulated", json_new_bool(candidate->is_simulated));
        if (candidate->is_simulated) {
            json_put(entry, "memory_bytes", json_new_int((int64_t)candidate->estimate.bytes));
            json_put(entry, "fits", json_new_bool(candidate_fits(candidate)));
        }
    }
    if (choice->winner != NONE)
        json_put(report, "chosen", json_clone(json_item(candidates, choice->winner)));
    json_put(report, "why", json_new_text(choice->reason));
    if (choice->advice)
        json_put(report, "advice", json_new_text(choice->advice));
    json_put(report, "speeds", json_new_text(setup->cluster_origin));
    return report;
}
