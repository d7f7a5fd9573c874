#include "text/bert_vocabulary.h"

#include <fnmatch.h>
#include <string.h>

#include "base/encoding.h"

#include "text/added_tokens.h"

bool has_bert_tokenizer(const Json *tokenizer_config, const Json *model_config)
{
    const char *class = json_as_text(json_member(tokenizer_config, "tokenizer_class"));
    const char *type = json_as_text(json_member(model_config, "model_type"));
    if (class)
        return !fnmatch("?(Distil)BertTokenizer?(Fast)", class, FNM_EXTMATCH);
    return type && !fnmatch("?(distil)bert", type, FNM_EXTMATCH);
}

static Json *put_component(Json *root, const char *key, const char *type)
{
    Json *component = json_put(root, key, json_new_object());
    json_put(component, "type", json_new_text(type));
    return component;
}

static void put_normalizer(Json *root, const Json *config)
{
    static const char *const switches[][2] = {{"lowercase", "do_lower_case"},
                                              {"handle_chinese_chars", "tokenize_chinese_chars"}};
    Json *normalizer = put_component(root, "normalizer", "BertNormalizer");
    json_put(normalizer, "clean_text", json_new_bool(true));
    bool truth;
    for (int k = 0; k < COUNT_OF(switches); k++)
        json_put(normalizer, switches[k][0],
                 json_new_bool(!json_as_bool(json_member(config, switches[k][1]), &truth) || truth));
    if (json_as_bool(json_member(config, "strip_accents"), &truth))
        json_put(normalizer, "strip_accents", json_new_bool(truth));
}

/* A token's id is the number of its line, from 0. */
static Json *read_lines(Arena *arena, const char *text)
{
    Json *ids = json_new_object();
    text += byte_order_mark_size(text, strnlen(text, 3));
    for (int id = 0; *text; id++) {
        size_t length = strcspn(text, "\n");
        json_put(ids, arena_copy(arena, text, length - (length && text[length - 1] == '\r')),
                 json_new_int(id));
        text += length + (text[length] == '\n');
    }
    return ids;
}

static void put_special_tokens(Json *root, Json *model, const Json *config)
{
    static const char *const roles[][2] = {
        {"pad", "[PAD]"}, {"unk", "[UNK]"}, {"cls", "[CLS]"}, {"sep", "[SEP]"}, {"mask", "[MASK]"}};
    static const char *const flags[] = {"single_word", "lstrip", "rstrip", "normalized"};
    Json *added = json_put(root, "added_tokens", json_new_array());
    Json *wrapper = put_component(root, "post_processor", "BertProcessing");
    for (int k = 0; k < COUNT_OF(roles); k++) {
        const char *role = roles[k][0];
        const char *content = added_token_content(json_member(config, label_printf("%s_token", role).text));
        content = content ? content : roles[k][1];
        if (!strcmp(role, "unk"))
            json_put(model, "unk_token", json_new_text(content));
        const Json *id = json_member(json_member(model, "vocab"), content);
        if (!id)
            continue;
        Json *token = json_push(added, json_new_object());
        json_put(token, "id", json_clone(id));
        json_put(token, "content", json_new_text(content));
        for (int flag = 0; flag < COUNT_OF(flags); flag++)
            json_put(token, flags[flag], json_new_bool(false));
        json_put(token, "special", json_new_bool(true));
        if (!strcmp(role, "cls") || !strcmp(role, "sep")) {
            Json *pair = json_put(wrapper, role, json_new_array());
            json_push(pair, json_new_text(content));
            json_push(pair, json_clone(id));
        }
    }
}

const char *bert_vocabulary_convert(Arena *arena, const char *vocabulary, const Json *tokenizer_config)
{
    Json *root = json_new_object();
    json_put(root, "version", json_new_text("1.0"));
    put_normalizer(root, tokenizer_config);
    put_component(root, "pre_tokenizer", "BertPreTokenizer");
    Json *decoder = put_component(root, "decoder", "WordPiece");
    json_put(decoder, "prefix", json_new_text("##"));
    json_put(decoder, "cleanup", json_new_bool(true));
    Json *model = put_component(root, "model", "WordPiece");
    json_put(model, "continuing_subword_prefix", json_new_text("##"));
    json_put(model, "max_input_chars_per_word", json_new_int(100));
    json_put(model, "vocab", read_lines(arena, vocabulary));
    put_special_tokens(root, model, tokenizer_config);
    Text text = {0};
    json_write(&text, root, JSON_SHORT_DIGITS);
    const char *converted = arena_string(arena, text_string(&text));
    text_free(&text);
    json_free(root);
    return converted;
}
