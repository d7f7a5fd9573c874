/* Each component by itself. interop/test_tokenizers.py compares their combinations with `tokenizers`. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "tests/support/scratch.h"
#include "tests/support/tiny_tokenizer.h"
#include "tests/text/tokenizer/samples.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"

typedef struct {
    const char *json, *text, *expected;
} Case;

static const char *normalized(const char *component, const char *text)
{
    const Json *json;
    Loader *loader = sample_loader(component, &json);
    RewriteVec steps = load_normalizer(loader, json);
    cr_assert_not(loader->has_failed, "%s", loader->error->message);
    Matcher matcher = {0};
    Text rooms[2] = {0};
    matcher_start(&matcher, 0);
    Slice result = normalize(steps, &matcher, (Piece){string_slice(text)}, (Marks){0}, rooms).text;
    const char *copy = arena_copy(test_arena(), result.bytes, result.size);
    matcher_free(&matcher);
    text_free(&rooms[0]);
    text_free(&rooms[1]);
    return copy;
}

Test(normalizer, gives_known_texts)
{
    static const Case cases[] = {
        {"{`type`: `NFC`}", "e\u0301 \u1112\u1161\u11AB ﬁ", "é 한 ﬁ"},
        {"{`type`: `NFC`}", "가\u11A7", "가\u11A7"},
        {"{`type`: `NFD`}", "é\u0323", "e\u0323\u0301"},
        {"{`type`: `NFKC`}", "ﬁ²\u00A0ｶﾞ", "fi2 ガ"},
        {"{`type`: `NFKD`}", "ǅ", "Dz\u030C"},
        {"{`type`: `Lowercase`}", "Aİ ΟΣ", "ai\u0307 οσ"},
        {"{`type`: `Strip`, `strip_left`: true, `strip_right`: false}", "\u2003 a ", "a "},
        {"{`type`: `Strip`, `strip_left`: true, `strip_right`: true}", " \n ", ""},
        {"{`type`: `StripAccents`}", "e\u0301é\u093F", "eé"},
        {"{`type`: `Prepend`, `prepend`: `▁`}", "▁a", "▁▁a"},
        {"{`type`: `Prepend`, `prepend`: `▁`}", "", ""},
        {"{`type`: `Replace`, `pattern`: {`String`: `a.`}, `content`: `$0`}", "a.ab", "$0ab"},
        {"{`type`: `Replace`, `pattern`: {`Regex`: ` {2,}`}, `content`: ` `}", "a   b c", "a b c"},
        {"{`type`: `BertNormalizer`, `strip_accents`: null}", "É\t\u200B\uFFFD日x", "e  日 x"},
        {"{`type`: `BertNormalizer`, `lowercase`: false}", "É", "É"},
        {"{`type`: `Sequence`, `normalizers`: [{`type`: `NFD`}, {`type`: `StripAccents`}]}", "é", "e"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        cr_expect_str_eq(normalized(cases[k].json, cases[k].text), cases[k].expected, "case %d", k);
}

Test(normalizer, forms_made_in_segments_are_those_of_the_whole_text)
{
    static const char *const fragments[] = {
        "a",      "<",  " ",  "é", "\u0301", "\u0323", "\u0338", "\u0345", "\u0F73", "\u1112", "\u1161",
        "\u11AB", "하", "ㅏ", "ｶ", "ﾞ",      "\u09C7", "\u09BE", "ﬁ",      "日",     "\u2126", NULL,
    };
    static const struct {
        const char *json;
        uint8_t *(*reference)(const uint8_t *);
    } forms[] = {
        {"{`type`: `NFC`}", utf8proc_NFC},
        {"{`type`: `NFD`}", utf8proc_NFD},
        {"{`type`: `NFKC`}", utf8proc_NFKC},
        {"{`type`: `NFKD`}", utf8proc_NFKD},
    };
    for (int seed = 0; seed < 200; seed++) {
        const char *text = random_text((uint64_t)seed, fragments, 200);
        uint8_t *expected = forms[seed % 4].reference((const uint8_t *)text);
        cr_assert_str_eq(normalized(forms[seed % 4].json, text), (char *)expected, "seed %d", seed);
        free(expected);
    }
}

static void append_word(void *words, Slice word)
{
    text_printf(words, "[%.*s]", (int)word.size, word.bytes);
}

#define SPLIT(behavior, invert)                                                                              \
    "{`type`: `Split`, `pattern`: {`String`: `-`}, `behavior`: `" behavior "`, `invert`: " invert "}"
#define METASPACE(options) "{`type`: `Metaspace`, `replacement`: `▁`, " options "}"

Test(pre_tokenizer, gives_known_words)
{
    static const Case cases[] = {
        {SPLIT("Isolated", "false"), "a-b--c", "[a][-][b][-][-][c]"},
        {SPLIT("Removed", "false"), "a-b--c", "[a][b][c]"},
        {SPLIT("Contiguous", "false"), "a-b--c", "[a][-][b][--][c]"},
        {SPLIT("MergedWithPrevious", "false"), "-a-b--c", "[-][a-][b-][-][c]"},
        {SPLIT("MergedWithNext", "false"), "a-b--c-", "[a][-b][-][-c][-]"},
        {SPLIT("Removed", "true"), "a-b--c", "[-][-][-]"},
        {SPLIT("MergedWithNext", "true"), "a-b--c", "[a-][b-][-][c]"},
        {"{`type`: `Split`, `pattern`: {`Regex`: `a*`}, `behavior`: `Isolated`}", "béaab", "[b][é][aa][b]"},
        {"{`type`: `ByteLevel`, `add_prefix_space`: true}", "it's  42!\n", "[ it]['s][ ][ 42][!][\n]"},
        {"{`type`: `Digits`, `individual_digits`: true}", "a12½b", "[a][1][2][½][b]"},
        {"{`type`: `Digits`, `individual_digits`: false}", "a12½b", "[a][12½][b]"},
        {"{`type`: `Punctuation`}", "a$’ b", "[a][$][’][ b]"},
        {"{`type`: `Whitespace`}", "a_1 e\u0301?! b", "[a_1][e\u0301][?!][b]"},
        {"{`type`: `WhitespaceSplit`}", " a,\u00A0b", "[a,][b]"},
        {"{`type`: `BertPreTokenizer`}", "a, b?!", "[a][,][b][?][!]"},
        {METASPACE("`prepend_scheme`: `always`"), "a  b", "[▁a][▁][▁b]"},
        {METASPACE("`prepend_scheme`: `first`, `split`: false"), " a b", "[▁a▁b]"},
        {METASPACE("`add_prefix_space`: false"), "a b", "[a][▁b]"},
        {"{`type`: `Sequence`, `pretokenizers`: [{`type`: `WhitespaceSplit`}, " METASPACE(
             "`prepend_scheme`: `first`") "]}",
         "a b", "[▁a][b]"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        const Json *json;
        Loader *loader = sample_loader(cases[k].json, &json);
        PreTokenizer pre_tokenizer = load_pre_tokenizer(loader, json);
        cr_assert_not(loader->has_failed, "%s", loader->error->message);
        Matcher matcher = {0};
        Text words = {0}, rooms[4] = {0};
        matcher_start(&matcher, 0);
        pre_tokenize(&pre_tokenizer, (Piece){string_slice(cases[k].text), .head = 1},
                     &(WordSink){append_word, &words, &matcher, rooms});
        cr_expect_str_eq(text_string(&words), cases[k].expected, "case %d: %s", k, text_string(&words));
        matcher_free(&matcher);
        text_free(&words);
        for (int n = 0; n < COUNT_OF(rooms); n++)
            text_free(&rooms[n]);
    }
}

Test(decoder, gives_known_texts)
{
    static const Case cases[] = {
        {"null", "a|b", "a b"},
        {"{`type`: `ByteLevel`}", "Ġa|Ã|©|æĹ|a b|íłĢ", " aé\uFFFDa b\uFFFD\uFFFD\uFFFD"},
        {"{`type`: `WordPiece`, `prefix`: `##`, `cleanup`: true}", "##a|b|##c|,|n't", "##a bc,n't"},
        {"{`type`: `WordPiece`, `prefix`: `##`, `cleanup`: false}", "a|,", "a ,"},
        {METASPACE("`prepend_scheme`: `first`"), "▁▁a|▁b", "a b"},
        {METASPACE("`prepend_scheme`: `never`"), "▁a|▁b", " a b"},
        {"{`type`: `ByteFallback`}", "<0xC3>|<0xA9>|a|<0x41>|<0xFF>", "éa\uFFFD\uFFFD"},
        {"{`type`: `Strip`, `content`: `_`, `start`: 1, `stop`: 2}", "__a___|_", "_a_"},
        {"{`type`: `Sequence`, `decoders`: [{`type`: `Replace`, `pattern`: {`String`: `▁`}, `content`: ` `}, "
         "{`type`: `Fuse`}, {`type`: `Strip`, `content`: ` `, `start`: 1, `stop`: 0}]}",
         "▁a|▁b", "a b"},
    };
    const int32_t ids[] = {NONE, 0, 1, 2, 3, 4, 5, 6, 1000}; /* all tokens, among ids that have none */
    for (int k = 0; k < COUNT_OF(cases); k++) {
        const char *model = model_member("BPE", cases[k].text, "`merges`: []");
        Text text = {0};
        tokenizer_decode(
            make_tokenizer(arena_printf(test_arena(), "%s, `decoder`: %s", model, cases[k].json)), ids,
            COUNT_OF(ids), &text);
        cr_expect_str_eq(text_string(&text), cases[k].expected, "case %d: %s", k, text_string(&text));
        text_free(&text);
    }
}

Test(decoder, gives_back_every_character_that_bytes_encode)
{
    Text all = {0}, decoded = {0};
    for (int32_t c = 0; c < 0x110000; c += c < 0x800 ? 1 : 61)
        if (c < 0xD800 || c > 0xDFFF)
            utf8_append(&all, c);
    const Tokenizer *tokenizer = try_tokenizer(tiny_tokenizer_json(), &(Error){0});
    Tokens tokens = encode_passage(tokenizer, (Passage){all.bytes, all.size});
    tokenizer_decode(tokenizer, tokens.ids, tokens.count, &decoded);
    cr_assert_eq(decoded.size, all.size);
    cr_assert_arr_eq(decoded.bytes, all.bytes, all.size);
    text_free(&all);
    text_free(&decoded);
}

static const char *wrapped(const Tokenizer *tokenizer, const Tokens *first, const Tokens *second)
{
    Tokens tokens = {0}, types = {0};
    tokenizer_wrap(tokenizer, first, second, &tokens, &types);
    cr_assert_eq(types.count, tokens.count);
    const char *result = "";
    for (int64_t k = 0; k < tokens.count; k++)
        result = arena_printf(test_arena(), "%s%s%d", result, tokenizer_token(tokenizer, tokens.ids[k]),
                              types.ids[k]);
    tokens_free(&tokens);
    tokens_free(&types);
    return result;
}

Test(post_processor, wraps_one_sequence_and_a_pair)
{
    static const struct {
        const char *json, *single, *pair;
    } cases[] = {
        {"null", "a0", "a0b1"},
        {"{`type`: `BertProcessing`, `cls`: [`<`, 2], `sep`: [`>`, 3]}", "<0a0>0", "<0a0>0b1>1"},
        {"{`type`: `RobertaProcessing`, `cls`: [`<`, 2], `sep`: [`>`, 3]}", "<0a0>0", "<0a0>0>0b0>0"},
        {"{`type`: `Sequence`, `processors`: [{`type`: `ByteLevel`}, {`type`: `TemplateProcessing`, "
         "`single`: [{`SpecialToken`: {`id`: `both`, `type_id`: 0}}, {`Sequence`: {`id`: `A`, `type_id`: "
         "2}}], "
         "`pair`: [{`Sequence`: {`id`: `B`, `type_id`: 0}}, {`Sequence`: {`id`: `A`, `type_id`: 1}}], "
         "`special_tokens`: {`both`: {`ids`: [2, 3]}}}]}",
         "<0>0a2", "b0a1"},
    };
    const char *model = model_member("BPE", "a|b|<|>", "`merges`: []");
    Tokens a = {&(int32_t){0}, 1}, b = {&(int32_t){1}, 1};
    for (int k = 0; k < COUNT_OF(cases); k++) {
        const Tokenizer *tokenizer =
            make_tokenizer(arena_printf(test_arena(), "%s, `post_processor`: %s", model, cases[k].json));
        cr_expect_str_eq(wrapped(tokenizer, &a, NULL), cases[k].single, "case %d", k);
        cr_expect_str_eq(wrapped(tokenizer, &a, &b), cases[k].pair, "case %d", k);
    }
}
