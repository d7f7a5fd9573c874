/* Several runs in one picture: a line for each run in every panel, and one legend above them. */
#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "base/vec.h"
#include "report/curves.h"
#include "report/curves_svg.h"
#include "report/plot.h"

/* In pixels. */
enum { LEGEND_ROW = 20, LEGEND_INDENT = 28, LETTER_WIDTH = 7 };
/* In a panel, of all runs together. */
enum { MOST_DOTS = 60 };

/* After Okabe and Ito, so that they stay apart for the colour-blind; darker, for thin lines on white. */
static const char *const colors[] = {"#2563c9", "#e8710a", "#009e73", "#cc5fa7",
                                     "#1b2430", "#56b4e9", "#b89a00", "#a33b12"};
static const char *const dashes[] = {NULL, "7 4", "1.5 3.5", "8 3 1.5 3"};
_Static_assert(COUNT_OF(colors) * COUNT_OF(dashes) == MOST_COMPARED_CURVES, "each run has a pen of its own");

typedef struct {
    const char *name;
    RecordSplit split;
} Subject;
typedef VEC(Subject) SubjectVec;

static Pen pen_of(int run)
{
    return (Pen){colors[run % COUNT_OF(colors)], dashes[run / COUNT_OF(colors) % COUNT_OF(dashes)]};
}

static const Series *series_of(const ComparedCurves *run, Subject subject)
{
    static const Series empty;
    const CurvePanel *panel = curves_find_panel(run->curves, subject.name);
    return panel ? &panel->series[subject.split] : &empty;
}

static bool add_if_any_has(Arena *arena, const ComparedCurves *runs, int count, Subject subject,
                           SubjectVec *subjects)
{
    for (int k = 0; k < count; k++) {
        if (series_of(&runs[k], subject)->count) {
            vec_push(arena, subjects, subject);
            return true;
        }
    }
    return false;
}

/* Each name's evaluations, or without any its training; then the training loss, and the rate. */
static SubjectVec choose_subjects(Arena *arena, const ComparedCurves *runs, int count)
{
    SubjectVec subjects = {0};
    Map seen = {0};
    for (int k = 0; k < count; k++) {
        CurvePanelVec panels = curves_panels(arena, runs[k].curves);
        vec_each (const CurvePanel *const, panel, panels) {
            const char *name = (*panel)->name;
            if (map_get(&seen, name) != NONE || !strcmp(name, "lr"))
                continue;
            map_put(arena, &seen, name, 0);
            if (!add_if_any_has(arena, runs, count, (Subject){name, RECORD_EVAL}, &subjects) &&
                strcmp(name, "loss") != 0)
                add_if_any_has(arena, runs, count, (Subject){name, RECORD_TRAIN}, &subjects);
        }
    }
    add_if_any_has(arena, runs, count, (Subject){"loss", RECORD_TRAIN}, &subjects);
    add_if_any_has(arena, runs, count, (Subject){"lr", RECORD_TRAIN}, &subjects);
    return subjects;
}

static void draw_panel(Page *page, const ComparedCurves *runs, int count, Subject subject)
{
    Arena arena = {0};
    const Series **lines = arena_new(&arena, const Series *, 2 * count);
    bool is_eval = subject.split == RECORD_EVAL, is_rate = !strcmp(subject.name, "lr"), is_smoothed = false;
    int points = 0;
    for (int k = 0; k < count; k++) {
        lines[k] = series_of(&runs[k], subject);
        points += lines[k]->count;
        if (is_eval || is_rate || !series_is_noisy(lines[k]))
            continue;
        Series *smooth = arena_new(&arena, Series, 1);
        series_smooth(lines[k], smooth);
        lines[k] = smooth;
        is_smoothed = true;
    }
    const char *remark = is_smoothed ? "train, smoothed" : record_split_name(subject.split);
    /* Runs that were judged alike have one baseline, whose lines then coincide. */
    int line_count = count;
    for (int k = 0; is_eval && k < count; k++) {
        const CurvePanel *baseline = curves_find_baseline(runs[k].curves, subject.name);
        if (!baseline)
            continue;
        const Series *line = lines[line_count++] = &baseline->series[RECORD_EVAL];
        remark = arena_printf(&arena, "eval; %s", baseline_remark(baseline->name, line).text);
    }
    Plot plot = plot_begin(page, subject.name, is_rate ? NULL : remark, lines, line_count);
    for (int k = count; k < line_count; k++)
        plot_baseline(&plot, lines[k]);
    for (int k = 0; k < count; k++) {
        plot_line(&plot, lines[k], pen_of(k), false);
        plot_dots(&plot, lines[k], pen_of(k), is_eval && points <= MOST_DOTS, false);
        plot_not_finite(&plot, lines[k]);
    }
    for (int k = 0; is_eval && k < count; k++) {
        const SeriesPoint *kept = series_point_at(lines[k], runs[k].kept_step);
        if (kept)
            plot_ring(&plot, kept, pen_of(k));
    }
    plot_end(&plot);
    arena_free(&arena);
}

/* The end of a path says most. */
static const char *tail_of(const char *name, int letters)
{
    const char *tail = name + max_i64((int64_t)strlen(name) - letters, 0);
    while ((*tail & 0xC0) == 0x80)
        tail++;
    return tail;
}

static void draw_legend(const Page *page, const ComparedCurves *runs, int count, const char *warning)
{
    Text *svg = page->svg;
    int letters = (page->width - 2 * PAGE_MARGIN - LEGEND_INDENT) / LETTER_WIDTH, y = HEADER_HEIGHT + 8;
    for (int k = 0; k < count; k++, y += LEGEND_ROW) {
        draw_sample(svg, PAGE_MARGIN, y - 4, pen_of(k));
        const char *tail = tail_of(runs[k].name, letters / 3);
        text_printf(svg, "<text x=\"%d\" y=\"%d\" font-size=\"13\"><tspan font-weight=\"bold\">%s",
                    PAGE_MARGIN + LEGEND_INDENT, y, tail == runs[k].name ? "" : "…");
        int room = put_text(svg, tail, letters);
        text_printf(svg, "</tspan><tspan dx=\"10\" fill=\"" MUTED "\">");
        put_text(svg, runs[k].description, room);
        text_printf(svg, "</tspan></text>\n");
    }
    if (!warning)
        return;
    text_printf(svg, "<text x=\"%d\" y=\"%d\" font-size=\"13\" fill=\"" ALARM "\">", PAGE_MARGIN, y);
    put_text(svg, warning, letters);
    text_printf(svg, "</text>\n");
}

void curves_draw_comparison(const ComparedCurves *runs, int count, const char *warning, Text *svg)
{
    Arena arena = {0};
    SubjectVec subjects = choose_subjects(&arena, runs, count);
    int64_t steps = 0;
    for (int k = 0; k < count; k++)
        steps = max_i64(steps, curves_last_step(runs[k].curves));
    Page page =
        page_begin(svg, label_printf("%d run%s", count, plural(count)).text,
                   subjects.count ? "a ring marks the evaluation whose weights were kept" : "no records yet",
                   (count + (warning != NULL)) * LEGEND_ROW + 4, subjects.count, steps);
    draw_legend(&page, runs, count, warning);
    vec_each (const Subject, subject, subjects)
        draw_panel(&page, runs, count, *subject);
    page_end(&page);
    arena_free(&arena);
}
