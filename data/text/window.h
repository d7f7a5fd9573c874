/* What the inputs that hold text get of a window: texts end to end, then padding. */
#pragma once

#include "graph/data.h"

/* A stored token is its id, its type above that, and in the highest bit whether the loss covers it. */
enum { TOKEN_ID_BITS = 28, TOKEN_TYPE_BITS = 3 };

static inline uint32_t token_store(int32_t id, int32_t type, bool is_trained)
{
    return (uint32_t)id | (uint32_t)type << TOKEN_ID_BITS | (uint32_t)is_trained << 31;
}

static inline int32_t token_id(uint32_t token)
{
    return (int32_t)(token & ((1U << TOKEN_ID_BITS) - 1));
}

static inline bool token_is_trained(uint32_t token)
{
    return token >> 31;
}

/* A text, or as much of one as a window has. */
typedef struct {
    const uint32_t *tokens;
    int64_t length;
    bool continues; /* in another window, so a token follows its last */
} TextPiece;

/* How many of its positions predict a token that the loss covers. */
int64_t piece_trained_tokens(TextPiece piece);

/* Writes piece.length values. */
void window_put_piece(TextPart part, TextPiece piece, int32_t segment, int32_t *values);
/* Writes padding from `used` to the window's end. */
void window_pad(const DataSpec *spec, int input, int64_t used, int32_t *values);

/* The segment, position or type at `at`, in a window that one text fills. */
static inline int32_t part_of_full_window(TextPart part, int64_t at)
{
    return part == HOLDS_POSITIONS ? (int32_t)at : part == HOLDS_SEGMENTS;
}

/* The highest value that each part of some text has, by TextPart. */
typedef struct {
    int64_t highest[HOLDS_TYPES + 1];
} TextRange;

/* Whether the input's classes cover the text in `path`. */
bool check_text_range(const InputSpec *input, const TextRange *range, const char *path, Error *error);

/* For a source that gives only text, and is named `key`: whether the needed inputs all hold some, in one
 * window. Gives that window's length. */
bool check_text_inputs(const DataSpec *spec, const bool *needed, const char *key, int64_t *window,
                       Error *error);
/* Whether the model has a tokenizer for this input. */
bool check_has_tokenizer(const DataSpec *spec, const InputSpec *input, Error *error);
/* Whether the net can be told that a position has no target. */
bool check_ignores_padding(const InputSpec *input, Error *error);
