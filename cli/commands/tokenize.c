#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/encoding.h"
#include "base/printable.h"
#include "cli/commands/commands.h"
#include "cli/terminal/console.h"
#include "data/text/examples.h"
#include "data/text/text_file.h"
#include "text/chat.h"

typedef struct {
    const Processor *processor;
    bool is_readable, has_color;
    bool has_warned[CAVEAT_COUNT];
    Example example; /* `trained` stays empty for a string */
    Tokens unwrapped;
} Viewer;

static bool encode_string(Viewer *viewer, const Json *string, Error *error)
{
    const Tokenizer *tokenizer = viewer->processor->tokenizer;
    viewer->unwrapped.count = viewer->example.tokens.count = viewer->example.trained.count = 0;
    Passage passage = {json_as_text(string), json_text_size(string)};
    if (!tokenizer_encode(tokenizer, passage, &viewer->unwrapped, error))
        return false;
    tokenizer_wrap(tokenizer, &viewer->unwrapped, NULL, &viewer->example.tokens, NULL);
    return true;
}

static void put_numbers(Json *object, const char *key, const Tokens *numbers)
{
    Json *list = json_put(object, key, json_new_array());
    for (int64_t k = 0; k < numbers->count; k++)
        json_push(list, json_new_int(numbers->ids[k]));
}

static void print_as_json(const Viewer *viewer)
{
    const Example *example = &viewer->example;
    Json *result = json_new_object();
    put_numbers(result, "ids", &example->tokens);
    if (example->trained.count) {
        put_numbers(result, "trained", &example->trained);
    } else {
        Text text = {0};
        tokenizer_decode(viewer->processor->tokenizer, example->tokens.ids, example->tokens.count, &text);
        json_put(result, "text", json_new_sized_text(text_string(&text), text.size));
        text_free(&text);
    }
    print_json(result);
    json_free(result);
}

/* The text that tokens begin … end-1 add. A decoder may treat its first token differently. */
static void append_decoded(const Viewer *viewer, int64_t begin, int64_t end, Text *view)
{
    const int32_t *ids = viewer->example.tokens.ids;
    int64_t from = max_i64(begin - 1, 0);
    Text lead = {0}, text = {0};
    tokenizer_decode(viewer->processor->tokenizer, ids + from, begin - from, &lead);
    tokenizer_decode(viewer->processor->tokenizer, ids + from, end - from, &text);
    size_t skipped = text.size < lead.size ? text.size : lead.size;
    append_printable(view, text_string(&text) + skipped, text.size - skipped);
    text_free(&lead);
    text_free(&text);
}

enum { STYLE_TRAINED = 1, STYLE_SPECIAL = 2 };

static int style_of(const Viewer *viewer, int64_t k)
{
    const Example *example = &viewer->example;
    bool is_special =
        viewer->has_color && tokenizer_is_special(viewer->processor->tokenizer, example->tokens.ids[k]);
    return (example->trained.count && example->trained.ids[k] ? STYLE_TRAINED : 0) |
           (is_special ? STYLE_SPECIAL : 0);
}

static void print_for_people(const Viewer *viewer, int64_t line)
{
    static const char *const colors[] = {"", "\033[4;32m", "\033[1m", "\033[1;4;32m"};
    const Example *example = &viewer->example;
    Text view = {0};
    int64_t count = example->tokens.count, trained = 0;
    for (int64_t begin = 0, end; begin < count; begin = end) {
        int style = style_of(viewer, begin);
        for (end = begin + 1; end < count && style_of(viewer, end) == style;)
            end++;
        trained += style & STYLE_TRAINED ? end - begin : 0;
        text_printf(&view, "%s", viewer->has_color ? colors[style] : style ? "⟦" : "");
        append_decoded(viewer, begin, end, &view);
        text_printf(&view, "%s", !style ? "" : viewer->has_color ? "\033[0m" : "⟧");
    }
    printf("line %s: %s token%s", format_count(line).text, format_count(count).text, plural(count));
    if (trained)
        printf(", %s trained (%s)", format_count(trained).text,
               viewer->has_color ? "underlined" : "between ⟦ and ⟧");
    printf("\n%s\n", text_string(&view));
    for (int64_t k = 0; k < count && !trained; k++)
        printf("%d%c", example->tokens.ids[k], k + 1 < count ? ' ' : '\n');
    printf("\n");
    text_free(&view);
}

static bool show_line(Viewer *viewer, const char *bytes, size_t size, int64_t line, Error *error)
{
    Json *json = json_line_parse(bytes, size, error);
    if (!json && (memchr(bytes, '\0', size) || (uint8_t)*bytes >= 0xFE))
        error_add_line(error, "the input seems to be UTF-16 or gzipped; name its file with --data");
    else if (!json)
        error_add_line(error, "each line must be a \"string\" in double quotes, or a whole record such as "
                              "{\"messages\": [...]}");
    bool ok = json && (json_as_text(json) ? encode_string(viewer, json, error)
                                          : example_encode(viewer->processor, json, &viewer->example, error));
    json_free(json);
    if (ok && viewer->is_readable)
        print_for_people(viewer, line);
    else if (ok)
        print_as_json(viewer);
    return ok;
}

static void warn_once(Viewer *viewer, const char *name, int64_t line)
{
    for (int k = 0; k < CAVEAT_COUNT; k++) {
        if (viewer->example.caveats[k] && !viewer->has_warned[k])
            add_note(&console_notes, NOTE_WARNING, "%s:%" PRId64 ": %s", name, line, caveat_texts[k]);
        viewer->has_warned[k] |= viewer->example.caveats[k];
    }
}

static bool show_lines(Viewer *viewer, FILE *input, const char *name, Error *error)
{
    struct stat status;
    bool is_awaited = !fstat(fileno(input), &status) && !S_ISREG(status.st_mode), ok = true;
    char *bytes = NULL;
    size_t capacity = 0;
    ssize_t size;
    for (int64_t line = 1; ok && !ferror(stdout) && (size = getline(&bytes, &capacity, input)) >= 0; line++) {
        size_t mark = byte_order_mark_size(bytes, (size_t)size);
        if (mark + strspn(bytes + mark, " \t\r\n") == (size_t)size)
            continue;
        ok = show_line(viewer, bytes, size, line, error);
        if (ok)
            warn_once(viewer, name, line);
        else
            error_place_at_line(error, name, line);
        if (is_awaited)
            fflush(stdout);
    }
    ok = ok && (!ferror(input) || fail(error, STATUS_FILE, "cannot read %s: %s", name, strerror(errno)));
    free(bytes);
    return ok;
}

static bool show_input(const Processor *processor, FILE *input, const Options *options, Error *error)
{
    const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM");
    Viewer viewer = {processor, isatty(STDOUT_FILENO) && !options->wants_json,
                     !(refusal && *refusal) && !(terminal && !strcmp(terminal, "dumb"))};
    if (isatty(fileno(input)))
        console_printf("Type a \"string\" or a record as one line of JSON; Ctrl-D ends.\n");
    bool ok = show_lines(&viewer, input, input == stdin ? "standard input" : options->lines, error);
    example_free(&viewer.example);
    tokens_free(&viewer.unwrapped);
    return ok;
}

/* A file is unpacked and converted as for training, into `content`. A pipe is answered line by line. */
static FILE *open_lines(const char *path, FileContent *content, Error *error)
{
    struct stat status;
    bool is_whole = !stat(path, &status) && S_ISREG(status.st_mode);
    if (is_whole && !text_file_read(path, content, error))
        return NULL;
    FILE *input = is_whole
                      ? fmemopen(content->size ? (void *)content->bytes : (char[1]){0}, content->size, "r")
                      : fopen(path, "re");
    if (!input)
        error_set(error, STATUS_FILE, "cannot open %s: %s", path, strerror(errno));
    return input;
}

bool command_tokenize(Setup *setup, const Options *options, Error *error)
{
    (void)setup;
    if (!options->from)
        return fail(error, STATUS_USAGE,
                    "whose tokenizer? Give --from with a model's folder, or its name on Hugging Face");
    FileContent content = {0};
    FILE *input = options->lines ? open_lines(options->lines, &content, error) : stdin;
    Arena arena = {0};
    const Repository *repository =
        input ? repository_open(&arena, options->from, NULL, &console_notes, error) : NULL;
    Processor *processor = repository ? processor_open(repository, error) : NULL;
    bool ok = processor && show_input(processor, input, options, error);
    processor_free(processor);
    arena_free(&arena);
    if (input && input != stdin)
        fclose(input);
    ok = file_check_unchanged(content, error) && ok;
    file_release(&content);
    return ok;
}
