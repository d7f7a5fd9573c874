#include "report/curves_svg.h"

#include <math.h>

#include "report/plot.h"

enum { LEGEND_WIDTH = 140, LEGEND_MIDDLE = LEGEND_BASELINE - 4, MOST_DOTS = 60 };

/* Blue and orange stay apart for the colour-blind. */
static const Pen pens[] = {[RECORD_TRAIN] = {"#2563c9"}, [RECORD_EVAL] = {"#e8710a"}};
static const Pen kept_pen = {INK};

/* The text of a legend's entry, after its sample. */
static void draw_value(Text *svg, int x, const char *name, double value, bool is_rough)
{
    text_printf(svg, "<text x=\"%d\" y=\"%d\" font-size=\"12\" fill=\"" MUTED "\">%s ", x + 24,
                LEGEND_BASELINE, name);
    if (isnan(value))
        text_printf(svg, "<tspan font-weight=\"bold\" fill=\"" ALARM "\">not finite");
    else
        text_printf(svg, "<tspan font-weight=\"bold\" fill=\"" INK "\">%s%s", is_rough ? "≈ " : "",
                    format_significant(value, is_rough ? 3 : 4).text);
    text_printf(svg, "</tspan></text>\n");
}

/* Its legend shows the last value; for a noisy series the smoothed one, since one batch says little. */
static void draw_series(const Plot *plot, const CurvePanel *panel, RecordSplit split, int legend_x)
{
    const Series *series = &panel->series[split];
    bool is_eval = split == RECORD_EVAL;
    bool is_smoothed = !is_eval && !panel->is_exact && plot_smooths(plot, series);
    double last = series->last;
    Series smooth;
    if (is_smoothed) {
        plot_line(plot, series, pens[split], true);
        series_smooth(series, &smooth);
        series = &smooth;
        last = isnan(last) ? last : smooth.points[smooth.count - 1].value;
    }
    plot_line(plot, series, pens[split], false);
    /* Where dots would bury the line, only the last point has one. */
    plot_dots(plot, series, pens[split], is_eval && series->count <= MOST_DOTS, is_eval);
    plot_not_finite(plot, series);
    draw_sample(plot->svg, legend_x, LEGEND_MIDDLE, pens[split]);
    if (is_eval)
        draw_dot(plot->svg, legend_x + 9, LEGEND_MIDDLE, pens[split]);
    draw_value(plot->svg, legend_x, record_split_name(split), last, is_smoothed);
}

/* `baseline` may be NULL. */
static void draw_panel(Page *page, const CurvePanel *panel, const CurvePanel *baseline, int64_t kept_step)
{
    const Series *series[] = {&panel->series[RECORD_TRAIN], &panel->series[RECORD_EVAL],
                              baseline ? &baseline->series[RECORD_EVAL] : NULL};
    Label remark = baseline       ? baseline_remark(baseline->name, series[RECORD_SPLITS])
                   : panel->alias ? label_printf("= %.150s", panel->alias)
                                  : (Label){""};
    Plot plot = plot_begin(page, panel->name, *remark.text ? remark.text : NULL, series,
                           RECORD_SPLITS + (baseline != NULL));
    if (baseline)
        plot_baseline(&plot, series[RECORD_SPLITS]);
    if (kept_step != NONE)
        plot_step(&plot, kept_step);
    int legend_x = PANEL_PADDING;
    for (RecordSplit split = 0; split < RECORD_SPLITS; split++) {
        if (!series[split]->count)
            continue;
        draw_series(&plot, panel, split, legend_x);
        legend_x += LEGEND_WIDTH;
    }
    const SeriesPoint *kept = series_point_at(series[RECORD_EVAL], kept_step);
    if (kept) {
        plot_ring(&plot, kept, kept_pen);
        draw_ring(plot.svg, legend_x + 12, LEGEND_MIDDLE, kept_pen);
        draw_value(plot.svg, legend_x, "kept", kept->value, kept->records > 1);
    }
    plot_end(&plot);
}

void draw_curve_page(Text *svg, const char *title, const char *subtitle, int64_t last_step, int64_t kept_step,
                     const Curves *curves, CurvePanelVec panels)
{
    Page page = page_begin(svg, title, subtitle, 0, panels.count, last_step);
    vec_each (const CurvePanel *const, panel, panels)
        draw_panel(&page, *panel, curves_find_baseline(curves, (*panel)->name), kept_step);
    page_end(&page);
}
