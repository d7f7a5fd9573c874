#include "cli/options.h"

#include <string.h>

#include "cli/flags.h"

static bool belongs_to(const Flag *flag, CommandId command)
{
    return flag->commands >> command & 1;
}

static bool is_optional(const Flag *flag)
{
    return flag->value_name && !strncmp(flag->value_name, "[=", 2);
}

static const Flag *find_flag(CommandId command, const char *name, Error *error)
{
    Suggestion suggestion = {.wrong = name};
    const Flag *elsewhere = NULL;
    for (const Flag *flag = flags; flag < flags + flag_count; flag++) {
        if (!strcmp(flag->name, name) && belongs_to(flag, command))
            return flag;
        if (!strcmp(flag->name, name))
            elsewhere = flag;
        if (belongs_to(flag, command))
            suggest(&suggestion, flag->name);
    }
    if (elsewhere)
        error_set(error, STATUS_USAGE, "%s is a flag of `dfrun %s`, not of `dfrun %s`", name,
                  commands[__builtin_ctz(elsewhere->commands)].name, commands[command].name);
    else
        error_set(error, STATUS_USAGE, "there is no flag '%s'%s", name, did_you_mean(&suggestion).text);
    error_add_line(error, "`dfrun %s --help` lists the flags", commands[command].name);
    return NULL;
}

/* Moves `*at` to the last argument that it used. */
static bool parse_flag(Options *options, CommandId command, char ***at, Error *error)
{
    const char *argument = !strcmp(**at, "-h") ? "--help" : **at, *equals = strchr(argument, '=');
    const char *name = arena_copy(&options->arena, argument, strcspn(argument, "="));
    const Flag *flag = find_flag(command, name, error);
    if (!flag)
        return false;
    const char *value = equals ? equals + 1 : NULL, *next = (*at)[1];
    if (value && !flag->value_name)
        return fail(error, STATUS_USAGE, "%s takes no value", name);
    if (flag->value_name && !is_optional(flag)) {
        if (!value && next && strncmp(next, "--", 2) != 0) {
            value = next;
            ++*at;
        }
        if (value ? !*value : *flag->value_name != '[')
            return fail(error, STATUS_USAGE, "%s needs a value: %s %s", name, name, flag->value_name);
    }
    vec_push(&options->arena, &options->given_flags, flag->name);
    return flag->take(options, flag, value, error);
}

static const char **positional_of(Options *options, CommandId command)
{
    if (command == COMMAND_DEVICES)
        return &options->device;
    return command == COMMAND_INIT ? &options->init.template : &options->model;
}

static bool take_positional(Options *options, CommandId command, const char *argument, Error *error)
{
    if (command == COMMAND_COMPARE) {
        vec_push(&options->arena, &options->runs, argument);
        return true;
    }
    if (*commands[command].positionals && !*positional_of(options, command)) {
        *positional_of(options, command) = argument;
        return true;
    }
    error_set(error, STATUS_USAGE, "`dfrun %s` takes %s, so '%s' is one argument too many",
              commands[command].name,
              options->model           ? "one model file or run"
              : options->init.template ? "one template"
              : options->device        ? "one device"
                                       : "only flags",
              argument);
    if (options->wants_dump)
        error_add_line(error, "a stage follows an equals sign, as in --dump-graph=placed");
    if (options->train.resumes)
        error_add_line(error, "--resume takes no value; the run's folder follows --out");
    return false;
}

bool options_parse(Options *options, CommandId command, char **arguments, Error *error)
{
    bool takes_flags = true;
    for (char **at = arguments; *at && !options->wants_help; at++) {
        bool is_flag = takes_flags && **at == '-', ok = true;
        if (is_flag && !strcmp(*at, "--"))
            takes_flags = false;
        else if (is_flag)
            ok = parse_flag(options, command, &at, error);
        else
            ok = take_positional(options, command, *at, error);
        if (!ok)
            return false;
    }
    bool needs_positional = *commands[command].positionals && *commands[command].positionals != '[';
    return options->wants_help || *positional_of(options, command) || options->runs.count ||
           !needs_positional ||
           fail(error, STATUS_USAGE, "which %s? The form is: dfrun %s %s",
                command == COMMAND_INIT      ? "template"
                : command == COMMAND_COMPARE ? "runs"
                                             : "model",
                commands[command].name, commands[command].positionals);
}

bool describe_flag(CommandId command, int index, FlagUsage *usage)
{
    for (const Flag *flag = flags; flag < flags + flag_count; flag++) {
        if (!belongs_to(flag, command))
            continue;
        if (index == 0) {
            *usage = (FlagUsage){flag->name, flag->value_name, flag->help, is_optional(flag)};
            return true;
        }
        index--;
    }
    return false;
}

void print_command_help(FILE *file, CommandId command)
{
    const Command *entry = &commands[command];
    fprintf(file, "Usage: dfrun %s %s%s[FLAGS]\n\nIt %s.\n\n", entry->name, entry->positionals,
            *entry->positionals ? " " : "", entry->summary);
    for (const Flag *flag = flags; flag < flags + flag_count; flag++)
        if (belongs_to(flag, command))
            fprintf(file, "  %-28s %s\n",
                    label_printf("%s%s%s", flag->name, flag->value_name && !is_optional(flag) ? " " : "",
                                 flag->value_name ? flag->value_name : "")
                        .text,
                    flag->help);
    fprintf(file, "\nSee dfrun(1), and dfrun(5) for model files.\n");
}
