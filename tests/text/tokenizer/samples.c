#include "tests/text/tokenizer/samples.h"

#include <criterion/criterion.h>
#include <string.h>

#include "base/random.h"
#include "base/vec.h"
#include "tests/support/scratch.h"
#include "text/tokenizer/regex.h"

/* What is never freed stays reachable from these, for the leak checker. */
static VEC(void *) kept;
static Regex *regexes;

static const char *with_quotes(const char *json)
{
    char *copy = arena_string(test_arena(), json);
    for (char *quote = copy; (quote = strchr(quote, '`'));)
        *quote = '"';
    return copy;
}

static const char *keep_text(Text *text)
{
    const char *copy = arena_string(test_arena(), text_string(text));
    text_free(text);
    return copy;
}

Tokenizer *try_tokenizer(const char *json, Error *error)
{
    Tokenizer *tokenizer = tokenizer_parse(with_quotes(json), strlen(json), "tokenizer.json", error);
    vec_push(test_arena(), &kept, tokenizer);
    return tokenizer;
}

const Tokenizer *make_tokenizer(const char *members)
{
    Error error;
    const Tokenizer *tokenizer = try_tokenizer(arena_printf(test_arena(), "{%s}", members), &error);
    cr_assert(tokenizer, "%s", error.message);
    return tokenizer;
}

const char *model_member(const char *type, const char *tokens, const char *options)
{
    Text text = {0};
    text_printf(&text, "`model`: {`type`: `%s`, `vocab`: {", type);
    for (int id = 0; *tokens; id++) {
        int size = (int)strcspn(tokens, "|");
        text_printf(&text, "%s`%.*s`: %d", id ? ", " : "", size, tokens, id);
        tokens += size + (tokens[size] == '|');
    }
    text_printf(&text, "}, %s}", options);
    return keep_text(&text);
}

Loader *sample_loader(const char *json, const Json **parsed)
{
    Error *error = arena_new(test_arena(), Error, 1);
    Json *own = json_parse(with_quotes(json), strlen(json), "the sample", error);
    cr_assert(own, "%s", error->message);
    vec_push(test_arena(), &kept, own);
    *parsed = own;
    Loader loader = {test_arena(), "tokenizer.json", "sample", &regexes, error};
    return arena_copy(test_arena(), &loader, sizeof loader);
}

Passage passage_of(const char *text)
{
    return (Passage){text, strlen(text)};
}

Tokens encode_passage(const Tokenizer *tokenizer, Passage passage)
{
    Error error;
    Tokens tokens = {0};
    cr_assert(tokenizer_encode(tokenizer, passage, &tokens, &error), "%s", error.message);
    vec_push(test_arena(), &kept, tokens.ids);
    return tokens;
}

const char *spell_tokens(const Tokenizer *tokenizer, Tokens tokens)
{
    Text text = {0};
    for (int64_t k = 0; k < tokens.count; k++)
        text_printf(&text, "%s%s", k ? "|" : "", tokenizer_token(tokenizer, tokens.ids[k]));
    return keep_text(&text);
}

const char *spell_text(const Tokenizer *tokenizer, const char *text)
{
    return spell_tokens(tokenizer, encode_passage(tokenizer, passage_of(text)));
}

bool same_tokens(Tokens a, Tokens b)
{
    return a.count == b.count && (!a.count || !memcmp(a.ids, b.ids, (size_t)a.count * sizeof *a.ids));
}

const char *random_text(uint64_t seed, const char *const *fragments, int count)
{
    size_t choices = 1;
    while (fragments[choices])
        choices++;
    Text text = {0};
    for (int k = 0; k < count; k++) {
        const char *fragment = fragments[random_below(random_key(seed, "text"), (uint64_t)k, choices)];
        text_append(&text, fragment, strlen(fragment));
    }
    return keep_text(&text);
}

const char *repeated(const char *text, int count)
{
    return random_text(0, (const char *const[]){text, NULL}, count);
}
