#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/encoding.h"
#include "base/printable.h"
#include "cli/commands/commands.h"
#include "cli/signals.h"
#include "cli/terminal/console.h"
#include "run/generate/generate.h"

typedef struct {
    bool is_json;     /* nothing is shown until the end */
    bool is_filtered; /* only printable text may pass */
    bool has_text, is_line_ended;
    Printable filter;
    Text text;
} TextDisplay;

/* False once the reader has left or the disk is full; main tells those apart. */
static bool show(TextDisplay *display)
{
    if (display->is_json)
        return true;
    fwrite(text_string(&display->text), 1, display->text.size, stdout);
    display->text.size = 0;
    return !fflush(stdout);
}

static bool take_text(void *context, const Text *piece)
{
    TextDisplay *display = context;
    for (size_t k = 0; k < piece->size; k++) {
        uint8_t byte = (uint8_t)piece->bytes[k];
        if (display->is_filtered)
            printable_add(&display->filter, byte, &display->text);
        else
            text_append(&display->text, &byte, 1);
        display->has_text = true;
        display->is_line_ended = byte == '\n';
    }
    return show(display) && !was_interrupted();
}

static Json *ids_as_json(const int32_t *ids, int64_t count)
{
    Json *array = json_new_array();
    for (int64_t k = 0; k < count; k++)
        json_push(array, json_new_int(ids[k]));
    return array;
}

static void print_completion(const Completion *completion, const Text *text)
{
    static const char *const endings[] = {[ENDED_BY_TOKEN] = "end_token",
                                          [ENDED_BY_STOP] = "stop",
                                          [ENDED_BY_LENGTH] = "length",
                                          [ENDED_BY_CONTEXT] = "context",
                                          [ENDED_BY_SINK] = "interrupt"};
    int64_t first_new = completion->prompt_count;
    Json *result = json_new_object();
    json_put(result, "prompt_ids", ids_as_json(completion->ids, first_new));
    json_put(result, "ids", ids_as_json(completion->ids + first_new, completion->count - first_new));
    if (text)
        json_put(result, "text", json_new_sized_text(text_string(text), text->size));
    json_put(result, "stop_reason", json_new_text(endings[completion->ending]));
    json_put(result, "tokens_per_second", json_new_number(completion->tokens_per_second));
    print_json(result);
    json_free(result);
}

/* A pipe or a file gets the very bytes, and a terminal only printable text. */
static bool complete(Generator *generator, const Setup *setup, const GenerateOptions *options, bool is_json,
                     Error *error)
{
    bool is_terminal = isatty(STDOUT_FILENO);
    TextDisplay display = {is_json, is_json ? !setup->processor : is_terminal};
    Completion completion;
    bool ok = generator_complete(generator, (TextSink){take_text, &display}, &completion, error);
    printable_end(&display.filter, &display.text);
    bool ends_line = options->is_chat || (display.has_text && (options->ids || is_terminal));
    if (!is_json && ends_line && !display.is_line_ended)
        text_append(&display.text, "\n", 1);
    show(&display);
    if (ok && is_json)
        print_completion(&completion, options->ids ? NULL : &display.text);
    fflush(stdout);
    if (ok)
        generator_note_ending(generator, completion.ending);
    text_free(&display.text);
    return ok;
}

/* Takes off the line's end, and any byte order mark. NULL if it is blank. */
static const char *message_in(char *line, size_t size)
{
    while (size > 0 && (line[size - 1] == '\n' || line[size - 1] == '\r'))
        line[--size] = '\0';
    line += byte_order_mark_size(line, size);
    return line[strspn(line, " \t")] ? line : NULL;
}

/* Whoever types may try again after a message that was refused. */
static bool converse(Generator *generator, const Setup *setup, const GenerateOptions *options, bool is_json,
                     Error *error)
{
    bool is_typed = isatty(STDIN_FILENO), ok = true;
    if (is_typed)
        console_printf("Ctrl-C ends an answer, and Ctrl-D the conversation.\n");
    char *line = NULL;
    size_t capacity = 0;
    for (int64_t number = 1; ok && !ferror(stdout); number++) {
        fputs(is_typed ? "> " : "", stderr);
        ssize_t size = getline(&line, &capacity, stdin);
        if (size < 0) {
            ok = feof(stdin) || fail(error, STATUS_FILE, "cannot read standard input: %s", strerror(errno));
            fputs(is_typed ? "\n" : "", stderr);
            break;
        }
        bool is_text = strlen(line) == (size_t)size ||
                       fail(error, STATUS_USAGE, "the message is not UTF-8; convert it, as with iconv");
        const char *message = message_in(line, (size_t)size);
        if (is_text && !message)
            continue;
        if (is_text && generator_ask(generator, message, error)) {
            catch_interrupt(is_typed);
            ok = complete(generator, setup, options, is_json, error);
            catch_interrupt(false);
        } else if (is_typed) {
            console_error(error);
        } else {
            error_add_line(error, "in line %" PRId64 " of standard input", number);
            ok = false;
        }
    }
    free(line);
    return ok;
}

bool command_generate(Setup *setup, const Options *options, Error *error)
{
    GenerateOptions wanted = options->generate;
    bool can_chat = setup->processor && setup->processor->chat_template;
    if (!wanted.text && !wanted.ids)
        wanted.is_chat |= wanted.system || (can_chat && isatty(STDIN_FILENO));
    if (can_chat && !wanted.text && !wanted.ids && !wanted.is_chat)
        add_note(
            setup->notes, NOTE_INFO,
            "no prompt was given, so a newline is continued; --chat answers the lines of standard input");
    Generator *generator = generator_open(setup, &options->session, &wanted, error);
    bool is_conversation = wanted.is_chat && !wanted.message;
    bool ok = generator &&
              (is_conversation ? converse : complete)(generator, setup, &wanted, options->wants_json, error);
    generator_close(generator);
    return ok;
}
