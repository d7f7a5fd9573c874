/* Everything that nvcc compiles: the shared kernels, and a matrix product for where cuBLASLt is missing. */
#include "devices/cuda/tiles.h"
#include "devices/gpu/kernels/all.h"

/* A group is a square of threads, and each has SHARE × SHARE results, SIDE apart. */
enum { SIDE = 16, SHARE = TILE / SIDE };
static_assert(SIDE * SIDE == GROUP_SIZE, "a thread for each place in the square");

/* The extra column spreads a line's terms over the banks of shared memory. */
typedef float Slab[SLAB][TILE + 1];

/* Neighbouring threads read along whichever dimension is contiguous. Beyond the matrix lie zeros. */
HELPER void load_slab(Slab slab, const float *matrix, Factor factor, int64_t first_line, int64_t first_term,
                      int64_t depth)
{
    for (int k = THREAD; k < SLAB * TILE; k += GROUP_SIZE) {
        int term = factor.depth_step == 1 ? k % SLAB : k / TILE;
        int line = factor.depth_step == 1 ? k / SLAB : k % TILE;
        int64_t at = (first_line + line) * factor.line_step + (first_term + term) * factor.depth_step;
        slab[term][line] = first_line + line < factor.lines && first_term + term < depth ? matrix[at] : 0;
    }
}

/* Each slab is summed by itself first, so that rounding grows more slowly with the depth. */
HELPER void add_slab(float sums[SHARE][SHARE], Slab a, Slab b)
{
    for (int down = 0; down < SHARE; down++)
        for (int right = 0; right < SHARE; right++) {
            float sum = 0;
            for (int term = 0; term < SLAB; term++)
                sum += a[term][THREAD / SIDE + down * SIDE] * b[term][THREAD % SIDE + right * SIDE];
            sums[down][right] += sum;
        }
}

KERNEL(tiled_gemm, TileJob)
{
    SHARED Slab a, b;
    for (int64_t tile = GROUP; tile < job.tiles; tile += GROUPS) {
        int64_t matrix = tile, left = TILE * take_digit(&matrix, (job.b.lines + TILE - 1) / TILE);
        int64_t top = TILE * take_digit(&matrix, (job.a.lines + TILE - 1) / TILE);
        float sums[SHARE][SHARE] = {};
        for (int64_t term = 0; term < job.depth; term += SLAB) {
            load_slab(a, FLOATS(0) + matrix * job.a.matrix_step, job.a, top, term, job.depth);
            load_slab(b, FLOATS(1) + matrix * job.b.matrix_step, job.b, left, term, job.depth);
            BARRIER();
            add_slab(sums, a, b);
            BARRIER();
        }
        for (int k = 0; k < SHARE * SHARE; k++) {
            int64_t row = top + THREAD / SIDE + k / SHARE * SIDE;
            int64_t column = left + THREAD % SIDE + k % SHARE * SIDE;
            if (row >= job.a.lines || column >= job.b.lines)
                continue;
            float *c = FLOATS(2) + matrix * job.c_stride + row * job.c_pitch + column;
            *c = sums[k / SHARE][k % SHARE] * (float)job.factor + (job.accumulates ? *c : 0);
        }
    }
}
