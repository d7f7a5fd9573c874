/* Drawing a tensor's first values. Users' seeds depend on these exact bits. */
#pragma once

#include "graph/sharding/piece.h"

/* The tensor's element k is a pure function of `draw` and k. Several threads may draw at once. */
void draw_piece(Draw draw, Piece piece, float *destination);
