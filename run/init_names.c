#include "run/init_names.h"

#include <fnmatch.h>
#include <string.h>

#include "data/classes.h"
#include "data/infer_spec.h"
#include "data/learned.h"
#include "data/name_order.h"

/* Adds the node's state tensors to `state`, and returns whether it has any. */
static bool adds_state(Arena *arena, const Net *net, const Node *node, IntVec *state)
{
    bool has_state = false;
    for (int k = 0; k < node->in.count; k++) {
        int tensor = node_input(&net->block, node, k)->state;
        has_state |= tensor != NONE;
        if (tensor != NONE)
            ints_add_once(arena, state, tensor);
    }
    return has_state;
}

/* The state tensors that are indexed by the input's columns or classes: those of the first layers with state
 * to read it, and of the last ones before a prediction that has it as its target. */
static IntVec state_indexed_by_names(Arena *arena, const Net *net, int input)
{
    IntVec state = {0};
    bool *holds_input = arena_new(arena, bool, net->block.values.count);
    bool *predicts = arena_new(arena, bool, net->block.values.count);
    holds_input[net->block.nodes.items[input].out.items[0]] = true;
    vec_each (const Node, node, net->block.nodes) {
        if (node->op->has_no_target)
            predicts[node->in.items[0]] |= holds_input[node->in.items[0]];
        else if (op_is_reported(node->op))
            predicts[node->in.items[0]] |= holds_input[node->in.items[1]];
        else if (any_flagged(holds_input, node->in) && !adds_state(arena, net, node, &state))
            vec_each (const int, value, node->out)
                holds_input[*value] = true;
    }
    for (NodeId id = net->block.nodes.count - 1; id >= 0; id--) {
        const Node *node = &net->block.nodes.items[id];
        if (any_flagged(predicts, node->out) && !adds_state(arena, net, node, &state))
            vec_each (const int, value, node->in)
                predicts[*value] = true;
    }
    return state;
}

/* The first of those tensors that is loaded from the file rather than reinitialized, or NULL. */
static const char *first_loaded_tensor(Setup *setup, int input, PatternVec reinit)
{
    IntVec state = state_indexed_by_names(&setup->arena, setup->net, input);
    vec_each (const int, tensor, state) {
        const char *name = setup->net->state.items[*tensor].name;
        bool is_loaded = setup->weights ? weights_stored(setup->weights, *tensor) != NULL
                                        : !any_pattern_matches(reinit, name);
        if (is_loaded)
            return name;
    }
    return NULL;
}

/* The new data may lack some classes, and may add some where the model has counted more. */
static bool extend_classes(Arena *arena, InputSpec *input, StringVec trained)
{
    IntVec positions = find_names_among(arena, input->class_names, trained);
    int known = trained.count;
    for (int k = 0; k < positions.count; k++)
        if (positions.items[k] == NONE)
            vec_push(arena, &trained, input->class_names.items[k]);
    bool is_auto = input->class_origin == CLASSES_AUTO;
    int64_t most_names = is_auto ? known : input->classes - input->has_unknown_class;
    if (!known || !positions.count || trained.count > most_names)
        return false;
    input->class_names = trained;
    if (is_auto)
        input->classes = known + input->has_unknown_class;
    return true;
}

bool adopt_init_names(Setup *setup, PatternVec reinit, bool *has_changed, Error *error)
{
    Arena *arena = &setup->model->arena;
    const Json *learned = setup->provenance.learned;
    DataSpec *spec = &setup->model->data;
    bool *is_named = arena_new(arena, bool, spec->inputs.count);
    for (int k = 0; k < spec->inputs.count; k++)
        is_named[k] = spec->inputs.items[k].role != INPUT_UNUSED &&
                      learned_names(arena, learned, "classes", &spec->inputs.items[k]).count;
    if (!infer_data_spec(arena, spec, is_named, setup->notes, error))
        return false;
    for (int k = 0; k < spec->inputs.count; k++) {
        InputSpec *input = &spec->inputs.items[k];
        if (input->role != INPUT_UNUSED)
            learned_restore_dates(arena, input, learned);
        if (!first_loaded_tensor(setup, k, reinit))
            continue;
        StringVec classes = learned_names(arena, learned, "classes", input);
        input->is_reordered = order_columns_as(arena, input, learned_names(arena, learned, "columns", input));
        if (input->class_origin == CLASSES_LISTED)
            input->is_reordered |= order_classes_as(arena, input, classes);
        else
            *has_changed |= extend_classes(arena, input, classes);
    }
    return update_date_formats(arena, spec, error);
}

/* Names that this command line lists are meant to take the places of the trained ones. */
static bool is_listed_by_flag(const Setup *setup, const InputSpec *input, const char *key)
{
    Label pattern = label_printf("inputs.%s.%s?(s)=!(*[*]*|auto)", input->name, key);
    vec_each (const Override, override, setup->overrides)
        if (!fnmatch(pattern.text, override->assignment, FNM_EXTMATCH))
            return true;
    return false;
}

static bool check_names(Setup *setup, int index, bool of_classes, Error *error)
{
    const InputSpec *input = &setup->model->data.inputs.items[index];
    const char *key = of_classes ? "classes" : "columns";
    StringVec names = of_classes ? input->class_names : input->columns;
    StringVec trained = learned_names(&setup->arena, setup->provenance.learned, key, input);
    int other = first_other_name(&setup->arena, names, trained);
    if (other == NONE || other >= min_i64(names.count, trained.count) ||
        is_listed_by_flag(setup, input, of_classes ? "classes" : "column"))
        return true;
    const char *tensor = first_loaded_tensor(setup, index, (PatternVec){0});
    if (!tensor)
        return true;
    const char *dot = strrchr(tensor, '.');
    size_t layer_length = dot ? (size_t)(dot - tensor) : strlen(tensor);
    error_set_at(
        error, STATUS_FILE, input->span,
        "%s was trained with '%.80s' where the %s of input '%s' now have '%.80s'; draw those weights "
        "afresh with --reinit %.*s",
        setup->provenance.path, trained.items[other], key, input->name, names.items[other], (int)layer_length,
        tensor);
    error_add_line(error,
                   "if they only have new names, list those in the order of %s: --set 'inputs.%s.%s=[…]'",
                   list_names(trained).text, input->name, key);
    return false;
}

bool check_init_names(Setup *setup, Error *error)
{
    for (int k = 0; k < setup->model->data.inputs.count; k++)
        if (!check_names(setup, k, false, error) || !check_names(setup, k, true, error))
            return false;
    return true;
}
