#include "graph/sharding/rules.h"

#include <string.h>

#include "graph/builder.h"

enum { FIRST_LETTER = ROWS_LABEL + 1, LAST_POSITION = FIRST_LETTER + 26 };

_Static_assert(LAST_POSITION + MAX_RANK <= MAX_LABELS, "every position needs a label");

int letter_label(char letter)
{
    return FIRST_LETTER + (letter - 'a');
}

int position_label(int rank, int dim)
{
    return LAST_POSITION + (rank - 1 - dim);
}

/* `term` is one operand's part of the text, of `length` characters. */
static void label_operand(OperandDimensions *operand, const Value *value, const char *term, int length)
{
    const Shape *shape = &value->shape;
    int dim = value->kind == VALUE_ROWS;
    for (int at = 0; at < length; at++) {
        if (term[at] == '+') {
            operand->is_addend = true;
        } else if (term[at] == '.') {
            at += 2;
            for (int end = shape->rank - (length - at - 1); dim < end; dim++)
                operand->labels[dim] = shape->dims[dim] > 1 ? position_label(end, dim) : NONE;
        } else if (dim < shape->rank) {
            operand->labels[dim] = term[at] != '_' && shape->dims[dim] > 1 ? letter_label(term[at]) : NONE;
            dim++;
        }
    }
}

static void label_side(const Block *block, IntVec values, OperandDimensions *operands, const char *text)
{
    for (int k = 0; k < values.count; k++) {
        text += strspn(text, ", ");
        int length = (int)strcspn(text, ", -");
        label_operand(&operands[k], &block->values.items[values.items[k]], text, length);
        text += length;
    }
}

void label_dimensions(Dimensions *dimensions, const char *text)
{
    label_side(dimensions->block, dimensions->node->in, dimensions->in, text);
    label_side(dimensions->block, dimensions->node->out, dimensions->out, strchr(text, '>') + 1);
}

void label_by_broadcasting(Dimensions *dimensions)
{
    const Node *node = dimensions->node;
    for (int k = 0; k < node->in.count; k++)
        label_operand(&dimensions->in[k], node_input(dimensions->block, node, k), "...", 3);
    for (int k = 0; k < node->out.count; k++)
        if (node_output(dimensions->block, node, k)->type != TYPE_F64 ||
            !node_has_rows(dimensions->block, node))
            label_operand(&dimensions->out[k], node_output(dimensions->block, node, k), "...", 3);
}

void label_as_sum(Dimensions *dimensions)
{
    label_by_broadcasting(dimensions);
    dimensions->adds_inputs = true;
}

void set_obstacle(Dimensions *dimensions, const char *letters, const char *obstacle)
{
    for (; *letters; letters++) {
        if (*letters != '.')
            dimensions->labels[letter_label(*letters)].obstacle = obstacle;
        else
            for (int dim = 0; dim < MAX_RANK; dim++)
                dimensions->labels[position_label(MAX_RANK, dim)].obstacle = obstacle;
    }
}

void set_units(Dimensions *dimensions, char letter, int64_t units)
{
    dimensions->labels[letter_label(letter)].units = units;
}

void start_split_on(Dimensions *dimensions, char letter)
{
    int label = letter_label(letter);
    for (int k = 0; k < dimensions->node->in.count; k++)
        for (int dim = 0; dim < MAX_RANK; dim++)
            dimensions->labels[label].starts_split |= dimensions->in[k].labels[dim] == label;
}

int64_t common_units(int64_t a, int64_t b)
{
    return b ? common_units(b, a % b) : a;
}

int64_t narrowed(const Narrowing *share, int64_t whole)
{
    return whole / share->units * share->own.count;
}

int64_t first_index(const Narrowing *share, int64_t own_size)
{
    return own_size / share->own.count * share->own.begin;
}

void narrow_setting(Builder *builder, Node *node, const char *name, int64_t number)
{
    Arena *arena = builder->block->arena;
    Setting *settings =
        arena_copy(arena, node->settings, (size_t)node->op->attribute_count * sizeof(Setting));
    op_set_number(arena, node->op, settings, name, (double)number);
    node->settings = settings;
}

void replace_input(Builder *builder, Node *node, int index, ValueId input)
{
    node->in = ints_copy(builder->block->arena, node->in.items, node->in.count);
    node->in.items[index] = input;
}
