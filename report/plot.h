/* What pictures of curves are made of: a page of panels, each with one plot of series over the steps. Text
 * may hold any bytes. */
#pragma once

#include "report/curves_axis.h"
#include "report/curves_series.h"

/* In pixels. */
enum { PAGE_MARGIN = 24, HEADER_HEIGHT = 80, PANEL_PADDING = 18, LEGEND_BASELINE = 50 };

#define INK "#1b2430"
#define MUTED "#667085"
#define ALARM "#d92d20"

typedef struct {
    Text *svg;
    int columns, width, top;
    int panels; /* so far */
    PlotAxis steps;
} Page;

typedef struct {
    const char *color;
    const char *dashes; /* a stroke-dasharray, or NULL */
} Pen;

/* Inside a panel, from whose corner it measures. */
typedef struct {
    Text *svg;
    const PlotAxis *steps;
    PlotAxis values;
    int left; /* long tick labels push the plot to the right */
} Plot;

/* Escapes the text, and cuts it to the width of about `room` letters. Returns the room that is left. */
int put_text(Text *svg, const char *text, int room);

/* Leaves `room` pixels for the caller below the header. */
Page page_begin(Text *svg, const char *title, const char *subtitle, int room, int panels, int64_t last_step);
void page_end(const Page *page);

/* Draws the next panel's frame, its title, and axes that fit these series. `remark` may be NULL. */
Plot plot_begin(Page *page, const char *title, const char *remark, const Series *const *series, int count);
void plot_end(const Plot *plot);

/* Whether a series of single batches is better shown by its trend. */
bool plot_smooths(const Plot *plot, const Series *series);
void plot_line(const Plot *plot, const Series *series, Pen pen, bool is_faint);
/* A point without neighbours always gets a dot. */
void plot_dots(const Plot *plot, const Series *series, Pen pen, bool marks_all, bool marks_last);
/* A red stroke above the plot, wherever a value was not finite. */
void plot_not_finite(const Plot *plot, const Series *series);
/* A dashed line across the plot. */
void plot_step(const Plot *plot, int64_t step);
/* A dotted line, and the remark for its panel's title that says what it is. */
void plot_baseline(const Plot *plot, const Series *series);
Label baseline_remark(const char *name, const Series *series);
void plot_ring(const Plot *plot, const SeriesPoint *point, Pen pen);

/* For legends. A sample of a line is 18 pixels long. */
void draw_sample(Text *svg, int x, int y, Pen pen);
void draw_dot(Text *svg, double x, double y, Pen pen);
void draw_ring(Text *svg, double x, double y, Pen pen);
