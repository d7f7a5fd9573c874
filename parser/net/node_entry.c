#include "parser/net/node_entry.h"

#include <string.h>

#include "graph/formula/formula.h"
#include "parser/limits.h"
#include "parser/net/attributes.h"
#include "parser/net/formula.h"
#include "parser/shipped.h"

static const Key node_keys[] = {{.name = "op"}, {.name = "name"},  {.name = "in"},   {.name = "repeat"},
                                {.name = "if"}, {.name = "share"}, {.name = "init"}, {.name = "device"}};
const Section node_section = {"a node", KEYS(node_keys)};

static const char *callee_name(const NodeEntry *node_entry)
{
    return node_entry->block ? node_entry->block->name : node_entry->op->name;
}

/* Where a name that is no op may be found instead; "" if nowhere. */
static Label advice_on_name(Arena *scratch, const char *name)
{
    bool is_function = !strcmp(name, "div") || !strcmp(name, "pow") || !strcmp(name, "clamp");
    for (DfrunOpcode opcode = 0; opcode < DFRUN_OPCODE_COUNT; opcode++)
        is_function |= opcode_function_name(opcode) && !strcmp(opcode_function_name(opcode), name);
    if (is_function)
        return label_printf("; write it as a formula, such as {op: formula, value: exp(a) / b ** 2}");
    const char *definition = arena_printf(scratch, "\n  %s:", name);
    ShippedFileVec files = shipped_files(scratch);
    vec_each (const ShippedFile, file, files)
        if (strstr(file->text, definition))
            return label_printf("; write include: %s", file->name);
    return (Label){""};
}

static bool fail_on_unknown_op(Names *names, const Definition *definition, Term term, const char *name)
{
    Suggestion suggestion = {.wrong = name};
    vec_each (const BlockDefinition, block, definition->blocks)
        suggest(&suggestion, block->name);
    for (int k = 0; k < op_count; k++)
        if (op_is_public(all_ops[k]))
            suggest(&suggestion, all_ops[k]->name);
    Label advice = advice_on_name(names->scratch, name);
    if (!*advice.text)
        advice = *suggestion.best.text ? did_you_mean(&suggestion) : label_printf("; dfrun(5) lists the ops");
    return fail_on(names->reader, term, "there is no op or block '%.200s'%s", name, advice.text);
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
static bool read_callee(Names *names, const Definition *definition, NodeEntry *node_entry)
{
    Reader *reader = names->reader;
    Term term =
        node_entry->term.tree->kind == TREE_SCALAR ? node_entry->term : term_member(node_entry->term, "op");
    const char *name;
    if (!term_follow(reader, &term))
        return false;
    if (term_is_null(term))
        return fail_without_op(reader, node_entry->term);
    if (!read_text(reader, term, &name))
        return false;
    int block = map_get(&definition->block_index, name);
    if (block != NONE) {
        node_entry->block = &definition->blocks.items[block];
        return true;
    }
    node_entry->op = op_find(name);
    return (node_entry->op && op_is_public(node_entry->op)) ||
           fail_on_unknown_op(names, definition, term, name);
}

static bool fail_on_unknown_attribute(Names *names, const NodeEntry *node_entry, Entry entry)
{
    if (!node_entry->block && is_inferred_attribute(entry.key->text))
        return fail_at(names->reader->error, entry.key->span,
                       "%s has no attribute '%s', since that follows from the net; remove it",
                       node_entry->op->name, entry.key->text);
    StringVec known = {0};
    for (int k = 0; node_entry->block && k < node_entry->block->arguments->entries.count; k++)
        vec_push(names->scratch, &known, node_entry->block->arguments->entries.items[k].key->text);
    for (int k = 0; !node_entry->block && k < node_entry->op->attribute_count; k++)
        if (!node_entry->op->attributes[k].is_internal)
            vec_push(names->scratch, &known, node_entry->op->attributes[k].name);
    for (int k = 0; k < node_section.key_count; k++)
        vec_push(names->scratch, &known, node_keys[k].name);
    return fail_on_unknown_key(names->reader, entry, callee_name(node_entry),
                               node_entry->block ? "argument" : "attribute", known);
}

static bool check_keys(Names *names, const NodeEntry *node_entry)
{
    vec_each (const Entry, entry, node_entry->term.tree->entries) {
        const char *key = entry->key->text;
        bool is_own = node_entry->block ? map_get(&node_entry->block->argument_index, key) != NONE
                                        : public_attribute(node_entry->op, key) != NULL;
        if (!is_own && !section_has_key(&node_section, key))
            return fail_on_unknown_attribute(names, node_entry, *entry);
    }
    return true;
}

static bool read_entry_inputs(Names *names, const NodeList *list, NodeEntry *node_entry, ValueId last)
{
    Term inputs = term_member(node_entry->term, "in");
    if (!term_follow(names->reader, &inputs))
        return false;
    /* Optional inputs that the block's call lacks drop off the end. The first input always stays. */
    int count = list_length(inputs);
    for (const char *name; count > 1; count--) {
        if (!read_text(names->reader, list_item(inputs, count - 1), &name))
            return false;
        if (!names_is_left_out(list, name))
            break;
    }
    for (int k = 0; k < count; k++) {
        const char *name;
        ValueId value;
        if (!names_resolve(names, list, list_item(inputs, k), &name, &value))
            return false;
        if (value_is_sum(&names->net->block.values.items[value]))
            return fail_on(
                names->reader, list_item(inputs, k),
                "'%s' is a loss or a metric, and those feed nothing; losses are summed by their 'weight'",
                name);
        vec_push(names->scratch, &node_entry->inputs, value);
    }
    if (node_entry->op && formula_attribute(node_entry->op) && node_entry->inputs.count)
        return fail_on(names->reader, inputs, "%s has no 'in'; name its inputs in '%s'", node_entry->op->name,
                       formula_attribute(node_entry->op)->name);
    if (node_entry->op && !node_entry->op->max_inputs && node_entry->inputs.count)
        return fail_on(names->reader, inputs, "%s takes no input; remove 'in'", node_entry->op->name);
    if (!node_entry->inputs.count)
        node_entry->inputs = ints_copy(names->scratch, &last, 1);
    return true;
}

static bool read_owner(Names *names, const NodeList *list, NodeEntry *node_entry)
{
    Term term = term_member(node_entry->term, "share");
    const char *name;
    ValueId value;
    if (!term_follow(names->reader, &term))
        return false;
    if (term_is_null(term))
        return true;
    if (!read_text(names->reader, term, &name))
        return false;
    node_entry->owner = names_join(names, list->prefix, name, "", term.span);
    if (!node_entry->owner)
        return false;
    size_t size = strlen(node_entry->name);
    bool is_own_first_copy = !term_is_null(node_entry->repeat) &&
                             !strncmp(node_entry->owner, node_entry->name, size) &&
                             !strcmp(node_entry->owner + size, ".0");
    return is_own_first_copy || names_resolve(names, list, term, &name, &value);
}

bool node_entry_claim_name(Names *names, const NodeList *list, NodeEntry *node_entry)
{
    Reader *reader = names->reader;
    if (!term_follow(reader, &node_entry->term) ||
        !reader_spend(reader,
                      WORK_PER_NODE / 2 + (int64_t)WORK_PER_VALUE * node_entry->term.tree->entries.count,
                      node_entry->term.span))
        return false;
    if (node_entry->term.tree->kind != TREE_SCALAR && node_entry->term.tree->kind != TREE_MAPPING)
        return fail_on(reader, node_entry->term, "a node is an op's name or a mapping with 'op', not %s",
                       describe_term(node_entry->term).text);
    Term term = term_member(node_entry->term, "name");
    const char *name;
    if (!term_follow(reader, &term))
        return false;
    if (term_is_null(term))
        return true;
    if (!read_name(reader, term, &name))
        return false;
    node_entry->name = names_claim(names, list, name, term_span(term));
    return node_entry->name != NULL;
}

bool node_entry_read(Names *names, const Definition *definition, const NodeList *list, NodeEntry *node_entry,
                     ValueId last)
{
    node_entry->repeat = term_member(node_entry->term, "repeat");
    if (!read_callee(names, definition, node_entry) || !check_keys(names, node_entry) ||
        !term_follow(names->reader, &node_entry->repeat))
        return false;
    if (!node_entry->name)
        node_entry->name = names_claim_default(names, list, callee_name(node_entry), node_entry->term.span);
    if (!node_entry->name)
        return false;
    return read_entry_inputs(names, list, node_entry, last) && read_owner(names, list, node_entry);
}
