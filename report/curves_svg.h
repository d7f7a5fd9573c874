/* The look of one run's curves. */
#pragma once

#include "base/vec.h"
#include "report/curves.h"
#include "report/curves_series.h"
#include "report/metric_record.h"

/* The strings may hold any bytes. */
typedef struct {
    const char *name;
    const char *alias; /* another name for the same values, or NULL */
    Series series[RECORD_SPLITS];
    bool is_exact; /* never smoothed */
} CurvePanel;
typedef VEC(const CurvePanel *) CurvePanelVec;

/* Those to draw, in order. */
CurvePanelVec curves_panels(Arena *arena, const Curves *curves);
/* Also one that is not drawn. NULL if no record has this name. */
const CurvePanel *curves_find_panel(const Curves *curves, const char *name);
/* The panel of the metric that this one should beat, or NULL. */
const CurvePanel *curves_find_baseline(const Curves *curves, const char *name);
int64_t curves_last_step(const Curves *curves);

void draw_curve_page(Text *svg, const char *title, const char *subtitle, int64_t last_step, int64_t kept_step,
                     const Curves *curves, CurvePanelVec panels);
