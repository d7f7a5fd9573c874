/* An ordered set, with every operation in logarithmic time. Callers embed an item in their own structs, and
 * own the memory. An empty tree is NULL. */
#pragma once

#include "base/common.h"

/* Ordered by key, then by tie. While an item is in a tree, these may change only if its position stays. */
typedef struct OrderedSetItem {
    int64_t key, tie;
    struct OrderedSetItem *children[2];
} OrderedSetItem;

/* No two items may have the same key and tie. */
void ordered_set_insert(OrderedSetItem **set, OrderedSetItem *item);
void ordered_set_remove(OrderedSetItem **set, const OrderedSetItem *item);

/* The first item whose key is at least `key`, or NULL. */
OrderedSetItem *ordered_set_first_from(OrderedSetItem *set, int64_t key);
