#include "formats/huggingface/family_pooling.h"

#include <string.h>

#include "base/file.h"
#include "formats/huggingface/family_rules.h"

/* Older files have a flag for each mode, and newer ones its name. */
static const struct {
    const char *flag, *name, *block;
} modes[] = {
    {"pooling_mode_cls_token", "\"cls\"", "first_token"},
    {"pooling_mode_mean_tokens", "\"mean\"", "mean_of_tokens"},
    {"pooling_mode_max_tokens", "\"max\"", "max_of_tokens"},
};

static bool refuse(const Repository *repository, const char *file, const char *key, const Json *value,
                   Error *error)
{
    return fail(error, STATUS_FILE, "%s/%s has %s: %s, which dfrun does not support in an embedding",
                repository->source, file, key, show_json(value).text);
}

/* NULL for a mode that is not supported. */
static const char *block_of_mode(const char *key, const Json *value)
{
    for (int k = 0; k < COUNT_OF(modes); k++)
        if (!strcmp(key, modes[k].flag) ||
            !strcmp(show_json(json_length(value) == 1 ? json_item(value, 0) : value).text, modes[k].name))
            return modes[k].block;
    return NULL;
}

static bool read_mode(const Repository *repository, const char *folder, Pooling *pooling, Error *error)
{
    const char *file = path_join(repository->arena, folder ? folder : "1_Pooling", "config.json"),
               *block = NULL;
    Json *config;
    if (!repository_read_json(repository, file, &config, error))
        return false;
    bool ok = true;
    for (const char *key = json_next_key(config, NULL); ok && key; key = json_next_key(config, key)) {
        if (strncmp(key, "pooling_mode", strlen("pooling_mode")) != 0 || config_says(config, key, "false"))
            continue;
        block = block ? NULL : block_of_mode(key, json_member(config, key)); /* several would be joined */
        ok = block || refuse(repository, file, key, json_member(config, key), error);
    }
    json_free(config);
    pooling->block = block;
    return ok && (block ||
                  fail(error, STATUS_FILE, "%s/%s, which modules.json lists, is missing or names no pooling",
                       repository->source, file));
}

static bool read_module(const Repository *repository, const Json *module, Pooling *pooling, Error *error)
{
    const Json *type = json_member(module, "type");
    const char *dot = json_as_text(type) ? strrchr(json_as_text(type), '.') : NULL,
               *class = dot ? dot + 1 : "";
    if (!strcmp(class, "Pooling"))
        return read_mode(repository, json_as_text(json_member(module, "path")), pooling, error);
    pooling->normalizes |= !strcmp(class, "Normalize");
    return !strcmp(class, "Normalize") || !strcmp(class, "Transformer") ||
           refuse(repository, "modules.json", "type", type, error);
}

/* The library's other files. `key` must be null or false there. */
static bool read_options(const Repository *repository, const char *file, const char *key, Pooling *pooling,
                         Error *error)
{
    Json *config;
    if (!repository_read_json(repository, file, &config, error))
        return false;
    int64_t length;
    if (json_as_int(json_member(config, "max_seq_length"), &length) && length > 0)
        pooling->max_length = min_i64(pooling->max_length, length);
    bool ok = config_says(config, key, "null") || config_says(config, key, "false") ||
              refuse(repository, file, key, json_member(config, key), error);
    json_free(config);
    return ok;
}

/* Then sentence-transformers' own lower-casing changes nothing. */
static bool tokenizer_lowers_case(const Repository *repository)
{
    Json *config;
    bool lowers = repository_read_json(repository, "tokenizer_config.json", &config, &(Error){0}) &&
                  config_says(config, "do_lower_case", "true");
    json_free(config);
    return lowers;
}

bool family_read_pooling(const Repository *repository, const Family *family, Pooling *pooling, Error *error)
{
    *pooling = (Pooling){"mean_of_tokens", false, family->max_positions};
    Json *modules;
    if (!repository_read_json(repository, "modules.json", &modules, error))
        return false;
    if (!modules)
        return true;
    bool ok = true;
    for (int k = 0; ok && k < json_length(modules); k++)
        ok = read_module(repository, json_item(modules, k), pooling, error);
    json_free(modules);
    return ok &&
           read_options(repository, "sentence_bert_config.json",
                        tokenizer_lowers_case(repository) ? "" : "do_lower_case", pooling, error) &&
           read_options(repository, "config_sentence_transformers.json", "default_prompt_name", pooling,
                        error);
}

void family_write_pooling(const Family *family, const Pooling *pooling, Text *text)
{
    text_printf(text, "  - {op: %s, name: pooled, in: [%s%s]}\n", pooling->block, family->trunk,
                strcmp(pooling->block, "first_token") != 0 ? ", segments" : "");
    /* A block's result would go by its last node's name in the columns of `predict`. */
    text_printf(text, "%s  - {op: identity, name: %s}\n", pooling->normalizes ? "  - unit_length\n" : "",
                EMBEDDING_NODE);
}
