/* Writes a family's model, in the model language. */
#include <inttypes.h>
#include <string.h>

#include "formats/huggingface/family_rules.h"

enum { LINE_WIDTH = 100 };

Label spell_number(double number, int digits)
{
    Label label = label_printf("%.*g", digits, number);
    char *padding = strstr(label.text, "e-0");
    if (padding)
        memmove(padding + 2, padding + 3, strlen(padding + 2));
    return label;
}

/* Only what the net reads. */
static bool is_written(const Family *family, const FamilyVar *var)
{
    if (var->is_argument)
        return !var->is_default;
    return family->rules->nodes || strstr(family->rules->head, label_printf("$%s", var->name).text);
}

void family_write_vars(const Family *family, Text *text)
{
    text_printf(text, "  # From config.json:\n");
    vec_each (const FamilyVar, var, family->vars)
        if (is_written(family, var))
            text_printf(text, "  %s: %s\n", var->name, var->value);
    if (family->attention_dropout > 0)
        text_printf(
            text, "  # In training the original also drops %g of its attention weights; this net does not.\n",
            family->attention_dropout);
}

void family_write_text_inputs(const Family *family, const char *token_keys, Text *text)
{
    text_printf(text, "  tokens: {shape: [$context], classes: $vocabulary, holds: tokens%s}\n", token_keys);
    if (family->kind == FAMILY_DECODER)
        text_printf(
            text, "  next: {shape: [$context], classes: $vocabulary, holds: next} # what the loss covers\n"
                  "  # Texts that share a window do not see each other, and each counts its own positions.\n"
                  "  segments: {shape: [$context], classes: $context + 1, holds: segments}\n"
                  "  positions: {shape: [$context], classes: $context, holds: positions}\n");
    else
        text_printf(text, "  segments: {shape: [$context], classes: 2, holds: segments} # 0 for padding\n");
    if (family_var(family, "token_types"))
        text_printf(text, "  types: {shape: [$context], classes: $token_types, holds: types}\n");
}

static void write_argument(Text *text, const char *name)
{
    size_t column = strlen(strrchr(text_string(text), '\n'));
    text_printf(text, ",%s%s: $%s", column + 2 * strlen(name) + 5 > LINE_WIDTH ? "\n     " : " ", name, name);
}

void family_write_trunk(const Family *family, Text *text)
{
    const FamilyRules *rules = family->rules;
    if (rules->nodes) {
        text_printf(text, "%s", rules->nodes);
        return;
    }
    text_printf(text, "  - {op: %s, name: %s", family->block, family->trunk);
    if (rules->inputs) {
        text_printf(text, ", in: [%s]", rules->inputs);
        write_argument(text, "context");
    }
    vec_each (const FamilyVar, var, family->vars)
        if (var->is_argument && !var->is_default)
            write_argument(text, var->name);
    text_printf(text, "}\n");
}

void family_write_head(const Family *family, const char *classes, Text *text)
{
    text_printf(text, "%s  - {op: linear, name: %s, out_features: ", family->rules->head, family->logits);
    if (family->kind != FAMILY_DECODER)
        text_printf(text, "%s, init: {normal: 0.02}}\n", classes);
    else if (family->ties_embeddings)
        text_printf(text, "$vocabulary, bias: false, share: %s}\n", family->token_table);
    else
        text_printf(text, "$vocabulary, bias: false}\n");
}

void family_write_model(const Family *family, int64_t context, int64_t classes, Text *text)
{
    text_printf(text, "include: %s\nvars:\n  context: %" PRId64 "\n", family->include, context);
    family_write_vars(family, text);
    text_printf(text, "inputs:\n");
    if (family->kind != FAMILY_VISION)
        family_write_text_inputs(family, "", text);
    else if (family->block)
        text_printf(text, "  image: {shape: [%g, $size, $size]}\n", family_number(family, "channels"));
    else
        text_printf(text, "  image: {shape: [3, 224, 224]}\n");
    text_printf(text, "net:\n");
    family_write_trunk(family, text);
    family_write_head(family, label_printf("%" PRId64, classes).text, text);
    text_printf(text, "outputs: [%s]\n", family->logits);
}
