/* A tokenizer.json, and after a zero byte a text for it. However the text is cut, its ids must be the same.
 */
#include <string.h>

#include "tests/fuzz/targets.h"
#include "text/tokenizer/long_text.h"
#include "text/tokenizer/parts.h"

static const char sample[] = "It's  the user's 1234 <s>日本語 e\u0301\u0323 ßİ,\r\n[X] ab ba aab\U0001F600";

static void require_same_in_parts(const Tokenizer *tokenizer, Passage passage, Tokens whole)
{
    Error error;
    Tokens tokens = {0};
    bool is_encoded = true;
    for (ByteRange part = {0}; is_encoded && part.end < passage.size;) {
        part = (ByteRange){part.end, tokenizer_find_cut(tokenizer, passage, part.end + 1)};
        is_encoded =
            encode_part(tokenizer, passage, part, &tokens, &error); /* a pattern has less leeway now */
    }
    REQUIRE(!is_encoded || tokens.count == whole.count, NULL);
    for (int64_t k = 0; is_encoded && k < whole.count; k++)
        REQUIRE(tokens.ids[k] == whole.ids[k] && tokenizer_token(tokenizer, whole.ids[k]), NULL);
    tokens_free(&tokens);
}

static bool use(const Tokenizer *tokenizer, Passage passage, Error *error)
{
    Tokens tokens = {0}, wrapped = {0}, types = {0};
    Text text = {0};
    bool is_encoded = tokenizer_encode(tokenizer, passage, &tokens, error);
    if (is_encoded) {
        require_same_in_parts(tokenizer, passage, tokens);
        tokenizer_wrap(tokenizer, &tokens, &tokens, &wrapped, &types);
        tokenizer_decode(tokenizer, wrapped.ids, wrapped.count, &text);
        REQUIRE(types.count == wrapped.count && utf8_valid_size(text_slice(&text)) == text.size, NULL);
    }
    tokens_free(&tokens);
    tokens_free(&wrapped);
    tokens_free(&types);
    text_free(&text);
    return is_encoded;
}

bool fuzz_tokenizer(Input input)
{
    const char *bytes = (const char *)input.bytes;
    size_t size = strnlen(bytes, input.size);
    Passage passage = {sample, sizeof sample - 1, &(ByteRange){3, 9}, 1};
    if (size < input.size)
        passage = (Passage){bytes + size + 1, input.size - size - 1};
    Error error;
    Tokenizer *tokenizer = tokenizer_parse(bytes, size, "tokenizer.json", &error);
    bool is_accepted = tokenizer && use(tokenizer, passage, &error);
    tokenizer_free(tokenizer);
    return verdict(is_accepted, &error);
}
