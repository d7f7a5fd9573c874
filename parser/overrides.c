/* The command line's changes to a model's tree. Aliases share nodes, so each change is made by path copying.
 * What is set keeps its place in the flag's text, for the errors of whoever reads it later. */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "parser/definition.h"
#include "parser/limits.h"
#include "parser/node_path.h"
#include "parser/yaml/source.h"

typedef struct {
    Arena *arena;
    Error *error;
    const Definition *definition;
    const Source *source;
    VEC(const Tree *) path;
    const Tree *value;
    int node_depth;        /* how many keys of the path lead to a node of a net; NONE if it passes none */
    const char *displaced; /* a key to remove from the mapping that gets the value; may be NULL */
} Change;

static const Tree *new_scalar(Change *change, const char *text, Span span)
{
    Tree tree = tree_scalar(text, span);
    return arena_copy(change->arena, &tree, sizeof tree);
}

static const Tree *piece_of_flag(Change *change, const char *start, const char *end)
{
    size_t size = (size_t)(end - start);
    return new_scalar(change, arena_copy(change->arena, start, size),
                      source_span(change->source, (size_t)(start - change->source->text), size));
}

static void add_key(Change *change, const Tree *key)
{
    vec_push(change->arena, &change->path, key);
}

/* A key that the flag only implies. */
static void add_implied_key(Change *change, const char *name)
{
    add_key(change, new_scalar(change, name, source_span(change->source, 0, change->source->size)));
}

static bool path_starts(const Change *change, const char *first, const char *second)
{
    return change->path.count >= 2 && !strcmp(change->path.items[0]->text, first) &&
           !strcmp(change->path.items[1]->text, second);
}

static bool is_number(const Tree *key)
{
    return strspn(key->text, "0123456789") == key->size;
}

static bool find_item(Change *change, const Tree *list, const Tree *key, int *index)
{
    long number = is_number(key) ? strtol(key->text, NULL, 10) : -1;
    *index = (int)number;
    return (number >= 0 && number < list->entries.count) ||
           fail_at(change->error, key->span,
                   "'%s' is not an item of this list of %d; items are numbered from 0", key->text,
                   list->entries.count);
}

/* `relu` as {op: relu}. A variable is left alone, since it may stand for a whole mapping. */
static const Tree *as_mapping(Change *change, const char *key, const Tree *node)
{
    if (!node || node->kind != TREE_SCALAR || strchr(node->text, '$'))
        return node;
    Tree *mapping = arena_new(change->arena, Tree, 1);
    *mapping = (Tree){.kind = TREE_MAPPING, .span = node->span, .text = ""};
    vec_push(change->arena, &mapping->entries, (Entry){new_scalar(change, key, node->span), node});
    return mapping;
}

/* A copy of `tree` (NULL if absent) with the value set at the path from `depth` on. */
static const Tree *with_change(Change *change, const Tree *tree, int depth)
{
    if (depth == change->path.count)
        return change->value;
    const Tree *key = change->path.items[depth];
    if (depth == change->node_depth)
        tree = as_mapping(change, "op", tree);
    if (depth == 1 && !strcmp(change->path.items[0]->text, "pretrained"))
        tree = as_mapping(change, "from", tree);
    if (tree && tree->kind == TREE_SCALAR) {
        error_set_at(change->error, STATUS_USAGE, key->span,
                     "'%s' is the single value '%.80s', so it has no '%s'; set all of it",
                     change->path.items[depth - 1]->text, tree->text, key->text);
        return NULL;
    }
    bool is_new = !tree || tree->kind == TREE_NULL;
    Tree old = is_new ? (Tree){.kind = TREE_MAPPING, .span = key->span, .text = ""} : *tree;
    int index = is_new ? NONE : tree_find(tree, key->text);
    if (old.kind == TREE_LIST && !find_item(change, &old, key, &index))
        return NULL;
    const Tree *value = with_change(change, index == NONE ? NULL : old.entries.items[index].value, depth + 1);
    if (!value)
        return NULL;

    bool is_last = depth + 1 == change->path.count;
    int dropped = is_last && change->displaced ? tree_find(&old, change->displaced) : NONE;
    Entry changed = {old.kind == TREE_LIST ? NULL : key, value};
    Tree *copy = arena_new(change->arena, Tree, 1);
    *copy = (Tree){.kind = old.kind, .span = old.span, .text = ""};
    for (int k = 0; k < old.entries.count; k++)
        if (k != dropped)
            vec_push(change->arena, &copy->entries,
                     k == index ? (Entry){old.entries.items[k].key, value} : old.entries.items[k]);
    if (index == NONE || index == dropped)
        vec_push(change->arena, &copy->entries, changed);
    return copy;
}

static const Tree *member(const Tree *mapping, const char *key)
{
    return term_member(term_make(mapping, NULL, ""), key).tree;
}

static bool fail_on_unknown_block(Change *change, const Tree *blocks, const Tree *name)
{
    Suggestion suggestion = {.wrong = name->text};
    vec_each (const BlockDefinition, block, change->definition->blocks)
        suggest(&suggestion, block->name);
    for (int k = 0; blocks->kind == TREE_MAPPING && k < blocks->entries.count; k++)
        suggest(&suggestion, blocks->entries.items[k].key->text);
    return fail_at(change->error, name->span, "the model has no block '%s'%s", name->text,
                   did_you_mean(&suggestion).text);
}

/* Replaces a node's name, which starts at the path's key `first`, by its position in the net of `owner`. */
static bool locate_node(Change *change, const Tree *owner, int first)
{
    const Tree *net = member(owner, "net"), **keys = change->path.items + first;
    NodePath path = {keys, change->path.count - first};
    bool is_list = net->kind == TREE_LIST;
    /* A net of one node may be written as that node, and then takes the node's keys as well as its name. */
    bool is_key = !is_list && (path.count == 1 || !strcmp(keys[0]->text, "init") ||
                               tree_find(net, keys[0]->text) != NONE);
    change->node_depth = first + is_list;
    if (is_key || is_number(keys[0]) || net->kind == TREE_NULL || strchr(net->text, '$'))
        return true;
    FoundNode found;
    if (!node_path_find(change->arena, owner, path, &found, change->error))
        return false;
    keys[0] = new_scalar(change, arena_printf(change->arena, "%d", found.index), keys[0]->span);
    for (int k = found.name_length; k < path.count; k++)
        keys[k - found.name_length + is_list] = keys[k];
    change->path.count -= found.name_length - is_list;
    return true;
}

static bool locate_any_node(Change *change, const Tree *root)
{
    const Tree **keys = change->path.items, *blocks = member(root, "blocks");
    if (change->path.count > 1 && !strcmp(keys[0]->text, "net"))
        return locate_node(change, root, 1);
    if (change->path.count < 4 || strcmp(keys[0]->text, "blocks") != 0 || strcmp(keys[2]->text, "net") != 0)
        return true;
    /* A path may define a block, but a change to a misspelt one would be lost, since nothing calls it. */
    if (strcmp(keys[3]->text, "op") != 0 && blocks->kind != TREE_SCALAR &&
        tree_find(blocks, keys[1]->text) == NONE)
        return fail_on_unknown_block(change, blocks, keys[1]);
    return locate_node(change, member(blocks, keys[1]->text), 3);
}

static bool check_var_exists(Change *change, const Tree *root, const Tree *name)
{
    const Tree *vars = member(root, "vars");
    if (tree_find(vars, name->text) != NONE)
        return true;
    Suggestion suggestion = {.wrong = name->text};
    for (int k = 0; vars->kind == TREE_MAPPING && k < vars->entries.count; k++)
        suggest(&suggestion, vars->entries.items[k].key->text);
    error_set_at(change->error, STATUS_USAGE, name->span, "the model has no var '%s'%s", name->text,
                 did_you_mean(&suggestion).text);
    const Section *home = section_with_key(name->text);
    if (home && !strchr(home->title, ' '))
        error_add_line(change->error, "a key is set by its whole path: %s.%s", home->title, name->text);
    return false;
}

/* In these mappings each key is a pattern, which has dots of its own, and the last match wins. */
static bool is_among_patterns(const Change *change)
{
    return path_starts(change, "placement", "pin") || path_starts(change, "train", "lr_scale");
}

static bool split_path(Change *change, const char *end)
{
    for (const char *at = change->source->text; at <= end; at++) {
        const char *dot = is_among_patterns(change) ? NULL : memchr(at, '.', (size_t)(end - at));
        const Tree *key = piece_of_flag(change, at, dot ? dot : end);
        if (!key->size)
            return fail_at(change->error, key->span,
                           "a name is missing here; write PATH=VALUE, as in train.optimizer.lr=0.01");
        if (change->path.count == MAX_NESTING)
            return fail_at(change->error, key->span, "this path is deeper than the limit of %d", MAX_NESTING);
        add_key(change, key);
        at += key->size;
    }
    return true;
}

static bool parse_set(Change *change, const Tree *root)
{
    const char *text = change->source->text, *equals = strchr(text, '=');
    if (!equals)
        return fail_at(change->error, source_span(change->source, 0, change->source->size),
                       "expected PATH=VALUE, as in train.optimizer.lr=0.01");
    if (!split_path(change, equals))
        return false;
    const char *first = change->path.items[0]->text;
    bool is_key = section_has_key(&model_section, first) && tree_find(member(root, "vars"), first) == NONE;
    if (change->path.count == 1 && !is_key) {
        const Tree *name = change->path.items[--change->path.count];
        if (!check_var_exists(change, root, name))
            return false;
        add_implied_key(change, "vars");
        add_key(change, name);
    }
    if (!locate_any_node(change, root))
        return false;
    if (path_starts(change, "train", "epochs"))
        change->displaced = "steps";
    if (path_starts(change, "train", "steps"))
        change->displaced = "epochs";
    change->value = tree_load(change->arena, change->source, (size_t)(equals + 1 - text), change->error);
    return change->value;
}

static bool parse_devices(Change *change, const Tree *root)
{
    (void)root;
    const char *text = change->source->text;
    add_implied_key(change, "placement");
    add_implied_key(change, "devices");
    change->value = piece_of_flag(change, text, text + change->source->size);
    return true;
}

static bool parse_place(Change *change, const Tree *root)
{
    (void)root;
    const char *text = change->source->text, *equals = strchr(text, '=');
    if (!equals || equals == text || !equals[1])
        return fail_at(change->error, source_span(change->source, 0, change->source->size),
                       "expected PATTERN=DEVICES, as in layer1,layer2=cpu:0,cpu:1");
    add_implied_key(change, "placement");
    add_implied_key(change, "pin");
    add_key(change, piece_of_flag(change, text, equals));
    change->value = piece_of_flag(change, equals + 1, text + change->source->size);
    return true;
}

static bool parse_unplace(Change *change, const Tree *root)
{
    (void)root;
    add_implied_key(change, "placement");
    change->value = arena_copy(change->arena, &(Tree){.kind = TREE_NULL, .text = ""}, sizeof(Tree));
    return true;
}

bool override_reaches_net(Override override)
{
    return override.kind == OVERRIDE_SET &&
           fnmatch("@(data|train|placement|pretrained).*=*", override.assignment, FNM_EXTMATCH);
}

const char *override_block(Arena *arena, Override override)
{
    static const char prefix[] = "blocks.";
    if (override.kind != OVERRIDE_SET || strncmp(override.assignment, prefix, strlen(prefix)) != 0)
        return NULL;
    const char *name = override.assignment + strlen(prefix);
    return arena_copy(arena, name, strcspn(name, ".="));
}

const Tree *apply_override(Arena *arena, const Definition *definition, const Tree *root, Override override,
                           Error *error)
{
    static bool (*const parsers[])(Change *, const Tree *) = {[OVERRIDE_SET] = parse_set,
                                                              [OVERRIDE_DEVICES] = parse_devices,
                                                              [OVERRIDE_PLACE] = parse_place,
                                                              [OVERRIDE_UNPLACE] = parse_unplace};
    Change change = {.arena = arena,
                     .error = error,
                     .definition = definition,
                     .source = source_of_flag(arena, override.flag, override.assignment),
                     .node_depth = NONE};
    if (!parsers[override.kind](&change, root))
        return NULL;
    /* A pattern moves to the end, where it wins. */
    if (change.path.count == 3 && is_among_patterns(&change))
        change.displaced = vec_last(change.path)->text;
    return with_change(&change, root, 0);
}
