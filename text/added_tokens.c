#include "text/added_tokens.h"

#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "base/vec.h"

typedef struct {
    Arena arena;
    const Tokenizer *tokenizer;
    Json *list;
    VEC(Json *) entries; /* of the list */
    Map by_content;
    int32_t next_id;
    bool has_changed;
} Amendment;

const char *added_token_content(const Json *token)
{
    const char *content = json_as_text(json_holds_object(token) ? json_member(token, "content") : token);
    return content && *content ? content : NULL;
}

/* The bytes of the list `added_tokens`, or an empty range. The vocabulary is too large to parse for this. */
static ByteRange locate_list(const char *text)
{
    static const char key[] = "\"added_tokens\"";
    for (const char *at = strstr(text, key); at; at = strstr(at + 1, key)) {
        const char *begin = at + strlen(key) + strspn(at + strlen(key), ": \t\r\n"), *end = begin;
        if (!strncmp(begin, "null", 4))
            return (ByteRange){begin - text, begin + 4 - text};
        for (bool is_quoted = false; *begin == '[' && *end; end++) {
            is_quoted ^= *end == '"';
            if (*end == ']' && !is_quoted)
                return (ByteRange){begin - text, end + 1 - text};
            end += *end == '\\' && end[1];
        }
    }
    return (ByteRange){0};
}

static Json *keep(Amendment *amendment, const char *content, Json *entry)
{
    map_put(&amendment->arena, &amendment->by_content, content, amendment->entries.count);
    vec_push(&amendment->arena, &amendment->entries, entry);
    return json_push(amendment->list, entry);
}

static bool read_flag(const Json *token, const char *flag, bool fallback)
{
    bool truth;
    return json_as_bool(json_member(token, flag), &truth) ? truth : fallback;
}

static void set_flag(Amendment *amendment, Json *entry, const char *flag, bool truth)
{
    amendment->has_changed |= read_flag(entry, flag, false) != truth;
    json_put(entry, flag, json_new_bool(truth));
}

/* Only added_tokens_decoder changes how a token that is there already is matched. */
static void amend(Amendment *amendment, const Json *token, bool is_from_decoder)
{
    const char *content = added_token_content(token);
    if (!content)
        return;
    int index = amendment->entries.count ? map_get(&amendment->by_content, content) : NONE;
    bool is_new = index == NONE;
    Json *entry = is_new ? keep(amendment, content, json_new_object()) : amendment->entries.items[index];
    if (is_new) {
        int32_t id = tokenizer_find(amendment->tokenizer, content);
        json_put(entry, "id", json_new_int(id == NONE ? amendment->next_id++ : id));
        json_put(entry, "content", json_new_text(content));
        amendment->has_changed = true;
    }
    bool is_special =
        !is_from_decoder || read_flag(token, "special", false) || read_flag(entry, "special", false);
    set_flag(amendment, entry, "special", is_special);
    static const char *const flags[] = {"single_word", "lstrip", "rstrip", "normalized"};
    for (int k = 0; k < COUNT_OF(flags) && (is_new || is_from_decoder); k++)
        set_flag(amendment, entry, flags[k],
                 read_flag(token, flags[k], !is_special && !strcmp(flags[k], "normalized")));
}

static int compare_numerals(const void *a, const void *b)
{
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

static void amend_from_decoder(Amendment *amendment, const Json *decoder)
{
    StringVec ids = {0};
    for (const char *id = json_next_key(decoder, NULL); id; id = json_next_key(decoder, id))
        vec_push(&amendment->arena, &ids, id);
    if (ids.count)
        qsort(ids.items, ids.count, sizeof *ids.items, compare_numerals);
    vec_each (const char *, id, ids)
        amend(amendment, json_member(decoder, *id), true);
}

static void splice(const char *text, ByteRange range, const Json *list, Text *amended)
{
    bool is_new = !range.end;
    if (is_new)
        range.begin = range.end = strcspn(text, "{") + 1;
    text_append(amended, text, range.begin);
    text_printf(amended, "%s", is_new ? "\"added_tokens\":" : "");
    json_write(amended, list, JSON_SHORT_DIGITS);
    text_printf(amended, "%s%s", is_new ? "," : "", text + range.end);
}

bool added_tokens_amend(const char *text, const Tokenizer *tokenizer, const Json *decoder,
                        const Json *special, Text *amended)
{
    Amendment amendment = {
        .tokenizer = tokenizer, .list = json_new_array(), .next_id = tokenizer_size(tokenizer)};
    ByteRange range = locate_list(text);
    Error absent;
    Json *old = json_parse_lenient(text + range.begin, range.end - range.begin, "added_tokens", &absent);
    for (int k = 0; k < json_length(old); k++)
        if (added_token_content(json_item(old, k)))
            keep(&amendment, added_token_content(json_item(old, k)), json_clone(json_item(old, k)));
    amend_from_decoder(&amendment, decoder);
    for (int k = 0; k < json_length(special); k++)
        amend(&amendment, json_item(special, k), false);
    if (amendment.has_changed)
        splice(text, range, amendment.list, amended);
    json_free(old);
    json_free(amendment.list);
    arena_free(&amendment.arena);
    return amendment.has_changed;
}
