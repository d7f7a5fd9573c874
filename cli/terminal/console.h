/* Standard error: errors, notes, and on a terminal one status line that the others are printed above.
 * Any thread may call these. */
#pragma once

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"

/* Comes before any file is opened. */
void console_start(bool is_quiet);

/* Whether standard error is a terminal that can redraw a line. */
bool console_is_live(void);
int console_width(void);

/* Replaces the status line; "" removes it. */
void console_status(const char *line);
/* A bar as the status line; or, where that cannot be, a line. Call it at most once in each interval of
 * seconds. */
void console_progress(const char *figures, double fraction);
double console_progress_interval(void);
/* Whole lines, which --quiet drops. */
void console_printf(const char *format, ...) PRINTF_LIKE(1, 2);
void console_error(const Error *error);

extern const Notes console_notes;

Label format_rate(double per_second); /* 0.37, 7.4, 3,414 */
/* "7,012 tokens at 350 tokens/s" */
Label describe_tokens(int64_t tokens, double seconds);
/* A loss or a metric, which is NaN over no samples. */
Label format_score(double score);

/* One line on standard output. */
void print_json(const Json *json);
/* "loss 0.2541  accuracy 0.9074": the losses and metrics of a record, but for a lone loss's own name,
 * which would only repeat `loss`. */
void describe_record(Text *text, const Json *record);
/* A record as a command's result, on standard output. */
void print_record(const Json *record, bool as_json);
