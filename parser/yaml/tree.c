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

static Span event_span(const TreeBuilder *builder)
{
    return span_of_marks(builder->start, builder->event.start_mark, builder->event.end_mark);
}

static bool next_event(TreeBuilder *builder)
{
    yaml_event_delete(&builder->event);
    return yaml_parser_parse(&builder->yaml, &builder->event) ||
           fail_with_syntax_error(&builder->yaml, builder->start, builder->error);
}

static bool is_one_of(const char *text, const char *const *words)
{
    while (*words && strcmp(text, *words) != 0)
        words++;
    return *words;
}

/* The standard tags are harmless, and say nothing that the key does not. */
static bool check_tag(TreeBuilder *builder, const yaml_char_t *bytes)
{
    static const char prefix[] = "tag:yaml.org,2002:";
    static const char *const types[] = {"str", "int", "float", "bool", "null", "seq", "map", NULL};
    const char *tag = (const char *)bytes;
    if (!tag || (!strncmp(tag, prefix, strlen(prefix)) && is_one_of(tag + strlen(prefix), types)))
        return true;
    return fail_at(builder->error, event_span(builder),
                   "a leading '!' makes a YAML tag, and models have none; quote the text, or write 'not' "
                   "to negate");
}

static bool count_nodes(TreeBuilder *builder, int nodes, int depth)
{
    if (depth > MAX_NESTING)
        return fail_at(builder->error, event_span(builder),
                       "lists and mappings nest deeper than the limit of %d", MAX_NESTING);
    builder->nodes += nodes;
    return builder->nodes <= MAX_YAML_NODES ||
           fail_at(builder->error, event_span(builder),
                   "with its aliases written out, the file is past the limit of %s YAML nodes",
                   format_count(MAX_YAML_NODES).text);
}

static bool load_alias(TreeBuilder *builder, int depth, Loaded *loaded)
{
    const char *name = (const char *)builder->event.data.alias.anchor;
    int index = map_get(&builder->anchor_index, name);
    if (index == NONE) {
        Suggestion suggestion = {.wrong = name};
        vec_each (const Anchor, anchor, builder->anchors)
            suggest(&suggestion, anchor->name);
        error_set_at(builder->error, STATUS_USAGE, event_span(builder),
                     "no anchor '&%s' comes before this alias%s", name, did_you_mean(&suggestion).text);
        error_add_line(builder->error, "a pattern that starts with '*' needs quotes: \"*%s\"", name);
        return false;
    }
    *loaded = builder->anchors.items[index].loaded;
    if (!loaded->tree)
        return fail_at(builder->error, event_span(builder),
                       "the alias '*%s' is inside its own anchor, so it would nest without limit", name);
    return count_nodes(builder, loaded->nodes, depth + loaded->height);
}

static bool load_scalar(TreeBuilder *builder, Tree *tree)
{
    static const char *const nulls[] = {"", "~", "null", "Null", "NULL", NULL};
    const yaml_event_t *event = &builder->event;
    bool is_plain = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    tree->size = event->data.scalar.length;
    tree->text = arena_copy(builder->arena, event->data.scalar.value, tree->size);
    tree->is_quoted = !is_plain;
    tree->kind = is_plain && is_one_of(tree->text, nulls) ? TREE_NULL : TREE_SCALAR;
    if (strlen(tree->text) != tree->size)
        return fail_at(builder->error, tree->span, "text cannot hold a zero byte");
    if (is_plain && !tree->size && event->data.scalar.anchor)
        return fail_at(
            builder->error, tree->span,
            "a leading '&' makes a YAML anchor, and this one has no value; quote it if it is text");
    return true;
}

/* Between brackets, YAML cuts `max(1, 2)` into two entries without a word. */
static bool check_not_cut(TreeBuilder *builder, const Tree *value)
{
    int open = 0;
    for (const char *at = value->text; *at && !value->is_quoted; at++)
        open += (*at == '(') - (*at == ')');
    return open <= 0 || fail_at(builder->error, value->span,
                                "'%.60s' lacks a ')'; between brackets a comma ends the value, so put "
                                "quotes around an expression that holds one",
                                value->text);
}

static bool check_key(TreeBuilder *builder, const Tree *key)
{
    if (key->kind == TREE_LIST || key->kind == TREE_MAPPING)
        return fail_at(builder->error, key->span, "a key must be a name, not a list or a mapping");
    return key->size <= MAX_NAME_BYTES ||
           fail_at(builder->error, key->span, "this key is longer than the limit of %d bytes",
                   MAX_NAME_BYTES);
}

/* Returns the key with the same text that the mapping being finished already has, or NULL. */
static const Tree *claim_key(TreeBuilder *builder, const Tree *key)
{
    int index = map_get(&builder->key_index, key->text);
    if (index == NONE) {
        index = builder->key_uses.count;
        map_put(&builder->scratch, &builder->key_index, key->text, index);
        vec_push(&builder->scratch, &builder->key_uses, (KeyUse){0});
    }
    KeyUse *use = &builder->key_uses.items[index];
    if (use->mapping == builder->mappings)
        return use->key;
    *use = (KeyUse){builder->mappings, key};
    return NULL;
}

static bool merge_mapping(TreeBuilder *builder, Tree *mapping, const Tree *other, Span span)
{
    if (other->kind != TREE_MAPPING)
        return fail_at(builder->error, span, "'<<' takes a mapping or a list of them, as in <<: *name");
    vec_each (const Entry, entry, other->entries)
        if (!claim_key(builder, entry->key))
            vec_push(builder->arena, &mapping->entries, *entry);
    return true;
}

/* A mapping's own keys win over merged ones, and those of an earlier merge over a later one's. */
static bool finish_mapping(TreeBuilder *builder, Tree *mapping)
{
    Entry merge = {0};
    int kept = 0;
    builder->mappings++;
    vec_each (const Entry, entry, mapping->entries) {
        const Tree *key = entry->key, *earlier = claim_key(builder, key);
        if (earlier)
            return fail_at(builder->error, key->span, "'%s' is given twice, first on line %d; keep one",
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
        return merge_mapping(builder, mapping, merge.value, merge.key->span);
    vec_each (const Entry, entry, merge.value->entries)
        if (!merge_mapping(builder, mapping, entry->value, merge.key->span))
            return false;
    return true;
}

static bool load_node(TreeBuilder *builder, int depth, Loaded *loaded);

/* Loads the node that starts at the current event, and moves to the event after it. */
static bool load_child(TreeBuilder *builder, int depth, bool is_in_flow, Loaded *parent, const Tree **tree)
{
    Loaded child;
    bool may_be_cut = is_in_flow && builder->event.type == YAML_SCALAR_EVENT;
    if (!load_node(builder, depth, &child) || (may_be_cut && !check_not_cut(builder, child.tree)))
        return false;
    parent->nodes += child.nodes;
    parent->height = (int)max_i64(parent->height, child.height + 1);
    *tree = child.tree;
    return next_event(builder);
}

static bool load_collection(TreeBuilder *builder, int depth, Tree *tree, Loaded *loaded)
{
    bool is_mapping = tree->kind == TREE_MAPPING;
    if (!next_event(builder))
        return false;
    while (builder->event.type != YAML_MAPPING_END_EVENT && builder->event.type != YAML_SEQUENCE_END_EVENT) {
        Entry entry = {0};
        if (is_mapping &&
            !(load_child(builder, depth, false, loaded, &entry.key) && check_key(builder, entry.key)))
            return false;
        if (!load_child(builder, depth, tree->is_flow, loaded, &entry.value))
            return false;
        if (is_mapping && !tree->is_flow && !tree->entries.count)
            tree->span = entry.key->span;
        vec_push(builder->arena, &tree->entries, entry);
    }
    Span end = event_span(builder);
    if (tree->is_flow && end.line == tree->span.line)
        tree->span.length = end.column + end.length - tree->span.column;
    return !is_mapping || finish_mapping(builder, tree);
}

static int open_anchor(TreeBuilder *builder, const yaml_char_t *bytes)
{
    if (!bytes)
        return NONE;
    const char *name = arena_string(&builder->scratch, (const char *)bytes);
    map_put(&builder->scratch, &builder->anchor_index, name, builder->anchors.count);
    vec_push(&builder->scratch, &builder->anchors, (Anchor){.name = name});
    return builder->anchors.count - 1;
}

/* From the current event to the node's last. `depth` counts the lists and mappings around it. */
static bool load_node(TreeBuilder *builder, int depth, Loaded *loaded)
{
    const yaml_event_t *event = &builder->event;
    if (event->type == YAML_ALIAS_EVENT)
        return load_alias(builder, depth, loaded);

    Tree *tree = arena_new(builder->arena, Tree, 1);
    *tree = (Tree){.span = event_span(builder), .text = ""};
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
    int anchor_index = open_anchor(builder, anchor);
    if (!check_tag(builder, tag) || !count_nodes(builder, 1, depth + loaded->height) ||
        !(is_scalar ? load_scalar(builder, tree) : load_collection(builder, depth + 1, tree, loaded)))
        return false;
    if (anchor_index != NONE)
        builder->anchors.items[anchor_index].loaded = *loaded;
    return true;
}

/* Empty documents, such as a stray `---` leaves, do not count. */
static bool load_stream(TreeBuilder *builder, const Tree **root)
{
    while (next_event(builder)) {
        if (builder->event.type == YAML_STREAM_END_EVENT)
            return true;
        if (builder->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        Span start = event_span(builder);
        Loaded document;
        if (!next_event(builder) || !load_node(builder, 0, &document))
            return false;
        if (document.tree->kind == TREE_NULL && !document.tree->size)
            continue;
        if ((*root)->kind != TREE_NULL)
            return fail_at(builder->error, start, "a second YAML document starts here; a model has only one");
        *root = document.tree;
    }
    return false;
}

const Tree *tree_load(Arena *arena, const Source *source, size_t offset, Error *error)
{
    TreeBuilder builder = {.arena = arena, .error = error, .start = source_span(source, offset, 0)};
    const Tree *root = arena_copy(arena, &(Tree){.span = builder.start, .text = ""}, sizeof(Tree));
    if (!check_no_tag_directive(source, error))
        return NULL;
    if (!yaml_parser_initialize(&builder.yaml)) {
        error_set(error, STATUS_DEVICE, "out of memory while reading %s", source->name);
        return NULL;
    }
    yaml_parser_set_encoding(&builder.yaml, YAML_UTF8_ENCODING);
    yaml_parser_set_input_string(&builder.yaml, (const unsigned char *)source->text + offset,
                                 source->size - offset);
    bool ok = load_stream(&builder, &root);
    yaml_event_delete(&builder.event);
    yaml_parser_delete(&builder.yaml);
    arena_free(&builder.scratch);
    return ok ? root : NULL;
}
