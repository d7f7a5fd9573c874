#include "run/identity.h"

#include <inttypes.h>
#include <string.h>

#include "graph/describe.h"

/* Adds the entry "section.name", unless the text is empty. Clears the text. */
static void put_text(Json *identity, const char *section, const char *name, Text *text)
{
    Text key = {0};
    text_printf(&key, "%s.%s", section, name);
    if (text->size) {
        const char *trimmed = text->bytes[0] == ' ' ? text->bytes + 1 : text->bytes;
        json_put(identity, text_string(&key), json_new_text(trimmed));
    }
    text_free(&key);
    text_free(text);
}

static void put_number(Json *identity, const char *name, double number, double default_value)
{
    Text text = {0};
    if (number != default_value)
        text_printf(&text, "%s", format_exact(number).text);
    put_text(identity, "train", name, &text);
}

static bool is_default(const Attribute *attribute, Setting setting)
{
    for (int k = 0; k < setting.count; k++)
        if (attribute->is_required || attribute->is_optional ||
            setting.numbers[k] != attribute->default_value)
            return false;
    return true;
}

static void describe_formula(Text *text, const char *name, Setting formula)
{
    Arena scratch = {0};
    text_printf(text, " %s=\"%s\"", name, setting_text(&scratch, formula));
    arena_free(&scratch);
}

void describe_attributes(Text *text, const Node *node, const char *skipped)
{
    for (int k = 0; k < node->op->attribute_count; k++) {
        const Attribute *attribute = &node->op->attributes[k];
        if (attribute->is_internal || !strcmp(attribute->name, skipped) ||
            is_default(attribute, node->settings[k]))
            continue;
        if (attribute->type == ATTR_FORMULA || attribute->type == ATTR_NAME)
            describe_formula(text, attribute->name, node->settings[k]);
        else
            describe_numbers(text, attribute->name, node->settings[k].numbers, node->settings[k].count);
    }
}

static void put_layer(Json *identity, const Net *net, const Node *node)
{
    Text text = {0};
    text_printf(&text, "%s(", node->op->name);
    for (int k = 0; k < node->in.count; k++)
        text_printf(&text, "%s%s", k ? ", " : "", node_input(&net->block, node, k)->name);
    text_printf(&text, ")");
    describe_attributes(&text, node, "");
    put_text(identity, "net", node->name, &text);
}

static void put_input(Json *identity, InputSpec input, bool is_format1)
{
    /* Format 1 always ignored alpha, and did not say so. */
    if (is_format1)
        input.ignores_alpha = false;
    Text text = {0};
    input_describe(&text, &input, AFFECTS_TRAINING);
    put_text(identity, "inputs", input.name, &text);
}

static void put_schedule(Json *identity, const Schedule *schedule)
{
    static const char *const types[] = {[SCHEDULE_CONSTANT] = "constant",
                                        [SCHEDULE_COSINE] = "cosine",
                                        [SCHEDULE_LINEAR] = "linear",
                                        [SCHEDULE_STEP] = "step"};
    Text text = {0};
    text_printf(&text, "%s", types[schedule->type]);
    describe_unless(&text, "warmup_steps", (double)schedule->warmup_steps, 0);
    describe_unless(&text, "min_lr", schedule->min_lr, 0);
    if (schedule->type == SCHEDULE_STEP) {
        describe_unless(&text, "step_size", (double)schedule->step_size, 0);
        describe_numbers(&text, "gamma", &schedule->gamma, 1);
    }
    put_text(identity, "train", "schedule", &text);
}

static void put_patterns(Json *identity, const char *name, PatternVec patterns)
{
    Text text = {0};
    vec_each (const Pattern, pattern, patterns)
        text_printf(&text, " %s", pattern->text);
    put_text(identity, "train", name, &text);
}

static void put_rate_scales(Json *identity, RateScales scales)
{
    Text text = {0};
    for (int k = 0; k < scales.patterns.count; k++)
        describe_numbers(&text, scales.patterns.items[k].text, &scales.factors[k], 1);
    put_text(identity, "train", "lr_scale", &text);
}

/* The run's length, and how often it evaluates and saves, may change. */
static void put_recipe(Json *identity, const Recipe *recipe)
{
    Text text = {0};
    text_printf(&text, "%" PRIu64, recipe->seed);
    put_text(identity, "train", "seed", &text);
    put_number(identity, "batch_size", (double)recipe->batch_size, 0);
    put_number(identity, "microbatches", recipe->microbatches, 1);
    put_number(identity, "shuffle", recipe->shuffle, true);
    put_number(identity, "clip_grad_norm", recipe->clip_grad_norm, 0);
    put_number(identity, "sync_batch_norm", recipe->sync_batch_norm, true);
    if (recipe->precision == PRECISION_BF16)
        text_printf(&text, "bf16");
    put_text(identity, "train", "precision", &text);
    optimizer_describe(&text, &recipe->optimizer);
    put_text(identity, "train", "optimizer", &text);
    put_schedule(identity, &recipe->schedule);
    put_patterns(identity, "freeze", recipe->freeze);
    put_patterns(identity, "no_decay", recipe->no_decay);
    put_rate_scales(identity, recipe->lr_scale);
    put_number(identity, "ema", recipe->ema, 0);
    /* The adapters themselves are among the layers. */
    put_patterns(identity, "lora.modules_to_save", recipe->lora.modules_to_save);
    if (recipe->early_stopping.metric)
        text_printf(&text, "%s patience=%" PRId64, recipe->early_stopping.metric,
                    recipe->early_stopping.patience);
    put_text(identity, "train", "early_stopping", &text);
}

Label fingerprint_rows(const Dataset *dataset, bool is_format1)
{
    return label_printf("%" PRId64 " rows with fingerprint %016" PRIx64, dataset_rows(dataset),
                        is_format1 ? dataset_format1_fingerprint(dataset) : dataset_fingerprint(dataset));
}

Json *identity_of(const Setup *setup, bool is_format1)
{
    Json *identity = json_new_object();
    vec_each (const InputSpec, input, setup->model->data.inputs)
        put_input(identity, *input, is_format1);
    for (int layer = setup->net->input_count; layer < setup->net->layers.count; layer++)
        put_layer(identity, setup->net, &setup->net->block.nodes.items[layer]);
    put_recipe(identity, &setup->model->recipe);
    for (int split = 0; split < SPLIT_COUNT; split++) {
        Text text = {0};
        if (setup->data[split])
            text_printf(&text, "%s", fingerprint_rows(setup->data[split], is_format1).text);
        put_text(identity, "data", split == SPLIT_TRAIN ? "train" : "eval", &text);
    }
    return identity;
}

static void list_changes(Arena *arena, const Json *from, const Json *other, bool only_absent, StringVec *keys)
{
    for (const char *key = json_next_key(from, NULL); key; key = json_next_key(from, key)) {
        const Json *counterpart = json_member(other, key);
        if (!counterpart || (!only_absent && !json_same(json_member(from, key), counterpart)))
            vec_push(arena, keys, key);
    }
}

static const char *describe_entry(const Json *identity, const char *key)
{
    const char *text = json_as_text(json_member(identity, key));
    if (text)
        return text;
    return strncmp(key, "train.", 6) == 0 ? "the default" : "absent";
}

static void report_changes(const Json *saved, const Json *current, StringVec keys, const char *path,
                           Error *error)
{
    enum { MOST_SHOWN = 8 };
    bool is_only_data = true;
    vec_each (const char *, key, keys)
        is_only_data &= !strncmp(*key, "data.", 5);
    error_set(error, is_only_data ? STATUS_FILE : STATUS_USAGE, "cannot resume %s: the %s has changed", path,
              is_only_data ? "data" : "model");
    for (int k = 0; k < keys.count && k < MOST_SHOWN; k++)
        error_add_line(error, "%.100s was %.200s; now it is %.200s", keys.items[k],
                       describe_entry(saved, keys.items[k]), describe_entry(current, keys.items[k]));
    if (keys.count > MOST_SHOWN)
        error_add_line(error, "and %d more", keys.count - MOST_SHOWN);
    error_add_line(error, "undo that, or start a new run from these weights: --init with this folder, and "
                          "another --out");
}

bool identities_match(const Json *saved, const Json *current, const char *path, Error *error)
{
    Arena arena = {0};
    StringVec keys = {0};
    list_changes(&arena, saved, current, false, &keys);
    list_changes(&arena, current, saved, true, &keys);
    if (keys.count)
        report_changes(saved, current, keys, path, error);
    arena_free(&arena);
    return !keys.count;
}

Json *identity_of_layers(const Net *net)
{
    Json *layers = json_new_object();
    vec_each (const Node, node, net->block.nodes) {
        if (node->op->role != ROLE_LAYER || node->op->may_change_later)
            continue;
        Text text = {0};
        text_printf(&text, "%s", node->op->name);
        describe_attributes(&text, node, "");
        json_put(layers, node->name, json_new_text(text_string(&text)));
        text_free(&text);
    }
    return layers;
}
