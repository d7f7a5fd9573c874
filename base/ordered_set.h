/* An ordered set, with every operation in logarithmic time. Callers embed an item in their own structs, and
 * own the memory. An empty tree is NULL. */
#pragma once

#include "base/common.h"

/* Ordered by key, then by tie. While an item is in a tree, these may only change in ways that keep its rank.
 */
typedef struct TreeItem {
    int64_t key, tie;
    struct TreeItem *children[2];
} TreeItem;

/* No two items may have the same key and tie. */
void tree_insert(TreeItem **tree, TreeItem *item);
void tree_remove(TreeItem **tree, const TreeItem *item);

/* The first item whose key is at least `key`, or NULL. */
TreeItem *tree_first_from(TreeItem *tree, int64_t key);
