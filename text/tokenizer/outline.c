/* Glushkov's construction, for one pair of characters. Oniguruma says what each atom matches. */
#include "text/tokenizer/outline.h"

#include <string.h>

enum { MOST_NODES = 1024 };

typedef enum { EMPTY, ATOM, SEQUENCE, CHOICE, REPEAT, LOOKAHEAD } OutlineKind;

struct Outline {
    OutlineKind kind;
    const Outline *first, *second;
    const Regex *atom;
    bool is_optional, is_many; /* of a repeat */
    bool is_folded;            /* of an atom that ignores case */
};

typedef struct {
    Loader loader; /* whose failure only means that there is no outline */
    const char *at;
    int nodes;
    bool ignores_case;
} Reader;

static const Outline *give_up(Reader *reader)
{
    reader->loader.has_failed = true;
    reader->at = "";
    return NULL;
}

static const Outline *make(Reader *reader, Outline node)
{
    if (reader->loader.has_failed || ++reader->nodes > MOST_NODES)
        return give_up(reader);
    return arena_copy(reader->loader.arena, &node, sizeof node);
}

static bool accept(Reader *reader, const char *text)
{
    bool is_there = !strncmp(reader->at, text, strlen(text));
    reader->at += is_there ? strlen(text) : 0;
    return is_there;
}

/* These return the end of what begins at `at`, or NULL. */
static const char *skip_escape(const char *at)
{
    if (at[1] && strchr("pPx", at[1]) && at[2] == '{') {
        const char *end = at + 3 + strcspn(at + 3, "} ");
        return *end == '}' ? end + 1 : NULL;
    }
    bool is_one_character = at[1] > 0 && (strchr("sSdDwWhHrntfv ", at[1]) || is_punctuation(at[1]));
    return is_one_character ? at + 2 : NULL;
}

static const char *skip_class(const char *at)
{
    int depth = 0;
    do {
        if (!*at || (*at == '\\' && (!at[1] || strchr("cCM", at[1]))))
            return NULL;
        if (*at == '[' && at[1 + (at[1] == '^')] == ']')
            return NULL;
        depth += (*at == '[') - (*at == ']');
        at += *at == '\\' ? 2 : 1;
    } while (depth);
    return at;
}

static const Outline *read_atom(Reader *reader)
{
    const char *begin = reader->at;
    size_t size = 0;
    int32_t c = utf8_next(begin, &size);
    const char *end = c == '[' ? skip_class(begin) : c == '\\' ? skip_escape(begin) : begin + size;
    if (!end || strchr("^${*+?", *begin))
        return give_up(reader);
    /* Ignoring case, ß matches "ss": a letter or a class beyond ASCII may stand for two characters. */
    if (reader->ignores_case &&
        (c >= 0x80 || c == '\\' ||
         (c == '[' && begin[1 + strspn(begin + 1, "abcdefghijklmnopqrstuvwxyz")] != ']')))
        return give_up(reader);
    reader->at = end;
    const char *source = arena_printf(reader->loader.arena, "(?%s:%.*s)", reader->ignores_case ? "i" : "",
                                      (int)(end - begin), begin);
    const Regex *atom = regex_compile(&reader->loader, string_slice(source));
    return make(reader, (Outline){ATOM, .atom = atom, .is_folded = reader->ignores_case});
}

static const Outline *read_choice(Reader *reader);

static const Outline *read_group(Reader *reader)
{
    bool ignored_case = reader->ignores_case, looks_ahead = accept(reader, "?=") || accept(reader, "?!");
    if (!looks_ahead && accept(reader, "?i:"))
        reader->ignores_case = true;
    else if (!looks_ahead && !accept(reader, "?:"))
        accept(reader, "?>");
    if (++reader->nodes > MOST_NODES)
        return give_up(reader);
    const Outline *inner = read_choice(reader);
    reader->ignores_case = ignored_case;
    if (!accept(reader, ")"))
        return give_up(reader);
    return looks_ahead ? make(reader, (Outline){LOOKAHEAD, inner}) : inner;
}

/* A lazy or possessive repeat is read as a repeat of a repeat, which can only do more. */
static const Outline *read_repeat(Reader *reader)
{
    const Outline *node = accept(reader, "(") ? read_group(reader) : read_atom(reader);
    for (char sign; (sign = *reader->at) && strchr("*+?{", sign);) {
        bool is_optional = sign != '+';
        reader->at++;
        if (sign == '{') {
            size_t size = strspn(reader->at, "0123456789,");
            is_optional = *reader->at == '0' || *reader->at == ',';
            const char *comma = memchr(reader->at, ',', size);
            if (reader->at[size] != '}' || size == (comma != NULL) ||
                comma != memrchr(reader->at, ',', size) || (comma && comma[1] == '0'))
                return give_up(reader);
            reader->at += size + 1;
        }
        node = make(reader, (Outline){REPEAT, node, .is_optional = is_optional, .is_many = sign != '?'});
    }
    return node;
}

static const Outline *read_sequence(Reader *reader)
{
    const Outline *node = make(reader, (Outline){EMPTY});
    while (*reader->at && !strchr("|)", *reader->at)) {
        const Outline *next = read_repeat(reader);
        node = make(reader, (Outline){SEQUENCE, node, next});
    }
    return node;
}

static const Outline *read_choice(Reader *reader)
{
    const Outline *node = read_sequence(reader);
    while (accept(reader, "|")) {
        const Outline *next = read_sequence(reader);
        node = make(reader, (Outline){CHOICE, node, next});
    }
    return node;
}

const Outline *outline_make(Loader *loader, Slice source)
{
    Error ignored;
    Reader reader = {*loader, source.bytes};
    reader.loader.error = &ignored;
    const Outline *outline = read_choice(&reader);
    return *reader.at ? NULL : outline;
}

static bool atom_may_match(const Outline *node, Matcher *matcher, int32_t c)
{
    char room[4];
    if (node->is_folded && c >= 0x80 && is_word_character(c) && !is_ideograph(c))
        return true; /* ß, for two atoms */
    return regex_find(node->atom, matcher, utf8_spell(c, room), 0, &(ByteRange){0});
}

Reach outline_reach(const Outline *outline, Matcher *matcher, Seam seam)
{
    Reach none = {.may_be_empty = true};
    Reach a = outline->first ? outline_reach(outline->first, matcher, seam) : none;
    Reach b = outline->second ? outline_reach(outline->second, matcher, seam) : none;
    switch (outline->kind) {
    case EMPTY: break;
    case ATOM:
        return (Reach){false, atom_may_match(outline, matcher, seam.right),
                       atom_may_match(outline, matcher, seam.left)};
    case SEQUENCE:
        return (Reach){a.may_be_empty && b.may_be_empty,
                       a.may_start_right || (a.may_be_empty && b.may_start_right),
                       b.may_end_left || (b.may_be_empty && a.may_end_left),
                       a.may_cross || b.may_cross || (a.may_end_left && b.may_start_right)};
    case CHOICE:
        return (Reach){a.may_be_empty || b.may_be_empty, a.may_start_right || b.may_start_right,
                       a.may_end_left || b.may_end_left, a.may_cross || b.may_cross};
    case REPEAT:
        return (Reach){a.may_be_empty || outline->is_optional, a.may_start_right, a.may_end_left,
                       a.may_cross || (outline->is_many && a.may_end_left && a.may_start_right)};
    case LOOKAHEAD: return (Reach){true, a.may_start_right, false, a.may_cross};
    }
    return none;
}
