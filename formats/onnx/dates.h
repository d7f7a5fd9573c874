/* Dates and times in the graph: ISO 8601 text, and the parts that data/dates/calendar.c takes of it. All
 * numbers are doubles, with NaN for a missing cell. `column` is for messages. */
#pragma once

#include "data/dates/zones.h"
#include "formats/onnx/graph.h"

typedef struct {
    const char *seconds;                 /* since 1970, as written */
    const char *offset;                  /* seconds ahead of UTC */
    const char *lacks_date, *has_offset; /* booleans */
} OnnxMoment;

/* `text` is [rows, any]. */
OnnxMoment onnx_parse_time(OnnxGraph *graph, const char *text, const char *column);
/* Puts the clock forward by clock_shift. The instant stays. */
OnnxMoment onnx_shift_clock(OnnxGraph *graph, OnnxMoment moment, TimeZones zones);
/* As time_part; in UTC, or else on the clock that the text shows. */
const char *onnx_time_part(OnnxGraph *graph, OnnxMoment moment, CellPart part, bool is_in_utc,
                           const char *column);
