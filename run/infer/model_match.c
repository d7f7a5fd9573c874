/* Graph matching between the current net and the trained one. Both are walked backwards together, with a
 * worklist of node pairs, from anchors that must correspond: nodes with the same state, the losses and
 * metrics, and outputs of the same name. So other names may differ, and nodes may be added at the end. */
#include "run/infer/model_match.h"

#include <fnmatch.h>
#include <string.h>

#include "data/learned.h"
#include "data/name_order.h"
#include "graph/ops/ops.h"
#include "run/identity.h"
#include "run/infer/output_info.h"

typedef struct {
    const Net *net;
    const DataSpec *data;
    NodeId *producer; /* by value; NONE for state */
    bool merges_adapters;
} ComparedModel;

typedef struct {
    NodeId current, trained;
} NodePair;

typedef struct {
    Arena arena;
    const Setup *setup;
    bool gives_scores;
    const char *original;  /* NULL, or the pretrained model that `trained` is */
    const bool *is_needed; /* by value of the current net */
    ComparedModel current, trained;
    VEC(NodePair) pairs; /* the worklist; each pair is in it once */
    Map seen;
    Error *error;
} ModelMatch;

static ComparedModel compared_model_make(Arena *arena, const Net *net, const DataSpec *data)
{
    ComparedModel side = {net, data, arena_indices(arena, net->block.values.count)};
    for (NodeId id = 0; id < net->block.nodes.count; id++)
        vec_each (const int, value, net->block.nodes.items[id].out)
            side.producer[*value] = id;
    return side;
}

static const Node *node_at(ComparedModel side, NodeId id)
{
    return &side.net->block.nodes.items[id];
}

/* NULL for state. */
static const Node *producer_of(ComparedModel side, ValueId value)
{
    return side.producer[value] == NONE ? NULL : node_at(side, side.producer[value]);
}

static const char *value_name(ComparedModel side, ValueId value)
{
    return side.net->block.values.items[value].name;
}

static bool refuse(const ModelMatch *match, NodeId id, const char *what, const char *was, const char *is)
{
    const char *path = match->setup->provenance.path;
    if (match->original)
        return fail_at(
            match->error, match->current.net->layers.items[id].span,
            "other programs would take this net for that of %s, but there %.200s is %.300s, and here "
            "%.300s; undo the change, or export with --format onnx",
            match->original, what, was, is);
    error_set_at(match->error, STATUS_FILE, match->current.net->layers.items[id].span,
                 "%s was trained with another model: %.200s was %.300s; now it is %.300s", path, what, was,
                 is);
    error_add_line(match->error,
                   "name the run's folder in place of the model, or repeat the training's --set");
    error_add_line(match->error, "to change this on purpose, do it with --set");
    return false;
}

static const char *keep_text(ModelMatch *match, Text *text)
{
    const char *kept = arena_string(&match->arena, text_string(text));
    text_free(text);
    return kept;
}

static Label quoted_name(StringVec names, int index)
{
    return index < names.count ? label_printf("'%s'", names.items[index]) : label_printf("absent");
}

static bool compare_names(ModelMatch *match, NodeId id, const char *kind, StringVec current,
                          StringVec trained)
{
    if (!current.count || !trained.count)
        return true;
    int index = first_other_name(&match->arena, current, trained);
    if (index == NONE)
        return true;
    Label what = label_printf("%s %d of input '%s'", kind, index + 1, node_at(match->current, id)->name);
    return refuse(match, id, what.text, quoted_name(trained, index).text, quoted_name(current, index).text);
}

static StringVec columns_of(ModelMatch *match, const DataSpec *data, const InputSpec *input)
{
    StringVec columns = input->columns;
    if (!columns.count && reads_table(data))
        vec_push(&match->arena, &columns, input->name);
    return columns;
}

/* The fill for empty cells counts only if the other model fills them too: one that refuses or drops them
 * gives no result to differ from. */
static const char *input_text(ModelMatch *match, const InputSpec *input, const InputSpec *other)
{
    Text text = {0};
    input_describe(&text, input, AFFECTS_RESULTS);
    if (input->missing == MISSING_NUMBER && other->missing > MISSING_DROP)
        text_printf(&text, " missing=%.17g", input->fills.items[0]);
    return keep_text(match, &text);
}

static bool compare_inputs(ModelMatch *match, NodePair pair)
{
    const InputSpec *current = &match->current.data->inputs.items[pair.current];
    const InputSpec *trained = &match->trained.data->inputs.items[pair.trained];
    if (match->original)
        return true;
    StringVec current_columns = columns_of(match, match->current.data, current);
    StringVec trained_columns = columns_of(match, match->trained.data, trained);
    if (!compare_names(match, pair.current, "column", current_columns, trained_columns) ||
        !compare_names(match, pair.current, "class", current->class_names, trained->class_names))
        return false;
    const char *is = input_text(match, current, trained), *was = input_text(match, trained, current);
    if (strcmp(is, was) != 0)
        return refuse(match, pair.current, label_printf("input '%s'", current->name).text, was, is);
    return true;
}

/* What only steers training, or only chooses what is reported, is left out. */
static const char *node_text(ModelMatch *match, const Node *node)
{
    Text text = {0};
    text_printf(&text, "%s", node->op->name);
    if (node->op->role == ROLE_LAYER || (node->op->role == ROLE_LOSS && match->gives_scores))
        describe_attributes(&text, node, "momentum");
    return keep_text(match, &text);
}

/* Goes back past the ops that are the identity at inference. An adapter's sum starts with its layer. */
static ValueId skip_pass_throughs(ComparedModel side, ValueId value)
{
    const Node *producer = producer_of(side, value);
    while (producer && (producer->op->passes_through ||
                        (side.merges_adapters && side.net->layers.items[producer->layer].is_adapter))) {
        value = producer->in.items[0];
        producer = producer_of(side, value);
    }
    return value;
}

static void add_pair(ModelMatch *match, NodePair pair)
{
    if (pair.current == NONE || pair.trained == NONE ||
        map_get_bytes(&match->seen, &pair, sizeof pair) != NONE)
        return;
    map_put_bytes(&match->arena, &match->seen, arena_copy(&match->arena, &pair, sizeof pair), sizeof pair, 0);
    vec_push(&match->arena, &match->pairs, pair);
}

static void add_producers(ModelMatch *match, ValueId current, ValueId trained)
{
    if (trained == NONE)
        return;
    current = skip_pass_throughs(match->current, current);
    trained = skip_pass_throughs(match->trained, trained);
    add_pair(match, (NodePair){match->current.producer[current], match->trained.producer[trained]});
}

static const char *operand_text(ModelMatch *match, ComparedModel side, const Node *node, int index)
{
    if (index >= node->in.count)
        return "absent";
    ValueId value = skip_pass_throughs(side, node->in.items[index]);
    const Node *producer = producer_of(side, value);
    if (!producer)
        return arena_printf(&match->arena, "'%s'", value_name(side, value));
    return arena_printf(&match->arena, "'%s' (%s)", value_name(side, value), producer->op->name);
}

/* State and inputs must have the same name, and other values come from the same op. The names of a node's
 * state show whether it is the same layer. */
static bool operands_correspond(const ModelMatch *match, ValueId current, ValueId trained)
{
    current = skip_pass_throughs(match->current, current);
    trained = skip_pass_throughs(match->trained, trained);
    const Node *is = producer_of(match->current, current), *was = producer_of(match->trained, trained);
    if (!is && !was)
        return !strcmp(value_name(match->current, current), value_name(match->trained, trained));
    if (!is || !was || is->op != was->op)
        return false;
    if (is->op == &op_input && match->original)
        return match->current.data->inputs.items[is->layer].holds ==
               match->trained.data->inputs.items[was->layer].holds;
    return is->op != &op_input || !strcmp(is->name, was->name);
}

/* Also adds the producers of their operands to the worklist. */
static bool compare_nodes(ModelMatch *match, NodePair pair)
{
    const Node *current = node_at(match->current, pair.current);
    const Node *trained = node_at(match->trained, pair.trained);
    if (current->op == &op_input && trained->op == &op_input)
        return compare_inputs(match, pair);
    const char *is = node_text(match, current), *was = node_text(match, trained);
    if (strcmp(is, was) != 0)
        return refuse(match, pair.current, label_printf("'%s'", current->name).text, was, is);
    for (int k = 0; k < max_i64(current->in.count, trained->in.count); k++) {
        bool both_have_it = k < current->in.count && k < trained->in.count;
        if (!both_have_it || !operands_correspond(match, current->in.items[k], trained->in.items[k]))
            return refuse(match, pair.current, label_printf("what '%s' reads", current->name).text,
                          operand_text(match, match->trained, trained, k),
                          operand_text(match, match->current, current, k));
        add_producers(match, current->in.items[k], trained->in.items[k]);
    }
    return true;
}

static bool compare_pairs(ModelMatch *match)
{
    for (int k = 0; k < match->pairs.count; k++)
        if (!compare_nodes(match, match->pairs.items[k]))
            return false;
    return true;
}

static IntVec nodes_with_role(ModelMatch *match, ComparedModel side, OpRole role)
{
    IntVec nodes = {0};
    for (NodeId id = 0; id < side.net->block.nodes.count; id++)
        if (node_at(side, id)->op->role == role)
            vec_push(&match->arena, &nodes, id);
    return nodes;
}

/* Pairs losses or metrics by name, or else losses by position. Losses count for predictions too, since a loss
 * says what its prediction means, and in which units. */
static void add_scorers(ModelMatch *match, OpRole role)
{
    if (role != ROLE_LOSS && !match->gives_scores)
        return;
    IntVec current = nodes_with_role(match, match->current, role);
    IntVec trained = nodes_with_role(match, match->trained, role);
    bool pairs_by_position = role == ROLE_LOSS && current.count == trained.count;
    for (int k = 0; k < current.count; k++) {
        const Node *scorer = node_at(match->current, current.items[k]);
        if (!match->is_needed[scorer->in.items[0]])
            continue;
        ValueId counterpart = net_find_value(match->trained.net, scorer->name);
        if (counterpart != NONE)
            add_pair(match, (NodePair){current.items[k], match->trained.producer[counterpart]});
        else if (pairs_by_position)
            add_pair(match, (NodePair){current.items[k], trained.items[k]});
    }
}

/* A mean_loss does not read the output itself, and metrics count only for scores; so add_scorers misses the
 * target that gives its units. */
static void add_target_of(ModelMatch *match, ValueId output)
{
    OutputInfo info = output_info_of(match->current.net, output);
    if (info.scorer && (info.scorer->op->has_no_target || info.scorer->op->is_host_metric)) {
        const Node *input = node_at(match->current, info.target);
        add_producers(match, input->out.items[0], net_find_value(match->trained.net, input->name));
    }
}

static void add_anchors(ModelMatch *match, IntVec outputs)
{
    const Net *net = match->current.net, *trained = match->trained.net;
    vec_each (const StateTensor, tensor, net->state) {
        const Node *owner = node_at(match->current, tensor->layer);
        int other = net_find_state(trained, tensor->name);
        if (other != NONE && any_flagged(match->is_needed, owner->out))
            add_pair(match, (NodePair){tensor->layer, trained->state.items[other].layer});
    }
    add_scorers(match, ROLE_LOSS);
    add_scorers(match, ROLE_METRIC);
    vec_each (const int, output, outputs)
        add_target_of(match, *output);
    vec_each (const NamedValue, named, net->names)
        if (ints_find(outputs, named->value) != NONE)
            add_producers(match, named->value, net_find_value(trained, named->name));
}

static Net *build_trained(const Setup *setup, OverrideVec overrides, Model **model, Error *error)
{
    const Provenance *provenance = &setup->provenance;
    model_free(*model);
    *model = model_parse(provenance->path, provenance->model, overrides, NULL, error);
    if (!*model || !provenance_apply(provenance, *model, error))
        return NULL;
    return model_build_net(*model, NULL, error);
}

/* Whether the provenance has the text of the model that was trained. Under format 1 that is the folder's
 * model.yaml, which may have been edited since. */
static bool has_trained_model_text(const Setup *setup)
{
    const Provenance *provenance = &setup->provenance;
    if (!provenance->model || !provenance->layers || !provenance->rows.is_format1)
        return provenance->model != NULL;
    Model *model = NULL;
    Error ignored;
    Net *net = build_trained(setup, (OverrideVec){0}, &model, &ignored);
    Json *layers = net ? identity_of_layers(net) : NULL;
    bool matches = layers && json_same(layers, provenance->layers);
    json_free(layers);
    model_free(model);
    return matches;
}

static bool compare_with_trained(ModelMatch *match, OverrideVec overrides, IntVec outputs)
{
    Model *model = NULL;
    Error reason;
    Net *net = build_trained(match->setup, overrides, &model, &reason);
    /* The flags may be for a file that has been rearranged since. */
    if (!net)
        net = build_trained(match->setup, (OverrideVec){0}, &model, &reason);
    if (!net) {
        model_free(model);
        return fail(match->error, STATUS_FILE,
                    "%s records a model that this dfrun cannot read; use a newer dfrun, or restore the "
                    "file: %.1000s",
                    match->setup->provenance.path, reason.message);
    }
    match->trained = compared_model_make(&match->arena, net, &model->data);
    add_anchors(match, outputs);
    bool ok = compare_pairs(match);
    model_free(model);
    return ok;
}

/* The layers of the model's file, without the flags. NULL if it makes no net by itself. */
static Json *layers_as_written(const Setup *setup)
{
    Error ignored;
    Model *model = model_read(setup->model->path, (OverrideVec){0}, NULL, &ignored);
    Net *net = NULL;
    if (model && provenance_apply(&setup->provenance, model, &ignored))
        net = model_build_net(model, NULL, &ignored);
    Json *layers = net ? identity_of_layers(net) : NULL;
    model_free(model);
    return layers;
}

static bool compare_learned_names(ModelMatch *match, NodeId id, OverrideVec overrides)
{
    const InputSpec *input = &match->current.data->inputs.items[id];
    const Json *learned = match->setup->provenance.learned;
    Label pattern = label_printf("inputs.%s[.=]*", input->name);
    vec_each (const Override, override, overrides)
        if (!fnmatch(pattern.text, override->assignment, 0))
            return true;
    return compare_names(match, id, "column", input->columns,
                         learned_names(&match->arena, learned, "columns", input)) &&
           compare_names(match, id, "class", input->class_names,
                         learned_names(&match->arena, learned, "classes", input));
}

/* Weights of format 1 without their model record only their column and class names, and their layers in
 * order. A layer that --set has changed differs on purpose. */
static bool compare_with_layers(ModelMatch *match, OverrideVec overrides)
{
    const Json *trained = match->setup->provenance.layers;
    const Net *net = match->current.net;
    Json *layers = identity_of_layers(net);
    Json *written = trained && overrides.count ? layers_as_written(match->setup) : json_clone(layers);
    const char *key = json_next_key(trained, NULL);
    bool ok = true;
    for (NodeId id = 0; ok && id < net->block.nodes.count; id++) {
        const Node *node = node_at(match->current, id);
        const Json *is = json_member(layers, node->name), *was = NULL;
        if (is && key) {
            was = json_member(trained, key);
            key = json_next_key(trained, key);
        }
        if (!any_flagged(match->is_needed, node->out))
            continue;
        if (id < net->input_count) {
            ok = compare_learned_names(match, id, overrides);
            continue;
        }
        bool differs = json_as_text(was) && !json_same(is, was);
        if (differs && json_same(is, json_member(written, node->name)))
            ok =
                refuse(match, id, label_printf("'%s'", node->name).text, json_as_text(was), json_as_text(is));
    }
    json_free(written);
    json_free(layers);
    return ok;
}

static bool check_model(Setup *setup, IntVec roots, bool gives_scores, Error *error)
{
    ModelMatch match = {.setup = setup, .gives_scores = gives_scores, .error = error};
    bool *is_needed = arena_new(&match.arena, bool, setup->net->block.values.count);
    vec_each (const int, root, roots)
        is_needed[*root] = true;
    net_mark_ancestors(setup->net, is_needed);
    match.is_needed = is_needed;
    match.current = compared_model_make(&match.arena, setup->net, &setup->model->data);
    OverrideVec overrides = {0};
    vec_each (const Override, override, setup->overrides)
        if (override_reaches_net(*override))
            vec_push(&match.arena, &overrides, *override);
    IntVec outputs = gives_scores ? (IntVec){0} : roots;
    bool ok = has_trained_model_text(setup) ? compare_with_trained(&match, overrides, outputs)
                                            : compare_with_layers(&match, overrides);
    arena_free(&match.arena);
    return ok;
}

bool check_model_for_outputs(Setup *setup, IntVec outputs, Error *error)
{
    return check_model(setup, outputs, false, error);
}

bool check_model_for_scores(Setup *setup, Error *error)
{
    IntVec scores = {0};
    vec_each (const Node, node, setup->net->block.nodes)
        if (op_is_reported(node->op))
            vec_push(&setup->arena, &scores, node->out.items[0]);
    return check_model(setup, scores, true, error);
}

bool check_model_is_original(Setup *setup, ValueId output, const char *text, Error *error)
{
    ModelMatch match = {.setup = setup, .original = setup->pretrained->source, .error = error};
    Model *model = model_parse("the original's model", text, (OverrideVec){0}, NULL, error);
    const Net *net = model ? model_build_net(model, NULL, error) : NULL;
    bool ok = net != NULL;
    if (ok) {
        match.current = compared_model_make(&match.arena, setup->net, &setup->model->data);
        match.current.merges_adapters = true;
        match.trained = compared_model_make(&match.arena, net, &model->data);
        add_producers(&match, output, net->outputs.items[0].value);
        ok = compare_pairs(&match);
    }
    model_free(model);
    arena_free(&match.arena);
    return ok;
}
