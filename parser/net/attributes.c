#include "parser/net/attributes.h"

#include <float.h>
#include <string.h>

const Attribute *public_attribute(const Op *op, const char *name)
{
    int index = op_attribute_index(op, name);
    return index == NONE || op->attributes[index].is_internal ? NULL : &op->attributes[index];
}

bool is_inferred_attribute(const char *name)
{
    static const char *const names[] = {"in_features", "in_channels", "num_features", "inplace"};
    for (int k = 0; k < COUNT_OF(names); k++)
        if (!strcmp(name, names[k]))
            return true;
    return false;
}

/* Without a range of its own, a number must still fit the 32 bits that kernels hold it in. */
NumberType attribute_number_type(const Attribute *attribute)
{
    NumberType type = {{.min = attribute->range.min, .max = attribute->range.max},
                       .is_whole = attribute->type != ATTR_FLOAT && attribute->type != ATTR_FLOATS};
    if (type.bounds.min == 0 && type.bounds.max == 0) {
        type.bounds.max = type.is_whole ? MAX_SIZE : FLT_MAX;
        type.bounds.min = -type.bounds.max;
    }
    return type;
}

static bool read_node_name(Reader *reader, Term term, NumberVec *bytes)
{
    const char *name;
    if (!read_text(reader, term, &name))
        return false;
    *bytes = (NumberVec){0};
    for (; *name; name++)
        vec_push(reader->arena, bytes, (unsigned char)*name);
    return true;
}

/* One number goes to `*numbers->items`; a list replaces `*numbers`. */
static bool read_setting(Reader *reader, Term term, const Attribute *attribute, NumberVec *numbers)
{
    bool truth;
    int choice;
    switch (attribute->type) {
    case ATTR_INT:
    case ATTR_FLOAT: return read_number(reader, term, attribute_number_type(attribute), numbers->items);
    case ATTR_BOOL:
        if (!read_boolean(reader, term, &truth))
            return false;
        *numbers->items = truth;
        return true;
    case ATTR_CHOICE:
        if (!read_choice(reader, term, attribute->choices, &choice))
            return false;
        *numbers->items = choice;
        return true;
    case ATTR_SIZE:
        return read_numbers(reader, term, attribute_number_type(attribute), numbers) &&
               (numbers->count == 1 || numbers->count == 2 ||
                fail_on(reader, term, "'%s' takes one number or [height, width], not %d numbers", term.key,
                        numbers->count));
    case ATTR_NAME: return read_node_name(reader, term, numbers);
    case ATTR_FORMULA: /* read_formula knows the names */
    case ATTR_PROGRAM: numbers->count = 0; return true;
    case ATTR_INTS:
    case ATTR_FLOATS: break;
    }
    return read_numbers(reader, term, attribute_number_type(attribute), numbers);
}

bool read_attributes(Reader *reader, Term node, Arena *scratch, LayerCall *call)
{
    const Op *op = call->op;
    Span *spans = arena_new(scratch, Span, op->attribute_count);
    call->settings = op_default_settings(reader->arena, op);
    call->setting_spans = spans;
    for (int k = 0; k < op->attribute_count; k++) {
        const Attribute *attribute = &op->attributes[k];
        if (attribute->is_internal)
            continue;
        Term term = term_member(node, attribute->name);
        if (!term_follow(reader, &term))
            return false;
        if (term_is_null(term) && attribute->is_required)
            return fail_on(reader, term, "%s needs '%s': %s", op->name, attribute->name, attribute->help);
        if (term_is_null(term))
            continue;
        double number;
        NumberVec numbers = {&number, 1, 1};
        if (!read_setting(reader, term, attribute, &numbers))
            return false;
        op_set(reader->arena, op, call->settings, attribute->name, numbers.items, numbers.count);
        spans[k] = term_span(term);
    }
    return true;
}

const char *const init_words[] = {"zeros", "ones", "kaiming_normal", "xavier_uniform", NULL};
static const InitKind init_word_kinds[] = {INIT_ZEROS, INIT_ONES, INIT_KAIMING_NORMAL, INIT_XAVIER_UNIFORM};
const char *const init_keys[] = {"normal", "uniform", "constant", NULL};
static const InitKind init_key_kinds[] = {INIT_NORMAL, INIT_UNIFORM, INIT_CONSTANT};

NumberType init_number_type(int key)
{
    return (NumberType){.bounds = {init_key_kinds[key] == INIT_CONSTANT ? -FLT_MAX : 0, FLT_MAX}};
}

static bool read_scaled_init(Reader *reader, Term term, Init *init)
{
    int index;
    if (term.tree->entries.count != 1)
        return fail_on(reader, term, "'init' takes one key, not %d", term.tree->entries.count);
    if (!read_choice(reader, term_make(term.tree->entries.items[0].key, term.scope, term.key), init_keys,
                     &index))
        return false;
    init->kind = init_key_kinds[index];
    return read_number(reader, term_entry(term, 0), init_number_type(index), &init->scale);
}

static bool read_named_init(Reader *reader, Term term, Init *init)
{
    int index;
    if (!read_choice(reader, term, init_words, &index))
        return false;
    init->kind = init_word_kinds[index];
    return true;
}

bool read_init(Reader *reader, Term term, Init *init)
{
    if (!term_follow(reader, &term))
        return false;
    if (term_is_null(term))
        return true;
    bool has_scale = term.tree->kind == TREE_MAPPING;
    bool ok = has_scale ? read_scaled_init(reader, term, init) : read_named_init(reader, term, init);
    if (ok)
        return true;
    error_add_line(reader->error, "'init' is zeros, ones, kaiming_normal, xavier_uniform, {normal: STD}, "
                                  "{uniform: BOUND} or {constant: VALUE}");
    return false;
}
