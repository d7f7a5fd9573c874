/* A treap: a binary search tree that is also a heap by a hashed priority, which keeps it shallow. */
#include "base/ordered_set.h"

/* The address only decides the tree's shape, which callers cannot see. */
static uint64_t priority(const OrderedSetItem *item)
{
    uint64_t bits = (uint64_t)(uintptr_t)item * 0x9e3779b97f4a7c15U;
    return (bits ^ bits >> 32) * 0x9e3779b97f4a7c15U;
}

enum { LEFT, RIGHT };

static int opposite(int side)
{
    return side == LEFT ? RIGHT : LEFT;
}

static int side_of(const OrderedSetItem *parent, const OrderedSetItem *item)
{
    bool is_after = item->key != parent->key ? item->key > parent->key : item->tie > parent->tie;
    return is_after ? RIGHT : LEFT;
}

/* The item takes the place of the first one of lower priority, whose subtree is split around it. */
void ordered_set_insert(OrderedSetItem **set, OrderedSetItem *item)
{
    while (*set && priority(*set) > priority(item))
        set = &(*set)->children[side_of(*set, item)];
    OrderedSetItem **ends[] = {&item->children[LEFT], &item->children[RIGHT]};
    for (OrderedSetItem *rest = *set; rest;) {
        int side = side_of(rest, item);
        *ends[opposite(side)] = rest;
        ends[opposite(side)] = &rest->children[side];
        rest = rest->children[side];
    }
    *ends[LEFT] = *ends[RIGHT] = NULL;
    *set = item;
}

/* Its two subtrees are merged, by priority. */
void ordered_set_remove(OrderedSetItem **set, const OrderedSetItem *item)
{
    while (*set != item)
        set = &(*set)->children[side_of(*set, item)];
    OrderedSetItem *rest[] = {item->children[LEFT], item->children[RIGHT]};
    while (rest[LEFT] && rest[RIGHT]) {
        int side = priority(rest[RIGHT]) > priority(rest[LEFT]) ? RIGHT : LEFT;
        *set = rest[side];
        set = &rest[side]->children[opposite(side)];
        rest[side] = *set;
    }
    *set = rest[LEFT] ? rest[LEFT] : rest[RIGHT];
}

OrderedSetItem *ordered_set_first_from(OrderedSetItem *set, int64_t key)
{
    OrderedSetItem *first = NULL;
    while (set) {
        if (set->key < key) {
            set = set->children[RIGHT];
        } else {
            first = set;
            set = set->children[LEFT];
        }
    }
    return first;
}
