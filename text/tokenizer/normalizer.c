#include "text/tokenizer/normalizer.h"

#include <string.h>

static int lower_case(int32_t c, int32_t result[4])
{
    if (c >= 0x80)
        return to_lowercase(c, result);
    result[0] = c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
    return 1;
}

static int drop_marks(int32_t c, int32_t result[4])
{
    result[0] = c;
    return c < 0x80 || !is_mark(c);
}

static int drop_nonspacing_marks(int32_t c, int32_t result[4])
{
    result[0] = c;
    return c < 0x80 || !is_nonspacing_mark(c);
}

static int clean(int32_t c, int32_t result[4])
{
    result[0] = is_whitespace(c) ? ' ' : c;
    return (c >= ' ' && c <= '~') || c == '\t' || c == '\n' || c == '\r' || !(is_invisible(c) || c == 0xFFFD);
}

static int space_ideographs(int32_t c, int32_t result[4])
{
    bool is_spaced = c >= 0x80 && is_ideograph(c);
    result[0] = result[2] = ' ';
    result[is_spaced] = c;
    return is_spaced ? 3 : 1;
}

static void add(Loader *loader, RewriteVec *steps, Rewrite step)
{
    vec_push(loader->arena, steps, step);
}

static void load_form(Loader *loader, const Json *json, void *steps)
{
    const char *type = load_text(loader, json, "type", NULL).bytes;
    add(loader, steps,
        (Rewrite){REWRITE_FORM, .form = {strchr(type, 'K') != NULL, strchr(type, 'C') != NULL}});
}

static void load_lowercase(Loader *loader, const Json *json, void *steps)
{
    (void)json;
    add(loader, steps, (Rewrite){REWRITE_MAP, lower_case});
}

static void load_strip_accents(Loader *loader, const Json *json, void *steps)
{
    (void)json;
    add(loader, steps, (Rewrite){REWRITE_MAP, drop_marks});
}

static void load_strip(Loader *loader, const Json *json, void *steps)
{
    bool left = load_flag(loader, json, "strip_left", true),
         right = load_flag(loader, json, "strip_right", true);
    add(loader, steps, (Rewrite){REWRITE_STRIP, .strips_left = left, .strips_right = right});
}

static void load_prepend(Loader *loader, const Json *json, void *steps)
{
    Slice text = load_text(loader, json, "prepend", NULL);
    loader_count_growth(loader, text.size);
    add(loader, steps, (Rewrite){REWRITE_PREPEND, .text = text});
}

static void load_replace(Loader *loader, const Json *json, void *steps)
{
    add(loader, steps, load_replacement(loader, json));
}

static void load_bert(Loader *loader, const Json *json, void *steps)
{
    bool lowers = load_flag(loader, json, "lowercase", true);
    if (load_flag(loader, json, "clean_text", true))
        add(loader, steps, (Rewrite){REWRITE_MAP, clean});
    if (load_flag(loader, json, "handle_chinese_chars", true))
        add(loader, steps, (Rewrite){REWRITE_MAP, space_ideographs});
    if (load_flag(loader, json, "strip_accents", lowers)) {
        add(loader, steps, (Rewrite){REWRITE_FORM});
        add(loader, steps, (Rewrite){REWRITE_MAP, drop_nonspacing_marks});
    }
    if (lowers)
        add(loader, steps, (Rewrite){REWRITE_MAP, lower_case});
}

static const Component normalizers[] = {
    {"NFC", load_form},
    {"NFD", load_form},
    {"NFKC", load_form},
    {"NFKD", load_form},
    {"Lowercase", load_lowercase},
    {"Strip", load_strip},
    {"StripAccents", load_strip_accents},
    {"Prepend", load_prepend},
    {"Replace", load_replace},
    {"BertNormalizer", load_bert},
    {0},
};

RewriteVec load_normalizer(Loader *loader, const Json *json)
{
    RewriteVec steps = {0};
    load_component(loader, json, normalizers, "normalizers", &steps);
    return steps;
}

Piece normalize(RewriteVec normalizer, Matcher *matcher, Piece piece, Marks marks, Text rooms[2])
{
    vec_each (const Rewrite, step, normalizer)
        piece = rewrite_apply(step, matcher, piece, marks, &rooms[piece.text.bytes == rooms[0].bytes]);
    return piece;
}
