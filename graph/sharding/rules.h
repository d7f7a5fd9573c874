/* What an op's `dimensions` and `narrow` rules are written with. */
#pragma once

#include "graph/sharding/dimensions.h"

/* Labels the operands from a text such as "...i, oi, +o -> ...o", which leaves out the rows. A letter is a
 * label, and `_` has none. `...` is any number of dimensions, aligned at their ends, and `+` marks an addend.
 * Operands that the node or the text lacks are skipped. A dimension of size 1 gets no label. */
void label_dimensions(Dimensions *dimensions, const char *text);
/* "..." for every operand, but for a total in doubles over rows. It is the whole rule of most element-wise
 * ops. */
void label_by_broadcasting(Dimensions *dimensions);
/* The same, as the rule of an op that only adds its inputs. */
void label_as_sum(Dimensions *dimensions);

int letter_label(char letter);
/* What "..." alone gives to dimension `dim` of so many. */
int position_label(int rank, int dim);

/* A dot among the letters is all that "..." stands for. */
void set_obstacle(Dimensions *dimensions, const char *letters, const char *obstacle);
void set_units(Dimensions *dimensions, char letter, int64_t units);
void start_split_on(Dimensions *dimensions, char letter);

/* The most units at which both of these can be cut: their greatest common divisor. */
int64_t common_units(int64_t a, int64_t b);

/* A member's part of an attribute or a size, of which the whole node has `whole`. */
int64_t narrowed(const Narrowing *share, int64_t whole);
/* Where that part starts, given its size. Only for a label with `units`, and a dimension without sections. */
int64_t first_index(const Narrowing *share, int64_t own_size);
/* The node gets settings of its own, with this one changed. */
void narrow_setting(Builder *builder, Node *node, const char *name, int64_t number);
/* Likewise a list of inputs of its own. */
void replace_input(Builder *builder, Node *node, int index, ValueId input);
