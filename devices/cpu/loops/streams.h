/* Moving a formula's operands to and from stages of plain floats: broadcasting, and converting types. */
#pragma once

#include "devices/cpu/loops/functions.h"

typedef uint16_t HalfWords __attribute__((vector_size(2 * LANES)));

INLINE Floats load_some_bf16(const uint16_t *from, int64_t count)
{
    HalfWords bits = {0};
    if (count >= LANES)
        memcpy(&bits, from, sizeof bits);
    else
        memcpy(&bits, from, (size_t)count * sizeof *from);
    return (Floats)(__builtin_convertvector(bits, Words) << 16);
}

/* Rounds to the nearest, and ties to even. */
INLINE void store_some_bf16(uint16_t *to, Floats value, int64_t count)
{
    Words bits = (Words)value, rounded = bits + 0x7FFF + (bits >> 16 & 1);
    rounded = (Words)choose(is_nan(value), splat(NAN), (Floats)rounded);
    HalfWords halves = __builtin_convertvector(rounded >> 16, HalfWords);
    if (count >= LANES)
        memcpy(to, &halves, sizeof halves);
    else
        memcpy(to, &halves, (size_t)count * sizeof *to);
}

/* A vector from `offset` on, with a stride of 0 or 1. Lanes past the input's end are 0. */
INLINE Floats fetch(const Stream *input, StreamType type, int64_t offset, int64_t stride)
{
    int64_t left = input->elements - offset;
    switch (type) {
    case STREAM_F32: return load_strided((const float *)input->at + offset, stride, left);
    case STREAM_I32:
        if (stride == 0)
            return splat((float)((const int32_t *)input->at)[offset]);
        return __builtin_convertvector((Ints)load_some((const float *)input->at + offset, left), Floats);
    case STREAM_F64: return splat((float)*(const double *)input->at);
    case STREAM_BF16: {
        Floats value = load_some_bf16((const uint16_t *)input->at + offset, left);
        return stride ? value : splat(value[0]);
    }
    default: {
        Words index = (uint32_t)(input->origin + offset) + (Words){LANE_NUMBERS} * (uint32_t)stride;
        return __builtin_convertvector((Ints)index, Floats);
    }
    }
}

/* The offset of a position's element. `index` gets its coordinates. */
INLINE int64_t locate(const Walk *walk, int64_t position, int64_t index[MAX_RANK])
{
    int64_t offset = 0;
    for (int dim = walk->rank - 1; dim > 0; dim--) {
        index[dim] = position % walk->dims[dim];
        position /= walk->dims[dim];
        offset += index[dim] * walk->strides[dim][WALK_FIRST];
    }
    index[0] = position;
    return offset + position * walk->strides[0][WALK_FIRST];
}

/* Steps the coordinates up to `dim` on by one, and returns what that adds to the offset. */
INLINE int64_t carry(const Walk *walk, int dim, int64_t index[MAX_RANK])
{
    int64_t moved = 0;
    for (; dim >= 0; dim--) {
        if (++index[dim] < walk->dims[dim])
            return moved + walk->strides[dim][WALK_FIRST];
        moved -= (walk->dims[dim] - 1) * walk->strides[dim][WALK_FIRST];
        index[dim] = 0;
    }
    return moved;
}

/* Lines may be short, so the last two dimensions are plain loops. */
INLINE void gather_typed(const Stream *stream, StreamType type, int64_t stride, int64_t start, int64_t count,
                         float *stage)
{
    const Stream input = {stream->at, type, stream->elements, stream->origin};
    const Walk *walk = &stream->walk;
    const int last = walk->rank - 1;
    const int64_t length = walk->dims[last], lines = last ? walk->dims[last - 1] : 1;
    const int64_t line_stride = last ? walk->strides[last - 1][WALK_FIRST] : 0;
    int64_t index[MAX_RANK], offset = locate(walk, start, index);
    int64_t column = index[last], line = last ? index[last - 1] : 0;
    for (const float *end = stage + count;;) {
        int64_t run = min_i64(length - column, end - stage);
        Floats value = fetch(&input, type, offset, stride);
        store(stage, value);
        for (int64_t k = LANES; k < run; k += LANES)
            store(stage + k, stride ? fetch(&input, type, offset + k, stride) : value);
        stage += run;
        if (stage == end)
            return;
        offset += line_stride - column * stride;
        column = 0;
        if (++line == lines) {
            offset += carry(walk, last - 2, index) - lines * line_stride;
            line = 0;
        }
    }
}

/* Writes up to a vector past `count`. */
static void gather(const Stream *input, int64_t start, int64_t count, float *stage)
{
    int64_t stride = input->walk.strides[input->walk.rank - 1][WALK_FIRST];
    if (input->type == STREAM_F32 && stride == 0)
        gather_typed(input, STREAM_F32, 0, start, count, stage);
    else if (input->type == STREAM_F32)
        gather_typed(input, STREAM_F32, 1, start, count, stage);
    else if (input->type == STREAM_BF16 && stride == 1)
        gather_typed(input, STREAM_BF16, 1, start, count, stage);
    else if (input->type == STREAM_INDEX)
        gather_typed(input, STREAM_INDEX, stride != 0, start, count, stage);
    else
        gather_typed(input, input->type, stride != 0, start, count, stage);
}

static void scatter(const Stream *result, int64_t start, int64_t count, const float *stage)
{
    if (result->type == STREAM_F32) {
        memcpy((float *)result->at + start, stage, (size_t)count * sizeof *stage);
        return;
    }
    uint16_t *to = (uint16_t *)result->at + start;
    for (int64_t at = 0; at < count; at += LANES)
        store_some_bf16(to + at, load(stage + at), count - at);
}
