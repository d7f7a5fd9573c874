/* Steps that turn a text into another. Normalizers are made of these, as are parts of pre-tokenizers and of
 * decoders. */
#pragma once

#include "base/vec.h"
#include "text/tokenizer/outline.h"
#include "text/tokenizer/pattern.h"

/* A part of a passage on its way to the model. */
typedef struct {
    Slice text;
    size_t head;    /* how many of its first bytes come from the passage's first character */
    bool continues; /* it goes on from a seam, so nothing is put before it */
} Piece;

static inline Piece piece_part(Piece piece, size_t begin, size_t end)
{
    return (Piece){slice_part(piece.text, begin, end), piece.head > begin ? piece.head - begin : 0,
                   piece.continues && !begin};
}

/* Returns how many characters stand for `c`. */
typedef int CharacterMap(int32_t c, int32_t result[4]);

typedef enum { REWRITE_MAP, REWRITE_FORM, REWRITE_STRIP, REWRITE_PREPEND, REWRITE_REPLACE } RewriteKind;

typedef struct {
    RewriteKind kind;
    CharacterMap *map;
    NormalForm form;
    bool strips_left, strips_right;
    Slice text;          /* to prepend, or to put in a match's place */
    bool unless_present; /* prepend only to a piece that starts otherwise */
    bool only_to_head;   /* and only at the passage's start */
    Pattern pattern;
} Rewrite;

typedef VEC(Rewrite) RewriteVec;

/* Positions in a text, in order, which a rewrite moves along with what is there. */
typedef struct {
    size_t *at;
    size_t count;
} Marks;

/* The result lies in `room`, or within the piece. */
Piece rewrite_apply(const Rewrite *rewrite, Matcher *matcher, Piece piece, Marks marks, Text *room);

/* Whether the text may be cut there. If so, `seam` becomes what it is in the result. */
bool rewrite_keeps_seam(const Rewrite *rewrite, Matcher *matcher, Seam *seam);

/* The component Replace. */
Rewrite load_replacement(Loader *loader, const Json *json);
