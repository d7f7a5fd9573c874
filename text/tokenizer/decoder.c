#include "text/tokenizer/decoder.h"

#include <stdlib.h>
#include <string.h>

#include "text/tokenizer/pre_tokenizer.h"

/* Texts, one after another. */
typedef struct {
    Text bytes;
    size_t *ends;
    size_t count, capacity;
} Strings;

/* What a step reads and writes. */
typedef struct {
    Strings in, out;
    Text rooms[2];
    Matcher matcher;
} Decoding;

typedef struct DecoderStep {
    void (*run)(const struct DecoderStep *step, Decoding *decoding);
    Rewrite replacement;
    Slice text;
    bool cleans_up;
    int32_t leading, trailing; /* how many of `text` to strip */
} DecoderStep;

static Slice string_at(const Strings *strings, size_t k)
{
    return slice_part(text_slice(&strings->bytes), k ? strings->ends[k - 1] : 0, strings->ends[k]);
}

/* `rest` ends the text that the bytes since the last one began. */
static void finish(Strings *strings, Slice rest)
{
    text_append(&strings->bytes, rest.bytes, rest.size);
    if (strings->count == strings->capacity) {
        strings->capacity = 2 * strings->capacity + 16;
        strings->ends = reallocate(strings->ends, strings->capacity, sizeof *strings->ends);
    }
    strings->ends[strings->count++] = strings->bytes.size;
}

static Slice replace(Decoding *decoding, const Rewrite *replacement, Slice text)
{
    Text *room = &decoding->rooms[text.bytes == decoding->rooms[0].bytes];
    return rewrite_apply(replacement, &decoding->matcher, (Piece){text}, (Marks){0}, room).text;
}

static Slice replace_text(Decoding *decoding, Slice old, const char *new, Slice text)
{
    return replace(decoding, &(Rewrite){REWRITE_REPLACE, .text = string_slice(new), .pattern.text = old},
                   text);
}

/* A token with a character outside the alphabet, as an added one may have, stands for its own bytes. */
static void run_byte_level(const DecoderStep *step, Decoding *decoding)
{
    (void)step;
    Text *bytes = &decoding->rooms[0];
    bytes->size = 0;
    for (size_t k = 0; k < decoding->in.count; k++) {
        Slice token = string_at(&decoding->in, k);
        for (size_t at = 0, first = bytes->size; at < token.size;) {
            int byte = character_to_byte(utf8_next(token.bytes, &at));
            if (byte == NONE) {
                bytes->size = first;
                text_append(bytes, token.bytes, token.size);
                break;
            }
            text_append(bytes, &(uint8_t){(uint8_t)byte}, 1);
        }
    }
    utf8_append_mended(&decoding->out.bytes, text_slice(bytes));
    finish(&decoding->out, string_slice(""));
}

static Slice after_space(Text *room, Slice text)
{
    room->size = 0;
    text_append(room, " ", 1);
    text_append(room, text.bytes, text.size);
    return text_slice(room);
}

static void run_word_piece(const DecoderStep *step, Decoding *decoding)
{
    static const char *const cleanups[][2] = {
        {" .", "."},   {" ?", "?"},     {" !", "!"},     {" ,", ","},
        {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},   {" do not", " don't"},
        {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"},
    };
    for (size_t k = 0; k < decoding->in.count; k++) {
        Slice token = string_at(&decoding->in, k);
        if (k && slice_starts_with(token, step->text))
            token = slice_part(token, step->text.size, token.size);
        else if (k)
            token = after_space(&decoding->rooms[0], token);
        for (int n = 0; step->cleans_up && n < COUNT_OF(cleanups); n++)
            token = replace_text(decoding, string_slice(cleanups[n][0]), cleanups[n][1], token);
        finish(&decoding->out, token);
    }
}

static void run_metaspace(const DecoderStep *step, Decoding *decoding)
{
    for (size_t k = 0; k < decoding->in.count; k++)
        finish(&decoding->out, replace_text(decoding, step->text, !k && step->leading ? "" : " ",
                                            string_at(&decoding->in, k)));
}

/* Of a token such as <0x0A>; or NONE. */
static int fallback_byte(Slice token)
{
    if (token.size != 6 || !slice_starts_with(token, string_slice("<0x")) || token.bytes[5] != '>')
        return NONE;
    const char digits[] = {token.bytes[3], token.bytes[4], '\0'};
    return strspn(digits, "0123456789abcdefABCDEF") == 2 ? (int)strtol(digits, NULL, 16) : NONE;
}

/* If a run of bytes is not UTF-8 as a whole, each of them becomes U+FFFD. */
static void run_byte_fallback(const DecoderStep *step, Decoding *decoding)
{
    (void)step;
    Text *run = &decoding->rooms[0];
    run->size = 0;
    for (size_t k = 0; k <= decoding->in.count; k++) {
        int byte = k < decoding->in.count ? fallback_byte(string_at(&decoding->in, k)) : NONE;
        if (byte != NONE) {
            text_append(run, &(uint8_t){(uint8_t)byte}, 1);
            continue;
        }
        if (run->size && utf8_valid_size(text_slice(run)) == run->size) {
            finish(&decoding->out, text_slice(run));
            run->size = 0;
        }
        for (; run->size; run->size--)
            finish(&decoding->out, string_slice("\uFFFD"));
        if (k < decoding->in.count)
            finish(&decoding->out, string_at(&decoding->in, k));
    }
}

static void run_fuse(const DecoderStep *step, Decoding *decoding)
{
    (void)step;
    finish(&decoding->out, text_slice(&decoding->in.bytes));
}

static void run_strip(const DecoderStep *step, Decoding *decoding)
{
    size_t size = step->text.size;
    for (size_t k = 0; k < decoding->in.count; k++) {
        Slice token = string_at(&decoding->in, k);
        for (int n = 0; n < step->leading && slice_starts_with(token, step->text); n++)
            token = slice_part(token, size, token.size);
        for (int n = 0;
             n < step->trailing && token.size && last_character(token) == first_character(step->text); n++)
            token.size -= size;
        finish(&decoding->out, token);
    }
}

static void run_replace(const DecoderStep *step, Decoding *decoding)
{
    for (size_t k = 0; k < decoding->in.count; k++)
        finish(&decoding->out, replace(decoding, &step->replacement, string_at(&decoding->in, k)));
}

static void run_spaces(const DecoderStep *step, Decoding *decoding)
{
    (void)step;
    for (size_t k = 0; k < decoding->in.count; k++) {
        text_append(&decoding->out.bytes, " ", k > 0);
        finish(&decoding->out, string_at(&decoding->in, k));
    }
}

static void add(Loader *loader, Decoder *decoder, DecoderStep step)
{
    vec_push(loader->arena, decoder, step);
}

static void load_byte_level(Loader *loader, const Json *json, void *decoder)
{
    (void)json;
    add(loader, decoder, (DecoderStep){run_byte_level});
}

static void load_byte_fallback(Loader *loader, const Json *json, void *decoder)
{
    (void)json;
    add(loader, decoder, (DecoderStep){run_byte_fallback});
}

static void load_fuse(Loader *loader, const Json *json, void *decoder)
{
    (void)json;
    add(loader, decoder, (DecoderStep){run_fuse});
}

static void load_word_piece(Loader *loader, const Json *json, void *decoder)
{
    DecoderStep step = {run_word_piece, .text = load_text(loader, json, "prefix", "##")};
    step.cleans_up = load_flag(loader, json, "cleanup", true);
    add(loader, decoder, step);
}

static void load_metaspace(Loader *loader, const Json *json, void *decoder)
{
    DecoderStep step = {run_metaspace, .text = load_character(loader, json, "replacement")};
    step.leading = load_prepend_scheme(loader, json) != PREPEND_NEVER;
    add(loader, decoder, step);
}

static void load_strip(Loader *loader, const Json *json, void *decoder)
{
    DecoderStep step = {run_strip, .text = load_character(loader, json, "content")};
    step.leading = load_count(loader, json, "start", NONE);
    step.trailing = load_count(loader, json, "stop", NONE);
    add(loader, decoder, step);
}

/* Decoding cannot fail: a regex that passes its limit replaces nothing more. */
static void load_replace(Loader *loader, const Json *json, void *decoder)
{
    add(loader, decoder, (DecoderStep){run_replace, load_replacement(loader, json)});
}

static const Component decoders[] = {
    {"ByteLevel", load_byte_level},
    {"WordPiece", load_word_piece},
    {"Metaspace", load_metaspace},
    {"ByteFallback", load_byte_fallback},
    {"Fuse", load_fuse},
    {"Strip", load_strip},
    {"Replace", load_replace},
    {0},
};

Decoder load_decoder(Loader *loader, const Json *json)
{
    Decoder decoder = {0};
    load_component(loader, json, decoders, "decoders", &decoder);
    if (!json)
        add(loader, &decoder, (DecoderStep){run_spaces});
    return decoder;
}

void decode(const Decoder *decoder, const Slice *spellings, int32_t size, const int32_t *ids, int64_t count,
            Text *text)
{
    Decoding decoding = {0};
    for (int64_t k = 0; k < count; k++)
        if (ids[k] >= 0 && ids[k] < size && spellings[ids[k]].bytes)
            finish(&decoding.out, spellings[ids[k]]);
    matcher_start(&decoding.matcher, decoding.out.bytes.size);
    vec_each (const DecoderStep, step, *decoder) {
        Strings spent = decoding.in;
        spent.count = spent.bytes.size = 0;
        decoding.in = decoding.out;
        decoding.out = spent;
        step->run(step, &decoding);
    }
    text_append(text, decoding.out.bytes.bytes, decoding.out.bytes.size);
    Text *texts[] = {&decoding.in.bytes, &decoding.out.bytes, &decoding.rooms[0], &decoding.rooms[1]};
    for (int k = 0; k < COUNT_OF(texts); k++)
        text_free(texts[k]);
    free(decoding.in.ends);
    free(decoding.out.ends);
    matcher_free(&decoding.matcher);
}
