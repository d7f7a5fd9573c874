/* The steps of recurrent layers. The state's weight is packed once for all steps. A step multiplies a tile of
 * rows and units by it, and runs their cells while the products are in L1. */
#pragma once

#include "devices/cpu/loops/gemm.h"

enum { CELL_TILE_ROWS = 6 * MICRO_ROWS };

/* Some rows and units at one step. */
typedef struct {
    int64_t time, first_row, rows, first_unit, units;
    int64_t back; /* from this step's time to that of the step before it; 0 at the first */
    bool is_last;
} CellTile;

/* Where a vector of cells has its numbers. */
typedef struct {
    int64_t state;     /* in y and its like */
    int64_t gate;      /* in the gates; each of the others is `hidden` further on */
    int64_t own;       /* in [rows, hidden] */
    int64_t remaining; /* lanes */
} CellAt;

INLINE CellAt cell_at(const RecurrentJob *job, const CellTile *tile, int64_t row, int64_t unit)
{
    int64_t position = (tile->first_row + row) * job->length + tile->time, column = tile->first_unit + unit;
    return (CellAt){position * job->hidden + column, position * job->gate_count * job->hidden + column,
                    (tile->first_row + row) * job->hidden + column, tile->units - unit};
}

INLINE float *cells_of(const RecurrentJob *job)
{
    return job->gates + job->rows * job->length * job->gate_count * job->hidden;
}

INLINE float *weight_panels(const RecurrentJob *job, int64_t first_unit)
{
    return job->packed + first_unit * job->gate_count * job->hidden;
}

/* What the step before left in `states`, which is shaped as y. */
INLINE Floats load_previous(const RecurrentJob *job, const CellTile *tile, const float *states, CellAt at)
{
    return tile->back ? load_some(states + at.state + tile->back * job->hidden, at.remaining) : splat(0);
}

INLINE void load_gates(const RecurrentJob *job, CellAt at, Floats *gates, int count)
{
    UNROLLED
    for (int k = 0; k < count; k++)
        gates[k] = load_some(job->gates + at.gate + k * job->hidden, at.remaining);
}

INLINE void store_gates(const RecurrentJob *job, float *to, CellAt at, const Floats *gates, int count)
{
    UNROLLED
    for (int k = 0; k < count; k++)
        store_some(to + at.gate + k * job->hidden, gates[k], at.remaining);
}

/* Each row's part of a step lies far from the next row's, where the processor does not look ahead. */
INLINE void prefetch_cells(const RecurrentJob *job, const CellTile *tile, int64_t row)
{
    for (int64_t unit = 0; unit < tile->units; unit += LINE_FLOATS) {
        CellAt at = cell_at(job, tile, row, unit);
        for (int64_t k = 0; k < job->gate_count; k++)
            prefetch(job->gates + at.gate + k * job->hidden);
        prefetch(job->y + at.state + (job->dy ? tile->back * job->hidden : 0));
        if (job->keeps_gates)
            prefetch(cells_of(job) + at.state);
        if (job->dy)
            prefetch(job->dy + at.state);
    }
}

/* b's gates are a tile apart. */
INLINE void lstm_cell(const RecurrentJob *job, const CellTile *tile, CellAt at, const float *b)
{
    Floats gates[LSTM_GATES];
    load_gates(job, at, gates, LSTM_GATES);
    UNROLLED
    for (int k = 0; k < LSTM_GATES; k++) {
        Floats sum = gates[k] + load_some(b + k * PANEL_COLUMNS * CELL_TILE_ROWS, at.remaining);
        gates[k] = k == 2 ? hyperbolic_tangent(sum) : sigmoid(sum);
    }
    float *cell = cells_of(job) + (job->keeps_gates ? at.state : at.own);
    Floats c = gates[0] * gates[2];
    if (tile->back)
        c += gates[1] * load_some(cell + (job->keeps_gates ? tile->back * job->hidden : 0), at.remaining);
    store_some(cell, c, at.remaining);
    store_some(job->y + at.state, gates[3] * hyperbolic_tangent(c), at.remaining);
    if (job->keeps_gates)
        store_gates(job, job->gates, at, gates, LSTM_GATES);
}

INLINE void gru_cell(const RecurrentJob *job, const CellTile *tile, CellAt at, const float *b)
{
    Floats a[GRU_GATES], of_state[GRU_GATES];
    load_gates(job, at, a, GRU_GATES);
    UNROLLED
    for (int k = 0; k < GRU_GATES; k++)
        of_state[k] = load_some(b + k * PANEL_COLUMNS * CELL_TILE_ROWS, at.remaining);
    Floats r = sigmoid(a[0] + of_state[0]), z = sigmoid(a[1] + of_state[1]);
    Floats n = hyperbolic_tangent(a[2] + r * of_state[2]);
    store_some(job->y + at.state, n + z * (load_previous(job, tile, job->y, at) - n), at.remaining);
    if (job->keeps_gates) {
        store_gates(job, job->gates, at, (Floats[]){r, z, n}, GRU_GATES);
        store_some(cells_of(job) + at.state, of_state[2], at.remaining);
    }
}

INLINE void lstm_cell_grad(const RecurrentJob *job, const CellTile *tile, CellAt at, Floats dh)
{
    Floats gates[LSTM_GATES];
    load_gates(job, at, gates, LSTM_GATES);
    Floats i = gates[0], f = gates[1], g = gates[2], o = gates[3];
    Floats squashed = hyperbolic_tangent(load_some(cells_of(job) + at.state, at.remaining));
    Floats dc = dh * o * (1 - squashed * squashed);
    if (!tile->is_last)
        dc += load_some(job->carry + at.own, at.remaining);
    store_some(job->carry + at.own, dc * f, at.remaining);
    Floats da[] = {dc * g * i * (1 - i), dc * load_previous(job, tile, cells_of(job), at) * f * (1 - f),
                   dc * i * (1 - g * g), dh * squashed * o * (1 - o)};
    store_gates(job, job->gates, at, da, LSTM_GATES);
}

INLINE void gru_cell_grad(const RecurrentJob *job, const CellTile *tile, CellAt at, Floats dh)
{
    Floats gates[GRU_GATES];
    load_gates(job, at, gates, GRU_GATES);
    Floats r = gates[0], z = gates[1], n = gates[2];
    if (!tile->is_last)
        dh += load_some(job->carry + at.own, at.remaining);
    store_some(job->carry + at.own, dh * z, at.remaining);
    Floats dn = dh * (1 - z) * (1 - n * n);
    Floats dr = dn * load_some(cells_of(job) + at.state, at.remaining) * r * (1 - r);
    Floats dz = dh * (load_previous(job, tile, job->y, at) - n) * z * (1 - z);
    store_gates(job, job->gates, at, (Floats[]){dr, dz, dn}, GRU_GATES);
    store_gates(job, job->db, at, (Floats[]){dr, dz, dn * r}, GRU_GATES);
}

/* products[tile's rows, PANEL_COLUMNS] = bias + a · panel, where a has `depth` terms for each row and time.
 */
INLINE void multiply_tile(const RecurrentJob *job, const CellTile *tile, const float *a, int64_t time,
                          int64_t depth, const float *panel, const float *bias, float *products)
{
    GemmArgs args = {.a = a + (tile->first_row * job->length + time) * depth,
                     .b = panel,
                     .c = products,
                     .depth = time == tile->time ? 0 : depth, /* there is no such step */
                     .columns = tile->units,
                     .a_row_stride = job->length * depth,
                     .a_depth_stride = 1,
                     .b_depth_stride = PANEL_COLUMNS,
                     .c_row_stride = PANEL_COLUMNS,
                     .bias = bias};
    int64_t terms = args.depth;
    do {
        args.depth = min_i64(terms, PANEL_DEPTH);
        args.ahead = args.b + args.depth * PANEL_COLUMNS;
        gemm_panel(args, tile->rows);
        args.a += args.depth;
        args.b = args.ahead;
        args.accumulates = true;
        terms -= args.depth;
    } while (terms > 0);
}

static void forward_tile(const RecurrentJob *job, const CellTile *tile)
{
    float b[LSTM_GATES][CELL_TILE_ROWS][PANEL_COLUMNS] __attribute__((aligned(64)));
    for (int64_t k = 0; k < job->gate_count; k++)
        multiply_tile(job, tile, job->y, tile->time + tile->back, job->hidden,
                      weight_panels(job, tile->first_unit) + k * job->hidden * PANEL_COLUMNS,
                      job->bias + k * job->hidden + tile->first_unit, b[k][0]);
    for (int64_t row = 0; row < tile->rows; row++) {
        prefetch_cells(job, tile, min_i64(row + 2, tile->rows - 1));
        for (int64_t unit = 0; unit < tile->units; unit += LANES) {
            if (job->gate_count == LSTM_GATES)
                lstm_cell(job, tile, cell_at(job, tile, row, unit), &b[0][row][unit]);
            else
                gru_cell(job, tile, cell_at(job, tile, row, unit), &b[0][row][unit]);
        }
    }
}

static void backward_tile(const RecurrentJob *job, const CellTile *tile)
{
    float through_weight[CELL_TILE_ROWS][PANEL_COLUMNS] __attribute__((aligned(64)));
    int64_t next = tile->is_last ? tile->time : tile->time + (job->is_reverse ? -1 : 1);
    multiply_tile(job, tile, job->db, next, job->gate_count * job->hidden,
                  weight_panels(job, tile->first_unit), NULL, through_weight[0]);
    for (int64_t row = 0; row < tile->rows; row++) {
        prefetch_cells(job, tile, min_i64(row + 2, tile->rows - 1));
        for (int64_t unit = 0; unit < tile->units; unit += LANES) {
            CellAt at = cell_at(job, tile, row, unit);
            Floats dh = load_some(job->dy + at.state, at.remaining) +
                        load_some(&through_weight[row][unit], at.remaining);
            if (job->gate_count == LSTM_GATES)
                lstm_cell_grad(job, tile, at, dh);
            else
                gru_cell_grad(job, tile, at, dh);
            if (job->previous)
                store_some(job->previous + at.state, load_previous(job, tile, job->y, at), at.remaining);
        }
    }
}

typedef void TileStep(const RecurrentJob *job, const CellTile *tile);

/* `step` counts in the forward pass's order. */
INLINE void run_step(const RecurrentJob *job, int64_t step, int64_t task, TileStep *run)
{
    int64_t row_block = task % job->row_blocks, first_row = job->rows * row_block / job->row_blocks;
    int64_t rows = job->rows * (row_block + 1) / job->row_blocks - first_row;
    int64_t tiles = divide_up(rows, CELL_TILE_ROWS), back = job->is_reverse ? 1 : -1;
    CellTile tile = {.time = job->is_reverse ? job->length - 1 - step : step,
                     .back = step > 0 ? back : 0,
                     .is_last = step == job->length - 1};
    for (tile.first_unit = task / job->row_blocks * PANEL_COLUMNS; tile.first_unit < job->hidden;
         tile.first_unit += job->unit_groups * PANEL_COLUMNS) {
        tile.units = min_i64(PANEL_COLUMNS, job->hidden - tile.first_unit);
        for (int64_t k = 0; k < tiles; k++) {
            tile.first_row = first_row + rows * k / tiles;
            tile.rows = first_row + rows * (k + 1) / tiles - tile.first_row;
            run(job, &tile);
        }
    }
}

static void loop_recurrent(const void *context, Tasks tasks)
{
    const RecurrentJob *job = context;
    for (int64_t step = job->first_step; step < job->end_step; step++)
        for (int64_t task = tasks.begin; task < tasks.end; task++)
            run_step(job, step, task, forward_tile);
}

/* Backpropagation through time. */
static void loop_recurrent_grad(const void *context, Tasks tasks)
{
    const RecurrentJob *job = context;
    for (int64_t step = job->first_step; step < job->end_step; step++)
        for (int64_t task = tasks.begin; task < tasks.end; task++)
            run_step(job, job->length - 1 - step, task, backward_tile);
}

static void loop_stepwise(const void *context, Tasks tasks)
{
    (void)tasks;
    const StepwiseJob *stepwise = context;
    for (int64_t step = 0; step < stepwise->job->length; step++) {
        stepwise->job->first_step = step;
        stepwise->job->end_step = step + 1;
        team_run(stepwise->team, &stepwise->step);
    }
}

/* A panel for each gate. Packing fills the depth up to whole vectors, so the last terms go by way of a copy.
 */
static void loop_recurrent_pack(const void *context, Tasks tasks)
{
    const RecurrentJob *job = context;
    int64_t hidden = job->hidden, whole = hidden / LANES * LANES;
    for (int64_t unit = tasks.begin * PANEL_COLUMNS; unit < tasks.end * PANEL_COLUMNS;
         unit += PANEL_COLUMNS) {
        for (int64_t k = 0; k < job->gate_count; k++) {
            float *panel = weight_panels(job, unit) + k * hidden * PANEL_COLUMNS;
            float rest[LANES * PANEL_COLUMNS] = {0};
            const float *weight = job->weight + (k * hidden + unit) * hidden;
            int64_t units = min_i64(PANEL_COLUMNS, hidden - unit);
            pack_transposed_panel(panel, weight, hidden, whole, units);
            pack_transposed_panel(rest, weight + whole, hidden, hidden - whole, units);
            memcpy(panel + whole * PANEL_COLUMNS, rest,
                   (size_t)(hidden - whole) * sizeof(float[PANEL_COLUMNS]));
        }
    }
}

static void loop_recurrent_grad_pack(const void *context, Tasks tasks)
{
    const RecurrentJob *job = context;
    for (int64_t unit = tasks.begin * PANEL_COLUMNS; unit < tasks.end * PANEL_COLUMNS; unit += PANEL_COLUMNS)
        pack_panel(weight_panels(job, unit), job->weight + unit, job->hidden, job->gate_count * job->hidden,
                   min_i64(PANEL_COLUMNS, job->hidden - unit));
}
