#include "data/csv/labels.h"

#include <string.h>

#include "base/names.h"

static const char spaces[] = " \t\r\n";

typedef struct {
    const char *begin, *end;
} Piece;

/* `pairs` has each opening mark before its closing one. */
static Piece unwrap(Piece piece, const char *pairs)
{
    while (piece.begin < piece.end && strchr(spaces, *piece.begin))
        piece.begin++;
    while (piece.begin < piece.end && strchr(spaces, piece.end[-1]))
        piece.end--;
    for (; *pairs && piece.end - piece.begin >= 2; pairs += 2)
        if (*piece.begin == pairs[0] && piece.end[-1] == pairs[1])
            return (Piece){piece.begin + 1, piece.end - 1};
    return piece;
}

/* A lone piece keeps its quotes if more of them lie inside, as in 'a' 'b'. */
static Piece unquote(Piece piece)
{
    Piece inner = unwrap(piece, "''\"\""), trimmed = unwrap(piece, "");
    bool has_more =
        inner.begin > trimmed.begin && memchr(inner.begin, *trimmed.begin, inner.end - inner.begin);
    return has_more ? trimmed : inner;
}

StringVec split_labels(Arena *arena, const char *text, char separator)
{
    StringVec labels = {0};
    Piece rest = unwrap((Piece){text, text + strlen(text)}, "[]{}");
    while (rest.begin < rest.end) {
        const char *end = memchr(rest.begin, separator, rest.end - rest.begin);
        Piece label = unquote((Piece){rest.begin, end ? end : rest.end});
        if (label.begin < label.end)
            vec_push(arena, &labels,
                     arena_printf(arena, "%.*s", (int)(label.end - label.begin), label.begin));
        rest.begin = end ? end + 1 : rest.end;
    }
    return labels;
}

ClassIndex label_index_make(Arena *arena, const InputSpec *input)
{
    InputSpec *listed = arena_copy(arena, input, sizeof *input);
    listed->class_names = input->labels;
    return class_index_make(arena, listed);
}

static bool refuse_label(const InputSpec *input, const char *name, Error *error)
{
    Suggestion suggestion = {.wrong = name};
    vec_each (const char *, known, input->labels)
        suggest(&suggestion, *known);
    return fail(error, STATUS_FILE,
                "'%.80s' is not among the labels of input '%s' (%s)%s%s correct it, or list it", name,
                input->name, list_names(input->labels).text, did_you_mean(&suggestion).text,
                *suggestion.best.text ? " Then" : ";");
}

static bool has_spaced_label(const InputSpec *input)
{
    vec_each (const char *, label, input->labels)
        if (strchr(*label, ' '))
            return true;
    return false;
}

static bool mark_labels(Arena *scratch, ClassIndex *index, const char *text, const char *separators,
                        float *flags, Error *error)
{
    int number = class_index_find(index, text);
    if (number != NONE) {
        flags[number] = 1;
        return true;
    }
    if (!*separators)
        return refuse_label(index->input, text, error);
    StringVec pieces = split_labels(scratch, text, *separators);
    vec_each (const char *, piece, pieces)
        if (!mark_labels(scratch, index, *piece, separators + 1, flags, error))
            return *separators == ' ' && has_spaced_label(index->input) &&
                   refuse_label(index->input, text, error);
    return true;
}

bool read_labels(ClassIndex *index, const char *text, float *flags, Error *error)
{
    memset(flags, 0, index->input->labels.count * sizeof *flags);
    Arena scratch = {0};
    bool ok = mark_labels(&scratch, index, text, LABEL_SEPARATORS, flags, error);
    arena_free(&scratch);
    return ok;
}
