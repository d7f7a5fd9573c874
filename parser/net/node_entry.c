#include "parser/net/node_entry.h"

#include <string.h>

#include "parser/limits.h"
#include "parser/net/attributes.h"

static const Key node_keys[] = {{.name = "op"}, {.name = "name"},  {.name = "in"},   {.name = "repeat"},
                                {.name = "if"}, {.name = "share"}, {.name = "init"}, {.name = "device"}};
const Section node_section = {"a node", KEYS(node_keys)};

static const char *callee_name(const Step *step)
{
    return step->block ? step->block->name : step->op->name;
}

static bool fail_on_unknown_op(Names *names, const Definition *definition, Term term, const char *name)
{
    Suggestion suggestion = {.wrong = name};
    vec_each (const BlockDefinition, block, definition->blocks)
        suggest(&suggestion, block->name);
    for (int k = 0; k < op_count; k++)
        if (op_is_public(all_ops[k]))
            suggest(&suggestion, all_ops[k]->name);
    return fail_on(names->reader, term, "there is no op or block '%.200s'%s", name,
                   *suggestion.best.text ? did_you_mean(&suggestion).text : "; dfrun(5) lists the ops");
}

static bool fail_without_op(Reader *reader, Term node)
{
    vec_each (const Entry, entry, node.tree->entries) {
        const Tree *key = entry->key;
        if (!strncmp(key->text, "op:", 3))
            return fail_at(reader->error, key->span, "YAML needs a space after the colon: 'op: %s'",
                           key->text + 3);
        if (op_find(key->text) && entry == node.tree->entries.items)
            return fail_at(reader->error, key->span,
                           "an op's name is not a key; write {op: %s, ATTRIBUTE: VALUE, ...}", key->text);
    }
    return fail_on(reader, node,
                   "this node has no 'op'; write a name alone, or {op: NAME, ATTRIBUTE: VALUE, ...}");
}

/* A block hides an op of its name, so that a new op never breaks a model. */
static bool read_callee(Names *names, const Definition *definition, Step *step)
{
    Reader *reader = names->reader;
    Term term = step->term.tree->kind == TREE_SCALAR ? step->term : term_member(step->term, "op");
    const char *name;
    if (!term_follow(reader, &term))
        return false;
    if (term_is_null(term))
        return fail_without_op(reader, step->term);
    if (!read_text(reader, term, &name))
        return false;
    int block = map_get(&definition->block_index, name);
    if (block != NONE) {
        step->block = &definition->blocks.items[block];
        return true;
    }
    step->op = op_find(name);
    return (step->op && op_is_public(step->op)) || fail_on_unknown_op(names, definition, term, name);
}

static bool fail_on_unknown_attribute(Names *names, const Step *step, Entry entry)
{
    if (!step->block && is_inferred_attribute(entry.key->text))
        return fail_at(names->reader->error, entry.key->span,
                       "%s has no attribute '%s', since that follows from the net; remove it", step->op->name,
                       entry.key->text);
    StringVec known = {0};
    for (int k = 0; step->block && k < step->block->arguments->entries.count; k++)
        vec_push(names->scratch, &known, step->block->arguments->entries.items[k].key->text);
    for (int k = 0; !step->block && k < step->op->attribute_count; k++)
        if (!step->op->attributes[k].is_internal)
            vec_push(names->scratch, &known, step->op->attributes[k].name);
    for (int k = 0; k < node_section.key_count; k++)
        vec_push(names->scratch, &known, node_keys[k].name);
    return fail_on_unknown_key(names->reader, entry, callee_name(step),
                               step->block ? "argument" : "attribute", known);
}

static bool check_keys(Names *names, const Step *step)
{
    vec_each (const Entry, entry, step->term.tree->entries) {
        const char *key = entry->key->text;
        bool is_own = step->block ? map_get(&step->block->argument_index, key) != NONE
                                  : public_attribute(step->op, key) != NULL;
        if (!is_own && !section_has_key(&node_section, key))
            return fail_on_unknown_attribute(names, step, *entry);
    }
    return true;
}

static bool read_step_inputs(Names *names, const NodeList *list, Step *step, ValueId last)
{
    Term inputs = term_member(step->term, "in");
    if (!term_follow(names->reader, &inputs))
        return false;
    for (int k = 0; k < list_length(inputs); k++) {
        const char *name;
        ValueId value;
        if (!names_resolve(names, list, list_item(inputs, k), &name, &value))
            return false;
        if (value_is_sum(&names->net->block.values.items[value]))
            return fail_on(
                names->reader, list_item(inputs, k),
                "'%s' is a loss or a metric, and those feed nothing; losses are summed by their 'weight'",
                name);
        vec_push(names->scratch, &step->inputs, value);
    }
    if (step->op && !step->op->max_inputs && step->inputs.count)
        return fail_on(names->reader, inputs, "%s takes no input; remove 'in'", step->op->name);
    if (!step->inputs.count)
        step->inputs = ints_copy(names->scratch, &last, 1);
    return true;
}

static bool read_owner(Names *names, const NodeList *list, Step *step)
{
    Term term = term_member(step->term, "share");
    const char *name;
    ValueId value;
    if (!term_follow(names->reader, &term))
        return false;
    if (term_is_null(term))
        return true;
    if (!read_text(names->reader, term, &name) ||
        !(step->owner = names_join(names, list->prefix, name, "", term.span)))
        return false;
    size_t size = strlen(step->name);
    bool is_own_first_copy = !term_is_null(step->repeat) && !strncmp(step->owner, step->name, size) &&
                             !strcmp(step->owner + size, ".0");
    return is_own_first_copy || names_resolve(names, list, term, &name, &value);
}

bool step_claim_name(Names *names, const NodeList *list, Step *step)
{
    Reader *reader = names->reader;
    if (!term_follow(reader, &step->term) ||
        !reader_spend(reader, WORK_PER_NODE / 2 + (int64_t)WORK_PER_VALUE * step->term.tree->entries.count,
                      step->term.span))
        return false;
    if (step->term.tree->kind != TREE_SCALAR && step->term.tree->kind != TREE_MAPPING)
        return fail_on(reader, step->term, "a node is an op's name or a mapping with 'op', not %s",
                       describe_term(step->term).text);
    Term term = term_member(step->term, "name");
    const char *name;
    if (!term_follow(reader, &term))
        return false;
    return term_is_null(term) ||
           (read_name(reader, term, &name) && (step->name = names_claim(names, list, name, term_span(term))));
}

bool step_read(Names *names, const Definition *definition, const NodeList *list, Step *step, ValueId last)
{
    step->repeat = term_member(step->term, "repeat");
    if (!read_callee(names, definition, step) || !check_keys(names, step) ||
        !term_follow(names->reader, &step->repeat))
        return false;
    if (!step->name && !(step->name = names_claim_default(names, list, callee_name(step), step->term.span)))
        return false;
    return read_step_inputs(names, list, step, last) && read_owner(names, list, step);
}
