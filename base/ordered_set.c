/* A treap: a search tree that is also a heap by a scrambled number, which keeps it shallow. */
#include "base/ordered_set.h"

/* The address only decides the tree's shape, which callers cannot see. */
static uint64_t priority(const TreeItem *item)
{
    uint64_t bits = (uint64_t)(uintptr_t)item * 0x9e3779b97f4a7c15U;
    return (bits ^ bits >> 32) * 0x9e3779b97f4a7c15U;
}

static int side_of(const TreeItem *parent, const TreeItem *item)
{
    return item->key != parent->key ? item->key > parent->key : item->tie > parent->tie;
}

/* The item takes the place of the first one that it outranks, whose subtree is split around it. */
void tree_insert(TreeItem **tree, TreeItem *item)
{
    while (*tree && priority(*tree) > priority(item))
        tree = &(*tree)->children[side_of(*tree, item)];
    TreeItem **ends[] = {&item->children[0], &item->children[1]};
    for (TreeItem *rest = *tree; rest;) {
        int side = side_of(rest, item);
        *ends[!side] = rest;
        ends[!side] = &rest->children[side];
        rest = rest->children[side];
    }
    *ends[0] = *ends[1] = NULL;
    *tree = item;
}

/* Its two subtrees are zipped together. */
void tree_remove(TreeItem **tree, const TreeItem *item)
{
    while (*tree != item)
        tree = &(*tree)->children[side_of(*tree, item)];
    TreeItem *rest[] = {item->children[0], item->children[1]};
    while (rest[0] && rest[1]) {
        int side = priority(rest[1]) > priority(rest[0]);
        *tree = rest[side];
        tree = &rest[side]->children[!side];
        rest[side] = *tree;
    }
    *tree = rest[0] ? rest[0] : rest[1];
}

TreeItem *tree_first_from(TreeItem *tree, int64_t key)
{
    TreeItem *first = NULL;
    for (; tree; tree = tree->children[tree->key < key])
        first = tree->key < key ? first : tree;
    return first;
}
