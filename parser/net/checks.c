/* What can be checked only against the whole net. */
#include <string.h>

#include "graph/ops/ops.h"
#include "parser/definition.h"
#include "parser/limits.h"
#include "parser/yaml/source.h"

/* The keys of metrics.jsonl that are not the net's to choose. */
static bool is_record_key(const char *name)
{
    static const char *const keys[] = {"split", "step", "epoch", "lr", "loss", "samples", "seconds"};
    for (int k = 0; k < COUNT_OF(keys); k++)
        if (!strcmp(name, keys[k]))
            return true;
    return false;
}

static int count_losses(const Net *net)
{
    int count = 0;
    vec_each (const Node, node, net->block.nodes)
        count += node->op->role == ROLE_LOSS;
    return count;
}

static bool check_reported_names(Reader *reader, const Net *net)
{
    vec_each (const Node, node, net->block.nodes) {
        if (!op_is_reported(node->op) || !is_record_key(node->name))
            continue;
        bool is_called_loss = !strcmp(node->name, "loss");
        if (!is_called_loss || node->op->role != ROLE_LOSS || count_losses(net) > 1)
            return fail_at(reader->error, net->layers.items[node->layer].span,
                           "'%s' is a key of metrics.jsonl%s; give this %s another name", node->name,
                           is_called_loss ? ", which only a net's one loss may share" : "", node->op->name);
    }
    return true;
}

/* Half of such weights would be negative, and their sum near 0. */
static bool check_weights_are_not_shifted(Reader *reader, const Model *model, const Net *net)
{
    vec_each (const Node, node, net->block.nodes) {
        int position = node->op->has_no_target ? 1 : 2;
        if (!op_is_reported(node->op) || node->in.count <= position)
            continue;
        int input = node_input(&net->block, node, position)->input;
        if (input != NONE && input_is_shifted(&model->data.inputs.items[input]))
            return fail_at(
                reader->error, model->data.inputs.items[input].span,
                "'%s' gives the weights of '%s', so it cannot be centred; remove its 'standardize' or 'mean'",
                model->data.inputs.items[input].name, node->name);
    }
    return true;
}

static bool check_baseline(Reader *reader, const Net *net, const Node *metric)
{
    const char *name = setting_text(reader->arena, node_setting(metric, "baseline"));
    Span span = net->layers.items[metric->layer].span;
    Suggestion suggestion = {.wrong = name};
    vec_each (const Node, node, net->block.nodes) {
        if (node->op->role != ROLE_METRIC || node == metric)
            continue;
        suggest(&suggestion, node->name);
        if (strcmp(node->name, name) != 0)
            continue;
        bool may_match = node->op == metric->op || node->op->has_no_target || metric->op->has_no_target;
        return (may_match && node_prefers_higher(node) == node_prefers_higher(metric)) ||
               fail_at(reader->error, span, "'%s' cannot be compared with its baseline '%s'; %s",
                       metric->name, name,
                       may_match ? "set higher_is_better so that they agree" : "give both the same op");
    }
    return fail_at(
        reader->error, span,
        "'baseline' takes the full name of another metric, and the net has no other called '%.200s'%s", name,
        did_you_mean(&suggestion).text);
}

static bool check_baselines(Reader *reader, const Net *net)
{
    vec_each (const Node, node, net->block.nodes)
        if (node->op->role == ROLE_METRIC && node_setting(node, "baseline").count &&
            !check_baseline(reader, net, node))
            return false;
    return true;
}

static bool check_early_stopping(Reader *reader, EarlyStopping stopping, const Net *net)
{
    if (!stopping.metric || !strcmp(stopping.metric, "loss"))
        return true;
    Suggestion suggestion = {.wrong = stopping.metric};
    Label all = {"loss"};
    suggest(&suggestion, "loss");
    vec_each (const Node, node, net->block.nodes) {
        if (!op_is_reported(node->op))
            continue;
        if (!strcmp(node->name, stopping.metric))
            return true;
        suggest(&suggestion, node->name);
        label_list_add(&all, node->name);
    }
    error_set_at(reader->error, STATUS_USAGE, stopping.span, "the net has no loss or metric '%.200s'%s",
                 stopping.metric, did_you_mean(&suggestion).text);
    error_add_line(reader->error, "it reports: %s", all.text);
    return false;
}

/* The names that one kind of pattern may match. */
typedef struct {
    const char *noun;
    StringVec names;
    Map index;
} Targets;

typedef enum { MATCHED, UNMATCHED, PAST_LIMIT } NameMatch;

static NameMatch find_match(Reader *reader, const Targets *targets, Pattern pattern)
{
    if (map_get(&targets->index, pattern.text) != NONE)
        return MATCHED;
    /* A star can make the matcher go over the name once for each character of the pattern. */
    int64_t passes = strchr(pattern.text, '*') ? 1 + (int64_t)strlen(pattern.text) / 8 : 0;
    for (int k = 0; k < targets->names.count; k++) {
        const char *name = targets->names.items[k];
        if (pattern_matches(pattern.text, name))
            return MATCHED;
        if (!reader_spend(reader, 2 + passes * (int64_t)strlen(name) / 2, pattern.span))
            return PAST_LIMIT;
    }
    return UNMATCHED;
}

static Label nearest_target(const Targets *targets, Pattern pattern)
{
    enum { MOST_TRIED = 20000 };
    Suggestion suggestion = {.wrong = pattern.text};
    for (int k = 0; k < targets->names.count && k < MOST_TRIED; k++)
        suggest_with_prefixes(&suggestion, targets->names.items[k]);
    return did_you_mean(&suggestion);
}

static void explain_patterns(Reader *reader, const Targets *targets)
{
    if (targets->names.count)
        error_add_line(
            reader->error,
            "patterns match from the start of a full name such as '%s'; '*' matches any characters",
            vec_last(targets->names));
}

static bool require_match(Reader *reader, const Net *net, const Targets *targets, const char *key,
                          Pattern pattern)
{
    NameMatch match = find_match(reader, targets, pattern);
    if (match != UNMATCHED)
        return match == MATCHED;
    bool is_known = net_find_value(net, pattern.text) != NONE || net_find_state(net, pattern.text) != NONE;
    error_set_at(reader->error, STATUS_USAGE, pattern.span, "the pattern '%s' of '%s' matches no %s%s",
                 pattern.text, key, targets->noun, is_known ? "" : nearest_target(targets, pattern).text);
    if (net_find_value(net, pattern.text) != NONE)
        error_add_line(reader->error,
                       "that node has none of its own; a shared one goes by its first owner's name");
    else
        explain_patterns(reader, targets);
    return false;
}

static bool warn_of_unmatched(Reader *reader, const Targets *targets, const char *key, PatternVec patterns)
{
    enum { MOST_SUGGESTIONS = 4 }; /* each goes over all names */
    int warnings = 0;
    vec_each (const Pattern, pattern, patterns) {
        NameMatch match = find_match(reader, targets, *pattern);
        if (match == PAST_LIMIT)
            return false;
        if (match == UNMATCHED)
            add_note(reader->notes, NOTE_WARNING, "%s: the pattern '%s' of '%s' matches no %s%s",
                     format_span(pattern->span).text, pattern->text, key, targets->noun,
                     warnings++ < MOST_SUGGESTIONS ? nearest_target(targets, *pattern).text : "");
    }
    return true;
}

static bool check_parameter_patterns(Reader *reader, const Model *model, const Net *net, Arena *scratch)
{
    const Recipe *recipe = &model->recipe;
    Targets parameters = {.noun = "parameter"};
    if (!model->pretrained.reinit.count && !recipe->freeze.count && !recipe->no_decay.count &&
        !recipe->lr_scale.patterns.count && !recipe->lora.modules_to_save.count)
        return true;
    vec_each (const StateTensor, tensor, net->state) {
        if (tensor->role == STATE_PARAMETER) {
            map_put(scratch, &parameters.index, tensor->name, parameters.names.count);
            vec_push(scratch, &parameters.names, tensor->name);
        }
    }
    vec_each (const Pattern, pattern, recipe->freeze)
        if (!require_match(reader, net, &parameters, "freeze", *pattern))
            return false;
    vec_each (const Pattern, pattern, recipe->lr_scale.patterns)
        if (!require_match(reader, net, &parameters, "lr_scale", *pattern))
            return false;
    vec_each (const Pattern, pattern, recipe->lora.modules_to_save)
        if (!require_match(reader, net, &parameters, "modules_to_save", *pattern))
            return false;
    vec_each (const Pattern, pattern, model->pretrained.reinit)
        if (!require_match(reader, net, &parameters, "reinit", *pattern))
            return false;
    return warn_of_unmatched(reader, &parameters, "no_decay", recipe->no_decay);
}

static bool check_lora_targets(Reader *reader, const Lora *lora, const Net *net, Arena *scratch)
{
    Targets layers = {0};
    if (!lora->rank)
        return true;
    vec_each (const Node, node, net->block.nodes)
        if (node->op == &op_linear && !net->layers.items[node->layer].is_adapter)
            vec_push(scratch, &layers.names, node->name);
    vec_each (const Pattern, pattern, lora->targets) {
        NameMatch match = find_match(reader, &layers, *pattern);
        if (match == UNMATCHED) {
            error_set_at(reader->error, STATUS_USAGE, pattern->span,
                         "the pattern '%s' of 'targets' matches no linear layer%s", pattern->text,
                         nearest_target(&layers, *pattern).text);
            explain_patterns(reader, &layers);
        }
        if (match != MATCHED)
            return false;
    }
    return true;
}

static bool check_placement_patterns(Reader *reader, const Placement *placement, const Net *net,
                                     Arena *scratch)
{
    Targets nodes = {.noun = "node or input", .index = net->name_index};
    vec_each (const NamedValue, named, net->names)
        vec_push(scratch, &nodes.names, named->name);
    vec_each (const Pin, pin, placement->pins)
        if (!require_match(reader, net, &nodes, "pin", pin->pattern))
            return false;
    vec_each (const Pattern, pattern, placement->recompute.patterns)
        if (!require_match(reader, net, &nodes, "recompute", *pattern)) {
            error_add_line(reader->error, "in place of patterns, write just one of auto, none and all");
            return false;
        }
    return true;
}

bool check_names_in_net(Reader *reader, const Model *model, const Net *net)
{
    Arena scratch = {0};
    bool ok = check_reported_names(reader, net) && check_weights_are_not_shifted(reader, model, net) &&
              check_baselines(reader, net) &&
              check_early_stopping(reader, model->recipe.early_stopping, net) &&
              check_lora_targets(reader, &model->recipe.lora, net, &scratch) &&
              check_parameter_patterns(reader, model, net, &scratch) &&
              check_placement_patterns(reader, &model->placement, net, &scratch);
    arena_free(&scratch);
    return ok;
}
