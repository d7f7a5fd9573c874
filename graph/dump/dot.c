/* A plan as a Graphviz picture: a box for each rank, each device, and each microbatch's forward or backward
 * pass, and a colour for each kind of work. */
#include "graph/dump/writer.h"
#include "graph/ops/ops.h"
#include "graph/sharding/dimensions.h"

typedef struct {
    const char *legend, *fill;
} Style;

enum { FORWARD, BACKWARD, UPDATE, TRANSFER, HOST };

static const Style styles[] = {
    [FORWARD] = {"forward", "#cfe3f7"},
    [BACKWARD] = {"backward", "#fbdcc0"},
    [UPDATE] = {"update", "#d3ecd0"},
    [TRANSFER] = {"copy, send, recv", "#fff2a8"},
    [HOST] = {"input, output, tick", "#ffffff"},
};

static const char CROSSING_COLOUR[] = "#c0392b", DATA_COLOUR[] = "#444444", ORDER_COLOUR[] = "#aaaaaa";

static bool is_transfer(const Node *node)
{
    return node->op == &op_copy || node->op == &op_send || node->op == &op_recv ||
           node->op == &op_join_rows || op_is_collective(node->op);
}

static const Style *style_of(const Node *node)
{
    if (node->op->role == ROLE_ENGINE)
        return &styles[is_transfer(node) ? TRANSFER : HOST];
    if (node->phase == PHASE_UPDATE)
        return &styles[UPDATE];
    return &styles[node->phase == PHASE_BACKWARD ? BACKWARD : FORWARD];
}

static void write_escaped(Text *out, const char *text)
{
    for (; *text; text++) {
        if (*text == '&' || *text == '<' || *text == '>' || *text == '"' || *text == '\\')
            text_printf(out, "&#%d;", *text);
        else
            text_append(out, (unsigned char)*text < ' ' ? " " : text, 1);
    }
}

static void write_node(const Dump *dump, NodeId id)
{
    Text *out = dump->out;
    const Node *node = &dump->plan->block.nodes.items[id];
    IntVec shown = node->out.count ? node->out : node->in;
    text_printf(out, "    n%d [fillcolor=\"%s\", label=<<b>%s</b>", id, style_of(node)->fill, node->op->name);
    if (shown.count) {
        /* An update is known by the weight that it changes, not by its first output. */
        bool is_update = node->phase == PHASE_UPDATE && node->op->role == ROLE_KERNEL && shown.count > 1;
        text_printf(out, "<br/>");
        write_escaped(out, dump->names[shown.items[is_update ? 1 : 0]]);
        text_printf(out, "%s", shown.count > 1 && !is_update ? ", …" : "");
    }
    if (node->shares.count)
        text_printf(out, "<br/><i>%s</i>", node_devices(dump, node));
    if (node->within)
        text_printf(out, "<br/><i>part of %s</i>", node->within->name);
    if (loop_around(dump->plan, id))
        text_printf(out, "<br/><i>%d times</i>", node_repeats(dump->plan, id));
    if (node->is_recomputed)
        text_printf(out, "<br/><i>recomputed</i>");
    const Division *division = node_division(dump->plan, node);
    if (division && node->out.count && division->out->spread != SPREAD_WHOLE)
        text_printf(out, "<br/><i>%s</i>", format_sharding(*division->out).text);
    if (division && division->reason) {
        text_printf(out, "<br/><i>");
        write_escaped(out, division->reason);
        text_printf(out, "</i>");
    }
    text_printf(out, ">];\n");
}

static bool has_microbatches(const Plan *plan)
{
    vec_each (const Node, node, plan->block.nodes)
        if (node->microbatch > 0)
            return true;
    return false;
}

/* Graphviz joins the subgraphs of one name, so each node may open its box anew. */
static void open_microbatch_box(const Node *node, Text *out)
{
    bool is_backward = node->phase == PHASE_BACKWARD;
    const char *direction = styles[is_backward ? BACKWARD : FORWARD].legend;
    text_printf(out,
                "    subgraph cluster_%s%d_on%d { label=\"%s %d\"; labeljust=l; fontsize=12; color=\"%s\"; "
                "fillcolor=\"%s\";\n",
                direction, node->microbatch, node->place, direction, node->microbatch + 1,
                is_backward ? "#e0a46c" : "#7fa9d4", is_backward ? "#fff6ed" : "#eef5fc");
}

static void write_nodes_on(const Dump *dump, PlaceId place)
{
    const Plan *plan = dump->plan;
    Text *out = dump->out;
    bool shows_microbatches = has_microbatches(plan);
    for (NodeId id = 0; id < plan->block.nodes.count; id++) {
        const Node *node = &plan->block.nodes.items[id];
        if (node->place != place || !dump->is_shown[id])
            continue;
        bool has_box = shows_microbatches && node->microbatch != NONE &&
                       (node->phase == PHASE_FORWARD || node->phase == PHASE_BACKWARD);
        if (has_box)
            open_microbatch_box(node, out);
        write_node(dump, id);
        if (has_box)
            text_printf(out, "    }\n");
    }
}

static void write_rank(const Dump *dump, int rank)
{
    const Plan *plan = dump->plan;
    Text *out = dump->out;
    if (plan->ranks > 1)
        text_printf(out,
                    "  subgraph cluster_rank%d {\n  label=\"rank %d\"; style=dashed; color=\"#777777\";\n",
                    rank, rank);
    for (PlaceId place = 0; place < plan->places.count; place++) {
        if (plan->places.items[place].rank != rank)
            continue;
        text_printf(out, "  subgraph cluster_device%d {\n", place);
        text_printf(out,
                    "    label=\"%s\"; style=\"rounded,filled\"; color=\"#bbbbbb\"; fillcolor=\"#f5f5f5\";\n",
                    format_device(plan->places.items[place]).text);
        write_nodes_on(dump, place);
        text_printf(out, "  }\n");
    }
    if (plan->ranks > 1)
        text_printf(out, "  }\n");
}

static bool overlaps(const Value *a, const Value *b)
{
    return a->offset < b->offset + shape_elements(b->shape) &&
           b->offset < a->offset + shape_elements(a->shape);
}

/* The earlier nodes that wrote what this one reads. */
static IntVec producers_of(Arena *arena, const Block *block, const Node *node, const IntVec *writers)
{
    IntVec producers = {0};
    vec_each (const int, read, node->in) {
        ValueId root = value_root(block, *read);
        vec_each (const int, writer, writers[root])
            vec_each (const int, written, block->nodes.items[*writer].out)
                if (value_root(block, *written) == root &&
                    overlaps(&block->values.items[*read], &block->values.items[*written]))
                    ints_add_once(arena, &producers, *writer);
    }
    return producers;
}

static void write_edge(const Dump *dump, NodeId from, NodeId to, bool carries_data, bool crosses)
{
    Text *out = dump->out;
    if (!dump->is_shown[from] || !dump->is_shown[to])
        return;
    if (!carries_data)
        text_printf(out, "  n%d -> n%d [color=\"%s\", style=dashed, weight=0];\n", from, to, ORDER_COLOUR);
    else if (crosses)
        text_printf(out, "  n%d -> n%d [color=\"%s\", penwidth=2.5];\n", from, to, CROSSING_COLOUR);
    else
        text_printf(out, "  n%d -> n%d [weight=4];\n", from, to);
}

/* A final plan shows what each op waits for: solid where data flows, dashed where only order matters. */
static void write_edges(const Dump *dump)
{
    Arena *arena = dump->arena;
    const Plan *plan = dump->plan;
    const Block *block = &plan->block;
    IntVec *writers = arena_new(arena, IntVec, block->values.count);
    for (NodeId id = 0; id < block->nodes.count; id++) {
        const Node *node = &block->nodes.items[id];
        IntVec producers = dump->is_shown[id] ? producers_of(arena, block, node, writers) : (IntVec){0};
        IntVec sources = plan->stage == STAGE_FINAL ? node->after : producers;
        if (node->op == &op_recv)
            write_edge(dump, id - 1, id, true, true);
        vec_each (const int, source, sources)
            write_edge(dump, *source, id, ints_find(producers, *source) != NONE,
                       block->nodes.items[*source].place != node->place);
        vec_each (const int, written, node->out)
            vec_push(arena, &writers[value_root(block, *written)], id);
    }
}

static void write_legend(const Plan *plan, Text *out)
{
    text_printf(out, "  label=<<table border=\"0\" cellpadding=\"4\"><tr><td><b>%s plan, %s</b></td>",
                plan_kind_name(plan->kind), stage_name(plan->stage));
    for (int k = 0; k < COUNT_OF(styles); k++)
        text_printf(
            out, "<td border=\"1\" color=\"#777777\" bgcolor=\"%s\"><font point-size=\"10\">%s</font></td>",
            styles[k].fill, styles[k].legend);
    if (plan->stage >= STAGE_EXPANDED)
        text_printf(
            out,
            "</tr><tr><td colspan=\"%d\"><font point-size=\"11\">→ data &#160; <font color=\"%s\">→ data "
            "between devices</font> &#160; <font color=\"#888888\">⇢ order only</font> &#160; [0:2] rows "
            "of the batch</font></td>",
            COUNT_OF(styles) + 1, CROSSING_COLOUR);
    text_printf(out, "</tr></table>>;\n");
}

void dump_dot(const Dump *dump)
{
    const Plan *plan = dump->plan;
    Text *out = dump->out;
    text_printf(out, "digraph plan {\n  graph [fontname=Helvetica, newrank=true, nodesep=0.2, ranksep=0.22, "
                     "labelloc=t];\n");
    text_printf(out, "  node [fontname=Helvetica, fontsize=10, shape=box, style=\"rounded,filled\", "
                     "color=\"#777777\", height=0.3, margin=\"0.08,0.03\"];\n");
    text_printf(out, "  edge [color=\"%s\", arrowsize=0.6];\n", DATA_COLOUR);
    write_nodes_on(dump, NONE);
    for (int rank = 0; plan->stage >= STAGE_EXPANDED && rank < plan->ranks; rank++)
        write_rank(dump, rank);
    write_edges(dump);
    write_legend(plan, out);
    text_printf(out, "}\n");
}
