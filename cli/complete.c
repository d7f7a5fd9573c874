#include "cli/complete.h"

#include <string.h>

#include "cli/options.h"
#include "devices/plugins.h"
#include "parser/section.h"

typedef struct {
    Arena arena;
    const char *word; /* as far as it is typed */
    const char *part; /* the end of it, which is being completed */
} Completion;

static void offer(const Completion *completion, const char *candidate, const char *help)
{
    if (!strncmp(candidate, completion->part, strlen(completion->part)))
        printf("%.*s%s%s%s\n", (int)(completion->part - completion->word), completion->word, candidate,
               help ? "\t" : "", help ? help : "");
}

static void skip_past_last(Completion *completion, char mark)
{
    const char *last = strrchr(completion->part, mark);
    completion->part = last ? last + 1 : completion->part;
}

/* "text|dot|json" */
static void offer_alternatives(Completion *completion, const char *alternatives)
{
    for (char *rest = arena_string(&completion->arena, alternatives); rest;)
        offer(completion, strsep(&rest, "|"), NULL);
}

static void offer_devices(Completion *completion)
{
    skip_past_last(completion, ',');
    skip_past_last(completion, '/');
    for (int kind = 0; kind < device_kind_count(); kind++)
        if (kind == DEVICE_CPU || plugin_find(&completion->arena, device_kind_name(kind)))
            offer(completion, format_device((Place){.kind = kind}).text, NULL);
}

/* Those that need no quoting. */
static void offer_choices(const Completion *completion, const Key *key)
{
    for (const char *const *choice = key->choices; choice && *choice; choice++)
        if (**choice >= 'a' && **choice <= 'z')
            offer(completion, *choice, NULL);
}

static const Key *find_key(const Section *section, const char *name, size_t length)
{
    for (int k = 0; section && k < section->key_count; k++)
        if (strlen(section->keys[k].name) == length && !strncmp(section->keys[k].name, name, length))
            return &section->keys[k];
    return NULL;
}

/* "train.optimizer.type=adam", a key at a time. At the top only sections are offered: a lone name is a var.
 */
static void offer_settings(Completion *completion, const Section *section)
{
    size_t length = strcspn(completion->part, ".=");
    char mark = completion->part[length];
    if (mark) {
        const Key *key = find_key(section, completion->part, length);
        completion->part += length + 1;
        if (key && mark == '=')
            offer_choices(completion, key);
        else if (key && key->section)
            offer_settings(completion, key->section);
        return;
    }
    for (const Key *key = section->keys; key < section->keys + section->key_count; key++)
        if (key->section || section != &model_section)
            offer(completion, label_printf("%s%c", key->name, key->section ? '.' : '=').text, NULL);
}

/* What a value may be follows from its name in --help, or from the model's key that is named like the flag.
 */
static void offer_values(Completion *completion, FlagUsage flag)
{
    const char *value_name = flag.value_name, *name = flag.name + strlen("--");
    const Key *key = find_key(section_with_key(name), name, strlen(name));
    if (strchr(value_name, '|'))
        offer_alternatives(completion, value_name);
    else if (strstr(value_name, "STAGE"))
        for (int stage = 0; stage < STAGE_COUNT; stage++)
            offer(completion, stage_name(stage), NULL);
    else if (!strcmp(value_name, "PATH=VALUE"))
        offer_settings(completion, &model_section);
    else if (!strcmp(value_name, "A,B") || (strstr(value_name, "=A,B") && strchr(completion->part, '='))) {
        skip_past_last(completion, '=');
        offer_devices(completion);
    } else if (!strcmp(value_name, "DIR"))
        puts(":folders");
    else if (!strcmp(value_name, "W") || strstr(value_name, "FILE") || strstr(value_name, "PATH"))
        puts(":files");
    else if (key)
        offer_choices(completion, key);
}

/* The flag that the word names, if that takes a value. */
static bool find_flag_with_value(CommandId command, const char *word, FlagUsage *flag)
{
    size_t length = strcspn(word, "=");
    for (int k = 0; describe_flag(command, k, flag); k++)
        if (strlen(flag->name) == length && !strncmp(flag->name, word, length))
            return flag->value_name != NULL;
    return false;
}

static bool takes_next_word(CommandId command, const char *word, FlagUsage *flag)
{
    return !strchr(word, '=') && find_flag_with_value(command, word, flag) && !flag->is_optional;
}

static void offer_flags(Completion *completion, CommandId command)
{
    FlagUsage flag;
    if (strchr(completion->word, '=') && find_flag_with_value(command, completion->word, &flag)) {
        completion->part = strchr(completion->word, '=') + 1;
        offer_values(completion, flag);
        return;
    }
    for (int k = 0; describe_flag(command, k, &flag); k++)
        offer(completion, flag.name, flag.help);
}

/* `words` follow the command's name. */
static void complete_arguments(Completion *completion, CommandId command, char *const *words)
{
    const char *positionals = commands[command].positionals;
    bool wants_positional = *positionals;
    for (FlagUsage flag; words[1]; words++) {
        if (!takes_next_word(command, *words, &flag)) {
            if (**words != '-' && !strstr(positionals, "..."))
                wants_positional = false;
            continue;
        }
        words++; /* to the flag's value */
        if (!words[1]) {
            offer_values(completion, flag);
            return;
        }
    }
    if (*completion->word == '-' || !wants_positional)
        offer_flags(completion, command);
    else if (strstr(positionals, "MODEL"))
        puts(":models");
    else if (strstr(positionals, "RUN"))
        puts(":folders");
    else if (strstr(positionals, "DEVICE"))
        offer_devices(completion);
    else
        offer_alternatives(completion, positionals);
}

void print_completions(char *const *words)
{
    int count = 0;
    while (words[count])
        count++;
    if (!count)
        return;
    Completion completion = {.word = words[count - 1], .part = words[count - 1]};
    bool wants_command = count == 1 || (count == 2 && !strcmp(words[0], "help"));
    for (int k = 0; k < COMMAND_COUNT; k++) {
        if (wants_command)
            offer(&completion, commands[k].name, commands[k].summary);
        else if (!strcmp(commands[k].name, words[0]))
            complete_arguments(&completion, k, words + 1);
    }
    if (count == 1 && *completion.word == '-') {
        offer(&completion, "--help", "list the commands");
        offer(&completion, "--version", "name the version, the libraries and the plugins");
    }
    arena_free(&completion.arena);
}
