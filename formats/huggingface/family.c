/* Reads a config.json by its family's rules. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "formats/huggingface/family_rules.h"

/* transformers' names, and the op or the block of configs/blocks/activations.yaml for each. */
static const struct {
    const char *name, *op;
} activations[] = {
    {"gelu", "gelu"},
    {"gelu_python", "gelu"},
    {"gelu_new", "gelu_tanh"},
    {"gelu_pytorch_tanh", "gelu_tanh"},
    {"gelu_fast", "gelu_tanh"},
    {"gelu_python_tanh", "gelu_tanh"},
    {"gelu_accurate", "gelu_tanh"},
    {"quick_gelu", "quick_gelu"},
    {"silu", "silu"},
    {"swish", "silu"},
    {"relu", "relu"},
    {"relu2", "relu2"},
    {"relu6", "relu6"},
    {"leaky_relu", "leaky_relu"},
    {"mish", "mish"},
    {"hardswish", "hardswish"},
    {"tanh", "tanh"},
    {"sigmoid", "sigmoid"},
};

typedef struct {
    Arena *arena;
    const Json *config;
    const char *what;
    Family *family;
    Error *error;
} ConfigReader;

Label show_json(const Json *json)
{
    Text text = {0};
    if (json)
        json_write(&text, json, JSON_SHORT_DIGITS);
    const char *all = json ? text_string(&text) : "null";
    int shown = (int)min_i64((int64_t)strlen(all), 80);
    while ((all[shown] & 0xC0) == 0x80) /* within a character */
        shown--;
    Label label = label_printf("%.*s%s", shown, all, all[shown] ? "…" : "");
    text_free(&text);
    return label;
}

static bool is_null(const Json *json)
{
    return !json || json_holds_null(json);
}

const Json *config_lookup(const Json *config, const char *keys, Label *found)
{
    const char *rope =
        json_next_key(json_member(config, "rope_scaling"), NULL) ? "rope_scaling" : "rope_parameters";
    for (size_t length; *keys; keys += length + (keys[length] == ' ')) {
        length = strcspn(keys, " ");
        Label key = label_printf("%.*s", (int)length, keys);
        const char *inner = strncmp(key.text, "rope.", 5) ? NULL : key.text + 5;
        const Json *value =
            inner ? json_member(json_member(config, rope), inner) : json_member(config, key.text);
        *found = inner ? label_printf("%s.%s", rope, inner) : key;
        if (value)
            return value;
    }
    return NULL;
}

const FamilyVar *family_var(const Family *family, const char *name)
{
    vec_each (const FamilyVar, var, family->vars)
        if (!strcmp(var->name, name))
            return var;
    return NULL;
}

double family_number(const Family *family, const char *name)
{
    const FamilyVar *var = family_var(family, name);
    return var ? var->number : 0;
}

const char *family_block(int index)
{
    return family_rules[index].block;
}

static bool is_among(const char *word, const char *words)
{
    return strstr(label_printf(" %s ", words).text, label_printf(" %s ", word).text) != NULL;
}

/* Each item of a list is judged by itself. */
static bool check_allowed(ConfigReader *reader, const SettingRule *rule)
{
    Label key;
    const Json *value = config_lookup(reader->config, rule->keys, &key);
    int count = json_length(value);
    for (int k = 0; !is_null(value) && k < (count == NONE ? 1 : count); k++) {
        Label shown = show_json(count == NONE ? value : json_item(value, k));
        if (!is_among(shown.text, rule->allowed))
            return fail(reader->error, STATUS_FILE, "%s has %s: %s, but dfrun does not support %s",
                        reader->what, key.text, shown.text, rule->lack);
    }
    return true;
}

static double operand_value(const Family *family, const char *word, size_t length)
{
    const FamilyVar *var = family_var(family, label_printf("%.*s", (int)length, word).text);
    return var ? var->number : !strncmp(word, "true", length) ? 1 : strtod(word, NULL);
}

/* Of a value in a rule. */
static double rule_number(const Family *family, const char *text)
{
    size_t length = strcspn(text, " ");
    double first = operand_value(family, text, length);
    if (!text[length])
        return first;
    const char *rest = text + length + strlen(" * ");
    double second = operand_value(family, rest, strlen(rest));
    return text[length + 1] == '*' ? first * second : floor(first / second);
}

/* `quoted` is a JSON string. NULL if it is not supported. */
static const char *activation_op(const char *quoted)
{
    for (int k = 0; k < COUNT_OF(activations); k++)
        if (!strcmp(quoted, label_printf("\"%s\"", activations[k].name).text))
            return activations[k].op;
    return NULL;
}

/* Returns NULL, or what the value should have been. */
static const char *read_number(RuleType type, const Json *value, double *number)
{
    if (type == RULE_FLAG) {
        bool truth, is_flag = json_as_bool(value, &truth);
        *number = is_flag && truth;
        return is_flag ? NULL : "true or false";
    }
    if (json_length(value) == 2 && json_same(json_item(value, 0), json_item(value, 1)))
        value = json_item(value, 0); /* the sides of a square */
    bool is_number = json_as_number(value, number);
    if (type == RULE_DROPOUT)
        return is_number && *number >= 0 && *number <= 1 ? NULL : "a number from 0 to 1";
    if (type == RULE_NUMBER)
        return is_number && *number > 0 ? NULL : "a number above 0";
    return is_number && *number >= 1 && *number <= INT32_MAX && *number == floor(*number)
               ? NULL
               : "one whole number from 1 to 2,147,483,647";
}

static bool read_setting(ConfigReader *reader, const SettingRule *rule)
{
    Family *family = reader->family;
    Label key = {"model_type"};
    bool applies = !rule->applies || rule->applies(reader->config);
    const Json *value = rule->keys ? config_lookup(reader->config, rule->keys, &key) : NULL;
    const char *fallback = rule->absent && applies && (!value || !rule->usual) ? rule->absent : rule->usual;
    bool is_given = applies && !is_null(value);
    if (!is_given && !strcmp(fallback, "null"))
        return fail(reader->error, STATUS_FILE, "%s lacks %s, which its scaling of positions needs",
                    reader->what, key.text);
    FamilyVar var = {rule->var, .key = arena_string(reader->arena, key.text),
                     .is_argument = !rule->is_outside, .is_dropout = rule->type == RULE_DROPOUT};
    const char *wanted = NULL;
    if (rule->type == RULE_ACTIVATION) {
        var.value = activation_op(is_given ? show_json(value).text : fallback);
        var.is_default = var.value && !strcmp(var.value, activation_op(rule->usual));
        wanted = var.value ? NULL : "an activation that it knows, such as gelu, gelu_new, silu or relu";
    } else {
        var.number = rule_number(family, fallback);
        wanted = is_given ? read_number(rule->type, value, &var.number) : NULL;
        var.is_default = rule->usual && var.number == rule_number(family, rule->usual);
        var.value = rule->type != RULE_FLAG ? arena_string(reader->arena, spell_number(var.number, 15).text)
                    : var.number            ? "true"
                                            : "false";
    }
    if (wanted)
        return fail(reader->error, STATUS_FILE, "%s has %s: %s, but dfrun needs %s there", reader->what,
                    key.text, show_json(value).text, wanted);
    vec_push(reader->arena, &family->vars, var);
    return true;
}

static bool apply_rules(ConfigReader *reader, const FamilyRules *rules)
{
    Family *family = reader->family;
    *family = (Family){rules,
                       rules->model_type,
                       rules->kind,
                       rules->include,
                       rules->block,
                       rules->trunk,
                       rules->logits,
                       rules->token_table,
                       rules->linears,
                       rules->pooler,
                       .architecture = rules->architecture};
    for (int k = 0; k < COUNT_OF(rules->settings); k++)
        for (const SettingRule *rule = rules->settings[k]; rule && (rule->var || rule->keys); rule++)
            if (!(rule->type == RULE_ONLY ? check_allowed(reader, rule) : read_setting(reader, rule)))
                return false;
    int64_t window = (int64_t)family_number(family, "sliding_window");
    family->max_positions =
        min_i64((int64_t)family_number(family, "max_positions"), window ? window : INT64_MAX);
    family->vocabulary = (int64_t)family_number(family, "vocabulary");
    family->ties_embeddings = family_number(family, "tied") != 0;
    family->attention_dropout = family_number(family, "attention_dropout");
    return true;
}

static void add_resnet_var(ConfigReader *reader, const char *name, const char *value)
{
    vec_push(reader->arena, &reader->family->vars,
             (FamilyVar){name, arena_string(reader->arena, value), "architecture", strtod(value, NULL)});
}

static bool read_timm(ConfigReader *reader, const Json *architecture)
{
    const ResNetShape *shape = resnet_shapes;
    const char *name = json_as_text(architecture), *known = "";
    for (; shape->name && strcmp(shape->name, name) != 0; shape++)
        known = arena_printf(reader->arena, "%s%s%s", known, *known ? ", " : "", shape->name);
    if (!shape->name)
        return fail(reader->error, STATUS_FILE,
                    "%s has architecture: %s, but of timm's models dfrun supports only %s", reader->what,
                    show_json(architecture).text, known);
    if (!apply_rules(reader, shape->groups ? &bottleneck_resnet_rules : &basic_resnet_rules))
        return false;
    reader->family->architecture = shape->name;
    add_resnet_var(reader, "units", shape->units);
    if (shape->groups) {
        add_resnet_var(reader, "inner", label_printf("%d", shape->groups * shape->group_width).text);
        add_resnet_var(reader, "groups", label_printf("%d", shape->groups).text);
    }
    return true;
}

bool family_read(Arena *arena, const Json *config, const char *what, Family *family, Error *error)
{
    ConfigReader reader = {arena, config, what, family, error};
    const Json *type = json_member(config, "model_type"), *architecture = json_member(config, "architecture");
    const char *name = json_as_text(type), *known = "";
    if (json_as_text(architecture) && (!name || !strcmp(name, "timm_wrapper")))
        return read_timm(&reader, architecture);
    for (const FamilyRules *rules = family_rules; rules->model_type; rules++) {
        if (name && !strcmp(name, rules->model_type))
            return apply_rules(&reader, rules);
        known = arena_printf(arena, "%s%s, ", known, rules->model_type);
    }
    return fail(error, STATUS_FILE, "%s has %s, but dfrun supports only %sand timm's ResNets", what,
                type ? label_printf("model_type: %s", show_json(type).text).text : "no model_type", known);
}

bool repository_read_json(const Repository *repository, const char *name, Json **json, Error *error)
{
    const char *text, *what = arena_printf(repository->arena, "%s/%s", repository->source, name);
    *json = NULL;
    if (!repository_read(repository, name, &text, error))
        return false;
    if (!text)
        return true;
    *json = json_parse_lenient(text, strlen(text), what, error);
    return *json != NULL;
}

bool family_open(const Repository *repository, Family *family, Error *error)
{
    Json *config;
    if (!repository_read_json(repository, "config.json", &config, error))
        return false;
    if (!config) {
        error_set(
            error, STATUS_FILE,
            "%s has no config.json, which says what net it is; give a model as transformers or timm saves it",
            repository->source);
        repository_explain_absence(repository, error);
        return false;
    }
    bool ok =
        family_read(repository->arena, config,
                    arena_printf(repository->arena, "%s/config.json", repository->source), family, error);
    json_free(config);
    return ok;
}
