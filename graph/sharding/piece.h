/* State is loaded and saved in pieces. A piece is consecutive elements of what one member has of a tensor,
 * and so runs of the whole tensor, as files have it. An `input` or `output` of state names its piece. */
#pragma once

#include "base/random.h"
#include "graph/net.h"
#include "graph/sharding/sharding.h"

typedef struct {
    int state;
    int64_t offset, count; /* among the member's elements */
    /* Of a split tensor, and else zeroed: each `own_stride` of the member's elements come from these runs of
     * `stride` elements of the tensor. Any that the runs leave over are another member's to save. */
    int64_t stride, own_stride;
    IndexRanges runs;
} Piece;

/* All that a member has of a tensor. Only the first member saves the tail, which all of them have. */
Piece member_piece(int state, Sharding sharding, Shape whole, int member, bool is_saved);

/* Both for an `input` or `output` of state; `count` is that of its operand. */
void piece_to_settings(Arena *arena, const Op *op, Setting *settings, Piece piece);
Piece piece_of_node(const Node *node, int64_t count);
/* Whether the node's attributes give a piece whose indices cannot overflow. */
bool piece_is_sound(const Node *node, int64_t count);

typedef struct {
    int64_t in_piece, in_tensor, count;
} PieceRun;

/* Takes a zeroed run to the first, and any other to the next. False at the end. */
bool piece_next_run(const Piece *piece, PieceRun *run);
/* Copies a piece to where it belongs in its whole tensor. */
void piece_scatter(Piece piece, const float *values, float *tensor);

/* What an `input` draws, where no file has its tensor. Any rank can do that. */
typedef struct {
    Init init;
    RandomKey key;
} Draw;

void draw_to_settings(Arena *arena, const Op *op, Setting *settings, Draw draw);
bool input_is_drawn(const Node *input);
Draw draw_of_input(const Node *input);
