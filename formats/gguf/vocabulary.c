#include "formats/gguf/vocabulary.h"

#include <fnmatch.h>
#include <string.h>

#include "text/chat.h"
#include "text/tokenizer/document.h"

enum { TOKEN_NORMAL = 1, TOKEN_CONTROL = 3, TOKEN_USER_DEFINED, TOKEN_UNUSED, TOKEN_BYTE };

static const float LOWEST_SCORE = -1e9F;

#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)|"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define MARKS "| ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define LLAMA_3 CONTRACTIONS LEAD "\\p{L}+|\\p{N}{1,3}" MARKS "[\\r\\n]*" SPACES

/* llama.cpp's names for the ways to cut a text into words, by what describe_step makes of them. */
static const struct {
    const char *name, *steps;
    bool ignores_merges; /* a word that is in the vocabulary is taken whole */
} pre_tokenizers[] = {
    {"gpt-2", "words"},
    {"smollm", "digits words"},
    {"llama-bpe", LLAMA_3 " bytes", true},
    {"dbrx", LLAMA_3 " bytes"},
    {"qwen2", CONTRACTIONS LEAD "\\p{L}+|\\p{N}" MARKS "[\\r\\n]*" SPACES " bytes"},
    {"tekken", LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER "*|\\p{N}" MARKS "[\\r\\n/]*" SPACES " bytes",
     true},
};

static bool has_text(const Json *object, const char *key, const char *text)
{
    const char *found = json_as_text(json_member(object, key));
    return found && !strcmp(found, text);
}

static bool has_flag(const Json *object, const char *key, bool otherwise)
{
    json_as_bool(json_member(object, key), &otherwise);
    return otherwise;
}

static const char *describe_step(const Json *step)
{
    const char *pattern = json_as_text(json_member(json_member(step, "pattern"), "Regex"));
    if (has_text(step, "type", "ByteLevel") && !has_flag(step, "add_prefix_space", true))
        return has_flag(step, "use_regex", true) ? "words" : "bytes";
    if (has_text(step, "type", "Digits") && has_flag(step, "individual_digits", false))
        return "digits";
    return pattern && has_text(step, "behavior", "Isolated") && !has_flag(step, "invert", false) ? pattern
                                                                                                 : "?";
}

/* NULL if llama.cpp has none like it. It has no normalizers, but NFC changes hardly any text that people
 * type. */
static const char *name_pre_tokenizer(Arena *arena, const Json *file)
{
    const Json *whole = json_member(file, "pre_tokenizer"), *list = json_member(whole, "pretokenizers");
    const Json *normalizer = json_member(file, "normalizer");
    if (json_holds_object(normalizer) && !has_text(normalizer, "type", "NFC") &&
        json_length(json_member(normalizer, "normalizers")) != 0)
        return NULL;
    const char *steps = describe_step(list ? json_item(list, 0) : whole);
    for (int k = 1; k < json_length(list); k++)
        steps = arena_printf(arena, "%s %s", steps, describe_step(json_item(list, k)));
    for (int k = 0; k < COUNT_OF(pre_tokenizers); k++)
        if (!strcmp(steps, pre_tokenizers[k].steps) &&
            pre_tokenizers[k].ignores_merges == has_flag(json_member(file, "model"), "ignore_merges", false))
            return pre_tokenizers[k].name;
    return NULL;
}

/* Whether a normalizer or a pre-tokenizer does no more than llama.cpp's SentencePiece. */
static bool only_marks_spaces(const Json *whole, const char *list_key)
{
    const Json *list = json_member(whole, list_key);
    int count = list ? json_length(list) : json_holds_object(whole);
    for (int k = 0; k < count; k++) {
        const Json *step = list ? json_item(list, k) : whole;
        if (!has_text(step, "replacement", "▁") && !has_text(step, "prepend", "▁") &&
            !(has_text(step, "content", "▁") && has_text(json_member(step, "pattern"), "String", " ")))
            return false;
    }
    return true;
}

static void note_stripping_tokens(const Json *file, const Notes *notes)
{
    const Json *added = json_member(file, "added_tokens");
    for (int k = 0; k < json_length(added); k++) {
        const Json *token = json_item(added, k);
        if (has_flag(token, "lstrip", false) || has_flag(token, "rstrip", false)) {
            add_note(
                notes, NOTE_WARNING,
                "the tokenizer drops the spaces beside '%s', but llama.cpp will keep them, and may answer "
                "differently to a text that has such spaces",
                json_as_text(json_member(token, "content")));
            return;
        }
    }
}

static void put_merges(GgufHeader *header, const Document *document)
{
    Text both = {0};
    gguf_begin_strings(header, "tokenizer.ggml.merges", document->merges.count);
    vec_each (const Merge, merge, document->merges) {
        both.size = 0;
        text_append(&both, merge->left.bytes, merge->left.size);
        text_append(&both, " ", 1);
        text_append(&both, merge->right.bytes, merge->right.size);
        gguf_add_string(header, both.bytes, both.size);
    }
    text_free(&both);
}

/* SentencePiece joins the neighbours whose token has the highest score, so a token's first merge gives its
 * score. */
static void put_scores(Arena *arena, GgufHeader *header, const Tokenizer *tokenizer, const Document *document,
                       int64_t size)
{
    float *scores = arena_new(arena, float, size);
    for (int64_t id = 0; id < size; id++)
        scores[id] = LOWEST_SCORE;
    for (int rank = document->merges.count - 1; rank >= 0; rank--) {
        Merge merge = document->merges.items[rank];
        int32_t id =
            tokenizer_find(tokenizer, arena_printf(arena, "%.*s%.*s", (int)merge.left.size, merge.left.bytes,
                                                   (int)merge.right.size, merge.right.bytes));
        if (id != NONE && id < size)
            scores[id] = (float)-rank;
    }
    gguf_put_numbers(header, "tokenizer.ggml.scores", GGUF_F32, scores, size);
}

static bool adds_space_prefix(const Tokenizer *tokenizer)
{
    Tokens tokens = {0};
    Error ignored;
    bool adds = tokenizer_encode(tokenizer, (Passage){"a", 1}, &tokens, &ignored) && tokens.count &&
                !strncmp(tokenizer_token(tokenizer, tokens.ids[0]), "▁", strlen("▁"));
    tokens_free(&tokens);
    return adds;
}

static void put_tokens(Arena *arena, GgufHeader *header, const Tokenizer *tokenizer, const Json *file,
                       int64_t size)
{
    const Json *model = json_member(file, "model"), *added = json_member(file, "added_tokens");
    int32_t *types = arena_new(arena, int32_t, size);
    gguf_begin_strings(header, "tokenizer.ggml.tokens", size);
    for (int32_t id = 0; id < size; id++) {
        const char *token = tokenizer_token(tokenizer, id);
        const char *spelling = token ? token : arena_printf(arena, "[PAD%d]", id);
        gguf_add_string(header, spelling, token ? tokenizer_token_size(tokenizer, id) : strlen(spelling));
        types[id] = !token ? TOKEN_UNUSED : TOKEN_NORMAL;
        if (token && has_flag(model, "byte_fallback", false) && !fnmatch("<0x[0-9A-F][0-9A-F]>", token, 0))
            types[id] = TOKEN_BYTE;
    }
    for (int k = 0; k < json_length(added); k++) {
        int32_t id = tokenizer_find(tokenizer, json_as_text(json_member(json_item(added, k), "content")));
        if (id != NONE && id < size && types[id] != TOKEN_BYTE)
            types[id] = tokenizer_is_special(tokenizer, id) ? TOKEN_CONTROL : TOKEN_USER_DEFINED;
    }
    gguf_put_numbers(header, "tokenizer.ggml.token_type", GGUF_I32, types, size);
}

static void put_role(GgufHeader *header, const char *role, int32_t id)
{
    if (id != NONE)
        gguf_put_count(header, label_printf("tokenizer.ggml.%s_token_id", role).text, id);
}

static bool chat_starts_without(const Processor *processor, int32_t token)
{
    Json *messages = json_new_array(), *message = json_new_object();
    json_put(message, "role", json_new_text("user"));
    json_put(message, "content", json_new_text("Hello"));
    json_push(messages, message);
    Tokens prompt = {0};
    bool lacks = processor->chat_template && chat_encode_prompt(processor, messages, &prompt, &(Error){0}) &&
                 prompt.count && prompt.ids[0] != token;
    tokens_free(&prompt);
    json_free(messages);
    return lacks;
}

/* llama.cpp stops at the tokens of three roles. The last of the list is the one that the template adds. */
static void put_ends(GgufHeader *header, const Processor *processor, const Notes *notes)
{
    static const char *const roles[] = {"eos", "eot", "eom"};
    IntVec ends = processor->end_tokens;
    int last = COUNT_OF(roles) - 1;
    for (int k = 0; k < ends.count; k++) {
        if (k < last || k == ends.count - 1)
            put_role(header, roles[min_i64(k, last)], ends.items[k]);
        else
            add_note(notes, NOTE_WARNING,
                     "a GGUF file can name only three end tokens, so llama.cpp may not stop at '%s'; give it "
                     "that as a stop text",
                     tokenizer_token(processor->tokenizer, ends.items[k]));
    }
}

/* llama.cpp gives a prompt its first token as the post-processor does; and, as in `generate`, no last one.
 * But it has one setting for plain prompts and for chats, which get only what their template writes. */
static void put_roles(GgufHeader *header, const Processor *processor, const Notes *notes)
{
    put_ends(header, processor, notes);
    put_role(header, "padding", processor->pad);
    Tokens start = {0};
    tokenizer_start_text(processor->tokenizer, &start);
    int32_t first = start.count ? start.ids[0] : NONE;
    tokens_free(&start);
    put_role(header, "bos", first != NONE ? first : processor->bos);
    bool differs = first != NONE && chat_starts_without(processor, first);
    if (differs)
        add_note(notes, NOTE_WARNING,
                 "chats do not start with '%s', so llama.cpp is told not to add it; write it before a prompt "
                 "that is no chat",
                 tokenizer_token(processor->tokenizer, first));
    gguf_put_bool(header, "tokenizer.ggml.add_bos_token", first != NONE && !differs);
    gguf_put_bool(header, "tokenizer.ggml.add_eos_token", false);
}

bool gguf_put_vocabulary(GgufHeader *header, const Processor *processor, int64_t size, const Notes *notes,
                         Error *error)
{
    const char *text = processor->files.texts[FILE_TOKENIZER];
    Arena arena = {0};
    /* It cannot fail, since the tokenizer was made from it. */
    Document document = document_parse(&(Loader){&arena, processor->files.source, "model", .error = error},
                                       string_slice(text));
    const Json *file = document.json, *model = json_member(file, "model");
    const char *pre_tokenizer = json_member(model, "merges") ? name_pre_tokenizer(&arena, file) : NULL;
    bool is_sentencepiece = !pre_tokenizer && has_flag(model, "byte_fallback", false) &&
                            only_marks_spaces(json_member(file, "normalizer"), "normalizers") &&
                            only_marks_spaces(json_member(file, "pre_tokenizer"), "pretokenizers");
    gguf_put_string(header, "tokenizer.ggml.model", is_sentencepiece ? "llama" : "gpt2");
    gguf_put_string(header, "tokenizer.ggml.pre", pre_tokenizer ? pre_tokenizer : "default");
    put_tokens(&arena, header, processor->tokenizer, file, size);
    put_roles(header, processor, notes);
    note_stripping_tokens(file, notes);
    if (is_sentencepiece) {
        put_scores(&arena, header, processor->tokenizer, &document, size);
        gguf_put_bool(header, "tokenizer.ggml.add_space_prefix", adds_space_prefix(processor->tokenizer));
    } else {
        put_merges(header, &document);
    }
    if (processor->chat_template)
        gguf_put_string(header, "tokenizer.chat_template", processor->chat_template);
    bool ok =
        pre_tokenizer || is_sentencepiece ||
        fail(error, STATUS_USAGE,
             "the tokenizer of %s cuts text into words in a way for which dfrun knows no name in llama.cpp, "
             "so "
             "the model would read other tokens there; export it with --format huggingface, and convert that",
             processor->files.source);
    arena_free(&arena);
    document_free(&document);
    return ok;
}
