#include <unistd.h>

#include "base/printable.h"
#include "cli/commands/commands.h"
#include "cli/terminal/console.h"

typedef struct {
    bool gives_ids, is_terminal;
    int64_t count;
    int last; /* token */
    Printable filter;
    Text text;
    Json *result; /* with --json, which shows nothing until the end */
} TextDisplay;

/* False once the reader has left or the disk is full; main tells those apart. */
static bool show(TextDisplay *display)
{
    fwrite(text_string(&display->text), 1, display->text.size, stdout);
    display->text.size = 0;
    return !fflush(stdout);
}

/* A pipe or a file gets the raw bytes, and a terminal only printable text. */
static bool stream_token(void *context, int token, bool is_new)
{
    (void)is_new;
    TextDisplay *display = context;
    uint8_t byte = (uint8_t)token;
    if (display->gives_ids)
        text_printf(&display->text, "%s%d", display->count ? "," : "", token);
    else if (display->is_terminal)
        printable_add(&display->filter, byte, &display->text);
    else
        text_append(&display->text, &byte, 1);
    display->count++;
    display->last = token;
    return show(display);
}

static void end_stream(TextDisplay *display)
{
    printable_end(&display->filter, &display->text);
    if (display->count && (display->gives_ids || (display->is_terminal && display->last != '\n')))
        text_append(&display->text, "\n", 1);
    show(display);
}

static bool collect_token(void *context, int token, bool is_new)
{
    TextDisplay *display = context;
    json_push((Json *)json_member(display->result, is_new ? "ids" : "prompt_ids"), json_new_int(token));
    if (!display->gives_ids)
        printable_add(&display->filter, (uint8_t)token, &display->text);
    return true;
}

static void print_result(TextDisplay *display)
{
    printable_end(&display->filter, &display->text);
    if (!display->gives_ids)
        json_put(display->result, "text", json_new_text(text_string(&display->text)));
    print_json(display->result);
}

bool command_generate(Setup *setup, const Options *options, Error *error)
{
    TextDisplay display = {options->generate.ids != NULL, isatty(STDOUT_FILENO), .result = json_new_object()};
    json_put(display.result, "prompt_ids", json_new_array());
    json_put(display.result, "ids", json_new_array());
    TokenSink sink = {options->wants_json ? collect_token : stream_token, &display};
    bool ok = run_generation(setup, &options->session, &options->generate, sink, error);
    if (!options->wants_json)
        end_stream(&display);
    else if (ok)
        print_result(&display);
    json_free(display.result);
    text_free(&display.text);
    return ok;
}
