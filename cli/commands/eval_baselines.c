#include "cli/commands/eval_baselines.h"

#include <string.h>

#include "cli/terminal/console.h"
#include "cli/terminal/table.h"

/* As a lone loss does under its own name. */
static bool repeats_loss(ComparisonVec comparisons, const Comparison *comparison)
{
    const Comparison *first = comparisons.items;
    return comparison != first && !strcmp(first->name, "loss") && comparison->score == first->score &&
           comparison->baseline == first->baseline;
}

void describe_comparisons(Text *out, ComparisonVec comparisons)
{
    if (!comparisons.count)
        return;
    Table table = {.alignments = "lrrl"};
    table_add_titles(&table, "score|net|baseline|which is");
    Text unbeaten = {0};
    bool has_trivial = false;
    vec_each (const Comparison, comparison, comparisons) {
        if (repeats_loss(comparisons, comparison))
            continue;
        table_add(&table, "%s", comparison->name);
        table_add(&table, "%s", format_score(comparison->score).text);
        table_add(&table, "%s", format_score(comparison->baseline).text);
        table_add(&table, "%s", comparison->source);
        has_trivial |= comparison->is_trivial;
        if (!comparison->is_beaten)
            text_printf(&unbeaten, "%s%s", unbeaten.size ? ", " : "", comparison->name);
    }
    text_printf(out, "\n");
    table_finish(&table, out);
    if (has_trivial)
        text_printf(out, "The trivial guesses are constants, taken from the targets of these same rows.\n");
    if (unbeaten.size)
        text_printf(out, "The net is no better than the baseline in: %s.\n", text_string(&unbeaten));
    text_free(&unbeaten);
}

void note_unbeaten_baselines(const Notes *notes, ComparisonVec comparisons)
{
    Text scores = {0};
    vec_each (const Comparison, comparison, comparisons)
        if (!comparison->is_beaten && !repeats_loss(comparisons, comparison))
            text_printf(&scores, "%s%s is %s, against %s for %s", scores.size ? "; " : "", comparison->name,
                        format_score(comparison->score).text, format_score(comparison->baseline).text,
                        comparison->source);
    if (scores.size)
        add_note(notes, NOTE_INFO, "on the eval split, the net is no better than the baseline: %s",
                 text_string(&scores));
    text_free(&scores);
}
