#include "parser/values/values.h"

#include <math.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "parser/limits.h"
#include "parser/values/expression.h"
#include "parser/yaml/source.h"

int list_length(Term list)
{
    return list.tree->kind == TREE_LIST ? list.tree->entries.count : !term_is_null(list);
}

Term list_item(Term list, int index)
{
    return list.tree->kind == TREE_LIST ? term_entry(list, index) : list;
}

bool read_mapping(Reader *reader, Term *term)
{
    if (!term_follow(reader, term))
        return false;
    if (term_is_null(*term) || term->tree->kind == TREE_MAPPING)
        return reader_spend(reader, (int64_t)WORK_PER_VALUE * term->tree->entries.count, term->span);
    term_error(reader, *term, "'%s' must be a mapping, {key: value, ...}, not %s", term->key,
               describe_term(*term).text);
    if (strchr(term->tree->text, ':'))
        error_add_line(reader->error, "YAML needs a space after the colon of a key");
    return false;
}

static bool check_number(Reader *reader, Term term, NumberType type, double number)
{
    Bounds bounds = type.bounds;
    if (type.is_whole && number != floor(number))
        return fail_on(reader, term, "'%s' must be a whole number, not %.16g%s", term.key, number,
                       strchr(term.tree->text, '/') ? "; // divides and rounds down" : "");
    if (bounds.min == 0 && bounds.max == 0)
        bounds = (Bounds){.min = -INFINITY, .max = INFINITY};
    if (type.is_whole && fabs(number) > MAX_WHOLE && number >= bounds.min)
        return fail_on(reader, term, "'%s' is %.16g, which is past the limit for a whole number", term.key,
                       number);
    if (number < bounds.min || (bounds.excludes_min && number == bounds.min))
        return fail_on(reader, term, "'%s' must be %s %.16g, not %.16g", term.key,
                       bounds.excludes_min ? "above" : "at least", bounds.min, number);
    if (number > bounds.max || (bounds.excludes_max && number == bounds.max))
        return fail_on(reader, term, "'%s' must be %s %.16g%s, not %.16g", term.key,
                       bounds.excludes_max ? "below" : "at most", bounds.max,
                       type.is_whole ? " (the limit)" : "", number);
    return true;
}

/* A truth value may count as a number in an expression, but `lr: yes` is a slip. */
static bool evaluate_numeric(Reader *reader, Term *term, Evaluated *value)
{
    if (term_is_direct(*term) && boolean_word(term->tree->text, term->tree->size) != NONE)
        return fail_on(reader, *term, "'%s' must be a number, not %s", term->key, describe_term(*term).text);
    return term_follow(reader, term) && expression_evaluate(reader, *term, value);
}

bool read_number(Reader *reader, Term term, NumberType type, double *number)
{
    Evaluated value;
    if (!evaluate_numeric(reader, &term, &value))
        return false;
    if (value.list)
        return fail_on(reader, term, "'%s' must be one number, not a list", term.key);
    *number = value.number;
    return check_number(reader, term, type, *number);
}

bool read_numbers(Reader *reader, Term term, NumberType type, NumberVec *numbers)
{
    Evaluated value;
    if (!evaluate_numeric(reader, &term, &value))
        return false;
    int count = value.list ? value.list->entries.count : 1;
    *numbers = (NumberVec){arena_new(reader->arena, double, count), count, count};
    if (!value.list) {
        numbers->items[0] = value.number;
        return check_number(reader, term, type, value.number);
    }
    Term list = term_make(value.list, value.scope, term.key);
    for (int k = 0; k < count; k++)
        if (!read_number(reader, term_entry(list, k), type, &numbers->items[k]))
            return false;
    return true;
}

/* An expression is true unless it is zero, but `bias: 0.1` is a slip. */
bool read_boolean(Reader *reader, Term term, bool *truth)
{
    bool is_literal = term_is_direct(term) && strspn(term.tree->text, "0123456789.-") == term.tree->size;
    Evaluated value = {.list = term.tree};
    if (term.tree->kind == TREE_SCALAR && !expression_evaluate(reader, term, &value))
        return false;
    if (value.list || (is_literal && value.number != 0 && value.number != 1))
        return fail_on(reader, term, "'%s' must be true or false, not %s", term.key,
                       describe_term(term).text);
    *truth = value.number != 0;
    return true;
}

bool read_text(Reader *reader, Term term, const char **text)
{
    Interpolated interpolated;
    if (!term_interpolate(reader, term, &interpolated))
        return false;
    *text = interpolated.text;
    return **text || fail_on(reader, term, "'%s' is empty", term.key);
}

bool check_name(Reader *reader, const char *name, Span span)
{
    if (strlen(name) > MAX_NAME_BYTES)
        return fail_at(reader->error, span, "this name is longer than the limit of %d bytes", MAX_NAME_BYTES);
    for (const char *at = name; word_length(at); at++) {
        at += word_length(at);
        if (!*at)
            return true;
        if (*at != '.')
            break;
    }
    return fail_at(reader->error, span,
                   "'%s' is not a name: use letters, digits and '_', with single dots between", name);
}

bool read_name(Reader *reader, Term term, const char **name)
{
    return term_follow(reader, &term) && read_text(reader, term, name) &&
           check_name(reader, *name, term_span(term));
}

bool read_choice(Reader *reader, Term term, const char *const *choices, int *index)
{
    const char *text;
    if (!term_follow(reader, &term) || !read_text(reader, term, &text))
        return false;
    for (*index = 0; choices[*index]; ++*index)
        if (!strcmp(text, choices[*index]))
            return true;
    Suggestion suggestion = {.wrong = text};
    Label all = {""};
    for (; *choices; choices++) {
        suggest(&suggestion, *choices);
        label_list_add(&all, *choices);
    }
    return fail_on(reader, term, "'%s' must be %s%s, not '%.80s'%s", term.key, *index > 1 ? "one of " : "",
                   all.text, text, did_you_mean(&suggestion).text);
}

/* As in a shell: a user with no home keeps the tilde, and hears of it only if the file is needed. */
static const char *home_folder(void)
{
    const char *home = getenv("HOME");
    if (home && *home)
        return home;
    const struct passwd *user = getpwuid(getuid());
    return user && *user->pw_dir ? user->pw_dir : "~";
}

bool read_path(Reader *reader, Term term, const char **path)
{
    Interpolated interpolated;
    if (!term_interpolate(reader, term, &interpolated))
        return false;
    if (!*interpolated.text)
        return fail_on(reader, term, "the path of '%s' is empty", term.key);
    if (strncmp(interpolated.text, "~/", 2) != 0) {
        *path =
            path_join(reader->arena, source_folder(reader->arena, interpolated.origin), interpolated.text);
        return true;
    }
    *path =
        path_join(reader->arena, home_folder(), interpolated.text + 1 + strspn(interpolated.text + 1, "/"));
    return true;
}

/* Appends each piece between commas, without its outer spaces. */
static bool split_at_commas(Reader *reader, Term term, PatternVec *pieces)
{
    const char *text;
    if (!term_follow(reader, &term) || !read_text(reader, term, &text))
        return false;
    bool is_as_written = text == term.tree->text && term_is_direct(term);
    for (const char *at = text;; at++) {
        at += strspn(at, " ");
        size_t reach = strcspn(at, ","), size = reach;
        while (size && at[size - 1] == ' ')
            size--;
        Span span = is_as_written ? tree_part_span(term.tree, at, size) : term_span(term);
        if (!size)
            return fail_at(reader->error, span, "'%s' has a comma with nothing beside it", term.key);
        if (size > MAX_NAME_BYTES)
            return fail_at(reader->error, span, "this is longer than the limit of %d bytes", MAX_NAME_BYTES);
        if (!reader_spend(reader, WORK_PER_NODE / 2, span))
            return false;
        vec_push(reader->arena, pieces, (Pattern){arena_copy(reader->arena, at, size), span});
        at += reach;
        if (!*at)
            return true;
    }
}

bool read_patterns(Reader *reader, Term term, PatternVec *patterns)
{
    if (!term_follow(reader, &term))
        return false;
    for (int k = 0; k < list_length(term); k++)
        if (!split_at_commas(reader, list_item(term, k), patterns))
            return false;
    return true;
}

bool read_devices(Reader *reader, Term term, DeviceNameVec *devices)
{
    PatternVec words = {0};
    if (!read_patterns(reader, term, &words))
        return false;
    vec_each (const Pattern, word, words) {
        DeviceName device;
        if (!device_name_parse(word->text, word->span, &device, reader->error))
            return false;
        vec_push(reader->arena, devices, device);
    }
    return words.count || fail_on(reader, term, "'%s' needs at least one device, such as cpu:0", term.key);
}
