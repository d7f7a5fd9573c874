/* A treap: a search tree that is also a heap by a scrambled number, which keeps it shallow. */
#include "base/ordered_set.h"

/* The address only decides the tree's shape, which callers cannot see. */
static uint64_t priority(const OrderedSetItem *item)
{
    uint64_t bits = (uint64_t)(uintptr_t)item * 0x9e3779b97f4a7c15U;
    return (bits ^ bits >> 32) * 0x9e3779b97f4a7c15U;
}

static int side_of(const OrderedSetItem *parent, const OrderedSetItem *item)
{
    return item->key != parent->key ? item->key > parent->key : item->tie > parent->tie;
}

/* The item takes the place of the first one that it outranks, whose subtree is split around it. */
void ordered_set_insert(OrderedSetItem **set, OrderedSetItem *item)
{
    while (*set && priority(*set) > priority(item))
        set = &(*set)->children[side_of(*set, item)];
    OrderedSetItem **ends[] = {&item->children[0], &item->children[1]};
    for (OrderedSetItem *rest = *set; rest;) {
        int side = side_of(rest, item);
        *ends[!side] = rest;
        ends[!side] = &rest->children[side];
        rest = rest->children[side];
    }
    *ends[0] = *ends[1] = NULL;
    *set = item;
}

/* Its two subtrees are zipped together. */
void ordered_set_remove(OrderedSetItem **set, const OrderedSetItem *item)
{
    while (*set != item)
        set = &(*set)->children[side_of(*set, item)];
    OrderedSetItem *rest[] = {item->children[0], item->children[1]};
    while (rest[0] && rest[1]) {
        int side = priority(rest[1]) > priority(rest[0]);
        *set = rest[side];
        set = &rest[side]->children[!side];
        rest[side] = *set;
    }
    *set = rest[0] ? rest[0] : rest[1];
}

OrderedSetItem *ordered_set_first_from(OrderedSetItem *set, int64_t key)
{
    OrderedSetItem *first = NULL;
    for (; set; set = set->children[set->key < key])
        first = set->key < key ? first : set;
    return first;
}
