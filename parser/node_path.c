#include "parser/node_path.h"

#include <string.h>

#include "graph/op.h"
#include "parser/values/values.h"

typedef struct {
    const Tree *tree;
    const char *op;   /* NULL if a variable decides it */
    const char *name; /* likewise */
} WrittenNode;

typedef struct {
    Arena *arena;
    Error *error;
    NodePath path;
    VEC(WrittenNode) nodes;
    Map taken;     /* from each name in use to the next suffix to try after it */
    bool is_vague; /* a variable could stand for any name, so no further default name is known */
} Search;

/* NULL unless it is text without variables. */
static const char *plain_text(Term term)
{
    return term.tree->kind == TREE_SCALAR && !strchr(term.tree->text, '$') ? term.tree->text : NULL;
}

static void take_name(Search *search, const char *name)
{
    if (name)
        map_put(search->arena, &search->taken, name, 1);
    search->is_vague |= !name;
}

/* A model's inputs are a mapping's keys, and a block's are a list. */
static void take_inputs(Search *search, Term inputs)
{
    if (inputs.tree->kind == TREE_MAPPING)
        vec_each (const Entry, entry, inputs.tree->entries)
            take_name(search, entry->key->text);
    else if (!list_length(inputs))
        take_name(search, "x");
    else
        for (int k = 0; k < list_length(inputs); k++)
            take_name(search, plain_text(list_item(inputs, k)));
}

/* As names_claim_default chooses it. */
static const char *take_default_name(Search *search, const char *op)
{
    search->is_vague |= !op;
    if (search->is_vague)
        return NULL;
    const char *name = op;
    int suffix = (int)max_i64(map_get(&search->taken, op), 1);
    while (map_get(&search->taken, name) != NONE)
        name = arena_printf(search->arena, "%s_%d", op, suffix++);
    take_name(search, name);
    map_put(search->arena, &search->taken, op, suffix);
    return name;
}

static void list_nodes(Search *search, Term owner)
{
    Term net = term_member(owner, "net");
    take_inputs(search, term_member(owner, "inputs"));
    if (list_length(term_member(owner, "optional_inputs")))
        take_inputs(search, term_member(owner, "optional_inputs"));
    for (int k = 0; k < list_length(net); k++) {
        Term node = list_item(net, k), name = term_member(node, "name");
        bool is_mapping = node.tree->kind == TREE_MAPPING;
        WrittenNode written = {node.tree, plain_text(is_mapping ? term_member(node, "op") : node),
                               plain_text(name)};
        if (!term_is_null(name) || (!is_mapping && !written.op))
            take_name(search, written.name);
        vec_push(search->arena, &search->nodes, written);
    }
    for (int k = 0; k < search->nodes.count; k++)
        if (term_is_null(term_member(list_item(net, k), "name")))
            search->nodes.items[k].name = take_default_name(search, search->nodes.items[k].op);
}

/* The path's first keys, with their dots. */
static const char *path_start(const Search *search, int count)
{
    const char *text = search->path.keys[0]->text;
    for (int k = 1; k < count; k++)
        text = arena_printf(search->arena, "%s.%s", text, search->path.keys[k]->text);
    return text;
}

static Span path_span(const Search *search, int count)
{
    Span span = search->path.keys[0]->span, last = search->path.keys[count - 1]->span;
    span.length = last.column + last.length - span.column;
    return span;
}

/* How many keys the name takes if the path starts with it, or else 0. */
static int match_length(const Search *search, const char *name)
{
    for (int k = 0; name && k < search->path.count; k++) {
        const Tree *key = search->path.keys[k];
        if (strncmp(name, key->text, key->size) != 0 || (name[key->size] && name[key->size] != '.'))
            return 0;
        if (!name[key->size])
            return k + 1;
        name += key->size + 1;
    }
    return 0;
}

/* Tells `attn.proj` with the key `bias` from `attn` with `proj.bias`: a path may add a key to a node, but
 * goes deeper only into `init` and into what is there. */
static bool can_take_rest(const Search *search, const WrittenNode *node, int name_length)
{
    if (search->path.count - name_length <= 1)
        return true;
    const char *key = search->path.keys[name_length]->text;
    return !strcmp(key, "init") || tree_find(node->tree, key) != NONE;
}

static void explain_names(const Search *search)
{
    Label names = {""};
    bool is_any_unknown = false;
    vec_each (const WrittenNode, node, search->nodes) {
        is_any_unknown |= !node->name;
        if (node->name)
            label_list_add(&names, node->name);
        if (node->op && !op_find(node->op) && match_length(search, node->name))
            error_add_line(search->error,
                           "'%s' calls a block, whose nodes are set for all its calls: blocks.%s.net.NAME",
                           node->name, node->op);
    }
    if (*names.text)
        error_add_line(search->error, "it has %s%s", names.text,
                       strlen(names.text) + 1 == sizeof names.text ? "..." : "");
    if (is_any_unknown)
        error_add_line(search->error, "some names depend on a variable; give such a node's position, from 0");
}

static bool fail_on_unknown_node(const Search *search)
{
    int longest = (int)max_i64(search->path.count - 1, 1), length = longest + 1;
    Suggestion suggestion = {0};
    /* A path into a node that exists is no misspelling of another's name. */
    vec_each (const WrittenNode, node, search->nodes)
        if (match_length(search, node->name))
            suggestion.best = label_printf("%s", node->name);
    if (*suggestion.best.text)
        length = longest;
    while (!*suggestion.best.text && --length) {
        suggestion.wrong = path_start(search, length);
        vec_each (const WrittenNode, node, search->nodes)
            if (node->name && !match_length(search, node->name))
                suggest(&suggestion, node->name);
    }
    length = length ? length : longest;
    error_set_at(search->error, STATUS_USAGE, path_span(search, length), "this net has no node '%.200s'%s",
                 path_start(search, length), did_you_mean(&suggestion).text);
    explain_names(search);
    return false;
}

bool node_path_find(Arena *arena, const Tree *owner, NodePath path, FoundNode *found, Error *error)
{
    Search search = {.arena = arena, .error = error, .path = path};
    list_nodes(&search, term_make(owner, NULL, ""));
    *found = (FoundNode){NONE, 0};
    for (int k = 0; k < search.nodes.count; k++) {
        const WrittenNode *node = &search.nodes.items[k];
        int length = match_length(&search, node->name);
        if (!length || !can_take_rest(&search, node, length))
            continue;
        if (found->index != NONE)
            return fail_at(error, path_span(&search, (int)max_i64(length, found->name_length)),
                           "this may mean the node '%s' or '%s'; give its position instead, %d or %d",
                           search.nodes.items[found->index].name, node->name, found->index, k);
        *found = (FoundNode){k, length};
    }
    return found->index != NONE || fail_on_unknown_node(&search);
}
