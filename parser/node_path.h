/* Finds a node by its name for --set, in a list of nodes as it is written: nothing is evaluated yet. */
#pragma once

#include "parser/yaml/tree.h"

typedef struct {
    const Tree *const *keys; /* the rest of the path, from the node's name on */
    int count;
} NodePath;

typedef struct {
    int index;       /* in the list */
    int name_length; /* how many of the path's keys its name takes, since that may have dots */
} FoundNode;

/* `owner` is the model or the block whose `net` is searched. */
bool node_path_find(Arena *arena, const Tree *owner, NodePath path, FoundNode *found, Error *error);
