/* The jobs of `map` and `reduce`. Both run a formula on an accumulator machine, whose accumulator is a piece:
 * as many vectors as the processor's registers hold. A step works on a whole piece, which pays for decoding
 * it, and its other arguments are pieces in L1. */
#pragma once

#include <dfrun/formula.h>

#include "devices/cpu/walk.h"

/* Operands are found, and converted or broadcast if need be, for a span of elements at a time. */
enum { SPAN = 1024 };

/* A step's operation is an opcode, whose argument a is the accumulator, or one of these. */
enum {
    STEP_LOAD = DFRUN_OPCODE_COUNT,
    STEP_STORE,
    STEP_SQUARE,
    STEP_SUBTRACT_FROM, /* in this and the next three, the accumulator is the opcode's b */
    STEP_DIVIDE_INTO,
    STEP_GREATER,
    STEP_GREATER_EQUAL,
    STEP_SELECT_OR,   /* b if a != 0, else the number */
    STEP_UNLESS_ZERO, /* a if b != 0, else the number */
    STEP_END,
};

/* The forms of a step's operand, from its slots b and c and its number. Those that are pairs save a trip
 * through a register; only loading, adding and multiplying have them. */
enum {
    OPERAND_B,
    OPERAND_NUMBER,
    OPERAND_B_TIMES_C,
    OPERAND_B_TIMES_NUMBER,
    OPERAND_B_PLUS_NUMBER,
    OPERAND_NUMBER_MINUS_B,
    OPERAND_COUNT,
};

#define ACTION(operation, form) ((operation)*OPERAND_COUNT + (form))

/* Slots are numbered through the inputs, the results and then the registers. */
typedef struct {
    int action;
    int slots[2];
    float number;
} Step;

/* A piece has four lines, each as long as a GEMM's panel is wide, so that it can lie in a tile of a matrix.
 * Line l of a slot's piece p is at `at + p · advance + l · pitch`. */
enum { PIECE_LINES = 4 };

typedef struct {
    float *at;
    int64_t advance, pitch;
} Slot;

typedef enum { STREAM_F32, STREAM_I32, STREAM_F64, STREAM_BF16, STREAM_INDEX } StreamType;

/* An input or a result. An index has no memory: its elements are their own offsets, plus `origin`. */
typedef struct {
    void *at;
    StreamType type;
    int64_t elements, origin;
    Walk walk; /* of an input, as WALK_FIRST: over the formula's positions. The last stride is 0 or 1 */
} Stream;

/* For `map`, tasks are positions. */
typedef struct {
    const Step *steps;
    Stream *streams; /* the inputs, then the results */
    int input_count, result_count, slot_count;
    int64_t span; /* at most SPAN; a shorter one may keep within the lines of an input that is broadcast */
    /* For each thread: the slots, a stage of SPAN + lanes floats for each stream, and from `pieces_offset` on
     * a piece for each register. In bytes. */
    char *scratch;
    int64_t thread_stride, stages_offset, pieces_offset;
} FormulaJob;

/* The positions `start + row · pitch + column` of a matrix whose rows are `pitch` long. */
typedef struct {
    int64_t start, rows, columns, pitch;
} MatrixTile;

/* Runs a `map` on a tile. One panel of the tile's columns has at most SPAN positions. */
typedef void MapTile(const FormulaJob *job, MatrixTile tile, int thread);

/* The formula's positions are [outer, length, inner], and are reduced along `length`. Tasks are [outer, spans
 * of inner, parts of the length]. With several parts, a second loop over the results combines `partials`. */
typedef struct {
    FormulaJob formula;
    bool is_max; /* or else a sum */
    double factor;
    int64_t outer, length, inner, parts;
    double *partials; /* scratch: [results, parts] */
    void *out;
    bool is_double;
    int64_t channels, padded_channels; /* if not 0: results come in lines of the second, and keep the first */
    const int32_t *valid_rows;
    int64_t first_row, row_length;
} ReduceJob;
