/* Draws a run's records as an SVG picture: a panel for each loss and metric, and one for the learning rate.
 * Memory and the picture's size depend on the number of names, not on the length of the run. */
#pragma once

#include "base/json.h"

/* How every picture starts, for fnmatch(3). */
#define CURVES_PATTERN                                                                                       \
    "<?xml *<svg * font-family=\"Helvetica, Arial, sans-serif\" * stroke-linejoin=\"round\">*"

typedef struct Curves Curves;

Curves *curves_new(void) NEVER_NULL;

/* Reads a line of metrics.jsonl. Ignores one whose step is not above the previous one of its split. */
void curves_add(Curves *curves, const Json *record);

/* Keeps the baselines. */
void curves_forget_records(Curves *curves);

/* Takes the `baselines` of an outcome.json, which may be NULL. Each such metric is then a line in the panel
 * of the one that should beat it. */
void curves_take_baselines(Curves *curves, const Json *outcome);

/* Appends a whole document. The title may hold any bytes. `kept_step` is that of the run's weights, or NONE.
 */
void curves_draw(const Curves *curves, const char *title, int64_t kept_step, Text *svg);

enum { MOST_COMPARED_CURVES = 32 };

typedef struct {
    const Curves *curves;
    const char *name, *description; /* for the legend; any bytes */
    int64_t kept_step;
} ComparedCurves;

/* The same for several runs in one picture. `warning` may be NULL. */
void curves_draw_comparison(const ComparedCurves *runs, int count, const char *warning, Text *svg);

/* Takes NULL. */
void curves_free(Curves *curves);
