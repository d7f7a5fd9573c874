#include "text/tokenizer/added_tokens.h"

#include "base/map.h"

/* The search may take this many steps at each byte of a text. */
enum { LONGEST_ADDED_TOKEN = 1024 };

static void insert(TokenTrie *trie, int index, int32_t *node_count)
{
    const AddedToken *token = &trie->tokens[index];
    const uint8_t *bytes = (const uint8_t *)token->sought.bytes;
    int32_t node = 0;
    for (size_t k = 0; k < token->sought.size; k++) {
        uint64_t key = pair_key(node, bytes[k]);
        PairEntry *edge = pair_entry(trie->edges, key);
        if (!edge->key)
            *edge = (PairEntry){key, NONE, ++*node_count};
        node = edge->id;
        if (k + 1 < token->sought.size)
            trie->follows[bytes[k]][bytes[k + 1] / 8] |= (uint8_t)(1 << bytes[k + 1] % 8);
        else if (edge->rank == NONE)
            edge->rank = index;
    }
    trie->starts[bytes[0]] = trie->ends[bytes[token->sought.size - 1]] = true;
    trie->strips |= token->strips_left || token->strips_right;
}

static void build_trie(Arena *arena, const AddedTokens *added, bool is_normalized, TokenTrie *trie)
{
    size_t size = 0;
    vec_each (const AddedToken, token, added->tokens)
        size += token->is_normalized == is_normalized ? token->sought.size : 0;
    *trie = (TokenTrie){added->tokens.items, pair_table_make(arena, size), .is_empty = !size};
    int32_t node_count = 0;
    for (int k = 0; k < added->tokens.count; k++)
        if (added->tokens.items[k].is_normalized == is_normalized && added->tokens.items[k].sought.size)
            insert(trie, k, &node_count);
}

static Slice normalize_content(Loader *loader, RewriteVec normalizer, Slice content)
{
    Matcher matcher = {0};
    Text rooms[2] = {0};
    matcher_start(&matcher, content.size);
    Slice text = normalize(normalizer, &matcher, (Piece){content}, (Marks){0}, rooms).text;
    text.bytes = arena_copy(loader->arena, text.bytes, text.size);
    Error error;
    if (!matcher_check(&matcher, &error))
        loader_fail(loader, "%s", error.message);
    matcher_free(&matcher);
    text_free(&rooms[0]);
    text_free(&rooms[1]);
    return text;
}

static AddedToken load_token(Loader *loader, const Json *json, RewriteVec normalizer)
{
    AddedToken token = {load_text(loader, json, "content", NULL)};
    token.is_special = load_flag(loader, json, "special", false);
    token.is_normalized = load_flag(loader, json, "normalized", !token.is_special);
    token.is_single_word = load_flag(loader, json, "single_word", false);
    token.strips_left = load_flag(loader, json, "lstrip", false);
    token.strips_right = load_flag(loader, json, "rstrip", false);
    token.sought = token.is_normalized ? normalize_content(loader, normalizer, token.content) : token.content;
    if (token.sought.size > LONGEST_ADDED_TOKEN)
        loader_fail(loader, "a token is longer than %d bytes, which is the limit", LONGEST_ADDED_TOKEN);
    return token;
}

/* As in `tokenizers`, the ids in the list do not count: a token that the model lacks gets the next free one.
 */
void load_added_tokens(Loader *loader, const Json *list, const Vocabulary *vocabulary, RewriteVec normalizer,
                       AddedTokens *added)
{
    Map indices = {0};
    int32_t next_id = vocabulary->count;
    for (int k = 0; k < json_length(list) && !loader->has_failed; k++) {
        AddedToken token = load_token(loader, json_item(list, k), normalizer);
        int earlier = map_get(&indices, token.content.bytes);
        if (earlier != NONE) {
            token.id = added->tokens.items[earlier].id;
            added->tokens.items[earlier] = token;
        } else if (token.content.size) {
            token.id = vocabulary_find(vocabulary, token.content);
            if (token.id == NONE)
                token.id = next_id++;
            map_put(loader->arena, &indices, token.content.bytes, added->tokens.count);
            vec_push(loader->arena, &added->tokens, token);
        }
    }
    build_trie(loader->arena, added, false, &added->raw);
    build_trie(loader->arena, added, true, &added->normalized);
}

/* The longest token at `begin`, or NULL. A special one must end by `plain_begin`. */
static const AddedToken *longest_at(const TokenSearch *search, size_t begin, size_t plain_begin)
{
    const AddedToken *longest = NULL;
    int32_t node = 0;
    for (size_t at = begin; at < search->text.size; at++) {
        const PairEntry *edge =
            pair_entry(search->trie->edges, pair_key(node, (uint8_t)search->text.bytes[at]));
        if (!edge->key)
            break;
        node = edge->id;
        if (edge->rank != NONE && (at < plain_begin || !search->trie->tokens[edge->rank].is_special))
            longest = &search->trie->tokens[edge->rank];
    }
    return longest;
}

/* Where the first plain range that holds a byte from `at` on begins. */
static size_t next_plain(TokenSearch *search, size_t at)
{
    Marks *plain = &search->plain;
    while (plain->count && (plain->at[1] <= at || plain->at[0] >= plain->at[1]))
        *plain = (Marks){plain->at + 2, plain->count - 2};
    return plain->count ? plain->at[0] : SIZE_MAX;
}

static bool stands_alone(Slice text, size_t begin, size_t end)
{
    return !(begin && is_word_character(utf8_previous(text.bytes, &begin))) &&
           !(end < text.size && is_word_character(utf8_next(text.bytes, &end)));
}

/* The token's bytes and the spaces that it takes. It may lie within those that the last one took. */
static ByteRange widen(TokenSearch *search, const AddedToken *token, size_t begin, size_t end)
{
    Slice text = search->text;
    if (token->strips_left) {
        for (size_t at = begin; at > search->covered && is_whitespace(utf8_previous(text.bytes, &at));)
            begin = at;
        begin = begin > search->covered ? begin : search->covered;
    }
    if (token->strips_right) {
        end = end > search->spaces_end ? end : search->spaces_end;
        for (size_t at = end; at < text.size && is_whitespace(utf8_next(text.bytes, &at));)
            end = at;
        search->spaces_end = end;
    }
    return (ByteRange){begin, end};
}

const AddedToken *next_added_token(TokenSearch *search, ByteRange *before)
{
    Slice text = search->text;
    for (size_t at = search->at; at < text.size && !search->trie->is_empty;) {
        size_t begin = at++;
        if (!search->trie->starts[(uint8_t)text.bytes[begin]])
            continue;
        const AddedToken *token = longest_at(search, begin, next_plain(search, begin));
        if (!token)
            continue;
        at = begin + token->sought.size;
        if (token->is_single_word && !stands_alone(text, begin, at))
            continue;
        ByteRange taken = widen(search, token, begin, at);
        if (taken.begin >= taken.end)
            continue;
        *before = (ByteRange){taken.begin < search->covered ? taken.begin : search->covered, taken.begin};
        search->at = at;
        search->covered = taken.end;
        return token;
    }
    *before = (ByteRange){search->covered, text.size};
    return NULL;
}

/* No token may span the seam, touch it, or take the spaces at it. */
bool trie_may_cut(const TokenTrie *trie, Seam seam)
{
    char room[4];
    size_t size = utf8_spell(seam.left, room).size;
    uint8_t left = (uint8_t)room[size - 1];
    uint8_t right = (uint8_t)utf8_spell(seam.right, room).bytes[0];
    return !trie->ends[left] && !trie->starts[right] && !(trie->follows[left][right / 8] >> right % 8 & 1) &&
           !(trie->strips && is_whitespace(seam.left));
}
