#include "cli/init/init.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "cli/commands/commands.h"
#include "cli/init/check.h"
#include "cli/terminal/console.h"
#include "data/unicode.h"
#include "parser/part_path.h"
#include "run/run_files.h"

#define READING_A_TABLE "--target --delimiter --decimal --date-order --sheet "

static const struct {
    const char *name;
    bool (*write)(Scaffold *scaffold, Error *error);        /* NULL if it needs --from */
    bool (*write_tuning)(Scaffold *scaffold, Error *error); /* NULL if it takes no --from */
    FamilyKind kind;                                        /* of the model that this starts from */
    const char *flags;                                      /* beside --data and --to; a space follows each */
} templates[] = {
    {"table", write_table_model, write_table_tuning, FAMILY_ENCODER,
     READING_A_TABLE "--from --task --text --weight --latest --groups --at-random "},
    {"images", write_images_model, write_images_tuning, FAMILY_VISION,
     READING_A_TABLE "--from --task --masks --pictures --groups --latest "},
    {"forecast", write_forecast_model, .flags = READING_A_TABLE "--horizon --time --series --known "},
    {"text", write_text_model, write_text_tuning, FAMILY_DECODER, "--from "},
    {"chat", NULL, write_chat_tuning, FAMILY_DECODER, "--from "},
};

/* The length of a control character, or of one that YAML takes for a line end; else 0. */
static int control_length(const char *text)
{
    const uint8_t *bytes = (const uint8_t *)text;
    if (bytes[0] == 0xC2 && bytes[1] < 0xA0) /* the C1 controls */
        return 2;
    if (bytes[0] == 0xE2 && bytes[1] == 0x80 && (bytes[2] == 0xA8 || bytes[2] == 0xA9)) /* U+2028, U+2029 */
        return 3;
    return bytes[0] < ' ' || bytes[0] == 0x7F ? 1 : 0;
}

const char *take_text(Scaffold *scaffold, Text *text)
{
    const char *copy = arena_string(&scaffold->arena, text_string(text));
    text_free(text);
    return copy;
}

const char *yaml_text(Scaffold *scaffold, const char *text)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./";
    if (*text && !text[strspn(text, plain)] && strcasecmp(text, "null") != 0)
        return text;
    Text quoted = {0};
    for (int length; *text; text += length ? length : 1) {
        length = control_length(text);
        if (length == 3)
            text_printf(&quoted, "\\u%04X", 0x2000 + (text[2] & 0x3F));
        else if (length)
            text_printf(&quoted, "\\x%02X", (uint8_t)text[length - 1]);
        else if (*text == '$')
            text_printf(&quoted, "$$");
        else
            text_printf(&quoted, "%s%c", strchr("\"\\", *text) ? "\\" : "", *text);
    }
    return arena_printf(&scaffold->arena, "\"%s\"", take_text(scaffold, &quoted));
}

const char *yaml_comment(Scaffold *scaffold, const char *text)
{
    Text valid = {0}, line = {0};
    append_as_utf8(&valid, text, strlen(text));
    text = take_text(scaffold, &valid);
    for (int length; *text; text += length ? length : 1) {
        length = control_length(text);
        text_append(&line, length ? " " : text, 1);
    }
    return take_text(scaffold, &line);
}

void write_yaml_list(Scaffold *scaffold, Text *text, StringVec items, size_t line_start, int indent)
{
    enum { LINE_WIDTH = 100 };
    text_printf(text, "[");
    for (int k = 0; k < items.count; k++) {
        const char *item = yaml_text(scaffold, items.items[k]);
        if (k && text->size - line_start + strlen(item) > LINE_WIDTH) {
            line_start = text->size + 2;
            text_printf(text, ",\n%*s%s", indent, "", item);
        } else {
            text_printf(text, "%s%s", k ? ", " : "", item);
        }
    }
    text_printf(text, "]");
}

static bool path_starts_with(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    return !strncmp(path, folder, length) && (path[length] == '/' || length == 1);
}

const char *yaml_path(Scaffold *scaffold, const char *path)
{
    Arena *arena = &scaffold->arena;
    const char *folder = dirname(arena_string(arena, scaffold->destination));
    if (*path == '/' || paths_are_one_file(folder, "."))
        return yaml_text(scaffold, *path == '~' ? path_join(arena, ".", path) : path);
    char *from = realpath(folder, NULL), *here = realpath(".", NULL);
    const char *rest = here ? path_join(arena, here, path) : path;
    Text relative = {0};
    if (from && here) {
        /* Up from the model's folder, until the data lies below. */
        while (strchr(from, '/') && !path_starts_with(rest, from)) {
            text_printf(&relative, "../");
            *strrchr(from, '/') = '\0';
        }
        rest += strlen(from);
        if (*rest == '/')
            rest++;
    }
    text_printf(&relative, "%s", rest);
    free(from);
    free(here);
    return yaml_text(scaffold, take_text(scaffold, &relative));
}

void write_heading(Scaffold *scaffold, const char *purpose, const char *command, const char *flags)
{
    const char *model = yaml_comment(scaffold, scaffold->destination);
    text_printf(&scaffold->text,
                "# %s\n"
                "# Change anything; dfrun(5) describes every key.\n"
                "#\n"
                "#   dfrun check %s\n"
                "#   dfrun train %s --out runs/a\n"
                "#   dfrun eval runs/a\n"
                "#   dfrun %s runs/a %s\n\n",
                yaml_comment(scaffold, purpose), model, model, command, flags);
}

int epochs_for(int64_t steps, int64_t rows, int64_t batch_size, int fewest, int most)
{
    return (int)min_i64(max_i64(steps / max_i64(rows / batch_size, 1), fewest), most);
}

int batch_size_for(int64_t rows, int most)
{
    enum { FEWEST_STEPS = 4 };
    while (most > 1 && (int64_t)most * FEWEST_STEPS > rows)
        most /= 2;
    return most;
}

static bool refuse_to_replace(const char *path, Error *error)
{
    return fail(error, STATUS_FILE, "%s is already there; remove it, or give --to another name", path);
}

static bool holds_run(Arena *arena, const char *folder)
{
    for (int file = 0; file < RUN_FILE_COUNT; file++)
        if (file_has_content(run_file_path(arena, folder, file)) && !run_file_is_foreign(folder, file))
            return true;
    return false;
}

static bool check_new_model_path(Arena *arena, const char *path, Error *error)
{
    if (path_exists(path))
        return refuse_to_replace(path, error);
    const char *folder = path_folder(arena, path);
    return !is_run_file_name(path_name(arena, path)) || !holds_run(arena, folder) ||
           fail(error, STATUS_USAGE,
                "%s would pass for a file of the run in its folder; give --to another name", path);
}

static bool write_new_file(const char *path, const Text *text, Error *error)
{
    int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0 && errno == EEXIST)
        return refuse_to_replace(path, error);
    bool ok = descriptor >= 0 && write_all(descriptor, text->bytes, text->size);
    if (descriptor >= 0 && !close(descriptor) && ok)
        return true;
    error_set(error, STATUS_FILE, "cannot write %s: %s", path, strerror(errno));
    if (descriptor >= 0)
        unlink(path);
    return false;
}

static int find_template(const InitOptions *options, Error *error)
{
    Suggestion suggestion = {.wrong = options->template};
    for (int k = 0; k < COUNT_OF(templates); k++) {
        if (!strcmp(templates[k].name, options->template))
            return k;
        suggest(&suggestion, templates[k].name);
    }
    error_set(error, STATUS_USAGE, "there is no template '%s'%s", options->template,
              did_you_mean(&suggestion).text);
    Text names = {0};
    for (int k = 0; k < COUNT_OF(templates); k++)
        text_printf(&names, "%s%s",
                    !k                            ? ""
                    : k + 1 < COUNT_OF(templates) ? ", "
                                                  : " and ",
                    templates[k].name);
    error_add_line(error, "the templates are %s, as in `dfrun init table --data FILE.csv`",
                   text_string(&names));
    text_free(&names);
    return NONE;
}

static bool takes_flag(int template, const char *flag)
{
    return strstr(templates[template].flags, label_printf("%s ", flag).text);
}

/* Flags that no template lists are for all. */
static bool check_flags(const Options *options, int template, Error *error)
{
    const InitOptions *init = &options->init;
    vec_each (const char *, flag, options->given_flags)
        for (int other = 0; other < COUNT_OF(templates) && !takes_flag(template, *flag); other++)
            if (takes_flag(other, *flag))
                return fail(error, STATUS_USAGE, "%s belongs to `dfrun init %s`; remove it", *flag,
                            templates[other].name);
    if (init->targets.count > 1 && templates[template].write != write_images_model)
        return fail(error, STATUS_USAGE, "`dfrun init %s` predicts one column; give --target once",
                    init->template);
    if (options->from)
        return true;
    if (init->text_columns.count)
        return fail(
            error, STATUS_USAGE,
            "--text needs a pretrained encoder; add --from with its folder or its name, such as --from "
            "sentence-transformers/all-MiniLM-L6-v2");
    return templates[template].write || fail(error, STATUS_USAGE,
                                             "`dfrun init %s` starts from a pretrained model; add --from "
                                             "with its folder or its name, such as "
                                             "--from HuggingFaceTB/SmolLM2-135M-Instruct",
                                             init->template);
}

static bool write_template(Scaffold *scaffold, int template, const char *from, Error *error)
{
    if (scaffold->flags->masks && from)
        return fail(error, STATUS_USAGE, "with --masks, the net starts from nothing; remove --from");
    if (scaffold->flags->masks)
        return write_segmentation_model(scaffold, error);
    if (!from)
        return templates[template].write(scaffold, error);
    return open_pretrained(scaffold, from, templates[template].kind, error) &&
           templates[template].write_tuning(scaffold, error);
}

bool command_init(Setup *setup, const Options *options, Error *error)
{
    (void)setup;
    const InitOptions *init = &options->init;
    int template = find_template(init, error);
    if (template == NONE || !check_flags(options, template, error))
        return false;
    Scaffold scaffold = {.destination = init->destination ? init->destination : "model.yaml",
                         .data = init->data,
                         .target = init->targets.count ? init->targets.items[0] : NULL,
                         .flags = init,
                         .notes = &console_notes};
    InitOptions flags = *init;
    if (init->data && !init->sheet) {
        scaffold.data = flags.data = split_off_part(&scaffold.arena, init->data, &flags.sheet);
        scaffold.flags = &flags;
    }
    bool ok = check_new_model_path(&scaffold.arena, scaffold.destination, error) &&
              write_template(&scaffold, template, options->from, error) && check_scaffold(&scaffold, error) &&
              write_new_file(scaffold.destination, &scaffold.text, error);
    if (ok && scaffold.only_predicts)
        console_printf("wrote %s; next: dfrun predict %s --data %s\n", scaffold.destination,
                       scaffold.destination, init->data ? init->data : "FILE.csv");
    else if (ok)
        console_printf("wrote %s; %s: dfrun train %s --out runs/a\n", scaffold.destination,
                       init->data ? "next" : "put your data's path in it, then", scaffold.destination);
    processor_free(scaffold.processor);
    text_free(&scaffold.text);
    arena_free(&scaffold.arena);
    return ok;
}
