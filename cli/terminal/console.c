#include "cli/terminal/console.h"

#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/printable.h"
#include "run/record.h"

static const double REDRAW_SECONDS = 0.2, PLAIN_LINE_SECONDS = 10;
enum { WIDEST_BAR = 30, NARROWEST_BAR = 5, SMALLEST_SHOWN_FILE = 1 << 20 };

static struct {
    bool is_quiet, is_live, has_colour;
    bool shows_status;        /* guarded by the lock of stderr */
    double transfer_shown_at; /* 0 between downloads */
} console;

/* The number of a closed standard stream would go to the next file opened, and our messages into that. */
static void occupy_closed_streams(void)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
}

void console_start(bool is_quiet)
{
    occupy_closed_streams();
    const char *terminal = getenv("TERM"), *no_colour = getenv("NO_COLOR");
    console.is_quiet = is_quiet;
    console.is_live = isatty(STDERR_FILENO) && terminal && strcmp(terminal, "dumb") != 0;
    console.has_colour = console.is_live && !(no_colour && *no_colour);
}

bool console_is_live(void)
{
    return console.is_live;
}

int console_width(void)
{
    struct winsize size;
    return !ioctl(STDERR_FILENO, TIOCGWINSZ, &size) && size.ws_col ? size.ws_col : 80;
}

/* In one write, so that a redrawn line does not flicker. */
static void show(const char *text, bool is_status)
{
    flockfile(stderr);
    fprintf(stderr, "%s%s", console.shows_status ? "\r\033[K" : "", text);
    console.shows_status = is_status && *text;
    funlockfile(stderr);
}

void console_status(const char *line)
{
    if (console.is_live && !console.is_quiet)
        show(line, true);
}

/* Messages quote users' files, whose control characters must not drive the terminal. */
static void append_sanitized(Text *out, const char *text)
{
    append_printable(out, text, strlen(text));
}

void console_printf(const char *format, ...)
{
    if (console.is_quiet)
        return;
    Arena arena = {0};
    Text text = {0};
    va_list arguments;
    va_start(arguments, format);
    append_sanitized(&text, arena_vprintf(&arena, format, arguments));
    va_end(arguments);
    show(text_string(&text), false);
    text_free(&text);
    arena_free(&arena);
}

/* A line as wide as the terminal would wrap, and could not be redrawn. */
static void draw_bar(const char *figures, double fraction)
{
    int room = console_width() - 1, width = (int)min_i64(WIDEST_BAR, room - (int)strlen(figures) - 3);
    Text line = {0};
    if (width >= NARROWEST_BAR) {
        text_printf(&line, "[");
        for (int k = 0; k < width; k++)
            text_printf(&line, "%c", k < (int)(fraction * width) ? '#' : '.');
        text_printf(&line, "] ");
    }
    text_printf(&line, "%.*s", room, figures);
    console_status(text_string(&line));
    text_free(&line);
}

double console_progress_interval(void)
{
    return console.is_live ? REDRAW_SECONDS : PLAIN_LINE_SECONDS;
}

void console_progress(const char *figures, double fraction)
{
    if (console.is_live)
        draw_bar(figures, fraction);
    else
        console_printf("%s\n", figures);
}

static void show_transfer(void *context, const char *what, int64_t done, int64_t total)
{
    (void)context;
    double now = now_seconds();
    if (!what) {
        console.transfer_shown_at = 0;
        console_status("");
    } else if (total >= SMALLEST_SHOWN_FILE &&
               (!console.transfer_shown_at ||
                now > console.transfer_shown_at + console_progress_interval())) {
        console.transfer_shown_at = now;
        Text figures = {0};
        text_printf(&figures, "downloading %s of %s: ", format_bytes((double)done).text,
                    format_bytes((double)total).text);
        append_sanitized(&figures, what);
        console_progress(text_string(&figures), (double)done / (double)max_i64(total, 1));
        text_free(&figures);
    }
}

static void show_message(const char *where, const char *level, const char *colour, const char *message,
                         const char *detail)
{
    Text text = {0};
    append_sanitized(&text, *where ? where : "dfrun");
    if (console.has_colour)
        text_printf(&text, ": \033[1;%sm%s:\033[0m ", colour, level);
    else
        text_printf(&text, ": %s: ", level);
    append_sanitized(&text, message);
    text_append(&text, "\n", 1);
    append_sanitized(&text, detail);
    show(text_string(&text), false);
    text_free(&text);
}

void console_error(const Error *error)
{
    show_message(error->where, "error", "31", error->message, error->detail);
}

static void emit_note(void *context, NoteLevel level, const char *text)
{
    (void)context;
    if (level == NOTE_WARNING)
        show_message("", "warning", "35", text, "");
    else if (!console.is_quiet)
        show_message("", "note", "36", text, "");
}

const Notes console_notes = {emit_note, NULL, show_transfer};

Label format_rate(double per_second)
{
    return per_second < 10 ? label_printf("%.2g", per_second) : format_count((int64_t)(per_second + 0.5));
}

Label describe_tokens(int64_t tokens, double seconds)
{
    return label_printf("%s token%s at %s tokens/s", format_count(tokens).text, plural(tokens),
                        format_rate((double)tokens / seconds).text);
}

void print_json(const Json *json)
{
    Text text = {0};
    json_write(&text, json, JSON_SHORT_DIGITS);
    puts(text_string(&text));
    text_free(&text);
}

Label format_score(double score)
{
    return isnan(score) ? label_printf("(no samples)") : label_printf("%#.4g", score);
}

void describe_record(Text *text, const Json *record)
{
    double loss = record_number(record, "loss");
    bool has_skipped = false;
    text_printf(text, "loss %s", format_score(loss).text);
    for (const char *key = json_next_key(record, "loss"); key; key = json_next_key(record, key)) {
        if (!has_skipped && !isnan(loss) && json_same(json_member(record, key), json_member(record, "loss")))
            has_skipped = true;
        else
            text_printf(text, "  %s %s", key,
                        isnan(record_number(record, key)) ? "(no value)"
                                                          : format_score(record_number(record, key)).text);
    }
}

void print_record(const Json *record, bool as_json)
{
    if (as_json) {
        print_json(record);
        return;
    }
    Text text = {0};
    int64_t number;
    text_printf(&text, "%s", json_as_text(json_member(record, "split")));
    if (json_as_int(json_member(record, "step"), &number) && number)
        text_printf(&text, "  step %" PRId64, number);
    if (json_as_int(json_member(record, "samples"), &number))
        text_printf(&text, "  samples %" PRId64, number);
    text_printf(&text, "  ");
    describe_record(&text, record);
    puts(text_string(&text));
    text_free(&text);
}
