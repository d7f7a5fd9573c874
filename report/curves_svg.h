/* The look of one run's curves. */
#pragma once

#include "report/curves_series.h"
#include "report/metric_record.h"

/* The strings may hold any bytes. */
typedef struct {
    const char *name;
    const char *alias; /* another name for the same values, or NULL */
    Series series[RECORD_SPLITS];
    bool is_exact; /* never smoothed */
} CurvePanel;

void draw_curve_page(Text *svg, const char *title, const char *subtitle, int64_t last_step, int64_t kept_step,
                     const CurvePanel *const *panels, int count);
