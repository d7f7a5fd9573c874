#include "run/family_check.h"

#include <stdlib.h>
#include <string.h>

#include "formats/huggingface/family_pictures.h"
#include "formats/huggingface/family_pooling.h"

typedef struct {
    Setup *setup;
    Family family;
    /* Those that `pretrained.changes` does not list: in words, and as its items. */
    Text differences, names;
} Comparison;

static void add_problem(Comparison *comparison, const char *name, const char *problem)
{
    if (any_pattern_matches(comparison->setup->model->pretrained.changes, name))
        return;
    text_printf(&comparison->differences, "%s%s", comparison->names.size ? "; " : "", problem);
    text_printf(&comparison->names, "%s%s", comparison->names.size ? ", " : "", name);
}

static void add_difference(Comparison *comparison, const char *name, const char *own, const char *original)
{
    add_problem(comparison, name,
                arena_printf(&comparison->setup->arena, "%s is %s, not %s", name, own, original));
}

static void compare_vars(Comparison *comparison)
{
    const Family *family = &comparison->family;
    vec_each (const FamilyVar, var, family->vars) {
        if (var->is_dropout || (family->block && !var->is_argument))
            continue;
        const char *own = model_setting(comparison->setup->model, family->block, var->name);
        if (own && (!strcmp(var->value, "true") || !strcmp(var->value, "false")))
            own = strcmp(own, "0") != 0 ? "true" : "false";
        char *end = NULL;
        double number = own ? strtod(own, &end) : 0;
        if (end && !*end)
            own = arena_string(&comparison->setup->arena, spell_number(number, 15).text);
        if (own && strcmp(own, var->value) != 0)
            add_difference(comparison, var->name, own, var->value);
    }
}

static void compare_tying(Comparison *comparison)
{
    const Family *family = &comparison->family;
    const Net *net = comparison->setup->net;
    int table = net_find_state(net, label_printf("%s.weight", family->token_table).text),
        head = net_find_state(net, label_printf("%s.weight", family->logits).text);
    if (table == NONE || head == NONE)
        return;
    /* A head that `reinit` or --reinit names is meant to be new. */
    bool is_new =
        any_pattern_matches(comparison->setup->model->recipe.lora.fresh, net->state.items[head].name);
    if (!is_new && (table == head) != family->ties_embeddings)
        add_difference(comparison, family->logits,
                       table == head ? "shared with the embedding" : "a weight of its own",
                       table == head ? "a weight of its own" : "shared with the embedding");
}

static void compare_pooling(Comparison *comparison)
{
    Setup *setup = comparison->setup;
    Pooling pooling;
    Error error;
    if (net_find_value(setup->net, EMBEDDING_NODE) == NONE)
        return;
    if (!family_read_pooling(setup->pretrained, &comparison->family, &pooling, &error))
        add_problem(comparison, EMBEDDING_NODE, error.message);
    else if (!model_calls_block(setup->model, pooling.block) ||
             model_calls_block(setup->model, "unit_length") != pooling.normalizes)
        add_difference(
            comparison, EMBEDDING_NODE, "pooled in its own way",
            label_printf("by %s%s", pooling.block, pooling.normalizes ? " and unit_length" : " alone").text);
}

/* One number if all channels have the same. */
static Label describe_channels(NumberVec numbers)
{
    Label first = label_printf("%.4g", numbers.items[0]), list = {""};
    bool differ = false;
    vec_each (const double, number, numbers) {
        Label own = label_printf("%.4g", *number);
        differ |= strcmp(own.text, first.text) != 0;
        label_list_add(&list, own.text);
    }
    return differ ? label_printf("[%s]", list.text) : first;
}

/* What a raw value becomes. */
static Label describe_normalisation(const InputSpec *input)
{
    return label_printf("(%.4g x - %s) / %s", input->scale, describe_channels(input->mean).text,
                        describe_channels(input->std).text);
}

static void compare_pictures(Comparison *comparison)
{
    Setup *setup = comparison->setup;
    const InputSpec *own = &setup->model->data.inputs.items[0];
    InputSpec original;
    Error error;
    if (own->shape.rank != 3 || own->classes || own->standardize)
        return;
    if (!family_read_pictures(setup->pretrained, &comparison->family, &original, &error))
        add_problem(comparison, "pixel", error.message);
    else if (strcmp(describe_normalisation(own).text, describe_normalisation(&original).text) != 0)
        add_difference(comparison, "pixel", describe_normalisation(own).text,
                       describe_normalisation(&original).text);
}

/* The family's block that the net calls; "" for a ResNet's units; else NULL. */
static const char *called_block(Model *model)
{
    for (int k = 0; family_block(k); k++)
        if (model_calls_block(model, family_block(k)))
            return family_block(k);
    return model_calls_block(model, "basic") || model_calls_block(model, "bottleneck") ? "" : NULL;
}

static void compare(Comparison *comparison, const char *block)
{
    const Family *family = &comparison->family;
    if (strcmp(block, family->block ? family->block : "") != 0) {
        add_difference(comparison, "net", *block ? block : "a ResNet",
                       family->block ? family->block : "a ResNet");
        return;
    }
    compare_vars(comparison);
    if (family->kind == FAMILY_DECODER)
        compare_tying(comparison);
    else if (family->kind == FAMILY_ENCODER)
        compare_pooling(comparison);
    else
        compare_pictures(comparison);
}

/* A run's weights were trained in its own net, whatever the source says now. */
static bool report_differences(const Comparison *comparison, Error *error)
{
    Setup *setup = comparison->setup;
    const Pretrained *pretrained = &setup->model->pretrained;
    const char *message = arena_printf(&setup->arena, "the net differs from %s: %s", pretrained->source,
                                       text_string(&comparison->differences));
    if (setup->provenance.pretrained && !setup->is_init) {
        add_note(setup->notes, NOTE_WARNING, "%s", message);
        return true;
    }
    error_set_at(error, STATUS_USAGE, pretrained->span, "%s", message);
    error_add_line(error,
                   "have `dfrun init --from` write the model again; or, if that is meant, add to "
                   "'pretrained' the key changes: [%s]",
                   text_string(&comparison->names));
    return false;
}

bool check_against_family(Setup *setup, Error *error)
{
    const char *block = setup->pretrained ? called_block(setup->model) : NULL, *config = NULL;
    if (block && !repository_find(setup->pretrained, "config.json", &config, error))
        return false;
    if (!config)
        return true;
    Comparison comparison = {setup};
    if (family_open(setup->pretrained, &comparison.family, error))
        compare(&comparison, block);
    else if (*block)
        return false;
    else /* The nodes around a ResNet's units are the user's, and may be just what this variant needs. */
        add_problem(&comparison, "net", error->message);
    bool ok = !comparison.names.size || report_differences(&comparison, error);
    text_free(&comparison.differences);
    text_free(&comparison.names);
    return ok;
}
