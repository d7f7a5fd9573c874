#include "cli/commands/check/layer_table.h"

#include <limits.h>
#include <string.h>

#include "cli/terminal/table.h"
#include "graph/dump/device_list.h"

enum { MOST_ROWS = 40, MOST_FULL_ROWS = 100, DEEPEST_GROUP = 4, MOST_CHANGES = 7, LINE_WIDTH = 110 };

int64_t *parameters_by_layer(Arena *arena, const Net *net)
{
    int64_t *counts = arena_new(arena, int64_t, net->layers.count);
    vec_each (const StateTensor, tensor, net->state)
        counts[tensor->layer] += tensor->role == STATE_PARAMETER ? shape_elements(tensor->shape) : 0;
    return counts;
}

bool net_is_long(const Net *net)
{
    return net->layers.count > MOST_FULL_ROWS;
}

/* The length of a name's first `depth` parts. */
static size_t prefix_length(const char *name, int depth)
{
    size_t length = strcspn(name, ".");
    while (--depth > 0 && name[length])
        length += 1 + strcspn(name + length + 1, ".");
    return length;
}

/* A row is a run of layers that share their devices and the start of their names. */
static int end_of_row(const Blueprint *blueprint, int first, int depth)
{
    const Node *nodes = blueprint->net->block.nodes.items;
    size_t length = prefix_length(nodes[first].name, depth);
    int end = first + 1;
    while (end < blueprint->net->layers.count && prefix_length(nodes[end].name, depth) == length &&
           !memcmp(nodes[first].name, nodes[end].name, length) &&
           shares_equal(blueprint->shares[first], blueprint->shares[end]))
        end++;
    return end;
}

static int choose_depth(const Blueprint *blueprint)
{
    int depth = DEEPEST_GROUP;
    for (; depth > 1; depth--) {
        int rows = 0;
        for (int layer = 0; layer < blueprint->net->layers.count; layer = end_of_row(blueprint, layer, depth))
            rows++;
        if (rows <= MOST_ROWS)
            break;
    }
    return depth;
}

static Label describe_output(const Net *net, const Node *node)
{
    const Value *value =
        node->out.count ? node_output(&net->block, node, 0) : node_input(&net->block, node, 0);
    if (value_is_sum(value))
        return (Label){""};
    Label shape = format_shape(value->kind == VALUE_ROWS ? shape_of_sample(value->shape) : value->shape);
    return value->classes ? label_printf("%s of %s", shape.text, format_count(value->classes).text) : shape;
}

/* The length of a name up to its first part that is a number, as in "layers.12"; 0 if it has none. */
static size_t unit_name_length(const char *name)
{
    for (const char *dot = name; (dot = strchr(dot, '.')); dot++) {
        size_t digits = strspn(dot + 1, "0123456789");
        if (digits && dot[1 + digits] == '.')
            return (size_t)(dot - name) + 1 + digits;
    }
    return 0;
}

/* Whether two layers are the same part of two like units. */
static bool rows_match(const Blueprint *blueprint, const int64_t *parameters, int one, int other)
{
    const Net *net = blueprint->net;
    const Node *a = &net->block.nodes.items[one], *b = &net->block.nodes.items[other];
    size_t length = unit_name_length(a->name), other_length = unit_name_length(b->name), stem = length;
    while (stem && a->name[stem - 1] != '.')
        stem--;
    return length && other_length && !strncmp(a->name, b->name, stem) &&
           !strcmp(a->name + length, b->name + other_length) && a->op == b->op &&
           parameters[one] == parameters[other] &&
           !strcmp(describe_output(net, a).text, describe_output(net, b).text);
}

/* The end of the units from `first` on that are like the one before; `first` if there is none. */
static int end_of_repeats(const Blueprint *blueprint, const int64_t *parameters, int first)
{
    const Node *nodes = blueprint->net->block.nodes.items;
    size_t length = first ? unit_name_length(nodes[first - 1].name) : 0;
    if (!length || !strncmp(nodes[first].name, nodes[first - 1].name, length + 1))
        return first;
    int size = 1, end = first;
    while (size < first && !strncmp(nodes[first - 1 - size].name, nodes[first - 1].name, length + 1))
        size++;
    while (end < blueprint->net->layers.count && rows_match(blueprint, parameters, end - size, end))
        end++;
    return end - (end - first) % size;
}

static void add_repeat_titles(Table *table, const Node *nodes, int first, int end)
{
    const char *before = nodes[first - 1].name, *last = nodes[end - 1].name;
    int length = (int)unit_name_length(nodes[first].name), units = 0;
    for (int layer = first; layer < end; layer++)
        units +=
            strncmp(nodes[layer].name, nodes[layer - 1].name, unit_name_length(nodes[layer].name) + 1) != 0;
    if (units > 1)
        table_add(table, "%.*s ... %.*s", length, nodes[first].name, (int)unit_name_length(last), last);
    else
        table_add(table, "%.*s", length, last);
    table_add(table, "(%d more as %.*s)", units, (int)unit_name_length(before), before);
}

/* Of layers `first` to `end` - 1 together. */
static const char *list_devices(DeviceLister lister, const Blueprint *blueprint, int first, int end)
{
    IntVec places = {0};
    bool differ = false;
    for (int layer = first; layer < end; layer++) {
        if (layer > first && shares_equal(blueprint->shares[layer], blueprint->shares[layer - 1]))
            continue;
        differ = layer > first;
        vec_each (const Share, share, blueprint->shares[layer])
            for (int member = 0; member < share_size(share); member++)
                vec_push(lister.arena, &places, share_member(share, member));
    }
    ints_sort_unique(&places);
    return differ ? list_places(lister, places) : list_shares(lister, blueprint->shares[first]);
}

/* Where the devices change within rows of repeats: the cuts of a pipeline, or a pin. */
static void describe_changes(Text *out, DeviceLister lister, const Blueprint *blueprint, IntVec layers)
{
    const Node *nodes = blueprint->net->block.nodes.items;
    size_t line_start = out->size;
    for (int k = 0; k < layers.count; k++) {
        text_printf(out, k ? "," : "The devices change at");
        if (layers.count > MOST_CHANGES && k == MOST_CHANGES / 2) {
            text_printf(out, " %d more layers,", layers.count - k - 1);
            k = layers.count - 1;
        }
        int layer = layers.items[k];
        const char *name = nodes[layer].name;
        size_t unit = unit_name_length(name);
        bool starts_unit = strncmp(name, nodes[layer - 1].name, unit + 1) != 0;
        const char *change = arena_printf(lister.arena, "%.*s (to %s)", starts_unit ? (int)unit : INT_MAX,
                                          name, list_shares(lister, blueprint->shares[layer]));
        bool wraps = out->size - line_start + strlen(change) > LINE_WIDTH;
        line_start = wraps ? out->size : line_start;
        text_printf(out, "%s%s", wraps ? "\n  " : " ", change);
    }
    text_printf(out, "%s", layers.count ? ".\n" : "");
}

static void describe_totals(Text *out, const Blueprint *blueprint)
{
    const Net *net = blueprint->net;
    int64_t all = net_parameter_count(net), trained = trained_parameter_count(blueprint);
    text_printf(out, "%s parameter%s", format_count(all).text, plural(all));
    if (trained != all)
        text_printf(out, ", %s of them trained", format_count(trained).text);
    if (net->adapters.count)
        text_printf(out, " and %s frozen; LoRA adapts %s layer%s", format_count(all - trained).text,
                    format_count(net->adapters.count).text, plural(net->adapters.count));
    text_printf(out, "\n");
}

void describe_layers(Text *out, const Blueprint *blueprint, LayerDetail detail)
{
    const Net *net = blueprint->net;
    bool shows_devices = blueprint->places.count > 1, shows_reasons = shows_devices && detail != LAYERS_BRIEF;
    Arena scratch = {0};
    DeviceLister lister = {&scratch, blueprint->places, blueprint->ranks, detail != LAYERS_UNFOLDED};
    Table table = {.alignments = shows_reasons ? "lllrll" : shows_devices ? "lllrl" : "lllr"};
    const int64_t *parameters = parameters_by_layer(&scratch, net);
    table_add_titles(&table, "layer|op|output|parameters");
    if (shows_devices)
        table_add_titles(&table, shows_reasons ? "devices|why" : "devices");
    int depth = detail != LAYERS_BRIEF || net->layers.count <= MOST_ROWS ? INT_MAX : choose_depth(blueprint);
    IntVec changes = {0};
    for (int first = 0, end; first < net->layers.count; first = end) {
        end = detail == LAYERS_FOLDED && net_is_long(net) ? end_of_repeats(blueprint, parameters, first)
                                                          : first;
        bool repeats = end > first;
        end = repeats ? end : end_of_row(blueprint, first, depth);
        const Node *node = &net->block.nodes.items[first];
        int64_t count = 0;
        for (int layer = first; layer < end; layer++) {
            count += parameters[layer];
            if (repeats && !shares_equal(blueprint->shares[layer], blueprint->shares[layer - 1]))
                vec_push(&scratch, &changes, layer);
        }
        if (repeats) {
            add_repeat_titles(&table, net->block.nodes.items, first, end);
        } else {
            table_add(&table, "%.*s", (int)prefix_length(node->name, end - first > 1 ? depth : INT_MAX),
                      node->name);
            table_add(&table, "%s",
                      end - first > 1 ? label_printf("(%d ops)", end - first).text : node->op->name);
        }
        table_add(&table, "%s", describe_output(net, &net->block.nodes.items[end - 1]).text);
        table_add(&table, "%s", count ? format_count(count).text : "");
        if (shows_devices)
            table_add(&table, "%s", list_devices(lister, blueprint, first, end));
        if (shows_reasons)
            table_add(&table, "%s", repeats ? "" : blueprint->reasons[first]);
    }
    table_finish(&table, out);
    describe_changes(out, lister, blueprint, changes);
    describe_totals(out, blueprint);
    arena_free(&scratch);
}
