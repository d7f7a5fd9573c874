#include "parser/model.h"

#include <stdlib.h>
#include <string.h>

#include "parser/definition.h"
#include "parser/followers.h"
#include "parser/yaml/lookalikes.h"
#include "parser/yaml/source.h"

static const Key model_keys[] = {
    {.name = "dfrun"},
    {FIELD(Model, name, field_text)},
    {FIELD(Model, pretrained, field_pretrained)},
    {.name = "include"},
    {.name = "vars"},
    {.name = "inputs"},
    {FIELD(Model, data, field_section), .section = &data_section},
    {.name = "blocks"},
    {.name = "net"},
    {.name = "outputs"},
    {"train", field_section, offsetof(Model, recipe), .section = &train_section},
    {FIELD(Model, placement, field_section), .section = &placement_section},
};
const Section model_section = {"the model's top level", KEYS(model_keys)};

static bool check_is_mapping(Reader *reader, Term root)
{
    return root.tree->kind == TREE_MAPPING ||
           fail_on(reader, root, "a model file holds keys such as 'inputs' and 'net', but this holds %s",
                   describe_term(root).text);
}

/* The version comes before the keys, since a later one may have more of them. */
bool check_file(Reader *reader, Term root)
{
    Term term = term_member(root, "dfrun");
    double version = LANGUAGE_VERSION;
    if (!check_is_mapping(reader, root) ||
        (!term_is_null(term) && !read_number(reader, term, (NumberType){0}, &version)))
        return false;
    if (version != LANGUAGE_VERSION)
        return fail_on(reader, term,
                       "this file is in version %g of the model language, but this dfrun reads version %d%s",
                       version, LANGUAGE_VERSION, version > LANGUAGE_VERSION ? "; use a newer dfrun" : "");
    return section_check_keys(reader, &model_section, root);
}

bool index_variables(Reader *reader, Term mapping, Map *index)
{
    for (int k = 0; k < mapping.tree->entries.count; k++) {
        const Tree *name = mapping.tree->entries.items[k].key;
        if (!name->size || word_length(name->text) != name->size)
            return fail_at(reader->error, name->span,
                           "'%s' cannot follow a '$': use letters, digits and '_'%s", name->text,
                           strchr(name->text, ':') ? ", and a space after a key's colon" : "");
        map_put(reader->arena, index, name->text, k);
    }
    return true;
}

Reader reader_make(Model *model, const Notes *notes, Error *error)
{
    return (Reader){.arena = &model->arena,
                    .error = error,
                    .notes = notes,
                    .data = &model->data,
                    .files = &model->other_files,
                    .input_index = &model->definition->input_index};
}

Term root_term(Model *model)
{
    Scope *scope = arena_new(&model->arena, Scope, 1);
    Term root = term_make(model->definition->root, scope, "the model"), vars = term_member(root, "vars");
    scope->index = &model->definition->var_index;
    scope->count = vars.tree->entries.count;
    scope->variables = arena_new(&model->arena, Variable, scope->count);
    for (int k = 0; k < scope->count; k++) {
        Term value = term_entry(vars, k);
        scope->variables[k] = (Variable){.name = value.key, .term = value};
    }
    return root;
}

static const char *stem(Arena *arena, const char *path)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path, *dot = strrchr(name, '.');
    return arena_copy(arena, name, dot && dot != name ? (size_t)(dot - name) : strlen(name));
}

static bool read_tree(Reader *reader, const Source *source, OverrideVec overrides, Definition *definition)
{
    const Tree *tree = tree_load(reader->arena, source, 0, reader->error);
    if (!tree || !check_is_mapping(reader, term_make(tree, NULL, "")))
        return false;
    for (int k = 0; tree && k < overrides.count; k++) {
        /* A block may be in a file that is still to be included. */
        if (!override_block(reader->arena, overrides.items[k]))
            tree = apply_override(reader->arena, definition, tree, overrides.items[k], reader->error);
        definition->is_unplaced |= overrides.items[k].kind == OVERRIDE_UNPLACE;
    }
    if (!tree)
        return false;
    definition->root = tree;
    Term root = term_make(tree, NULL, ""), vars = term_member(root, "vars");
    return check_file(reader, root) && read_mapping(reader, &vars) &&
           index_variables(reader, vars, &definition->var_index);
}

static bool read_model(Model *model, const Source *source, OverrideVec overrides, const Notes *notes,
                       Error *error)
{
    model->path = source->name;
    model->name = stem(&model->arena, source->name);
    model->recipe = recipe_defaults();
    model->recipe.epochs = 0; /* until it is known that `steps` is absent */
    model->definition = arena_new(&model->arena, Definition, 1);
    Reader reader = reader_make(model, notes, error);
    if (!read_tree(&reader, source, overrides, model->definition))
        return false;

    Term root = root_term(model), net = term_member(root, "net");
    if (!read_inputs(&reader, term_member(root, "inputs"), model) ||
        !section_read(&reader, &model_section, root, model))
        return false;
    vec_each (const Pattern, pattern, model->pretrained.reinit)
        vec_push(&model->arena, &model->recipe.lora.fresh, *pattern);
    return read_all_blocks(&reader, root, overrides, model->definition) &&
           (!term_is_null(net) || fail_on(&reader, net, "a model needs a 'net', its list of nodes"));
}

static Model *finish_reading(Model *model, const Source *source, OverrideVec overrides, const Notes *notes,
                             Error *error)
{
    if (source && read_model(model, source, overrides, notes, error))
        return model;
    explain_lookalike(error);
    model_free(model);
    return NULL;
}

Model *model_read(const char *path, OverrideVec overrides, const Notes *notes, Error *error)
{
    Model *model = allocate(1, sizeof *model);
    const Source *source = source_read(&model->arena, path, (Span){0}, error);
    return finish_reading(model, source, overrides, notes, error);
}

Model *model_parse(const char *path, const char *text, OverrideVec overrides, const Notes *notes,
                   Error *error)
{
    Model *model = allocate(1, sizeof *model);
    return finish_reading(model, source_decode(&model->arena, path, text, strlen(text), error), overrides,
                          notes, error);
}

/* Mixup acts on whole samples, whichever input asks for it. */
static bool check_mixup(InputSpecVec inputs, Error *error)
{
    const InputSpec *asking = NULL;
    vec_each (const InputSpec, input, inputs)
        asking = !asking && input->augment.mixup > 0 ? input : asking;
    for (const InputSpec *input = inputs.items; asking && input < inputs.items + inputs.count; input++) {
        if (input->augment.mixup > 0 && input->augment.mixup != asking->augment.mixup)
            return fail_at(
                error, input->span,
                "'mixup' mixes all inputs alike, but '%s' and '%s' give it different values; keep one",
                asking->name, input->name);
        if (input->is_mask || (input->role == INPUT_TARGET && input->classes && input->shape.rank >= 2))
            return fail_at(
                error, asking->span,
                "'mixup' blends two samples, but '%s' is a mask, and masks are never blended; remove 'mixup'",
                input->name);
    }
    return true;
}

Net *model_build_net(Model *model, const Notes *notes, Error *error)
{
    Reader reader = reader_make(model, notes, error);
    Net *net = expand_net(&reader, root_term(model), model);
    for (int k = 0; net && model->definition->is_unplaced && k < net->layers.count; k++) {
        net->layers.items[k].devices = (DeviceNameVec){0};
        net->layers.items[k].has_own_devices = false;
    }
    if (!net || !check_names_in_net(&reader, model, net)) {
        explain_lookalike(error);
        return NULL;
    }
    for (int k = 0; k < model->data.inputs.count; k++) {
        InputSpec *input = &model->data.inputs.items[k];
        if (input->classes && !reader_spend(&reader, net->block.nodes.count, input->span))
            return NULL;
        input->has_ignored_label = input->classes && net_ignored_label(net, k, &input->ignored_label);
    }
    net_assign_roles(net, model->data.inputs);
    return find_followers(net, model->data.inputs, notes, error) && check_mixup(model->data.inputs, error)
               ? net
               : NULL;
}

void model_free(Model *model)
{
    if (!model)
        return;
    arena_free(&model->arena);
    free(model);
}
