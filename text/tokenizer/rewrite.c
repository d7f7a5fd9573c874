#include "text/tokenizer/rewrite.h"

/* Text that stays as it is, is copied only when something after it changes. */
typedef struct {
    Piece piece;
    Text *result;
    size_t copied; /* the piece's bytes that the result stands for */
    Marks lists[2];
} Editor;

/* Moves the marks before `limit`: to the result's end, plus any distance from `origin`. */
static void move_marks(Editor *editor, size_t limit, size_t origin)
{
    for (Marks *marks = editor->lists; marks < editor->lists + COUNT_OF(editor->lists); marks++)
        for (; marks->count && *marks->at < limit; marks->at++, marks->count--)
            *marks->at = editor->result->size + (*marks->at > origin ? *marks->at - origin : 0);
}

static void copy_until(Editor *editor, size_t end)
{
    move_marks(editor, end + 1, editor->copied);
    text_append(editor->result, editor->piece.text.bytes + editor->copied, end - editor->copied);
    editor->copied = end;
}

/* What was appended since copy_until stands for the bytes up to `end`. */
static void skip_until(Editor *editor, size_t end)
{
    move_marks(editor, end + 1, end);
    editor->copied = end;
}

static void map_characters(Editor *editor, CharacterMap *map)
{
    Slice text = editor->piece.text;
    for (size_t at = 0; at < text.size;) {
        size_t begin = at;
        int32_t c = utf8_next(text.bytes, &at), mapped[4];
        int count = map(c, mapped);
        if (count == 1 && mapped[0] == c)
            continue;
        copy_until(editor, begin);
        for (int k = 0; k < count; k++)
            utf8_append(editor->result, mapped[k]);
        skip_until(editor, at);
    }
}

/* In bytes, of whole characters. */
static size_t common_suffix(Slice a, Slice b)
{
    size_t size = 0, left = a.size, right = b.size;
    while (left && right && utf8_previous(a.bytes, &left) == utf8_previous(b.bytes, &right))
        size = a.size - left;
    return size;
}

static void normalize_form(Editor *editor, NormalForm form)
{
    Slice text = editor->piece.text;
    for (size_t begin = 0, end = 0; begin < text.size; begin = end) {
        utf8_next(text.bytes, &end);
        for (size_t at = end; at < text.size && (uint8_t)text.bytes[at] >= 0x80; end = at)
            if (starts_segment(utf8_next(text.bytes, &at)))
                break;
        if (end == begin + 1)
            continue;
        copy_until(editor, begin);
        size_t before = editor->result->size;
        append_normalized(editor->result, slice_part(text, begin, end), form);
        /* The segment's unchanged end is taken back, so that marks within it keep their places. */
        Slice normal = slice_part(text_slice(editor->result), before, editor->result->size);
        size_t same = common_suffix(slice_part(text, begin, end), normal);
        editor->result->size -= same;
        skip_until(editor, end - same);
    }
}

static void strip(Editor *editor, const Rewrite *rewrite)
{
    Slice text = editor->piece.text;
    size_t begin = 0, end = text.size;
    for (size_t at = begin; rewrite->strips_left && at < end && is_whitespace(utf8_next(text.bytes, &at));)
        begin = at;
    for (size_t at = end;
         rewrite->strips_right && at > begin && is_whitespace(utf8_previous(text.bytes, &at));)
        end = at;
    skip_until(editor, begin);
    copy_until(editor, end);
    skip_until(editor, text.size);
}

static void replace(Editor *editor, const Rewrite *rewrite, Matcher *matcher)
{
    Search search = {&rewrite->pattern, matcher, editor->piece.text};
    for (ByteRange match; search_next(&search, &match);) {
        copy_until(editor, match.begin);
        move_marks(editor, match.end, match.end); /* the replacement belongs to the match's last character */
        text_append(editor->result, rewrite->text.bytes, rewrite->text.size);
        skip_until(editor, match.end);
    }
}

static bool takes_prefix(const Rewrite *rewrite, Piece piece)
{
    return piece.text.size && !piece.continues && (piece.head || !rewrite->only_to_head) &&
           !(rewrite->unless_present && slice_starts_with(piece.text, rewrite->text));
}

Piece rewrite_apply(const Rewrite *rewrite, Matcher *matcher, Piece piece, Marks marks, Text *room)
{
    if (rewrite->kind == REWRITE_PREPEND && !takes_prefix(rewrite, piece))
        return piece;
    size_t head = piece.head < piece.text.size ? piece.head : piece.text.size;
    Editor editor = {piece, room, .lists = {marks, {&head, 1}}};
    room->size = 0;
    switch (rewrite->kind) {
    case REWRITE_MAP: map_characters(&editor, rewrite->map); break;
    case REWRITE_FORM: normalize_form(&editor, rewrite->form); break;
    case REWRITE_STRIP: strip(&editor, rewrite); break;
    case REWRITE_REPLACE: replace(&editor, rewrite, matcher); break;
    case REWRITE_PREPEND:
        copy_until(&editor, 0);
        text_append(room, rewrite->text.bytes, rewrite->text.size);
        break;
    }
    copy_until(&editor, piece.text.size);
    return (Piece){text_slice(room), head, piece.continues};
}

/* Whether a match may be at the seam, other than one that is a single character wherever it stands. */
static bool may_match_at(const Pattern *pattern, Matcher *matcher, Seam seam)
{
    if (pattern->regex) {
        if (!pattern->outline)
            return true;
        Reach reach = outline_reach(pattern->outline, matcher, seam);
        return reach.may_be_empty || reach.may_cross || reach.may_start_right || reach.may_end_left;
    }
    Slice text = pattern->text;
    for (size_t at = 0; at < text.size;) {
        bool is_first = !at;
        int32_t c = utf8_next(text.bytes, &at);
        if ((c == seam.left || c == seam.right) && !(is_first && at == text.size))
            return true;
    }
    return false;
}

/* Rewrites one side of a seam by itself. False if nothing is left of it. */
static bool rewrite_side(const Rewrite *rewrite, Matcher *matcher, int32_t *c, int32_t (*choose)(Slice))
{
    char spelling[4];
    Text room = {0};
    Slice result = rewrite_apply(rewrite, matcher, (Piece){utf8_spell(*c, spelling)}, (Marks){0}, &room).text;
    if (result.size)
        *c = choose(result);
    text_free(&room);
    return result.size > 0;
}

bool rewrite_keeps_seam(const Rewrite *rewrite, Matcher *matcher, Seam *seam)
{
    switch (rewrite->kind) {
    case REWRITE_PREPEND: return true;
    case REWRITE_STRIP: return !is_whitespace(seam->left) && !is_whitespace(seam->right);
    case REWRITE_MAP: break;
    case REWRITE_FORM:
        if (!starts_segment(seam->left) || !starts_segment(seam->right))
            return false;
        /* Others may compose with a mark that follows, and so be another character than they seem. */
        if (rewrite->form.is_composed && !is_whitespace(seam->right) && !is_ideograph(seam->right))
            return false;
        break;
    case REWRITE_REPLACE:
        if (may_match_at(&rewrite->pattern, matcher, *seam))
            return false;
        break;
    }
    return rewrite_side(rewrite, matcher, &seam->left, last_character) &&
           rewrite_side(rewrite, matcher, &seam->right, first_character);
}

Rewrite load_replacement(Loader *loader, const Json *json)
{
    Pattern pattern = load_pattern(loader, json);
    Slice text = load_text(loader, json, "content", NULL);
    /* A regex may match between any two bytes. */
    size_t shortest = pattern.text.size;
    loader_count_growth(loader, shortest ? (text.size + shortest - 1) / shortest : text.size + 1);
    return (Rewrite){REWRITE_REPLACE, .pattern = pattern, .text = text};
}
