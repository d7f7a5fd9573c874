#include "text/tokenizer/pre_tokenizer.h"

/* What becomes of a pattern's matches. */
typedef enum { ISOLATED, REMOVED, CONTIGUOUS, MERGED_WITH_PREVIOUS, MERGED_WITH_NEXT } Behavior;
static const char *const behaviors[] = {
    "Isolated", "Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext", NULL,
};

typedef struct PreStep {
    bool splits;
    Pattern pattern;
    Behavior behavior;
    bool is_inverted; /* the gaps count as the matches */
    Rewrite rewrite;  /* if it does not split */
} PreStep;

static const char gpt2_pattern[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

static int spell_bytes(int32_t c, int32_t result[4])
{
    char room[4];
    Slice bytes = utf8_spell(c, room);
    for (size_t k = 0; k < bytes.size; k++)
        result[k] = byte_to_character((uint8_t)room[k]);
    return (int)bytes.size;
}

/* Once something follows it, the spelling of bytes is a step like any other. */
static void spell_now(Loader *loader, PreTokenizer *pre_tokenizer)
{
    if (pre_tokenizer->spells_bytes)
        vec_push(loader->arena, &pre_tokenizer->steps, (PreStep){.rewrite = {REWRITE_MAP, spell_bytes}});
    pre_tokenizer->spells_bytes = false;
}

static void add(Loader *loader, PreTokenizer *pre_tokenizer, PreStep step)
{
    spell_now(loader, pre_tokenizer);
    vec_push(loader->arena, &pre_tokenizer->steps, step);
}

static void add_class(Loader *loader, PreTokenizer *pre_tokenizer, CharacterClass *class, Behavior behavior)
{
    add(loader, pre_tokenizer, (PreStep){true, {class}, behavior});
}

static void load_byte_level(Loader *loader, const Json *json, void *target)
{
    PreTokenizer *pre_tokenizer = target;
    if (load_flag(loader, json, "add_prefix_space", true))
        add(loader, target,
            (PreStep){.rewrite = {REWRITE_PREPEND, .text = {" ", 1}, .unless_present = true}});
    if (load_flag(loader, json, "use_regex", true))
        add(loader, target, (PreStep){true, regex_pattern(loader, string_slice(gpt2_pattern)), ISOLATED});
    loader_count_growth(loader, 2);
    spell_now(loader, pre_tokenizer);
    pre_tokenizer->spells_bytes = true;
}

static void load_split(Loader *loader, const Json *json, void *target)
{
    PreStep step = {true, load_pattern(loader, json)};
    step.behavior = (Behavior)load_choice(loader, json, "behavior", behaviors, NONE);
    step.is_inverted = load_flag(loader, json, "invert", false);
    add(loader, target, step);
}

static void load_digits(Loader *loader, const Json *json, void *target)
{
    bool is_individual = load_flag(loader, json, "individual_digits", false);
    add_class(loader, target, is_numeric, is_individual ? ISOLATED : CONTIGUOUS);
}

static void load_punctuation(Loader *loader, const Json *json, void *target)
{
    add_class(loader, target, is_punctuation,
              (Behavior)load_choice(loader, json, "behavior", behaviors, ISOLATED));
}

static void load_whitespace_split(Loader *loader, const Json *json, void *target)
{
    (void)json;
    add_class(loader, target, is_whitespace, REMOVED);
}

static void load_whitespace(Loader *loader, const Json *json, void *target)
{
    load_whitespace_split(loader, json, target);
    add_class(loader, target, is_word_character, CONTIGUOUS);
}

static void load_bert(Loader *loader, const Json *json, void *target)
{
    load_whitespace_split(loader, json, target);
    add_class(loader, target, is_punctuation, ISOLATED);
}

PrependScheme load_prepend_scheme(Loader *loader, const Json *metaspace)
{
    static const char *const schemes[] = {"always", "first", "never", NULL};
    bool prepends = load_flag(loader, metaspace, "add_prefix_space", true);
    return (PrependScheme)load_choice(loader, metaspace, "prepend_scheme", schemes,
                                      prepends ? PREPEND_ALWAYS : PREPEND_NEVER);
}

static void load_metaspace(Loader *loader, const Json *json, void *target)
{
    Slice space = load_character(loader, json, "replacement");
    PrependScheme scheme = load_prepend_scheme(loader, json);
    add(loader, target, (PreStep){.rewrite = {REWRITE_REPLACE, .text = space, .pattern.text = {" ", 1}}});
    Rewrite prefix = {REWRITE_PREPEND, .text = space, .unless_present = true,
                      .only_to_head = scheme == PREPEND_FIRST};
    if (scheme != PREPEND_NEVER)
        add(loader, target, (PreStep){.rewrite = prefix});
    if (load_flag(loader, json, "split", true))
        add(loader, target, (PreStep){true, {.text = space}, MERGED_WITH_NEXT});
}

static const Component pre_tokenizers[] = {
    {"ByteLevel", load_byte_level},
    {"Split", load_split},
    {"Digits", load_digits},
    {"Punctuation", load_punctuation},
    {"Whitespace", load_whitespace},
    {"WhitespaceSplit", load_whitespace_split},
    {"BertPreTokenizer", load_bert},
    {"Metaspace", load_metaspace},
    {0},
};

PreTokenizer load_pre_tokenizer(Loader *loader, const Json *json)
{
    PreTokenizer pre_tokenizer = {0};
    load_component(loader, json, pre_tokenizers, "pretokenizers", &pre_tokenizer);
    return pre_tokenizer;
}

/* Whether a span stays in one piece with the one before it. */
static bool joins(Behavior behavior, bool follows_match, bool is_match)
{
    switch (behavior) {
    case CONTIGUOUS: return is_match == follows_match;
    case MERGED_WITH_PREVIOUS: return is_match && !follows_match;
    case MERGED_WITH_NEXT: return follows_match && !is_match;
    default: return false;
    }
}

/* One piece at one step. Its spans, which are matches and the gaps between them, come in order. */
typedef struct {
    const PreTokenizer *pre_tokenizer;
    const WordSink *sink;
    int step;
    Piece piece;
    ByteRange held; /* the next span may join these bytes */
    bool follows_match;
} Splitter;

static void run_from(const PreTokenizer *pre_tokenizer, int step, Piece piece, const WordSink *sink);

static void pass_on(const Splitter *splitter)
{
    run_from(splitter->pre_tokenizer, splitter->step + 1,
             piece_part(splitter->piece, splitter->held.begin, splitter->held.end), splitter->sink);
}

static void take_span(Splitter *splitter, const PreStep *step, size_t end, bool is_found)
{
    bool is_match = is_found != step->is_inverted;
    if (!joins(step->behavior, splitter->follows_match, is_match)) {
        pass_on(splitter);
        splitter->held.begin = step->behavior == REMOVED && is_match ? end : splitter->held.end;
    }
    splitter->held.end = end;
    splitter->follows_match = is_match;
}

static void run_from(const PreTokenizer *pre_tokenizer, int step, Piece piece, const WordSink *sink)
{
    if (!piece.text.size)
        return;
    if (step == pre_tokenizer->steps.count) {
        sink->take(sink->context, piece.text);
        return;
    }
    const PreStep *own = &pre_tokenizer->steps.items[step];
    if (!own->splits) {
        piece = rewrite_apply(&own->rewrite, sink->matcher, piece, (Marks){0}, &sink->rooms[step]);
        run_from(pre_tokenizer, step + 1, piece, sink);
        return;
    }
    Splitter splitter = {pre_tokenizer, sink, step, piece};
    Search search = {&own->pattern, sink->matcher, piece.text};
    for (ByteRange match; search_next(&search, &match);) {
        if (match.begin > splitter.held.end)
            take_span(&splitter, own, match.begin, false);
        take_span(&splitter, own, match.end, true);
    }
    if (splitter.held.end < piece.text.size)
        take_span(&splitter, own, piece.text.size, false);
    pass_on(&splitter);
}

void pre_tokenize(const PreTokenizer *pre_tokenizer, Piece piece, const WordSink *sink)
{
    run_from(pre_tokenizer, 0, piece, sink);
}

static bool matches_alone(const Pattern *pattern, Matcher *matcher, int32_t c)
{
    char room[4];
    Search search = {pattern, matcher, utf8_spell(c, room)};
    return search_next(&search, &(ByteRange){0});
}

static SeamKind judge_regex(const PreStep *step, Matcher *matcher, Seam seam)
{
    if (!step->pattern.outline || (step->behavior != ISOLATED && step->behavior != REMOVED))
        return SEAM_UNSAFE;
    Reach reach = outline_reach(step->pattern.outline, matcher, seam);
    if (reach.may_be_empty || reach.may_cross)
        return SEAM_UNSAFE;
    /* No attempt crosses, so one at the left character sees just that. If it matches, some match ends here.
     */
    return matches_alone(&step->pattern, matcher, seam.left) ? SEAM_BETWEEN_WORDS : SEAM_MAYBE_IN_WORD;
}

static SeamKind judge_split(const PreStep *step, Matcher *matcher, Seam seam)
{
    const Pattern *pattern = &step->pattern;
    if (pattern->regex)
        return judge_regex(step, matcher, seam);
    char room[4];
    if (!pattern->class && utf8_spell(first_character(pattern->text), room).size < pattern->text.size)
        return SEAM_UNSAFE;
    bool left = matches_alone(pattern, matcher, seam.left),
         right = matches_alone(pattern, matcher, seam.right);
    if (!left && !right)
        return SEAM_MAYBE_IN_WORD;
    bool is_joined = joins(step->behavior, left != step->is_inverted, right != step->is_inverted);
    return is_joined ? SEAM_UNSAFE : SEAM_BETWEEN_WORDS;
}

/* Whether the step puts something before a piece that starts with `c`, and is not the passage's first. */
static bool prepends_to(const PreStep *step, int32_t c)
{
    const Rewrite *rewrite = &step->rewrite;
    return !step->splits && rewrite->kind == REWRITE_PREPEND && !rewrite->only_to_head &&
           first_character(rewrite->text) != c;
}

SeamKind pre_tokenizer_judge(const PreTokenizer *pre_tokenizer, Matcher *matcher, Seam *seam)
{
    SeamKind kind = SEAM_MAYBE_IN_WORD;
    bool may_be_split = false; /* then the text after the seam may start a piece, though it `continues` */
    vec_each (const PreStep, step, pre_tokenizer->steps) {
        if (may_be_split && prepends_to(step, seam->right))
            return SEAM_UNSAFE;
        if (!step->splits && !rewrite_keeps_seam(&step->rewrite, matcher, seam))
            return SEAM_UNSAFE;
        if (step->splits && kind == SEAM_MAYBE_IN_WORD)
            kind = judge_split(step, matcher, *seam);
        may_be_split |= step->splits;
    }
    if (pre_tokenizer->spells_bytes)
        rewrite_keeps_seam(&(Rewrite){REWRITE_MAP, spell_bytes}, matcher, seam);
    return kind;
}
