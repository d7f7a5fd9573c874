#include "formats/adapter.h"

#include <fnmatch.h>
#include <string.h>

#include "base/file.h"

enum { LARGEST_CONFIG = 1 << 24, MOST_TARGETS_SHOWN = 16 };

/* Keys that change nothing in what a trained adapter computes, or that its tensors' names show. */
#define HARMLESS_KEYS                                                                                        \
    "@(r|lora_alpha|lora_dropout|target_modules|exclude_modules|modules_to_save|layers_to_transform|"        \
    "layers_pattern|fan_in_fan_out|task_type|inference_mode|base_model_name_or_path|revision|auto_mapping|"  \
    "peft_version|megatron_core|qalora_group_size|eva_config|runtime_config)"

/* Any other key must be off, or have a value of this table. The other kinds of initialization, such as
 * PiSSA's, change the base's weights too. */
static const struct {
    const char *key, *values;
} plain_values[] = {
    {"peft_type", "\"LORA\""},
    {"bias", "\"none\""},
    {"init_lora_weights", "@(true|\"gaussian\"|\"eva\"|\"orthogonal\")"},
};

static bool check_setting(const Json *config, const char *key, const char *path, Error *error)
{
    Text text = {0};
    json_write(&text, json_member(config, key), JSON_SHORT_DIGITS);
    const char *value = text_string(&text);
    bool is_plain = !fnmatch(HARMLESS_KEYS, key, FNM_EXTMATCH) ||
                    !fnmatch("@(null|false|{}|\\[\\])", value, FNM_EXTMATCH);
    for (int k = 0; k < COUNT_OF(plain_values); k++)
        is_plain |=
            !strcmp(key, plain_values[k].key) && !fnmatch(plain_values[k].values, value, FNM_EXTMATCH);
    if (!is_plain)
        error_set(error, STATUS_FILE,
                  "%s sets '%.100s' to %.100s, but dfrun has only plain LoRA; merge the adapter with PEFT's "
                  "merge_and_unload, and use the merged model",
                  path, key, value);
    text_free(&text);
    return is_plain;
}

Json *adapter_config_read(const char *path, Lora *trained, Error *error)
{
    FileContent content;
    if (!file_read(path, LARGEST_CONFIG, &content, error))
        return NULL;
    Json *config = json_parse_lenient((const char *)content.bytes, content.size, path, error);
    file_release(&content);
    bool ok = config != NULL;
    for (const char *key = json_next_key(config, NULL); ok && key; key = json_next_key(config, key))
        ok = check_setting(config, key, path, error);
    if (ok && !(json_as_int(json_member(config, "r"), &trained->rank) && trained->rank > 0 &&
                json_as_number(json_member(config, "lora_alpha"), &trained->alpha) && trained->alpha > 0))
        ok = fail(error, STATUS_FILE, "%s needs positive numbers for 'r' and 'lora_alpha'; restore the file",
                  path);
    if (!ok)
        json_free(config);
    return ok ? config : NULL;
}

bool state_is_shared(const Net *net, int state)
{
    int readers = 0;
    vec_each (const Node, node, net->block.nodes)
        readers += ints_find(node->in, net->state.items[state].value) != NONE;
    return readers > 1;
}

static bool is_saved_module(const Json *modules, const char *name)
{
    for (int k = 0; k < json_length(modules); k++) {
        const char *module = json_as_text(json_item(modules, k));
        if (module && !fnmatch(label_printf("?(*.)%s", module).text, name, FNM_EXTMATCH))
            return true;
    }
    return false;
}

bool saved_modules_check(const Net *net, const Json *config, const char *path, Error *error)
{
    vec_each (const Node, node, net->block.nodes) {
        if (!node->name || !is_saved_module(json_member(config, "modules_to_save"), node->name))
            continue;
        for (int k = 0; k < net->state.count; k++) {
            if (ints_find(node->in, net->state.items[k].value) == NONE || !state_is_shared(net, k))
                continue;
            error_set_at(
                error, STATUS_FILE, net->layers.items[node->layer].span,
                "%s has '%s' under modules_to_save, so PEFT gave it a weight of its own, but the net "
                "shares '%s' among layers; remove `share` from the model",
                path, node->name, net->state.items[k].name);
            return false;
        }
    }
    return true;
}

static bool is_adapter_name(const char *name)
{
    return !fnmatch("*.lora_?(embedding_)[AB]?(.weight)", name, FNM_EXTMATCH);
}

bool file_has_adapters(const Safetensors *file)
{
    for (int k = 0; file && k < safetensors_count(file); k++)
        if (is_adapter_name(safetensors_tensor(file, k)->name))
            return true;
    return false;
}

/* Patterns for the file's adapted layers, by the last part of their names. */
static void describe_targets(Arena *arena, const Safetensors *file, Text *text, int64_t *rank)
{
    Map seen = {0};
    for (int k = 0, shown = 0; k < safetensors_count(file) && shown < MOST_TARGETS_SHOWN; k++) {
        const StoredTensor *stored = safetensors_tensor(file, k);
        const char *name = stored->name, *end = strstr(name, ".lora_A.weight");
        if (!end)
            continue;
        *rank = *rank ? *rank : stored->shape.dims[0];
        if (!strncmp(name, ADAPTER_PREFIX, strlen(ADAPTER_PREFIX)) && name + strlen(ADAPTER_PREFIX) < end)
            name += strlen(ADAPTER_PREFIX);
        const char *dot = memrchr(name, '.', end - name), *last = dot ? dot : name;
        const char *pattern = arena_printf(arena, "%s%.*s", dot ? "*" : "", (int)(end - last), last);
        if (map_get(&seen, pattern) == NONE) {
            text_printf(text, "%s\"%.80s\"", shown ? ", " : "", pattern);
            map_put(arena, &seen, pattern, shown++);
        }
    }
}

/* NULL if they agree. */
static const char *find_difference(Arena *arena, const Net *net, const Lora *lora, NameMatch match,
                                   Lora trained)
{
    vec_each (const char *, name, match.extras)
        if (is_adapter_name(*name))
            return lora->rank ? arena_printf(arena, "it has '%.200s', which the net lacks", *name)
                              : "the model has no train.lora";
    for (int k = 0; k < net->state.count; k++)
        if (net->state.items[k].is_adapter && !match.stored[k])
            return arena_printf(arena, "it lacks '%s'", net->state.items[k].name);
    if (lora->rank && trained.rank && (trained.rank != lora->rank || trained.alpha != lora->alpha))
        return arena_printf(arena, "train.lora has rank %s and alpha %g", format_count(lora->rank).text,
                            lora->alpha);
    return NULL;
}

bool adapters_check(const Net *net, const Lora *lora, const Safetensors *file, const char *path, Lora trained,
                    Error *error)
{
    if (!file_has_adapters(file))
        return true;
    Arena arena = {0};
    const char *difference =
        find_difference(&arena, net, lora, match_names(&arena, net, file, false), trained);
    if (difference) {
        Text targets = {0};
        describe_targets(&arena, file, &targets, &trained.rank);
        error_set_at(error, STATUS_FILE, lora->span, "the adapter in %s does not fit the model: %s", path,
                     difference);
        error_add_line(error, "under 'train', write lora: {rank: %lld, alpha: %s, targets: [%s]}",
                       (long long)trained.rank,
                       trained.alpha ? label_printf("%.15g", trained.alpha).text : "ALPHA",
                       text_string(&targets));
        text_free(&targets);
    }
    arena_free(&arena);
    return !difference;
}
