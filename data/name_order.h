/* Weights identify columns and classes by position, and models by name. These match an input's columns and
 * classes to a trained order.
 */
#pragma once

#include "graph/data.h"

/* Where each of `names` is among `known`, or NONE. An exact name comes before one in another letter case. */
IntVec find_names_among(Arena *arena, StringVec names, StringVec known);
/* The first position at which they differ, or NONE. */
int first_other_name(Arena *arena, StringVec names, StringVec known);

/* If the input has just the trained names, it takes their order. Both tell whether that changed anything. */
bool order_columns_as(Arena *arena, InputSpec *input, StringVec trained);
bool order_classes_as(Arena *arena, InputSpec *input, StringVec trained);

/* For a reader or writer of bare numbers, named by `what`. Fails with STATUS_FILE if the input is reordered,
 * since either order could be meant. */
bool check_listed_order(const InputSpec *input, const char *what, Error *error);
