/* The interpreter on a tile of a matrix, as a GEMM's epilogue. Where a panel of the tile is made of whole
 * pieces, operands are read and written where they lie. At the edges, its rows are packed into the stages. */
#pragma once

#include "devices/cpu/loops/interpreter.h"

INLINE bool is_whole_pieces(MatrixTile panel)
{
    return panel.columns == PIECE_LINE && panel.rows % PIECE_LINES == 0;
}

INLINE Slot strided_slot(float *at, int64_t pitch)
{
    return (Slot){at, PIECE_LINES * pitch, pitch};
}

/* How far the input moves from each of the panel's rows to the next, or NONE if that varies. `index` has the
 * coordinates of the panel's start. */
INLINE int64_t input_pitch(const Walk *walk, const int64_t index[MAX_RANK], MatrixTile panel)
{
    int last = walk->rank - 1;
    if (index[last] + (panel.rows - 1) * panel.pitch + panel.columns <= walk->dims[last])
        return panel.pitch * walk->strides[last][WALK_FIRST];
    bool is_even =
        last > 0 && walk->dims[last] == panel.pitch && index[last - 1] + panel.rows <= walk->dims[last - 1];
    return is_even ? walk->strides[last - 1][WALK_FIRST] : NONE;
}

INLINE Slot find_panel_input(const Stream *input, float *stage, MatrixTile panel)
{
    const Walk *walk = &input->walk;
    int64_t index[MAX_RANK], offset = locate(walk, panel.start, index);
    int64_t pitch = input_pitch(walk, index, panel), stride = walk->strides[walk->rank - 1][WALK_FIRST];
    if (pitch == 0 && stride == 0) {
        fill_piece(stage, fetch(input, input->type, offset, 0));
        return fixed_slot(stage);
    }
    if (pitch != NONE && stride == 1 && input->type == STREAM_F32 && is_whole_pieces(panel))
        return strided_slot((float *)input->at + offset, pitch);
    for (int64_t row = 0; row < panel.rows; row++) {
        float *line = stage + row * panel.columns;
        if (pitch == NONE)
            gather(input, panel.start + row * panel.pitch, panel.columns, line);
        else
            for (int64_t k = 0; k < panel.columns; k += LANES)
                store(line + k, fetch(input, input->type, offset + row * pitch + k * stride, stride));
    }
    return contiguous_slot(stage);
}

/* The results are plain floats. */
INLINE void map_panel(const Machine *machine, MatrixTile panel)
{
    const FormulaJob *job = machine->job;
    const int streams = job->input_count + job->result_count;
    for (int k = 0; k < job->input_count; k++)
        machine->slots[k] = find_panel_input(&job->streams[k], stage_of(machine, k), panel);
    for (int k = job->input_count; k < streams; k++)
        machine->slots[k] = is_whole_pieces(panel)
                                ? strided_slot((float *)job->streams[k].at + panel.start, panel.pitch)
                                : contiguous_slot(stage_of(machine, k));
    interpret(job->steps, machine->slots, panel.rows * panel.columns);
    if (is_whole_pieces(panel))
        return;
    for (int k = job->input_count; k < streams; k++)
        for (int64_t row = 0; row < panel.rows; row++)
            scatter(&job->streams[k], panel.start + row * panel.pitch, panel.columns,
                    stage_of(machine, k) + row * panel.columns);
}

static void map_tile(const FormulaJob *job, MatrixTile tile, int thread)
{
    if (tile.columns == tile.pitch || tile.rows == 1) {
        loop_map(job, (Tasks){tile.start, tile.start + tile.rows * tile.columns, thread});
        return;
    }
    const Machine machine = start_machine(job, thread);
    for (int64_t column = 0; column < tile.columns; column += PIECE_LINE)
        map_panel(&machine, (MatrixTile){tile.start + column, tile.rows,
                                         min_i64(PIECE_LINE, tile.columns - column), tile.pitch});
}
