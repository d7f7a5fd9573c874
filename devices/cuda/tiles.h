/* The job of the tiled GEMM kernel, which is the fallback for cuBLASLt. C and CUDA both read this file. */
#pragma once

#include <stdint.h>

/* A group makes TILE × TILE results, taking TILE_DEPTH terms of each sum at a time. */
enum { TILE = 64, TILE_DEPTH = 16 };

/* a or b, seen as [batch, line, depth]. A line is a row of a, or a column of b. Strides are in elements. */
typedef struct {
    int64_t lines, batch_stride, line_stride, depth_stride;
} TileMatrix;

/* Its operands are a, b and c. */
typedef struct {
    TileMatrix a, b;
    int64_t depth, tiles, c_pitch, c_stride, accumulates;
    double alpha;
} TileJob;
