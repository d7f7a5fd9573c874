#include "parser/differences.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "graph/describe.h"
#include "parser/model.h"
#include "parser/section.h"
#include "parser/yaml/source.h"

/* What one model has at some key. */
typedef struct {
    const Tree *tree;  /* NULL: nothing */
    const void *field; /* what the parser made of it, if its Key is known; else NULL */
} Side;

typedef struct {
    Arena *arena;
    int count;
    bool *takes_part; /* by model */
    DifferenceVec found;
} Comparison;

static void write_tree(Text *text, const Tree *tree)
{
    char *end;
    double number = strtod(tree->text, &end);
    bool is_list = tree->kind == TREE_LIST;
    if (!is_list && tree->kind != TREE_MAPPING) {
        bool is_number = !tree->is_quoted && tree->size && !*end && fabs(number) <= MAX_WHOLE;
        text_printf(text, "%s", is_number ? format_exact(number).text : tree->text);
        return;
    }
    text_printf(text, is_list ? "[" : "{");
    vec_each (const Entry, entry, tree->entries) {
        text_printf(text, "%s", entry == tree->entries.items ? "" : ", ");
        if (!is_list)
            text_printf(text, "%s: ", entry->key->text);
        write_tree(text, entry->value);
    }
    text_printf(text, is_list ? "]" : "}");
}

/* NULL unless it is a number, a truth or a choice. A number out of its key's bounds stands for none. */
static const char *format_field(Arena *arena, const Key *key, const void *field)
{
    if (key == optimizer_section.keys)
        return (*(const OptimizerType *const *)field)->name;
    if (key->read == field_choice)
        return key->choices[*(const int *)field];
    if (key->read == field_boolean)
        return *(const bool *)field ? "true" : "false";
    double number = key->read == field_number  ? *(const double *)field
                    : key->read == field_int   ? (double)*(const int *)field
                    : key->read == field_int64 ? (double)*(const int64_t *)field
                                               : NAN;
    bool is_given = key->bounds.excludes_min ? number > key->bounds.min : number >= key->bounds.min;
    return is_given ? arena_string(arena, format_exact(number).text) : NULL;
}

static const char *format_side(Arena *arena, Side side, const Key *key)
{
    const char *value = side.field ? format_field(arena, key, side.field) : NULL;
    if (value || !side.tree)
        return value;
    Text text = {0};
    write_tree(&text, side.tree);
    value = arena_string(arena, text_string(&text));
    text_free(&text);
    return value;
}

static void add_if_different(Comparison *comparison, const char *path, const char **values)
{
    const char *const *first = NULL;
    for (int k = 0; k < comparison->count; k++) {
        if (!comparison->takes_part[k])
            continue;
        first = first ? first : &values[k];
        if (*first && values[k] ? strcmp(*first, values[k]) != 0 : *first != values[k]) {
            vec_push(comparison->arena, &comparison->found, (Difference){path, values});
            return;
        }
    }
}

static const Tree *member_of(const Tree *tree, const char *name)
{
    int index = tree && tree->kind == TREE_MAPPING ? tree_find(tree, name) : NONE;
    const Tree *member = index == NONE ? NULL : tree->entries.items[index].value;
    return member && member->kind != TREE_NULL ? member : NULL;
}

/* Its own, or its op's. */
static const char *node_name(const Tree *node)
{
    const Tree *name = member_of(node, "name");
    name = name ? name : member_of(node, "op");
    return name ? name->text : node->text;
}

/* The list as a mapping. Where a name comes again, it is numbered. */
static const Tree *nodes_by_name(Arena *arena, const Tree *list)
{
    Tree *nodes = arena_copy(arena, &(Tree){TREE_MAPPING, .text = ""}, sizeof *nodes);
    Map uses = {0};
    vec_each (const Entry, entry, list->entries) {
        const char *name = node_name(entry->value);
        int earlier = (int)max_i64(map_get(&uses, name), 0);
        map_put(arena, &uses, name, earlier + 1);
        Tree key = tree_scalar(earlier ? arena_printf(arena, "%s#%d", name, earlier + 1) : name, (Span){0});
        vec_push(arena, &nodes->entries, (Entry){arena_copy(arena, &key, sizeof key), entry->value});
    }
    return nodes;
}

/* Of the members that all mappings have. */
static void compare_order(Comparison *comparison, const char *path, const Side *sides)
{
    const char **values = arena_new(comparison->arena, const char *, comparison->count);
    for (int k = 0; k < comparison->count; k++) {
        Text order = {0};
        for (int at = 0; sides[k].tree && at < sides[k].tree->entries.count; at++) {
            const char *name = sides[k].tree->entries.items[at].key->text;
            bool is_shared = true;
            for (int other = 0; other < comparison->count; other++)
                is_shared &= !sides[other].tree || member_of(sides[other].tree, name);
            if (is_shared)
                text_printf(&order, "%s%s", order.size ? ", " : "", name);
        }
        values[k] = sides[k].tree ? arena_string(comparison->arena, text_string(&order)) : NULL;
        text_free(&order);
    }
    add_if_different(comparison, path, values);
}

static void compare_value(Comparison *comparison, const char *path, Side *sides, const Key *key);

static const Key *find_key(const Section *section, const char *name)
{
    for (int k = 0; section && k < section->key_count; k++)
        if (!strcmp(section->keys[k].name, name))
            return &section->keys[k];
    return NULL;
}

static void compare_members(Comparison *comparison, const char *path, const Side *sides,
                            const Section *section)
{
    Arena *arena = comparison->arena;
    Map seen = {0};
    for (const Side *side = sides; side < sides + comparison->count; side++) {
        for (int at = 0; side->tree && at < side->tree->entries.count; at++) {
            const char *name = side->tree->entries.items[at].key->text;
            if (map_get(&seen, name) != NONE)
                continue;
            map_put(arena, &seen, name, 0);
            const Key *key = find_key(section, name);
            Side *members = arena_new(arena, Side, comparison->count);
            for (int k = 0; k < comparison->count; k++)
                members[k] =
                    (Side){member_of(sides[k].tree, name),
                           key && sides[k].field ? (const char *)sides[k].field + key->offset : NULL};
            compare_value(comparison, *path ? arena_printf(arena, "%s.%s", path, name) : name, members, key);
        }
    }
}

/* Of those that have it. */
static bool all_are(const Comparison *comparison, const Side *sides, TreeKind kind)
{
    for (int k = 0; k < comparison->count; k++)
        if (sides[k].tree && sides[k].tree->kind != kind)
            return false;
    return true;
}

/* Among those that have it. `*is_lacking` tells whether any does not. */
static bool is_written_alike(const Comparison *comparison, const Side *sides, bool *is_lacking)
{
    Arena scratch = {0};
    const char *first = NULL;
    bool is_alike = true;
    *is_lacking = false;
    for (int k = 0; k < comparison->count; k++) {
        const char *text = format_side(&scratch, (Side){sides[k].tree}, NULL);
        first = first ? first : text;
        is_alike &= !text || !strcmp(text, first);
        *is_lacking |= !text && comparison->takes_part[k];
    }
    arena_free(&scratch);
    return is_alike;
}

/* What some models have and others lack stays whole, and so does a mapping of patterns, whose order counts.
 */
static void compare_value(Comparison *comparison, const char *path, Side *sides, const Key *key)
{
    const char *dot = strrchr(path, '.');
    bool is_lacking, is_alike = is_written_alike(comparison, sides, &is_lacking);
    if (is_alike && !is_lacking)
        return;
    if (all_are(comparison, sides, TREE_MAPPING) && (key ? key->section != NULL : !is_alike || !dot)) {
        compare_members(comparison, path, sides, key ? key->section : NULL);
    } else if (!is_alike && !strcmp(dot ? dot + 1 : path, "net") && all_are(comparison, sides, TREE_LIST)) {
        for (int k = 0; k < comparison->count; k++)
            sides[k].tree = sides[k].tree ? nodes_by_name(comparison->arena, sides[k].tree) : NULL;
        compare_order(comparison, path, sides);
        compare_members(comparison, path, sides, NULL);
    } else {
        const char **values = arena_new(comparison->arena, const char *, comparison->count);
        for (int k = 0; k < comparison->count; k++)
            values[k] = format_side(comparison->arena, sides[k], key);
        add_if_different(comparison, path, values);
    }
}

/* A model that this version cannot parse is still compared, by its text alone. */
static Side read_side(Arena *arena, const char *path, const Notes *notes)
{
    Error error;
    const Source *source = source_read(arena, path, (Span){0}, &error);
    const Tree *tree = source ? tree_load(arena, source, 0, &error) : NULL;
    if (tree && tree->kind == TREE_MAPPING)
        return (Side){tree, model_parse(path, source->text, (OverrideVec){0}, NULL, &error)};
    add_note(notes, NOTE_WARNING, "the settings in %s are not compared: %s", path,
             tree ? "it holds no model" : error.message);
    return (Side){0};
}

DifferenceVec find_differences(Arena *arena, const char *const *paths, int count, const Notes *notes)
{
    static const Key parsed_keys[] = {
        {"train", .offset = offsetof(Model, recipe), .section = &train_section},
        {"placement", .offset = offsetof(Model, placement), .section = &placement_section},
    };
    Comparison comparison = {arena, count, .takes_part = arena_new(arena, bool, count)};
    Side *sides = arena_new(arena, Side, count);
    for (int k = 0; k < count; k++) {
        sides[k] = paths[k] ? read_side(arena, paths[k], notes) : (Side){0};
        comparison.takes_part[k] = sides[k].tree != NULL;
    }
    compare_members(&comparison, "", sides, &(Section){"a model", KEYS(parsed_keys)});
    for (int k = 0; k < count; k++)
        model_free((Model *)sides[k].field);
    return comparison.found;
}
