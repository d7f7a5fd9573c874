#include "report/plot.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/arena.h"

/* In pixels. The plot's edges are measured from its panel's corner. */
enum { PANEL_WIDTH = 440, PANEL_HEIGHT = 310, PANEL_GAP = 16 };
enum { PLOT_LEFT = 58, PLOT_RIGHT = 416, PLOT_TOP = 68, PLOT_BOTTOM = 268 };
enum { TITLE_LETTER_WIDTH = 13, TICK_LETTER_WIDTH = 6, NAME_LETTERS = 40 };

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

int put_text(Text *svg, const char *text, int room)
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
        text_printf(svg, "<text x=\"%d\" y=\"%d\" text-anchor=\"start\">log scale</text>\n", PANEL_PADDING,
                    PLOT_BOTTOM + 32);
    text_printf(svg, "</g>\n");
}

static bool has_value(const Series *series, int index)
{
    return index >= 0 && index < series->count && series->points[index].finite_records;
}

bool plot_smooths(const Plot *plot, const Series *series)
{
    /* Over many powers of ten the noise does not show, and a mean would only follow its largest term. */
    bool is_vast = plot->values.is_logarithmic && plot->values.high - plot->values.low > 7;
    return !is_vast && series_is_noisy(series);
}

static Label format_stroke(Pen pen)
{
    if (pen.dashes)
        return label_printf("stroke=\"%s\" stroke-dasharray=\"%s\"", pen.color, pen.dashes);
    return label_printf("stroke=\"%s\"", pen.color);
}

void plot_line(const Plot *plot, const Series *series, Pen pen, bool is_faint)
{
    Text path = {0};
    for (int k = 0; k < series->count; k++)
        if (has_value(series, k))
            text_printf(&path, "%c%.1f %.1f", has_value(series, k - 1) ? 'L' : 'M',
                        x_of(plot, series->points[k].step), y_of(plot, series->points[k].value));
    if (path.size)
        text_printf(plot->svg, "<path d=\"%s\" fill=\"none\" %s %s/>\n", path.bytes, format_stroke(pen).text,
                    is_faint ? "stroke-opacity=\"0.22\"" : "stroke-width=\"1.8\" stroke-linecap=\"round\"");
    text_free(&path);
}

void draw_sample(Text *svg, int x, int y, Pen pen)
{
    text_printf(svg, "<path d=\"M%d %dh18\" %s stroke-width=\"2\"/>", x, y, format_stroke(pen).text);
}

void draw_dot(Text *svg, double x, double y, Pen pen)
{
    text_printf(svg, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3.3\" fill=\"%s\" stroke=\"#fff\"/>\n", x, y,
                pen.color);
}

void draw_ring(Text *svg, double x, double y, Pen pen)
{
    text_printf(
        svg, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"6\" fill=\"none\" stroke=\"%s\" stroke-width=\"1.8\"/>\n",
        x, y, pen.color);
}

void plot_dots(const Plot *plot, const Series *series, Pen pen, bool marks_all, bool marks_last)
{
    for (int k = 0; k < series->count; k++) {
        bool is_alone = !has_value(series, k - 1) && !has_value(series, k + 1);
        if (has_value(series, k) && (is_alone || marks_all || (marks_last && k == series->count - 1)))
            draw_dot(plot->svg, x_of(plot, series->points[k].step), y_of(plot, series->points[k].value), pen);
    }
}

void plot_not_finite(const Plot *plot, const Series *series)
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

void plot_step(const Plot *plot, int64_t step)
{
    text_printf(plot->svg, "<path d=\"M%.1f %dV%d\" %s/>\n", floor(x_of(plot, (double)step)) + 0.5, PLOT_TOP,
                PLOT_BOTTOM, format_stroke((Pen){MUTED, "4 3"}).text);
}

void plot_baseline(const Plot *plot, const Series *series)
{
    const Pen pen = {MUTED, "1 4"};
    plot_line(plot, series, pen, false);
    plot_dots(plot, series, pen, false, false);
}

Label baseline_remark(const char *name, const Series *series)
{
    return isfinite(series->last)
               ? label_printf("dotted: %.150s %s", name, format_significant(series->last, 4).text)
               : label_printf("dotted: %.150s", name);
}

void plot_ring(const Plot *plot, const SeriesPoint *point, Pen pen)
{
    draw_ring(plot->svg, x_of(plot, point->step), y_of(plot, point->value), pen);
}

static PlotAxis fit_values(const Series *const *series, int count)
{
    double *values = allocate((size_t)count * SERIES_CAPACITY + 1, sizeof *values);
    int found = 0;
    for (int line = 0; line < count; line++)
        for (int k = 0; k < series[line]->count; k++)
            if (has_value(series[line], k))
                values[found++] = series[line]->points[k].value;
    PlotAxis axis = axis_for_values(values, found);
    free(values);
    return axis;
}

Plot plot_begin(Page *page, const char *title, const char *remark, const Series *const *series, int count)
{
    Text *svg = page->svg;
    text_printf(svg, "<g transform=\"translate(%d %d)\">\n",
                PAGE_MARGIN + page->panels % page->columns * (PANEL_WIDTH + PANEL_GAP),
                page->top + page->panels / page->columns * (PANEL_HEIGHT + PANEL_GAP));
    page->panels++;
    text_printf(svg, "<rect x=\"0.5\" y=\"0.5\" width=\"%d\" height=\"%d\" rx=\"8\" ", PANEL_WIDTH - 1,
                PANEL_HEIGHT - 1);
    text_printf(svg, "fill=\"#fff\" stroke=\"#dfe3ea\"/>\n");
    text_printf(svg, "<text x=\"%d\" y=\"29\" font-size=\"15\" font-weight=\"bold\">", PANEL_PADDING);
    int room = put_text(svg, title, NAME_LETTERS);
    if (remark) {
        text_printf(svg, "<tspan dx=\"6\" font-size=\"13\" font-weight=\"normal\" fill=\"" MUTED "\">");
        put_text(svg, remark, (int)max_i64(room + 2, 5));
        text_printf(svg, "</tspan>");
    }
    text_printf(svg, "</text>\n");
    Plot plot = {svg, &page->steps, fit_values(series, count), PLOT_LEFT};
    for (int k = 0; k < plot.values.tick_count; k++) {
        int width = TICK_LETTER_WIDTH * (int)strlen(plot.values.ticks[k].label.text);
        plot.left = (int)max_i64(plot.left, PANEL_PADDING + width + 4);
    }
    draw_axes(&plot);
    return plot;
}

void plot_end(const Plot *plot)
{
    text_printf(plot->svg, "</g>\n");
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

Page page_begin(Text *svg, const char *title, const char *subtitle, int room, int panels, int64_t last_step)
{
    int columns = column_count(panels), rows = (int)divide_up(panels, columns);
    Page page = {svg, columns, 2 * PAGE_MARGIN + columns * (PANEL_WIDTH + PANEL_GAP) - PANEL_GAP,
                 HEADER_HEIGHT + room, .steps = axis_for_steps(last_step)};
    draw_header(svg, title, subtitle, page.width,
                page.top + rows * (PANEL_HEIGHT + PANEL_GAP) - PANEL_GAP + PAGE_MARGIN);
    return page;
}

void page_end(const Page *page)
{
    text_printf(page->svg, "</svg>\n");
}
