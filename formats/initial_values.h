/* Drawing a tensor's first values. Users' seeds depend on these exact bits. */
#pragma once

#include "graph/sharding/piece.h"

/* Element k is a pure function of `init`, `key` and k. Several threads may draw at once. */
void draw_initial_values(Init init, RandomKey key, int64_t count, float *destination);
/* The same numbers, for just a piece of the tensor. */
void draw_piece(Draw draw, Piece piece, float *destination);
