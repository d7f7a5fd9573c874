/* The job of the product kernel that stands in for cuBLASLt. C and CUDA both read this file. */
#pragma once

#include <stdint.h>

/* A group makes TILE × TILE results, taking TILE_DEPTH terms of each sum at a time. */
enum { TILE = 64, TILE_DEPTH = 16 };

/* A factor seen as [matrix, line, depth]. A line is a row of a, or a column of b. Steps are in elements. */
typedef struct {
    int64_t lines, batch_stride, line_stride, depth_stride;
} TileMatrix;

/* Its operands are a, b and c. */
typedef struct {
    TileMatrix a, b;
    int64_t depth, tiles, c_pitch, c_stride, accumulates;
    double alpha;
} TileJob;
