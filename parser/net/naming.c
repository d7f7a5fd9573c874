#include "parser/net/naming.h"

#include <string.h>

#include "parser/limits.h"
#include "parser/yaml/source.h"

const char *names_join(Names *names, const char *first, const char *second, const char *third, Span span)
{
    size_t size = strlen(first) + strlen(second) + strlen(third);
    if (size > MAX_NAME_BYTES) {
        error_set_at(names->reader->error, STATUS_USAGE, span,
                     "with the blocks around it, this name is longer than the limit of %d bytes",
                     MAX_NAME_BYTES);
        return NULL;
    }
    /* Several tables will keep a copy of it. */
    if (!reader_spend(names->reader, 2 * (int64_t)size, span))
        return NULL;
    char *name = arena_new(names->reader->arena, char, size + 1);
    stpcpy(stpcpy(stpcpy(name, first), second), third);
    return name;
}

static int block_input(const NodeList *list, const char *name)
{
    return list->block ? map_get(&list->block->input_index, name) : NONE;
}

bool names_claim_full(Names *names, const char *full_name, Span span)
{
    int earlier = map_get(&names->claim_index, full_name);
    if (earlier != NONE)
        return fail_at(names->reader->error, span, "the name '%s' is also used at %s; rename one of the two",
                       full_name, format_span(names->claims.items[earlier].span).text);
    map_put(names->scratch, &names->claim_index, full_name, names->claims.count);
    vec_push(names->scratch, &names->claims, (NameClaim){full_name, span});
    return true;
}

const char *names_claim(Names *names, const NodeList *list, const char *name, Span span)
{
    if (block_input(list, name) != NONE) {
        error_set_at(names->reader->error, STATUS_USAGE, span,
                     "'%s' is an input of block '%s'; give the node another name", name, list->block->name);
        return NULL;
    }
    const char *full_name = names_join(names, list->prefix, name, "", span);
    return full_name && names_claim_full(names, full_name, span) ? full_name : NULL;
}

static bool is_taken(const Names *names, const NodeList *list, const char *full_name)
{
    return map_get(&names->claim_index, full_name) != NONE ||
           block_input(list, full_name + strlen(list->prefix)) != NONE;
}

const char *names_claim_default(Names *names, const NodeList *list, const char *op, Span span)
{
    const char *plain = names_join(names, list->prefix, op, "", span), *name = plain;
    if (plain && is_taken(names, list, plain)) {
        int suffix = (int)max_i64(map_get(&names->next_suffix, plain), 1);
        do
            name = names_join(names, plain, label_printf("_%d", suffix++).text, "", span);
        while (name && is_taken(names, list, name));
        map_put(names->scratch, &names->next_suffix, plain, suffix);
    }
    return name && names_claim_full(names, name, span) ? name : NULL;
}

static bool fail_on_unknown_name(Names *names, const NodeList *list, Term term, const char *name,
                                 const char *full_name)
{
    Reader *reader = names->reader;
    if (map_get(&names->claim_index, full_name) != NONE)
        return fail_on(reader, term, "'%s' does not come before this node; '%s' takes only earlier ones",
                       name, term.key);

    Suggestion suggestion = {.wrong = name};
    size_t prefix_size = strlen(list->prefix);
    vec_each (const NamedValue, known, names->net->names)
        if (!strncmp(known->name, list->prefix, prefix_size))
            suggest(&suggestion, known->name + prefix_size);
    for (int k = 0; list->block && k < list->block->inputs.count; k++)
        suggest(&suggestion, list->block->inputs.items[k]);
    term_error(reader, term, "'%s' names '%.200s', but no input or earlier node is called that%s", term.key,
               name, did_you_mean(&suggestion).text);
    if (list->block && net_find_value(names->net, name) != NONE)
        error_add_line(reader->error, "a block sees only its own nodes and its 'inputs'; pass '%s' to it",
                       name);
    return false;
}

bool names_is_left_out(const NodeList *list, const char *name)
{
    return block_input(list, name) >= list->inputs.count;
}

bool names_has(const Names *names, const NodeList *list, const char *name)
{
    return block_input(list, name) != NONE ||
           net_find_value(names->net, arena_printf(names->scratch, "%s%s", list->prefix, name)) != NONE;
}

bool names_resolve(Names *names, const NodeList *list, Term term, const char **name, ValueId *value)
{
    if (!read_text(names->reader, term, name))
        return false;
    int input = block_input(list, *name);
    if (input >= list->inputs.count)
        return fail_on(
            names->reader, term,
            "this node needs '%s', which the call of block '%s' does not give; add it to that call's 'in'",
            *name, list->block->name);
    if (input != NONE) {
        *value = list->inputs.items[input];
        return true;
    }
    const char *full_name = names_join(names, list->prefix, *name, "", term.span);
    if (!full_name)
        return false;
    *value = net_find_value(names->net, full_name);
    return *value != NONE || fail_on_unknown_name(names, list, term, *name, full_name);
}
