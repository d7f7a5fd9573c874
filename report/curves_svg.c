#include "report/curves_svg.h"

#include <math.h>
#include <string.h>
#include <utf8proc.h>

#include "report/curves_axis.h"

/* In pixels. The plot's edges are measured from its panel's corner. */
enum { PAGE_MARGIN = 24, HEADER_HEIGHT = 80, PANEL_WIDTH = 440, PANEL_HEIGHT = 310, PANEL_GAP = 16 };
enum { PANEL_PADDING = 18, PLOT_LEFT = 58, PLOT_RIGHT = 416, PLOT_TOP = 68, PLOT_BOTTOM = 268 };
enum {
    LEGEND_WIDTH = 150,
    TITLE_LETTER_WIDTH = 13,
    TICK_LETTER_WIDTH = 6,
    NAME_LETTERS = 40,
    MOST_DOTS = 60
};

#define INK "#1b2430"
#define MUTED "#667085"
#define ALARM "#d92d20"

/* Blue and orange stay apart for the colour-blind. */
static const char *const colors[] = {[RECORD_TRAIN] = "#2563c9", [RECORD_EVAL] = "#e8710a"};

typedef struct {
    Text *svg;
    const PlotAxis *steps;
    PlotAxis values;
    int left; /* long tick labels push the plot to the right */
} Plot;

/* The size of the UTF-8 character at `bytes`; 0 if it is broken, a control character or not allowed in XML.
 */
static int printable_size(const uint8_t *bytes)
{
    int32_t code;
    int size = (int)utf8proc_iterate(bytes, (utf8proc_ssize_t)strnlen((const char *)bytes, 4), &code);
    if (size <= 0 || utf8proc_category(code) == UTF8PROC_CATEGORY_CC)
        return 0;
    return code == 0xFFFE || code == 0xFFFF ? 0 : size;
}

/* Escapes the text, and cuts it to the width of about `room` letters. Returns the room that is left. */
static int put_text(Text *svg, const char *text, int room)
{
    static const char *const entities[128] = {
        ['<'] = "&lt;", ['>'] = "&gt;", ['&'] = "&amp;", ['"'] = "&quot;"};
    const uint8_t *next = (const uint8_t *)text;
    while (*next && room > 0) {
        int size = printable_size(next);
        if (!size)
            text_printf(svg, "\uFFFD");
        else if (size == 1 && entities[*next])
            text_printf(svg, "%s", entities[*next]);
        else
            text_append(svg, next, size);
        next += size ? size : 1;
        room -= size > 2 ? 2 : 1; /* East Asian scripts and emoji are twice as wide */
    }
    if (*next)
        text_printf(svg, "…");
    return room;
}

static double x_of(const Plot *plot, double step)
{
    return plot->left + (PLOT_RIGHT - plot->left) * axis_fraction(plot->steps, step);
}

static double y_of(const Plot *plot, double value)
{
    return PLOT_BOTTOM - (PLOT_BOTTOM - PLOT_TOP) * axis_fraction(&plot->values, value);
}

static void draw_axes(const Plot *plot)
{
    Text *svg = plot->svg;
    text_printf(svg, "<g font-size=\"11\" fill=\"" MUTED "\" text-anchor=\"middle\">\n");
    for (int k = 0; k < plot->values.tick_count; k++) {
        const AxisTick *tick = &plot->values.ticks[k];
        double y = floor(y_of(plot, tick->value)) + 0.5;
        text_printf(svg, "<path d=\"M%d %.1fH%d\" stroke=\"#e9ecf1\"/>", plot->left, y, PLOT_RIGHT);
        text_printf(svg, "<text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%s</text>\n", plot->left - 8, y + 3.5,
                    tick->label.text);
    }
    text_printf(svg, "<path d=\"M%d %d.5H%d\" stroke=\"#b4bcc8\"/>\n", plot->left, PLOT_BOTTOM, PLOT_RIGHT);
    for (int k = 0; k < plot->steps->tick_count; k++) {
        const AxisTick *tick = &plot->steps->ticks[k];
        double x = floor(x_of(plot, tick->value)) + 0.5;
        text_printf(svg, "<path d=\"M%.1f %dv5\" stroke=\"#b4bcc8\"/>", x, PLOT_BOTTOM);
        text_printf(svg, "<text x=\"%.1f\" y=\"%d\">%s</text>\n", x, PLOT_BOTTOM + 17, tick->label.text);
    }
    text_printf(svg, "<text x=\"%d\" y=\"%d\">step</text>\n", (plot->left + PLOT_RIGHT) / 2,
                PLOT_BOTTOM + 32);
    if (plot->values.is_logarithmic)
        text_printf(svg, "<text x=\"%d\" y=\"50\" text-anchor=\"end\">log scale</text>\n", PLOT_RIGHT);
    text_printf(svg, "</g>\n");
}

static bool has_value(const Series *series, int index)
{
    return index >= 0 && index < series->count && series->points[index].finite_records;
}

static void draw_line(const Plot *plot, const Series *series, const char *color, bool is_faint)
{
    Text path = {0};
    for (int k = 0; k < series->count; k++)
        if (has_value(series, k))
            text_printf(&path, "%c%.1f %.1f", has_value(series, k - 1) ? 'L' : 'M',
                        x_of(plot, series->points[k].step), y_of(plot, series->points[k].value));
    if (path.size)
        text_printf(plot->svg, "<path d=\"%s\" fill=\"none\" stroke=\"%s\" %s/>\n", path.bytes, color,
                    is_faint ? "stroke-opacity=\"0.22\"" : "stroke-width=\"1.8\" stroke-linecap=\"round\"");
    text_free(&path);
}

static void draw_dot(Text *svg, double x, double y, const char *color)
{
    text_printf(svg, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3.3\" fill=\"%s\" stroke=\"#fff\"/>\n", x, y,
                color);
}

/* Where dots would bury the line, only the last point has one. A point without neighbours always does. */
static void draw_dots(const Plot *plot, const Series *series, RecordSplit split)
{
    for (int k = 0; k < series->count; k++) {
        bool is_alone = !has_value(series, k - 1) && !has_value(series, k + 1);
        bool is_wanted = split == RECORD_EVAL && (series->count <= MOST_DOTS || k == series->count - 1);
        if (has_value(series, k) && (is_alone || is_wanted))
            draw_dot(plot->svg, x_of(plot, series->points[k].step), y_of(plot, series->points[k].value),
                     colors[split]);
    }
}

/* A red stroke above the plot, wherever a value was not finite. */
static void mark_not_finite(const Plot *plot, const Series *series)
{
    Text path = {0};
    for (int k = 0; k < series->count; k++)
        if (series->points[k].finite_records < series->points[k].records)
            text_printf(&path, "M%.1f %dv6", x_of(plot, series->points[k].step), PLOT_TOP - 8);
    if (path.size)
        text_printf(plot->svg,
                    "<path d=\"%s\" stroke=\"" ALARM
                    "\" stroke-width=\"2\"><title>not finite</title></path>\n",
                    path.bytes);
    text_free(&path);
}

/* Shows the last value; for a noisy series the smoothed one, since one batch says little. */
static void draw_legend(Text *svg, int x, RecordSplit split, const Series *line, bool is_smoothed)
{
    text_printf(svg, "<path d=\"M%d 46h18\" stroke=\"%s\" stroke-width=\"2\"/>", x, colors[split]);
    if (split == RECORD_EVAL)
        draw_dot(svg, x + 9, 46, colors[split]);
    text_printf(svg, "<text x=\"%d\" y=\"50\" font-size=\"12\" fill=\"" MUTED "\">%s ", x + 24,
                record_split_name(split));
    double value = is_smoothed ? line->points[line->count - 1].value : line->last;
    if (isnan(line->last))
        text_printf(svg, "<tspan font-weight=\"bold\" fill=\"" ALARM "\">not finite");
    else
        text_printf(svg, "<tspan font-weight=\"bold\" fill=\"" INK "\">%s%s", is_smoothed ? "≈ " : "",
                    format_significant(value, is_smoothed ? 3 : 4).text);
    text_printf(svg, "</tspan></text>\n");
}

static void draw_series(const Plot *plot, const CurvePanel *panel, RecordSplit split)
{
    const Series *series = &panel->series[split];
    if (!series->count)
        return;
    /* Over many powers of ten the noise does not show, and a mean would only follow its largest term. */
    bool is_vast = plot->values.is_logarithmic && plot->values.high - plot->values.low > 7;
    bool is_smoothed = split == RECORD_TRAIN && !panel->is_exact && !is_vast && series_is_noisy(series);
    Series smooth;
    if (is_smoothed) {
        draw_line(plot, series, colors[split], true);
        series_smooth(series, &smooth);
        series = &smooth;
    }
    draw_line(plot, series, colors[split], false);
    draw_dots(plot, series, split);
    mark_not_finite(plot, series);
    bool is_second = split == RECORD_EVAL && panel->series[RECORD_TRAIN].count;
    draw_legend(plot->svg, PANEL_PADDING + (is_second ? LEGEND_WIDTH : 0), split, series, is_smoothed);
}

static Plot fit_plot(Text *svg, const CurvePanel *panel, const PlotAxis *steps)
{
    double values[RECORD_SPLITS * SERIES_CAPACITY];
    int count = 0;
    for (const Series *series = panel->series; series < panel->series + RECORD_SPLITS; series++)
        for (int k = 0; k < series->count; k++)
            if (has_value(series, k))
                values[count++] = series->points[k].value;
    Plot plot = {.svg = svg, .steps = steps, .values = axis_for_values(values, count), .left = PLOT_LEFT};
    for (int k = 0; k < plot.values.tick_count; k++) {
        int width = TICK_LETTER_WIDTH * (int)strlen(plot.values.ticks[k].label.text);
        plot.left = (int)max_i64(plot.left, PANEL_PADDING + width + 4);
    }
    return plot;
}

static void draw_panel(Text *svg, const CurvePanel *panel, const PlotAxis *steps)
{
    text_printf(svg, "<rect x=\"0.5\" y=\"0.5\" width=\"%d\" height=\"%d\" rx=\"8\" ", PANEL_WIDTH - 1,
                PANEL_HEIGHT - 1);
    text_printf(svg, "fill=\"#fff\" stroke=\"#dfe3ea\"/>\n");
    text_printf(svg, "<text x=\"%d\" y=\"29\" font-size=\"15\" font-weight=\"bold\">", PANEL_PADDING);
    int room = put_text(svg, panel->name, NAME_LETTERS);
    if (panel->alias) {
        text_printf(svg, "<tspan dx=\"6\" font-size=\"13\" font-weight=\"normal\" fill=\"" MUTED "\">= ");
        put_text(svg, panel->alias, room);
        text_printf(svg, "</tspan>");
    }
    text_printf(svg, "</text>\n");
    Plot plot = fit_plot(svg, panel, steps);
    draw_axes(&plot);
    draw_series(&plot, panel, RECORD_TRAIN);
    draw_series(&plot, panel, RECORD_EVAL);
}

static void draw_header(Text *svg, const char *title, const char *subtitle, int width, int height)
{
    int room = (width - 2 * PAGE_MARGIN) / TITLE_LETTER_WIDTH;
    text_printf(svg,
                "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
                "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d %d\" "
                "font-family=\"Helvetica, Arial, sans-serif\" fill=\"" INK
                "\" stroke-linejoin=\"round\">\n<title>",
                width, height, width, height);
    put_text(svg, title, room);
    text_printf(svg, "</title>\n<rect width=\"%d\" height=\"%d\" fill=\"#f5f6f9\"/>\n", width, height);
    text_printf(svg, "<text x=\"%d\" y=\"40\" font-size=\"21\" font-weight=\"bold\">", PAGE_MARGIN);
    put_text(svg, title, room);
    text_printf(svg, "</text>\n<text x=\"%d\" y=\"62\" font-size=\"13\" fill=\"" MUTED "\">", PAGE_MARGIN);
    put_text(svg, subtitle, 2 * room);
    text_printf(svg, "</text>\n");
}

static int column_count(int panels)
{
    if (panels <= 3)
        return panels ? panels : 1;
    return panels == 4 ? 2 : panels <= 15 ? 3 : 4;
}

void draw_curve_page(Text *svg, const char *title, const char *subtitle, int64_t last_step,
                     const CurvePanel *const *panels, int count)
{
    int columns = column_count(count), rows = (int)divide_up(count, columns);
    int across = PANEL_WIDTH + PANEL_GAP, down = PANEL_HEIGHT + PANEL_GAP;
    draw_header(svg, title, subtitle, 2 * PAGE_MARGIN + columns * across - PANEL_GAP,
                HEADER_HEIGHT + rows * down - PANEL_GAP + PAGE_MARGIN);
    PlotAxis steps = axis_for_steps(last_step);
    for (int k = 0; k < count; k++) {
        text_printf(svg, "<g transform=\"translate(%d %d)\">\n", PAGE_MARGIN + k % columns * across,
                    HEADER_HEIGHT + k / columns * down);
        draw_panel(svg, panels[k], &steps);
        text_printf(svg, "</g>\n");
    }
    text_printf(svg, "</svg>\n");
}
