#include "parser/yaml/tree.h"

#include <string.h>
#include <yaml.h>

#include "base/map.h"
#include "base/names.h"
#include "parser/limits.h"
#include "parser/yaml/source.h"
#include "parser/yaml/syntax.h"

/* A node, and how large it would be with its aliases written out. */
typedef struct {
    const Tree *tree;
    int nodes, height;
} Loaded;

typedef struct {
    const char *name;
    Loaded loaded; /* without a tree while the anchor's node is still open */
} Anchor;

/* The last use of a key's text. Mappings are finished one at a time, so this finds repeats in one step. */
typedef struct {
    int mapping;
    const Tree *key;
} KeyUse;

typedef struct {
    Arena *arena, scratch;
    Error *error;
    Span start;
    yaml_parser_t yaml;
    yaml_event_t event;
    int nodes, mappings;
    VEC(Anchor) anchors;
    VEC(KeyUse) key_uses;
    Map anchor_index, key_index;
} TreeBuilder;

Tree tree_scalar(const char *text, Span span)
{
    return (Tree){.kind = TREE_SCALAR, .span = span, .text = text, .size = strlen(text)};
}

int tree_find(const Tree *tree, const char *key)
{
    for (int k = 0; tree->kind == TREE_MAPPING && k < tree->entries.count; k++)
        if (!strcmp(tree->entries.items[k].key->text, key))
            return k;
    return NONE;
}

Span tree_part_span(const Tree *tree, const char *part, size_t size)
{
    Span span = tree->span;
    if ((size_t)span.length == tree->size + (tree->is_quoted ? 2 : 0)) {
        span.column += tree->is_quoted + (int)(part - tree->text);
        span.length = (int)size;
    }
    return span;
}

static Span event_span(const TreeBuilder *loader)
{
    return span_of_marks(loader->start, loader->event.start_mark, loader->event.end_mark);
}

static bool next_event(TreeBuilder *loader)
{
    yaml_event_delete(&loader->event);
    return yaml_parser_parse(&loader->yaml, &loader->event) ||
           fail_with_syntax_error(&loader->yaml, loader->start, loader->error);
}

static bool is_one_of(const char *text, const char *const *words)
{
    while (*words && strcmp(text, *words) != 0)
        words++;
    return *words;
}

/* The standard tags are harmless, and say nothing that the key does not. */
static bool check_tag(TreeBuilder *loader, const yaml_char_t *bytes)
{
    static const char prefix[] = "tag:yaml.org,2002:";
    static const char *const types[] = {"str", "int", "float", "bool", "null", "seq", "map", NULL};
    const char *tag = (const char *)bytes;
    if (!tag || (!strncmp(tag, prefix, strlen(prefix)) && is_one_of(tag + strlen(prefix), types)))
        return true;
    return fail_at(loader->error, event_span(loader),
                   "a leading '!' makes a YAML tag, and models have none; quote the text, or write 'not' "
                   "to negate");
}

static bool count_nodes(TreeBuilder *loader, int nodes, int depth)
{
    if (depth > MAX_NESTING)
        return fail_at(loader->error, event_span(loader),
                       "lists and mappings nest deeper than the limit of %d", MAX_NESTING);
    loader->nodes += nodes;
    return loader->nodes <= MAX_YAML_NODES ||
           fail_at(loader->error, event_span(loader),
                   "with its aliases written out, the file is past the limit of %s YAML nodes",
                   format_count(MAX_YAML_NODES).text);
}

static bool load_alias(TreeBuilder *loader, int depth, Loaded *loaded)
{
    const char *name = (const char *)loader->event.data.alias.anchor;
    int index = map_get(&loader->anchor_index, name);
    if (index == NONE) {
        Suggestion suggestion = {.wrong = name};
        vec_each (const Anchor, anchor, loader->anchors)
            suggest(&suggestion, anchor->name);
        error_set_at(loader->error, STATUS_USAGE, event_span(loader),
                     "no anchor '&%s' comes before this alias%s", name, did_you_mean(&suggestion).text);
        error_add_line(loader->error, "a pattern that starts with '*' needs quotes: \"*%s\"", name);
        return false;
    }
    *loaded = loader->anchors.items[index].loaded;
    if (!loaded->tree)
        return fail_at(loader->error, event_span(loader),
                       "the alias '*%s' is inside its own anchor, so it would nest without limit", name);
    return count_nodes(loader, loaded->nodes, depth + loaded->height);
}

static bool load_scalar(TreeBuilder *loader, Tree *tree)
{
    static const char *const nulls[] = {"", "~", "null", "Null", "NULL", NULL};
    const yaml_event_t *event = &loader->event;
    bool is_plain = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    tree->size = event->data.scalar.length;
    tree->text = arena_copy(loader->arena, event->data.scalar.value, tree->size);
    tree->is_quoted = !is_plain;
    tree->kind = is_plain && is_one_of(tree->text, nulls) ? TREE_NULL : TREE_SCALAR;
    if (strlen(tree->text) != tree->size)
        return fail_at(loader->error, tree->span, "text cannot hold a zero byte");
    if (is_plain && !tree->size && event->data.scalar.anchor)
        return fail_at(
            loader->error, tree->span,
            "a leading '&' makes a YAML anchor, and this one has no value; quote it if it is text");
    return true;
}

/* Between brackets, YAML cuts `max(1, 2)` into two entries without a word. */
static bool check_not_cut(TreeBuilder *loader, const Tree *value)
{
    int open = 0;
    for (const char *at = value->text; *at && !value->is_quoted; at++)
        open += (*at == '(') - (*at == ')');
    return open <= 0 || fail_at(loader->error, value->span,
                                "'%.60s' lacks a ')'; between brackets a comma ends the value, so put "
                                "quotes around an expression that holds one",
                                value->text);
}

static bool check_key(TreeBuilder *loader, const Tree *key)
{
    if (key->kind == TREE_LIST || key->kind == TREE_MAPPING)
        return fail_at(loader->error, key->span, "a key must be a name, not a list or a mapping");
    return key->size <= MAX_NAME_BYTES ||
           fail_at(loader->error, key->span, "this key is longer than the limit of %d bytes", MAX_NAME_BYTES);
}

/* Returns the key with the same text that the mapping being finished already has, or NULL. */
static const Tree *claim_key(TreeBuilder *loader, const Tree *key)
{
    int index = map_get(&loader->key_index, key->text);
    if (index == NONE) {
        index = loader->key_uses.count;
        map_put(&loader->scratch, &loader->key_index, key->text, index);
        vec_push(&loader->scratch, &loader->key_uses, (KeyUse){0});
    }
    KeyUse *use = &loader->key_uses.items[index];
    if (use->mapping == loader->mappings)
        return use->key;
    *use = (KeyUse){loader->mappings, key};
    return NULL;
}

static bool merge_mapping(TreeBuilder *loader, Tree *mapping, const Tree *other, Span span)
{
    if (other->kind != TREE_MAPPING)
        return fail_at(loader->error, span, "'<<' takes a mapping or a list of them, as in <<: *name");
    vec_each (const Entry, entry, other->entries)
        if (!claim_key(loader, entry->key))
            vec_push(loader->arena, &mapping->entries, *entry);
    return true;
}

/* A mapping's own keys win over merged ones, and those of an earlier merge over a later one's. */
static bool finish_mapping(TreeBuilder *loader, Tree *mapping)
{
    Entry merge = {0};
    int kept = 0;
    loader->mappings++;
    vec_each (const Entry, entry, mapping->entries) {
        const Tree *key = entry->key, *earlier = claim_key(loader, key);
        if (earlier)
            return fail_at(loader->error, key->span, "'%s' is given twice, first on line %d; keep one",
                           key->text, earlier->span.line);
        if (!strcmp(key->text, "<<"))
            merge = *entry;
        else if (strncmp(key->text, "x-", 2) != 0)
            mapping->entries.items[kept++] = *entry;
    }
    mapping->entries.count = kept;
    if (!merge.key)
        return true;
    if (merge.value->kind != TREE_LIST)
        return merge_mapping(loader, mapping, merge.value, merge.key->span);
    vec_each (const Entry, entry, merge.value->entries)
        if (!merge_mapping(loader, mapping, entry->value, merge.key->span))
            return false;
    return true;
}

static bool load_node(TreeBuilder *loader, int depth, Loaded *loaded);

/* Loads the node that starts at the current event, and moves to the event after it. */
static bool load_child(TreeBuilder *loader, int depth, bool is_in_flow, Loaded *parent, const Tree **tree)
{
    Loaded child;
    bool may_be_cut = is_in_flow && loader->event.type == YAML_SCALAR_EVENT;
    if (!load_node(loader, depth, &child) || (may_be_cut && !check_not_cut(loader, child.tree)))
        return false;
    parent->nodes += child.nodes;
    parent->height = (int)max_i64(parent->height, child.height + 1);
    *tree = child.tree;
    return next_event(loader);
}

static bool load_collection(TreeBuilder *loader, int depth, Tree *tree, Loaded *loaded)
{
    bool is_mapping = tree->kind == TREE_MAPPING;
    if (!next_event(loader))
        return false;
    while (loader->event.type != YAML_MAPPING_END_EVENT && loader->event.type != YAML_SEQUENCE_END_EVENT) {
        Entry entry = {0};
        if (is_mapping &&
            !(load_child(loader, depth, false, loaded, &entry.key) && check_key(loader, entry.key)))
            return false;
        if (!load_child(loader, depth, tree->is_flow, loaded, &entry.value))
            return false;
        if (is_mapping && !tree->is_flow && !tree->entries.count)
            tree->span = entry.key->span;
        vec_push(loader->arena, &tree->entries, entry);
    }
    Span end = event_span(loader);
    if (tree->is_flow && end.line == tree->span.line)
        tree->span.length = end.column + end.length - tree->span.column;
    return !is_mapping || finish_mapping(loader, tree);
}

static int open_anchor(TreeBuilder *loader, const yaml_char_t *bytes)
{
    if (!bytes)
        return NONE;
    const char *name = arena_string(&loader->scratch, (const char *)bytes);
    map_put(&loader->scratch, &loader->anchor_index, name, loader->anchors.count);
    vec_push(&loader->scratch, &loader->anchors, (Anchor){.name = name});
    return loader->anchors.count - 1;
}

/* From the current event to the node's last. `depth` counts the lists and mappings around it. */
static bool load_node(TreeBuilder *loader, int depth, Loaded *loaded)
{
    const yaml_event_t *event = &loader->event;
    if (event->type == YAML_ALIAS_EVENT)
        return load_alias(loader, depth, loaded);

    Tree *tree = arena_new(loader->arena, Tree, 1);
    *tree = (Tree){.span = event_span(loader), .text = ""};
    const yaml_char_t *anchor = event->data.scalar.anchor, *tag = event->data.scalar.tag;
    if (event->type == YAML_SEQUENCE_START_EVENT) {
        tree->kind = TREE_LIST;
        tree->is_flow = event->data.sequence_start.style == YAML_FLOW_SEQUENCE_STYLE;
        anchor = event->data.sequence_start.anchor;
        tag = event->data.sequence_start.tag;
    } else if (event->type == YAML_MAPPING_START_EVENT) {
        tree->kind = TREE_MAPPING;
        tree->is_flow = event->data.mapping_start.style == YAML_FLOW_MAPPING_STYLE;
        anchor = event->data.mapping_start.anchor;
        tag = event->data.mapping_start.tag;
    }

    bool is_scalar = event->type == YAML_SCALAR_EVENT;
    *loaded = (Loaded){tree, .nodes = 1, .height = !is_scalar};
    int anchor_index = open_anchor(loader, anchor);
    if (!check_tag(loader, tag) || !count_nodes(loader, 1, depth + loaded->height) ||
        !(is_scalar ? load_scalar(loader, tree) : load_collection(loader, depth + 1, tree, loaded)))
        return false;
    if (anchor_index != NONE)
        loader->anchors.items[anchor_index].loaded = *loaded;
    return true;
}

/* Empty documents, such as a stray `---` leaves, do not count. */
static bool load_stream(TreeBuilder *loader, const Tree **root)
{
    while (next_event(loader)) {
        if (loader->event.type == YAML_STREAM_END_EVENT)
            return true;
        if (loader->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        Span start = event_span(loader);
        Loaded document;
        if (!next_event(loader) || !load_node(loader, 0, &document))
            return false;
        if (document.tree->kind == TREE_NULL && !document.tree->size)
            continue;
        if ((*root)->kind != TREE_NULL)
            return fail_at(loader->error, start, "a second YAML document starts here; a model has only one");
        *root = document.tree;
    }
    return false;
}

const Tree *tree_load(Arena *arena, const Source *source, size_t offset, Error *error)
{
    TreeBuilder loader = {.arena = arena, .error = error, .start = source_span(source, offset, 0)};
    const Tree *root = arena_copy(arena, &(Tree){.span = loader.start, .text = ""}, sizeof(Tree));
    if (!check_no_tag_directive(source, error))
        return NULL;
    if (!yaml_parser_initialize(&loader.yaml)) {
        error_set(error, STATUS_DEVICE, "out of memory while reading %s", source->name);
        return NULL;
    }
    yaml_parser_set_encoding(&loader.yaml, YAML_UTF8_ENCODING);
    yaml_parser_set_input_string(&loader.yaml, (const unsigned char *)source->text + offset,
                                 source->size - offset);
    bool ok = load_stream(&loader, &root);
    yaml_event_delete(&loader.event);
    yaml_parser_delete(&loader.yaml);
    arena_free(&loader.scratch);
    return ok ? root : NULL;
}
