#include "cli/commands/eval_classes.h"

#include <math.h>
#include <string.h>

#include "cli/terminal/table.h"
#include "data/classes.h"

enum { MOST_LISTED = 50, WORST_LISTED = 20 };

static void add_share(Table *table, double share)
{
    table_add(table, "%s", isnan(share) ? "-" : label_printf("%.4f", share).text);
}

/* The class with the lowest recall among those not yet listed, or NONE. */
static int64_t take_worst(const Confusion *confusion, bool *is_listed)
{
    int64_t worst = NONE;
    for (int64_t k = 0; k < confusion->classes; k++)
        if (!is_listed[k] && confusion->samples[k] &&
            (worst == NONE || confusion_recall(confusion, k) < confusion_recall(confusion, worst)))
            worst = k;
    if (worst != NONE)
        is_listed[worst] = true;
    return worst;
}

static void describe_classes(Text *out, Arena *arena, const InputSpec *target, const Confusion *confusion)
{
    bool lists_all = confusion->classes <= MOST_LISTED;
    bool *is_listed = arena_new(arena, bool, confusion->classes);
    if (!lists_all)
        text_printf(out, "The classes with the lowest recall; --json gives all %s:\n",
                    format_count(confusion->classes).text);
    Table table = {.alignments = "lrrr"};
    table_add(&table, "%s", target->name);
    table_add_titles(&table, "samples|precision|recall");
    for (int64_t k = 0; k < (lists_all ? confusion->classes : WORST_LISTED); k++) {
        int64_t number = lists_all ? k : take_worst(confusion, is_listed);
        if (number == NONE)
            break;
        table_add(&table, "%s", class_name(arena, target, number));
        table_add(&table, "%s", format_count(confusion->samples[number]).text);
        add_share(&table, confusion_precision(confusion, number));
        add_share(&table, confusion_recall(confusion, number));
    }
    table_finish(&table, out);
}

static void describe_matrix(Text *out, Arena *arena, const InputSpec *target, const Confusion *confusion)
{
    enum { WIDEST_TITLES = 80 };
    char alignments[MOST_CONFUSED_CLASSES + 2] = "l";
    memset(alignments + 1, 'r', confusion->classes);
    size_t width = 0;
    for (int64_t k = 0; k < confusion->classes; k++)
        width += strlen(class_name(arena, target, k)) + 2;
    /* Long names would wrap, so the columns then have the rows' numbers. */
    bool is_numbered = width > WIDEST_TITLES && target->class_names.count;
    Table table = {.alignments = alignments};
    table_add(&table, "true \\ predicted");
    for (int k = 0; k < confusion->classes; k++)
        table_add(&table, "%s", is_numbered ? label_printf("(%d)", k).text : class_name(arena, target, k));
    for (int k = 0; k < confusion->classes; k++) {
        table_add(&table, "%s%s", is_numbered ? label_printf("(%d) ", k).text : "",
                  class_name(arena, target, k));
        for (int64_t guess = 0; guess < confusion->classes; guess++)
            table_add(&table, "%s", format_count(confusion->matrix[k * confusion->classes + guess]).text);
    }
    table_finish(&table, out);
}

void describe_confusion(Text *out, Setup *setup, const Confusion *confusion)
{
    const InputSpec *target = &setup->model->data.inputs.items[confusion->output.target];
    text_printf(out, "\n");
    describe_classes(out, &setup->arena, target, confusion);
    if (!confusion->matrix)
        return;
    text_printf(out, "\n");
    describe_matrix(out, &setup->arena, target, confusion);
}
