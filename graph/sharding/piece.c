#include "graph/sharding/piece.h"

#include <string.h>

#include "graph/op.h"

Piece member_piece(int state, Sharding sharding, Shape whole, int member, bool is_saved)
{
    Shape own = member_shape(sharding, whole, member);
    Piece piece = {state, .count = shape_elements(own)};
    if (sharding.spread != SPREAD_SPLIT)
        return piece;
    int64_t inner = shape_product(whole, sharding.dim + 1, whole.rank);
    piece.stride = whole.dims[sharding.dim] * inner;
    piece.own_stride = own.dims[sharding.dim] * inner;
    piece.runs = member_ranges(sharding, whole, member);
    piece.runs.count -= is_saved && member && sharding.cut.tail && piece.runs.count;
    for (IndexRange *run = piece.runs.items; run < piece.runs.items + piece.runs.count; run++)
        *run = (IndexRange){run->begin * inner, run->count * inner};
    return piece;
}

void piece_to_settings(Arena *arena, const Op *op, Setting *settings, Piece piece)
{
    op_set_number(arena, op, settings, "index", piece.state);
    op_set_number(arena, op, settings, "offset", (double)piece.offset);
    if (!piece.stride)
        return;
    double runs[2 * COUNT_OF(piece.runs.items)], *next = runs;
    for (int k = 0; k < piece.runs.count; k++) {
        *next++ = (double)piece.runs.items[k].begin;
        *next++ = (double)piece.runs.items[k].count;
    }
    op_set(arena, op, settings, "strides", (double[]){(double)piece.stride, (double)piece.own_stride}, 2);
    op_set(arena, op, settings, "runs", runs, 2 * piece.runs.count);
}

Piece piece_of_node(const Node *node, int64_t count)
{
    Piece piece = {(int)node_int(node, "index"), node_int(node, "offset"), .count = count};
    Setting strides = node_setting(node, "strides"), runs = node_setting(node, "runs");
    if (!strides.count)
        return piece;
    piece.stride = (int64_t)strides.numbers[0];
    piece.own_stride = (int64_t)strides.numbers[1];
    for (int k = 0; k < runs.count; k += 2)
        piece.runs.items[piece.runs.count++] =
            (IndexRange){(int64_t)runs.numbers[k], (int64_t)runs.numbers[k + 1]};
    return piece;
}

bool piece_is_sound(const Node *node, int64_t count)
{
    int strides = node_setting(node, "strides").count, runs = node_setting(node, "runs").count;
    if (strides != (runs ? 2 : 0) || runs % 2 || runs > 2 * (MAX_SECTIONS + 1))
        return false;
    Piece piece = piece_of_node(node, count);
    int64_t end = 0, covered = 0;
    for (int k = 0; k < piece.runs.count; k++) {
        IndexRange run = piece.runs.items[k];
        if (run.begin < end || run.count < 1)
            return false;
        end = run.begin + run.count;
        covered += run.count;
    }
    if (piece.offset < 0 || piece.offset > MAX_ELEMENTS)
        return false;
    return !runs ||
           (end <= piece.stride && covered <= piece.own_stride && piece.stride > 0 && piece.own_stride > 0 &&
            (piece.offset + count) / piece.own_stride <= MAX_ELEMENTS / piece.stride);
}

bool piece_next_run(const Piece *piece, PieceRun *run)
{
    int64_t done = run->in_piece + run->count;
    if (!piece->stride) {
        *run = (PieceRun){done, piece->offset + done, piece->count - done};
        return run->count > 0;
    }
    while (done < piece->count) {
        int64_t at = piece->offset + done, within = at % piece->own_stride;
        for (const IndexRange *range = piece->runs.items; range < piece->runs.items + piece->runs.count;
             within -= range++->count) {
            if (within >= range->count)
                continue;
            *run = (PieceRun){done, at / piece->own_stride * piece->stride + range->begin + within,
                              min_i64(range->count - within, piece->count - done)};
            return true;
        }
        done += piece->own_stride - at % piece->own_stride;
    }
    return false;
}

void piece_scatter(Piece piece, const float *values, float *tensor)
{
    for (PieceRun run = {0}; piece_next_run(&piece, &run);)
        memcpy(tensor + run.in_tensor, values + run.in_piece, (size_t)run.count * sizeof *values);
}

void draw_to_settings(Arena *arena, const Op *op, Setting *settings, Draw draw)
{
    double key[] = {(double)(draw.key >> 32), (double)(uint32_t)draw.key};
    op_set_number(arena, op, settings, "init", draw.init.kind);
    op_set_number(arena, op, settings, "scale", draw.init.scale);
    op_set(arena, op, settings, "key", key, COUNT_OF(key));
}

bool input_is_drawn(const Node *input)
{
    return node_setting(input, "key").count == 2;
}

Draw draw_of_input(const Node *input)
{
    const double *key = node_setting(input, "key").numbers;
    return (Draw){{(InitKind)node_int(input, "init"), node_number(input, "scale")},
                  (RandomKey)key[0] << 32 | (RandomKey)key[1]};
}
