#include "tests/fuzz/mutators.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "graph/op.h"
#include "rpc/plan_wire.h"

typedef struct {
    Arena arena;
    RandomKey key;
    uint64_t draws;
} Mutator;

static size_t draw(Mutator *mutator, size_t bound)
{
    return bound ? random_below(mutator->key, mutator->draws++, bound) : 0;
}

/* Mostly a neighbour, or a size at which a kernel changes its way. */
static int64_t other_number(Mutator *mutator, int64_t old)
{
    static const int64_t sizes[] = {0, 1, 2, 3, 7, 8, 15, 16, 17, 32, 33, 64, 65, 129, 257};
    static const int64_t extremes[] = {-1, 1 << 16, 1 << 30, INT32_MAX, 1LL << 32, 1LL << 53, INT64_MAX};
    size_t way = draw(mutator, 8);
    return way == 0  ? extremes[draw(mutator, COUNT_OF(extremes))]
           : way < 4 ? sizes[draw(mutator, COUNT_OF(sizes))]
                     : (int64_t)((uint64_t)old + draw(mutator, 5) - 2);
}

static bool starts_number(const char *text, size_t at)
{
    return isdigit((unsigned char)text[at]) && (!at || !isalnum((unsigned char)text[at - 1]));
}

size_t mutate_number(uint8_t *bytes, size_t size, size_t capacity, uint64_t seed)
{
    Mutator mutator = {.key = mix64(seed)};
    const char *text = arena_copy(&mutator.arena, bytes, size);
    IntVec starts = {0};
    for (size_t at = 0; at < size; at++)
        if (starts_number(text, at))
            vec_push(&mutator.arena, &starts, (int)at);
    size_t chosen = starts.count ? (size_t)starts.items[draw(&mutator, (size_t)starts.count)] : size;
    int64_t old = strtoll(text + chosen, NULL, 10), number = other_number(&mutator, old);
    bool is_everywhere = !draw(&mutator, 4);
    Text result = {0};
    for (size_t at = 0; at < size;) {
        if (at == chosen ||
            (is_everywhere && starts_number(text, at) && strtoll(text + at, NULL, 10) == old)) {
            text_printf(&result, "%" PRId64, number);
            at += strspn(text + at, "0123456789");
        } else {
            text_append(&result, text + at++, 1);
        }
    }
    size = starts.count && result.size <= capacity ? result.size : 0;
    memcpy(bytes, text_string(&result), size);
    text_free(&result);
    arena_free(&mutator.arena);
    return size;
}

static void change_element(Mutator *mutator, ProtobufCType type, void *elements, size_t index)
{
    if (type == PROTOBUF_C_TYPE_INT64) {
        int64_t *number = (int64_t *)elements + index;
        *number = other_number(mutator, *number);
    } else if (type == PROTOBUF_C_TYPE_INT32 || type == PROTOBUF_C_TYPE_SINT32) {
        int32_t *number = (int32_t *)elements + index;
        *number = (int32_t)other_number(mutator, *number);
    } else if (type == PROTOBUF_C_TYPE_DOUBLE) {
        double *number = (double *)elements + index;
        *number = (double)other_number(mutator, *number > -1e9 && *number < 1e9 ? (int64_t)*number : 0);
    }
}

/* Any number of a value or a node, or the length of one of its lists. */
static void change_field(Mutator *mutator, ProtobufCMessage *message)
{
    const ProtobufCFieldDescriptor *field =
        &message->descriptor->fields[draw(mutator, message->descriptor->n_fields)];
    void *member = (char *)message + field->offset;
    if (field->label != PROTOBUF_C_LABEL_REPEATED) {
        change_element(mutator, field->type, member, 0);
        return;
    }
    size_t *count = (size_t *)((char *)message + field->quantifier_offset);
    size_t size = field->type == PROTOBUF_C_TYPE_INT32 ? 4 : 8, way = *count ? draw(mutator, 6) : 0;
    void *longer = arena_allocate(&mutator->arena, *count + 1, size);
    *(void **)member = *count ? memcpy(longer, *(void **)member, *count * size) : longer;
    if (way == 1)
        --*count;
    else
        change_element(mutator, field->type, longer, way ? draw(mutator, *count) : (*count)++);
}

/* Operands go on agreeing if one size changes wherever it stands, or in most places. */
static void change_size(Mutator *mutator, const Wire__Plan *plan, const Wire__Value *example)
{
    int64_t old = example->n_dims ? example->dims[draw(mutator, example->n_dims)] : 1;
    int64_t size = other_number(mutator, old);
    size_t axis = draw(mutator, 8);
    for (size_t k = 0; k < plan->n_values; k++)
        for (size_t d = 0; d < plan->values[k]->n_dims; d++)
            if (plan->values[k]->dims[d] == old && (axis > 3 || d == axis))
                plan->values[k]->dims[d] = size;
    for (size_t k = 0; axis % 2 && k < plan->n_nodes; k++)
        for (size_t n = 0; n < plan->nodes[k]->n_setting_numbers; n++)
            if (plan->nodes[k]->setting_numbers[n] == (double)old)
                plan->nodes[k]->setting_numbers[n] = (double)size;
}

static void change_op(Mutator *mutator, Wire__Node *node)
{
    size_t index = draw(mutator, (size_t)op_count);
    for (int tries = 0; tries < op_count && (size_t)all_ops[index]->attribute_count != node->n_setting_counts;
         tries++)
        index = (index + 1) % (size_t)op_count;
    node->op = (char *)all_ops[index]->name;
}

static void change_plan(Mutator *mutator, const Wire__Plan *plan)
{
    if (!plan->n_values || !plan->n_nodes)
        return;
    Wire__Value *value = plan->values[draw(mutator, plan->n_values)];
    /* A plan of one kernel has it in the middle. */
    Wire__Node *node = plan->nodes[draw(mutator, 2) ? plan->n_nodes / 2 : draw(mutator, plan->n_nodes)];
    size_t way = draw(mutator, 12);
    if (way < 4)
        change_size(mutator, plan, value);
    else if (way < 6)
        change_field(mutator, &value->base);
    else if (way < 8)
        change_field(mutator, &node->base);
    else if (way == 8)
        change_op(mutator, node);
    else if (way == 9 && node->n_in)
        node->in[draw(mutator, node->n_in)] = (int32_t)draw(mutator, plan->n_values);
    else if (node->n_setting_numbers)
        change_element(mutator, PROTOBUF_C_TYPE_DOUBLE, node->setting_numbers,
                       draw(mutator, node->n_setting_numbers));
}

size_t mutate_assignment(uint8_t *bytes, size_t size, size_t capacity, uint64_t seed)
{
    Mutator mutator = {.key = mix64(seed)};
    Wire__Assignment *assignment = unpack_into(&mutator.arena, &wire__assignment__descriptor, bytes, size);
    size = 0;
    if (assignment && assignment->n_plans) {
        change_plan(&mutator, assignment->plans[draw(&mutator, assignment->n_plans)]);
        assignment->allows_bf16 ^= !draw(&mutator, 8);
        if (wire__assignment__get_packed_size(assignment) <= capacity)
            size = wire__assignment__pack(assignment, bytes);
    }
    arena_free(&mutator.arena);
    return size;
}
