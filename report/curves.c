#include "report/curves.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "base/vec.h"
#include "report/curves_svg.h"

typedef struct {
    CurvePanel panel;
    bool differs_from_loss;
} Quantity;

struct Curves {
    Arena arena;
    VEC(Quantity *) quantities;
    Map by_name;
    RecordOrder order;
    int64_t epoch;
    Json *baselines; /* from a metric's name to another's; may be NULL */
};

Curves *curves_new(void)
{
    return allocate(1, sizeof(Curves));
}

void curves_forget_records(Curves *curves)
{
    arena_free(&curves->arena);
    *curves = (Curves){.baselines = curves->baselines};
}

void curves_take_baselines(Curves *curves, const Json *outcome)
{
    const Json *baselines = json_member(outcome, "baselines");
    json_free(curves->baselines);
    curves->baselines = baselines ? json_clone(baselines) : NULL;
}

const CurvePanel *curves_find_baseline(const Curves *curves, const char *name)
{
    const char *other = json_as_text(json_member(curves->baselines, name));
    return other ? curves_find_panel(curves, other) : NULL;
}

/* One that has a baseline itself needs a panel to show that. */
static bool serves_as_baseline(const Curves *curves, const CurvePanel *panel)
{
    vec_each (Quantity *const, other, curves->quantities)
        if (curves_find_baseline(curves, (*other)->panel.name) == panel)
            return !curves_find_baseline(curves, panel->name) && panel->series[RECORD_EVAL].count;
    return false;
}

static Quantity *quantity_named(Curves *curves, const char *name)
{
    int index = map_get(&curves->by_name, name);
    if (index != NONE)
        return curves->quantities.items[index];
    Quantity *quantity = arena_new(&curves->arena, Quantity, 1);
    quantity->panel.name = arena_string(&curves->arena, name);
    quantity->panel.is_exact = !strcmp(name, "lr");
    map_put(&curves->arena, &curves->by_name, name, curves->quantities.count);
    vec_push(&curves->arena, &curves->quantities, quantity);
    return quantity;
}

/* The total and its only term may have been rounded in different ways. */
static bool are_alike(double a, double b)
{
    return (isnan(a) && isnan(b)) || fabs(a - b) <= 1e-6 * fabs(a);
}

void curves_add(Curves *curves, const Json *record)
{
    RecordSplit split;
    if (!record_accept(&curves->order, record, &split))
        return;
    int64_t epoch;
    if (json_as_int(json_member(record, "epoch"), &epoch))
        curves->epoch = max_i64(curves->epoch, epoch);
    double loss = record_scalar(record, "loss");
    for (const char *name = NULL; (name = record_next_scalar(record, name));) {
        Quantity *quantity = quantity_named(curves, name);
        double value = record_scalar(record, name);
        series_add(&quantity->panel.series[split], curves->order.step[split], value);
        quantity->differs_from_loss |= !are_alike(loss, value);
    }
}

static Label describe_run(const Curves *curves, int64_t steps, int64_t kept_step)
{
    if (!curves->quantities.count)
        return label_printf("no records yet");
    Label text = label_printf("%s step%s", format_count(steps).text, plural(steps));
    if (curves->epoch)
        text = label_printf("%s · %s epoch%s", text.text, format_count(curves->epoch).text,
                            plural(curves->epoch));
    if (kept_step != NONE)
        text = label_printf("%s · weights kept: step %s", text.text, format_count(kept_step).text);
    return text;
}

/* The loss comes first and the learning rate last. A model's only loss equals the total, and shares its
 * panel. */
CurvePanelVec curves_panels(Arena *arena, const Curves *curves)
{
    int loss = map_get(&curves->by_name, "loss"), rate = map_get(&curves->by_name, "lr");
    CurvePanelVec panels = {0};
    CurvePanel *total = arena_new(arena, CurvePanel, 1);
    if (loss != NONE) {
        *total = curves->quantities.items[loss]->panel;
        vec_push(arena, &panels, total);
    }
    for (int k = 0; k < curves->quantities.count; k++) {
        const Quantity *quantity = curves->quantities.items[k];
        if (k == loss || k == rate || serves_as_baseline(curves, &quantity->panel))
            continue;
        if (quantity->differs_from_loss || curves_find_baseline(curves, quantity->panel.name))
            vec_push(arena, &panels, &quantity->panel);
        else if (!total->alias)
            total->alias = quantity->panel.name;
    }
    if (rate != NONE)
        vec_push(arena, &panels, &curves->quantities.items[rate]->panel);
    return panels;
}

const CurvePanel *curves_find_panel(const Curves *curves, const char *name)
{
    int index = map_get(&curves->by_name, name);
    return index == NONE ? NULL : &curves->quantities.items[index]->panel;
}

int64_t curves_last_step(const Curves *curves)
{
    return max_i64(curves->order.step[RECORD_TRAIN], curves->order.step[RECORD_EVAL]);
}

void curves_draw(const Curves *curves, const char *title, int64_t kept_step, Text *svg)
{
    Arena arena = {0};
    int64_t steps = max_i64(curves_last_step(curves), kept_step); /* not every step has a record */
    draw_curve_page(svg, title, describe_run(curves, steps, kept_step).text, steps, kept_step, curves,
                    curves_panels(&arena, curves));
    arena_free(&arena);
}

void curves_free(Curves *curves)
{
    if (!curves)
        return;
    json_free(curves->baselines);
    arena_free(&curves->arena);
    free(curves);
}
