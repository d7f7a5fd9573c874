/* Everything that nvcc compiles: the shared kernels, and a tiled GEMM for where cuBLASLt is missing. */
#include "devices/cuda/tiles.h"
#include "devices/gpu/kernels/all.h"

/* A group is a square of threads, and each has MICROTILE × MICROTILE results, SIDE apart. */
enum { SIDE = 16, MICROTILE = TILE / SIDE };
static_assert(SIDE * SIDE == GROUP_SIZE, "a thread for each place in the square");

/* A tile's part of a or b, in shared memory. The extra column avoids bank conflicts. */
typedef float Panel[TILE_DEPTH][TILE + 1];

/* Neighbouring threads read along whichever dimension is contiguous. Past the matrix, it pads with zeros. */
HELPER void load_panel(Panel panel, const float *matrix, TileMatrix shape, int64_t first_line,
                       int64_t first_term, int64_t depth)
{
    for (int k = THREAD; k < TILE_DEPTH * TILE; k += GROUP_SIZE) {
        int term = shape.depth_stride == 1 ? k % TILE_DEPTH : k / TILE;
        int line = shape.depth_stride == 1 ? k / TILE_DEPTH : k % TILE;
        int64_t at = (first_line + line) * shape.line_stride + (first_term + term) * shape.depth_stride;
        panel[term][line] = first_line + line < shape.lines && first_term + term < depth ? matrix[at] : 0;
    }
}

/* Each panel is summed by itself first, so that rounding grows more slowly with the depth. */
HELPER void multiply_panels(float sums[MICROTILE][MICROTILE], Panel a, Panel b)
{
    for (int down = 0; down < MICROTILE; down++)
        for (int right = 0; right < MICROTILE; right++) {
            float sum = 0;
            for (int term = 0; term < TILE_DEPTH; term++)
                sum += a[term][THREAD / SIDE + down * SIDE] * b[term][THREAD % SIDE + right * SIDE];
            sums[down][right] += sum;
        }
}

KERNEL(tiled_gemm, TileJob)
{
    enum { A, B, C };
    SHARED Panel a, b;
    for (int64_t tile = GROUP; tile < job.tiles; tile += GROUPS) {
        int64_t matrix = tile;
        int64_t left = TILE * divmod(&matrix, (job.b.lines + TILE - 1) / TILE);
        int64_t top = TILE * divmod(&matrix, (job.a.lines + TILE - 1) / TILE);
        float sums[MICROTILE][MICROTILE] = {};
        for (int64_t term = 0; term < job.depth; term += TILE_DEPTH) {
            load_panel(a, FLOATS(A) + matrix * job.a.batch_stride, job.a, top, term, job.depth);
            load_panel(b, FLOATS(B) + matrix * job.b.batch_stride, job.b, left, term, job.depth);
            BARRIER();
            multiply_panels(sums, a, b);
            BARRIER();
        }
        for (int k = 0; k < MICROTILE * MICROTILE; k++) {
            int64_t row = top + THREAD / SIDE + k / MICROTILE * SIDE;
            int64_t column = left + THREAD % SIDE + k % MICROTILE * SIDE;
            if (row >= job.a.lines || column >= job.b.lines)
                continue;
            float *c = FLOATS(C) + matrix * job.c_stride + row * job.c_pitch + column;
            *c = sums[k / MICROTILE][k % MICROTILE] * (float)job.alpha + (job.accumulates ? *c : 0);
        }
    }
}
