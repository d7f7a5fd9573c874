#include "graph/op.h"

#include <assert.h>
#include <string.h>

#include "graph/ops/ops.h"

#define ADDRESS_OF_OP(name) &op_##name,
const Op *const all_ops[] = {EVERY_OP(ADDRESS_OF_OP)};
const int op_count = COUNT_OF(all_ops);

const Op *op_find(const char *name)
{
    for (int k = 0; k < op_count; k++)
        if (!strcmp(all_ops[k]->name, name))
            return all_ops[k];
    return NULL;
}

bool op_is_public(const Op *op)
{
    return op->help != NULL;
}

bool op_is_reported(const Op *op)
{
    return op->role == ROLE_LOSS || op->role == ROLE_METRIC;
}

bool op_changes_state(const Op *op)
{
    return op->signature && strstr(op->signature, "state") != NULL;
}

int op_attribute_index(const Op *op, const char *name)
{
    for (int k = 0; k < op->attribute_count; k++)
        if (!strcmp(op->attributes[k].name, name))
            return k;
    return NONE;
}

static Setting make_setting(Arena *arena, const Attribute *attribute, const double *numbers, int count)
{
    if (attribute->type == ATTR_SIZE && count == 1)
        return make_setting(arena, attribute, (double[]){*numbers, *numbers}, 2);
    return (Setting){count, arena_copy(arena, numbers, (size_t)count * sizeof *numbers)};
}

Setting *op_default_settings(Arena *arena, const Op *op)
{
    Setting *settings = arena_new(arena, Setting, op->attribute_count);
    for (int k = 0; k < op->attribute_count; k++) {
        const Attribute *attribute = &op->attributes[k];
        if (!attribute->is_required && !attribute->is_optional)
            settings[k] = make_setting(arena, attribute, &attribute->default_value, 1);
    }
    return settings;
}

void op_set(Arena *arena, const Op *op, Setting *settings, const char *name, const double *numbers, int count)
{
    int index = op_attribute_index(op, name);
    assert(index != NONE);
    settings[index] = make_setting(arena, &op->attributes[index], numbers, count);
}

void op_set_number(Arena *arena, const Op *op, Setting *settings, const char *name, double number)
{
    op_set(arena, op, settings, name, &number, 1);
}

bool node_prefers_higher(const Node *node)
{
    return node->op->role == ROLE_METRIC && !node->op->prefers_lower &&
           (op_attribute_index(node->op, "higher_is_better") == NONE || node_flag(node, "higher_is_better"));
}

char *setting_text(Arena *arena, Setting setting)
{
    char *text = arena_new(arena, char, setting.count + 1);
    for (int k = 0; k < setting.count; k++)
        text[k] = (char)setting.numbers[k];
    return text;
}

double node_flops(const Block *block, const Node *node)
{
    if (node->op->flops)
        return node->op->flops(block, node);
    if (node->op->role == ROLE_ENGINE || node->op->keeps_bytes || !node->in.count || !node->out.count)
        return 0;
    return (double)max_i64(shape_elements(node_input(block, node, 0)->shape),
                           shape_elements(node_output(block, node, 0)->shape));
}
