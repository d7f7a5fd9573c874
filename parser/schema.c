#include "parser/schema.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "parser/definition.h"
#include "parser/limits.h"
#include "parser/net/attributes.h"
#include "parser/quantity.h"

/* Any value may be null, or text with a variable in it. JSON Schema applies `pattern` only to text, `minimum`
 * only to numbers, and so on, so one schema can allow them all and still give an exact complaint. */
#define VARIABLE "'pattern': '[$]'"
#define EXPRESSION "'pattern': '[$0-9]'"
#define SCALARS "'string', 'number', 'boolean', 'null'"
#define USE(name) "{'$ref': '#/definitions/" name "'}"
#define MAPPING_OF(values)                                                                                   \
    "{'type': ['object', 'string', 'null'], " VARIABLE ", 'patternProperties': {'^(x-|<<$)': {}}, "          \
    "'additionalProperties': " values "}"

/* JSON with ' for its quotes. */
static Json *literal(const char *text)
{
    size_t size = strlen(text);
    char *json = allocate(size + 1, 1);
    for (size_t k = 0; k < size; k++)
        json[k] = (char)(text[k] == '\'' ? '"' : text[k]);
    Json *parsed = json_parse(json, size, "", &(Error){0});
    assert(parsed);
    free(json);
    return parsed;
}

static Json *exact_number(double number)
{
    return number == floor(number) ? json_new_int((int64_t)number) : json_new_number(number);
}

static Json *word_list(const char *const *words)
{
    Json *list = json_new_array();
    for (; *words; words++)
        json_push(list, json_new_text(*words));
    return list;
}

static Json *either(Json *one, Json *other)
{
    Json *schema = json_new_object(), *options = json_put(schema, "anyOf", json_new_array());
    json_push(options, one);
    json_push(options, other);
    return schema;
}

/* One of the words, which it takes, or what `other` describes. */
static Json *words_or(Json *words, const char *other)
{
    Json *listed = json_new_object();
    json_put(listed, "enum", words);
    return either(listed, literal(other));
}

static Json *choice_schema(const char *const *choices)
{
    return words_or(word_list(choices), USE("variable"));
}

static Json *number_schema(NumberType type, bool may_be_list)
{
    Json *schema = literal(label_printf("{'type': ['%s', %s'string', 'null'], " EXPRESSION "}",
                                        type.is_whole ? "integer" : "number", may_be_list ? "'array', " : "")
                               .text);
    Bounds bounds = type.bounds;
    bool is_bounded = bounds.min != 0 || bounds.max != 0;
    if (is_bounded && fabs(bounds.min) < MAX_SIZE)
        json_put(schema, bounds.excludes_min ? "exclusiveMinimum" : "minimum", exact_number(bounds.min));
    if (is_bounded && fabs(bounds.max) < MAX_SIZE)
        json_put(schema, bounds.excludes_max ? "exclusiveMaximum" : "maximum", exact_number(bounds.max));
    if (may_be_list)
        json_put(schema, "items", number_schema(type, false));
    return schema;
}

static Json *with_lengths(Json *schema, int least, int most)
{
    json_put(schema, "minItems", json_new_int(least));
    json_put(schema, "maxItems", json_new_int(most));
    return schema;
}

/* Keys that are read by code of their own. */

static Json *version_schema(const Key *key)
{
    (void)key;
    return number_schema((NumberType){.bounds = {LANGUAGE_VERSION, LANGUAGE_VERSION}}, false);
}

static Json *repeat_schema(const Key *key)
{
    (void)key;
    return number_schema((NumberType){.bounds = {0, MAX_OPS}, .is_whole = true}, false);
}

static Json *shape_schema(const Key *key)
{
    return with_lengths(number_schema((NumberType){key->bounds, .is_whole = true}, true), 0, MAX_RANK - 1);
}

static Json *pair_schema(const Key *key)
{
    return with_lengths(number_schema((NumberType){.bounds = key->bounds}, true), 2, 2);
}

static Json *factors_schema(const Key *key)
{
    Json *schema = literal(MAPPING_OF("{}"));
    json_put(schema, "additionalProperties", number_schema((NumberType){.bounds = key->bounds}, false));
    return schema;
}

static Json *missing_schema(const Key *key)
{
    return words_or(word_list(key->choices), "{'type': ['number', 'string', 'null'], " EXPRESSION "}");
}

static Json *recompute_schema(const Key *key)
{
    return words_or(word_list(key->choices), USE("texts"));
}

static Json *background_schema(const Key *key)
{
    return either(literal("{'const': 'none'}"),
                  with_lengths(number_schema((NumberType){key->bounds, .is_whole = true}, true), 1, 3));
}

static Json *init_schema(const Key *key)
{
    (void)key;
    Json *schema = literal(MAPPING_OF("false")), *scales = json_put(schema, "properties", json_new_object());
    for (int k = 0; init_keys[k]; k++)
        json_put(scales, init_keys[k], number_schema(init_number_type(k), false));
    Json *words = json_new_object();
    json_put(words, "enum", word_list(init_words));
    return either(words, schema);
}

static Json *section_schema(const Section *section);

static Json *cluster_schema(const Key *key)
{
    (void)key;
    return either(literal("{'type': 'string'}"), section_schema(&cluster_section));
}

static Json *pretrained_schema(const Key *key)
{
    (void)key;
    return either(literal(USE("text")), section_schema(&pretrained_section));
}

/* A list's only item may stand in its place. */
static Json *list_schema(const Section *section)
{
    Json *list = literal("{'type': 'array'}");
    json_put(list, "items", section_schema(section));
    return either(list, section_schema(section));
}

static const struct {
    const Section *section;
    const char *name;
    const char *literal;
    Json *(*make)(const Key *key);
} special_keys[] = {
    {&model_section, "dfrun", .make = version_schema},
    {&model_section, "pretrained", .make = pretrained_schema},
    {&pretrained_section, "from", .literal = USE("text")},
    {&model_section, "include", .literal = USE("texts")},
    {&model_section, "vars", .literal = MAPPING_OF("{}")},
    {&model_section, "inputs", .literal = MAPPING_OF(USE("input"))},
    {&model_section, "blocks", .literal = MAPPING_OF(USE("block"))},
    {&model_section, "net", .literal = USE("net")},
    {&model_section, "outputs", .literal = USE("texts")},
    {&input_section, "classes",
     .literal = "{'anyOf': [{'const': 'auto'}, {'type': ['integer', 'array', 'string', 'null'], " EXPRESSION
                ", 'minimum': 1, 'minItems': 1, 'items': " USE("text") "}]}"},
    {&input_section, "shape", .make = shape_schema},
    {&input_section, "column", .literal = USE("text")},
    {&input_section, "columns", .literal = USE("texts")},
    {&input_section, "missing", .make = missing_schema},
    {&input_section, "unknown", .literal = USE("boolean")},
    {&input_section, "background", .make = background_schema},
    {&source_section, "arrays",
     .literal =
         "{'anyOf': [{'type': 'string', 'pattern': '[.][nN][pP][zZ]$'}, " MAPPING_OF(USE("text")) "]}"},
    {&source_section, "csv", .literal = USE("text")},
    {&source_section, "images", .literal = USE("text")},
    {&source_section, "jsonl", .literal = USE("text")},
    {&source_section, "masks", .literal = USE("text")},
    {&source_section, "pictures", .literal = USE("text")},
    {&source_section, "text", .literal = USE("text")},
    {&source_section, "tokens", .literal = USE("text")},
    {&block_section, "args", .literal = MAPPING_OF("{}")},
    {&block_section, "inputs", .literal = USE("texts")},
    {&block_section, "optional_inputs", .literal = USE("texts")},
    {&requirement_section, "that", .literal = USE("boolean")},
    {&requirement_section, "else", .literal = USE("text")},
    {&block_section, "net", .literal = USE("net")},
    {&node_section, "op", .literal = USE("callee")},
    {&node_section, "name", .literal = USE("text")},
    {&node_section, "in", .literal = USE("texts")},
    {&node_section, "repeat", .make = repeat_schema},
    {&node_section, "if", .literal = USE("boolean")},
    {&node_section, "share", .literal = USE("text")},
    {&node_section, "init", .make = init_schema},
    {&node_section, "device", .literal = USE("texts")},
    {&train_section, "lr_scale", .make = factors_schema},
    {&optimizer_section, "betas", .make = pair_schema},
    {&placement_section, "pin", .literal = MAPPING_OF(USE("texts"))},
    {&placement_section, "recompute", .make = recompute_schema},
    {&placement_section, "cluster", .make = cluster_schema},
    {&placement_section, "stages", .literal = MAPPING_OF(USE("texts"))},
};

/* A key whose reader is unknown here takes any value. */
static Json *key_schema(const Section *section, const Key *key)
{
    for (int k = 0; k < COUNT_OF(special_keys); k++)
        if (special_keys[k].section == section && !strcmp(special_keys[k].name, key->name))
            return special_keys[k].make ? special_keys[k].make(key) : literal(special_keys[k].literal);
    if (key->choices)
        return choice_schema(key->choices);
    if (key->read == field_section)
        return section_schema(key->section);
    if (key->item_section)
        return list_schema(key->item_section);
    if (key->read == field_bytes || key->read == field_rate || key->read == field_seconds)
        return number_schema((NumberType){.bounds = {0, INFINITY, .excludes_min = true}}, false);
    bool is_whole = key->read == field_int || key->read == field_int64;
    if (is_whole || key->read == field_number || key->read == field_numbers)
        return number_schema((NumberType){key->bounds, is_whole}, key->read == field_numbers);
    if (key->read == field_texts || key->read == field_patterns || key->read == field_devices)
        return literal(USE("texts"));
    return literal(key->read == field_boolean ? USE("boolean")
                   : key->read == field_text  ? USE("text")
                                              : "{}");
}

static Json *key_schemas(const Section *section)
{
    Json *properties = json_new_object();
    for (const Key *key = section->keys; key < section->keys + section->key_count; key++)
        json_put(properties, key->name, key_schema(section, key));
    return properties;
}

static Json *section_schema(const Section *section)
{
    Json *schema = literal(MAPPING_OF("false"));
    json_put(schema, "properties", key_schemas(section));
    return schema;
}

static Json *attribute_type(const Attribute *attribute)
{
    NumberType type = attribute_number_type(attribute);
    switch (attribute->type) {
    case ATTR_INT:
    case ATTR_FLOAT: return number_schema(type, false);
    case ATTR_BOOL: return literal("{'allOf': [" USE("boolean") "]}"); /* a $ref can have nothing beside it */
    case ATTR_CHOICE: return choice_schema(attribute->choices);
    case ATTR_SIZE: return with_lengths(number_schema(type, true), 1, 2);
    case ATTR_FORMULA:
    case ATTR_NAME:
    case ATTR_PROGRAM: return literal("{'type': 'string'}");
    case ATTR_INTS:
    case ATTR_FLOATS: break;
    }
    return number_schema(type, true);
}

static Json *attribute_default(const Attribute *attribute)
{
    if (attribute->type == ATTR_BOOL)
        return json_new_bool(attribute->default_value != 0);
    if (attribute->type == ATTR_CHOICE)
        return json_new_text(attribute->choices[(int)attribute->default_value]);
    return exact_number(attribute->default_value);
}

static Json *attribute_schema(const Attribute *attribute)
{
    Json *schema = attribute_type(attribute);
    if (attribute->help)
        json_put(schema, "description", json_new_text(attribute->help));
    if (!attribute->is_required && !attribute->is_optional)
        json_put(schema, "default", attribute_default(attribute));
    return schema;
}

/* If a node is of this op, then it has only the op's attributes beside the keys of every node. */
static Json *op_rule(const Op *op)
{
    Json *rule = json_new_object();
    json_put(
        rule, "if",
        literal(label_printf("{'type': 'object', 'required': ['op'], 'properties': {'op': {'const': '%s'}}}",
                             op->name)
                    .text));
    Json *node = json_put(rule, "then", literal(MAPPING_OF("false")));
    Json *properties = json_put(node, "properties", json_new_object());
    Json *required = json_put(node, "required", json_new_array());
    for (int k = 0; k < op->attribute_count; k++) {
        const Attribute *attribute = &op->attributes[k];
        if (attribute->is_internal)
            continue;
        json_put(properties, attribute->name, attribute_schema(attribute));
        if (attribute->is_required)
            json_push(required, json_new_text(attribute->name));
    }
    for (int k = 0; k < node_section.key_count; k++)
        json_put(properties, node_section.keys[k].name, json_new_object());
    return rule;
}

static void define_nodes(Json *definitions)
{
    Json *op = json_put(definitions, "op", json_new_object()),
         *names = json_put(op, "anyOf", json_new_array());
    Json *node = json_put(definitions, "node",
                          literal("{'type': ['object', 'string'], 'if': {'type': 'string'}, "
                                  "'then': " USE("callee") ", 'required': ['op']}"));
    json_put(node, "properties", key_schemas(&node_section));
    Json *rules = json_put(node, "allOf", json_new_array());
    for (int k = 0; k < op_count; k++) {
        if (!op_is_public(all_ops[k]))
            continue;
        Json *name = json_push(names, json_new_object());
        json_put(name, "const", json_new_text(all_ops[k]->name));
        json_put(name, "description", json_new_text(all_ops[k]->help));
        json_push(rules, op_rule(all_ops[k]));
    }
    json_push(names, literal(USE("variable")));
}

/* clang-format off */
static const char fixed_definitions[] = "{"
    "'variable': {'type': ['string', 'null'], " VARIABLE "},"
    "'text': {'type': [" SCALARS "]},"
    "'texts': {'type': ['array', " SCALARS "], 'items': " USE("text") "},"
    "'boolean': {'type': ['boolean', 'integer', 'string', 'null'], 'minimum': 0, 'maximum': 1, 'pattern':"
    "  '[$0-9]|(^|[ (])([Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee]|[Yy][Ee][Ss]|[Nn][Oo]|[Oo][Nn]|[Oo][Ff][Ff])($|[ )])'},"
    "'callee': {'anyOf': [" USE("op") ", {'type': 'string'}]},"
    "'net': {'if': {'type': 'array'}, 'then': {'minItems': 1, 'items': " USE("node") "}, 'else': " USE("node") "}"
"}";

/* A file with blocks may be there only to be included. In one that has none, every node is an op. */
static const char top_level[] = "{"
    "'$schema': 'http://json-schema.org/draft-07/schema#',"
    "'title': 'dfrun model',"
    "'description': 'A net, its data, its training and its placement. See dfrun(5).',"
    "'type': 'object', 'patternProperties': {'^(x-|<<$)': {}}, 'additionalProperties': false,"
    "'if': {'not': {'anyOf': [{'required': ['blocks']}, {'required': ['include']}]}},"
    "'then': {'required': ['inputs', 'net'], 'properties': {'net': {'items':"
    "  {'if': {'type': 'string'}, 'then': " USE("op") ", 'properties': {'op': " USE("op") "}}}}}"
"}";
/* clang-format on */

Json *language_schema(void)
{
    Json *schema = literal(top_level);
    json_put(schema, "properties", key_schemas(&model_section));
    Json *definitions = json_put(schema, "definitions", literal(fixed_definitions));
    json_put(definitions, "input", section_schema(&input_section));
    json_put(definitions, "block", section_schema(&block_section));
    define_nodes(definitions);
    return schema;
}
