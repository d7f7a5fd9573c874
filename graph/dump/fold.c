#include "graph/dump/fold.h"

#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "graph/dump/device_list.h"
#include "graph/sharding/dimensions.h"

/* Ops that differ only in whole numbers, as the slices of a long tensor do, are alike if there are more such
 * variants than this. Fewer are likely to have different purposes. */
enum { MOST_VARIANTS = 3 };

/* What a group of like ops covers. */
typedef struct {
    Fold fold;
    const char *repeated; /* a name with a repeat's number in it, or NULL */
    IntVec repeats, places, microbatches;
    bool numbers_differ;
} Likeness;

/* The first part of the name that is a number, with its dot, as in "layers.12.norm"; or NULL. */
static const char *find_repeat(const char *name)
{
    for (const char *dot = name; (dot = strchr(dot, '.')); dot++) {
        size_t digits = strspn(dot + 1, "0123456789");
        if (digits && strchr(".:[#@~-", dot[1 + digits]))
            return dot;
    }
    return NULL;
}

static void append_without_repeats(Text *key, const char *name)
{
    for (const char *dot; (dot = find_repeat(name)); name = dot + 1 + strspn(dot + 1, "0123456789"))
        text_append(key, name, (size_t)(dot + 1 - name));
    text_append(key, name, strlen(name) + 1);
}

static const Value *main_operand(const Block *block, const Node *node)
{
    if (node->out.count)
        return node_output(block, node, 0);
    return node->in.count ? node_input(block, node, 0) : NULL;
}

static void append_number(Text *key, int64_t number)
{
    text_append(key, &number, sizeof number);
}

static bool is_whole_number(const Attribute *attribute)
{
    return attribute->type == ATTR_INT || attribute->type == ATTR_INTS;
}

static void append_settings(Text *key, const Node *node, bool whole_numbers)
{
    for (int k = 0; k < node->op->attribute_count; k++) {
        Setting setting = node->settings[k];
        if (is_whole_number(&node->op->attributes[k]) != whole_numbers)
            continue;
        append_number(key, setting.count);
        if (setting.count)
            text_append(key, setting.numbers, (size_t)setting.count * sizeof *setting.numbers);
    }
}

/* Rows and shards are divided as evenly as they go, which is not always evenly. */
static void append_results(Text *key, const Block *block, const Node *node)
{
    bool moves_data = node->op->role == ROLE_ENGINE || node->within || node->bucket != NONE;
    for (int k = 0; !moves_data && k < node->out.count; k++) {
        const Value *value = node_output(block, node, k);
        append_number(key, value->type);
        for (int d = value->kind == VALUE_ROWS; !strchr(value->name, '#') && d < value->shape.rank; d++)
            append_number(key, value->shape.dims[d]);
    }
}

/* All that like ops share, but their whole numbers. */
static void write_key(Text *key, Text *name, const Plan *plan, const Node *node)
{
    key->size = name->size = 0;
    text_printf(key, "%s %s %d %d ", node->op->name, node->within ? node->within->name : "", node->phase,
                node->is_recomputed);
    append_without_repeats(key, node->name ? node->name : "");
    const Value *operand = main_operand(&plan->block, node);
    append_plain_name(name, operand ? operand->name : "");
    append_without_repeats(key, text_string(name));
    append_results(key, &plan->block, node);
    append_settings(key, node, false);
    const Division *division = node_division(plan, node);
    append_number(key, division ? division->label : NONE);
    append_number(key, division && division->reason);
}

/* Numbers the distinct keys from 0. */
static int number_of(Arena *arena, Map *map, const Text *key)
{
    int number = map_get_bytes(map, key->bytes, key->size);
    if (number == NONE) {
        number = (int)map->count;
        map_put_bytes(arena, map, key->bytes, key->size, number);
    }
    return number;
}

/* By node: the same number for ops that are alike. `variant_of` also tells their whole numbers apart. */
static int *find_likes(const Dump *dump, int *variant_of)
{
    const Block *block = &dump->plan->block;
    int *family_of = arena_new(dump->arena, int, block->nodes.count);
    int *variant_counts = arena_new(dump->arena, int, block->nodes.count);
    int *first_variants = arena_new(dump->arena, int, block->nodes.count);
    Map families = {0}, variants = {0};
    Text key = {0}, name = {0};
    for (NodeId id = 0; id < block->nodes.count; id++) {
        if (!dump->is_shown[id])
            continue;
        write_key(&key, &name, dump->plan, &block->nodes.items[id]);
        int family = family_of[id] = number_of(dump->arena, &families, &key), known = (int)variants.count;
        key.size = 0;
        append_number(&key, family);
        append_settings(&key, &block->nodes.items[id], true);
        variant_of[id] = number_of(dump->arena, &variants, &key);
        if (variant_of[id] == known && !variant_counts[family]++)
            first_variants[family] = known;
    }
    text_free(&key);
    text_free(&name);
    int *like_of = arena_new(dump->arena, int, block->nodes.count);
    for (NodeId id = 0; id < block->nodes.count; id++) {
        int family = family_of[id];
        bool is_one =
            variant_counts[family] > MOST_VARIANTS || block->nodes.items[id].op->role == ROLE_ENGINE;
        like_of[id] = is_one ? first_variants[family] : variant_of[id];
    }
    return like_of;
}

/* Like ops come in runs, so this keeps most of the duplicates out. */
static void add_if_new(Arena *arena, IntVec *numbers, int number)
{
    if (number != NONE && (!numbers->count || vec_last(*numbers) != number))
        vec_push(arena, numbers, number);
}

static void cover(const Dump *dump, Likeness *likeness, const Node *node)
{
    const Value *operand = main_operand(&dump->plan->block, node);
    const char *name = node->name ? node->name : operand ? operand->name : "", *repeat = find_repeat(name);
    if (repeat) {
        likeness->repeated = name;
        add_if_new(dump->arena, &likeness->repeats, (int)strtol(repeat + 1, NULL, 10));
    }
    add_if_new(dump->arena, &likeness->microbatches, node->microbatch);
    add_if_new(dump->arena, &likeness->places, node->place);
    bool is_elsewhere =
        !shares_equal(node->shares, dump->plan->block.nodes.items[likeness->fold.node].shares);
    for (int k = 0; k < node->shares.count && (is_elsewhere || !likeness->fold.more); k++)
        for (int member = 0; member < share_size(&node->shares.items[k]); member++)
            add_if_new(dump->arena, &likeness->places, share_member(&node->shares.items[k], member));
}

static const char *describe_span(const Dump *dump, Likeness *likeness)
{
    const Plan *plan = dump->plan;
    ShareVec shares = plan->block.nodes.items[likeness->fold.node].shares;
    ints_sort_unique(&likeness->repeats);
    ints_sort_unique(&likeness->places);
    ints_sort_unique(&likeness->microbatches);
    DeviceLister lister = {dump->arena, plan->places, plan->ranks, .folds = true, .folds_short_lists = true};
    Text text = {0};
    if (likeness->repeated && likeness->repeats.count > 1)
        text_printf(&text, " in %.*s.%s", (int)(find_repeat(likeness->repeated) - likeness->repeated),
                    likeness->repeated, format_ranges(likeness->repeats).text);
    if (likeness->places.count > (shares.count ? shares.count * share_size(shares.items) : 1))
        text_printf(&text, " on %s", list_places(lister, likeness->places));
    if (likeness->microbatches.count > 1)
        text_printf(&text, " for microbatches %s", format_ranges(likeness->microbatches).text);
    const char *span =
        arena_printf(dump->arena, "%s%s%s", likeness->numbers_differ ? ", with other attributes" : "",
                     text.size ? "; all are" : "", text_string(&text));
    text_free(&text);
    return span;
}

FoldVec fold_nodes(const Dump *dump)
{
    const Block *block = &dump->plan->block;
    int *variant_of = arena_new(dump->arena, int, block->nodes.count);
    const int *like_of = find_likes(dump, variant_of);
    Likeness **by_like = arena_new(dump->arena, Likeness *, block->nodes.count);
    VEC(Likeness *) in_order = {0};
    for (NodeId id = 0; id < block->nodes.count; id++) {
        if (!dump->is_shown[id])
            continue;
        const Node *node = &block->nodes.items[id];
        Likeness *likeness = by_like[like_of[id]];
        if (likeness) {
            likeness->fold.more++;
            likeness->numbers_differ |=
                variant_of[id] != variant_of[likeness->fold.node] && node->op->role != ROLE_ENGINE;
        } else {
            likeness = by_like[like_of[id]] = arena_new(dump->arena, Likeness, 1);
            likeness->fold.node = id;
            vec_push(dump->arena, &in_order, likeness);
        }
        cover(dump, likeness, node);
    }
    FoldVec folds = {0};
    vec_each (Likeness *, likeness, in_order) {
        (*likeness)->fold.span = describe_span(dump, *likeness);
        vec_push(dump->arena, &folds, (*likeness)->fold);
    }
    return folds;
}
