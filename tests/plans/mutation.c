#include "tests/plans/mutation.h"

#include <math.h>
#include <string.h>

#include "base/random.h"
#include "graph/part.h"
#include "rewrite/verify/verify.h"

typedef struct {
    Arena *arena;
    Block *block;
    RandomKey key;
    uint64_t draws;
} Mutator;

static int draw(Mutator *mutator, int bound)
{
    return (int)random_below(mutator->key, mutator->draws++, (uint64_t)bound);
}

static int64_t other_number(Mutator *mutator, int64_t old)
{
    static const int64_t extremes[] = {0,         1,       -1,        -2,        INT32_MAX,
                                       INT32_MIN, 1 << 22, INT64_MAX, INT64_MIN, MAX_ELEMENTS};
    return draw(mutator, 3) ? (int64_t)((uint64_t)old + (uint64_t)(draw(mutator, 9) - 4))
                            : extremes[draw(mutator, COUNT_OF(extremes))];
}

static void change_int(Mutator *mutator, int *number)
{
    *number = (int)other_number(mutator, *number);
}

static void change_list(Mutator *mutator, IntVec *list)
{
    int way = list->count ? draw(mutator, 4) : 0, id = draw(mutator, mutator->block->values.count);
    if (way == 0)
        vec_push(mutator->arena, list, id);
    else if (way == 1)
        list->count--;
    else
        change_int(mutator, &list->items[draw(mutator, list->count)]);
}

/* To another value that would suit it, so that the net is rewired in ways that no pass would make. */
static void change_input(Mutator *mutator, Node *node)
{
    if (!node->in.count)
        return;
    const Value *values = mutator->block->values.items;
    int count = mutator->block->values.count, *input = &node->in.items[draw(mutator, node->in.count)];
    int id = draw(mutator, count);
    while (values[id].type != values[*input].type || !shape_equal(values[id].shape, values[*input].shape))
        id = (id + 1) % count;
    *input = id;
}

static void change_setting(Mutator *mutator, Node *node)
{
    if (!node->op->attribute_count)
        return;
    Setting *settings =
        arena_copy(mutator->arena, node->settings, (size_t)node->op->attribute_count * sizeof *settings);
    Setting *setting = &settings[draw(mutator, node->op->attribute_count)];
    int count = draw(mutator, 4) ? setting->count : draw(mutator, 4);
    double *numbers = arena_new(mutator->arena, double, count);
    for (int k = 0; k < count; k++) {
        static const double oddities[] = {NAN, INFINITY, 0.5, -1e300};
        int64_t old =
            k < setting->count && fabs(setting->numbers[k]) < MAX_SIZE ? (int64_t)setting->numbers[k] : 1;
        numbers[k] = draw(mutator, 6) ? (double)other_number(mutator, old)
                                      : oddities[draw(mutator, COUNT_OF(oddities))];
    }
    *setting = (Setting){count, numbers};
    node->settings = settings;
}

/* To an op of the same signature, since any other would fail at the first hurdle. */
static void change_op(Mutator *mutator, Node *node)
{
    int index = draw(mutator, op_count);
    while (!all_ops[index]->signature || strcmp(all_ops[index]->signature, node->op->signature) != 0)
        index = (index + 1) % op_count;
    if (all_ops[index]->attributes != node->op->attributes)
        node->settings = op_default_settings(mutator->arena, all_ops[index]);
    node->op = all_ops[index];
}

static void change_node(Mutator *mutator, Node *node)
{
    int *numbers[] = {&node->place, &node->microbatch, &node->bucket, &node->channel,
                      &node->peer,  &node->layer,      &node->state};
    IntVec *lists[] = {&node->in, &node->in, &node->out, &node->after};
    int way = draw(mutator, 12);
    if (way < 2)
        change_int(mutator, numbers[draw(mutator, COUNT_OF(numbers))]);
    else if (way < 6)
        change_list(mutator, lists[way - 2]);
    else if (way < 8)
        change_setting(mutator, node);
    else if (way < 10)
        change_op(mutator, node);
    else if (way == 10)
        node->first_row = other_number(mutator, node->first_row);
    else
        node->phase = (Phase)other_number(mutator, node->phase);
}

static void change_value(Mutator *mutator, Value *value)
{
    int *numbers[] = {&value->place,      &value->slot,  &value->base,
                      &value->shape.rank, &value->state, &value->input};
    int64_t *sizes[] = {&value->offset, &value->shape.dims[0], &value->shape.dims[draw(mutator, 4)]};
    int way = draw(mutator, 8);
    if (way < 3)
        change_int(mutator, numbers[draw(mutator, COUNT_OF(numbers))]);
    else if (way < 6)
        *sizes[way - 3] = other_number(mutator, *sizes[way - 3]);
    else if (way == 6)
        value->type = (ElementType)other_number(mutator, value->type);
    else
        value->kind = (ValueKind)other_number(mutator, value->kind);
}

static void change_place(Mutator *mutator, Place *place)
{
    int way = draw(mutator, 3);
    if (way == 0)
        place->kind = (DeviceKind)other_number(mutator, place->kind);
    else
        change_int(mutator, way == 1 ? &place->rank : &place->index);
}

static void change_loop(Mutator *mutator, Plan *part)
{
    PlanLoop *loop = &part->loops[draw(mutator, part->loop_count)];
    int *numbers[] = {&loop->begin,        &loop->end,        &loop->count,
                      &loop->microbatches, &part->loop_count, &loop->first_microbatch};
    int way = draw(mutator, COUNT_OF(numbers) + 2);
    if (way < COUNT_OF(numbers))
        change_int(mutator, numbers[way]);
    else if (way == COUNT_OF(numbers))
        loop->rows = other_number(mutator, loop->rows);
    else
        loop->is_prelude = !loop->is_prelude;
}

Parts copy_parts(Arena *arena, Parts parts, int rank)
{
    for (Plan **part = parts.of; part < parts.of + PLAN_KIND_COUNT; part++) {
        if (!*part)
            continue;
        *part = plan_part(arena, *part, rank);
        PlaceVec *places = &(*part)->places;
        places->items = arena_copy(arena, places->items, (size_t)places->count * sizeof(Place));
    }
    return parts;
}

void rewire(Arena *arena, Plan *part, uint64_t seed)
{
    Mutator mutator = {arena, &part->block, .key = random_key(seed, "rewiring")};
    Node *nodes = part->block.nodes.items;
    for (NodeId id = 1; id < part->block.nodes.count; id++)
        nodes[id].after = ints_copy(arena, &(int){id - 1}, 1);
    Node *node = &nodes[draw(&mutator, part->block.nodes.count)];
    if (draw(&mutator, 3))
        change_input(&mutator, node);
    else
        change_op(&mutator, node);
}

void mutate(Arena *arena, Parts parts, uint64_t seed)
{
    static const PlanKind kinds[] = {PLAN_TRAIN, PLAN_TRAIN, PLAN_TRAIN, PLAN_EVAL, PLAN_LOAD, PLAN_SAVE};
    Mutator mutator = {arena, .key = random_key(seed, "mutation")};
    Plan *part = parts.of[kinds[draw(&mutator, COUNT_OF(kinds))]];
    Block *block = mutator.block = &part->block;
    int way = draw(&mutator, 32);
    if (way == 0)
        change_place(&mutator, &part->places.items[draw(&mutator, part->places.count)]);
    else if (way >= 24 && part->loop_count > 0 && part->loop_count <= MAX_LOOPS)
        change_loop(&mutator, part);
    else if (way < 12)
        change_value(&mutator, &block->values.items[draw(&mutator, block->values.count)]);
    else
        change_node(&mutator, &block->nodes.items[draw(&mutator, block->nodes.count)]);
}
