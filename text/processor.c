#include "text/processor.h"

#include <stdlib.h>
#include <string.h>

#include "base/encoding.h"
#include "text/added_tokens.h"
#include "text/bert_vocabulary.h"
#include "text/conversation.h"

const char *const processor_file_names[PROCESSOR_FILE_COUNT] = {
    [FILE_TOKENIZER] = "tokenizer.json",
    [FILE_TOKENIZER_CONFIG] = "tokenizer_config.json",
    [FILE_SPECIAL_TOKENS] = "special_tokens_map.json",
    [FILE_CHAT_TEMPLATE] = "chat_template.jinja",
    [FILE_GENERATION_CONFIG] = "generation_config.json",
    [FILE_MODEL_CONFIG] = "config.json",
};

/* The small JSON files, parsed; NULL for the others. */
typedef struct {
    Json *of[PROCESSOR_FILE_COUNT];
} Settings;

static const char *name_file(Arena *arena, const ProcessorFiles *files, ProcessorFile file)
{
    return arena_printf(arena, "%s/%s", files->source, processor_file_names[file]);
}

static bool parse_settings(Arena *arena, const ProcessorFiles *files, Settings *settings, Error *error)
{
    for (int file = 0; file < PROCESSOR_FILE_COUNT; file++) {
        const char *text = files->texts[file], *name = name_file(arena, files, file);
        if (!text || file == FILE_TOKENIZER || file == FILE_CHAT_TEMPLATE)
            continue;
        settings->of[file] = json_parse_lenient(text, strlen(text), name, error);
        if (!settings->of[file])
            return false;
        if (!json_holds_object(settings->of[file]))
            return fail(error, STATUS_FILE, "%s must hold a JSON object", name);
    }
    return true;
}

static void free_settings(Settings *settings)
{
    for (int file = 0; file < PROCESSOR_FILE_COUNT; file++)
        json_free(settings->of[file]);
}

/* As in transformers, special_tokens_map.json wins only over a configuration that is older than
 * added_tokens_decoder. */
static const Json *find_token_setting(const Settings *settings, const char *key)
{
    const Json *config = settings->of[FILE_TOKENIZER_CONFIG];
    const Json *mapped = json_member(settings->of[FILE_SPECIAL_TOKENS], key);
    return mapped && !json_member(config, "added_tokens_decoder") ? mapped : json_member(config, key);
}

/* Fills `special_tokens`, and returns a list of all tokens that the settings call special. */
static Json *collect_special_tokens(Processor *processor, const Settings *settings)
{
    static const char *const roles[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                        "pad_token", "cls_token", "mask_token"};
    static const char *const lists[] = {"additional_special_tokens", "extra_special_tokens"};
    Json *all = json_new_array();
    for (int k = 0; k < COUNT_OF(roles); k++) {
        const Json *token = find_token_setting(settings, roles[k]);
        if (!added_token_content(token))
            continue;
        json_put(processor->special_tokens, roles[k], json_new_text(added_token_content(token)));
        json_push(all, json_clone(token));
    }
    for (int k = 0; k < COUNT_OF(lists); k++) {
        const Json *list = find_token_setting(settings, lists[k]);
        for (int index = 0; index < json_length(list); index++)
            json_push(all, json_clone(json_item(list, index)));
        for (const char *role = json_next_key(list, NULL); role; role = json_next_key(list, role)) {
            const Json *token = json_member(list, role);
            if (added_token_content(token))
                json_put(processor->special_tokens, role, json_new_text(added_token_content(token)));
            json_push(all, json_clone(token));
        }
    }
    return all;
}

static bool make_tokenizer(Processor *processor, const Settings *settings, Error *error)
{
    const char *text = processor->files.texts[FILE_TOKENIZER];
    const char *name = name_file(&processor->arena, &processor->files, FILE_TOKENIZER);
    processor->tokenizer = tokenizer_parse(text, strlen(text), name, error);
    if (!processor->tokenizer)
        return false;
    Json *special = collect_special_tokens(processor, settings);
    const Json *decoder = json_member(settings->of[FILE_TOKENIZER_CONFIG], "added_tokens_decoder");
    Text amended = {0};
    if (added_tokens_amend(text, processor->tokenizer, decoder, special, &amended)) {
        tokenizer_free(processor->tokenizer);
        processor->tokenizer = tokenizer_parse(amended.bytes, amended.size, name, error);
    }
    text_free(&amended);
    json_free(special);
    return processor->tokenizer;
}

static int32_t read_id(const Processor *processor, const Json *json)
{
    int64_t id;
    return json_as_int(json, &id) && id >= 0 && id < tokenizer_size(processor->tokenizer) ? (int32_t)id
                                                                                          : NONE;
}

/* By its spelling in the tokenizer's settings, or else by its id in the model's. */
static int32_t find_role(const Processor *processor, const Settings *settings, const char *role)
{
    const char *spelling = json_as_text(json_member(processor->special_tokens, role));
    if (spelling)
        return tokenizer_find(processor->tokenizer, spelling);
    for (int file = FILE_GENERATION_CONFIG; file <= FILE_MODEL_CONFIG; file++) {
        const Json *ids = json_member(settings->of[file], label_printf("%s_id", role).text);
        int32_t id = read_id(processor, json_length(ids) > 0 ? json_item(ids, 0) : ids);
        if (id != NONE && tokenizer_token(processor->tokenizer, id)) {
            json_put(processor->special_tokens, role,
                     json_new_text(tokenizer_token(processor->tokenizer, id)));
            return id;
        }
    }
    return NONE;
}

static void add_end_token(Processor *processor, int32_t id)
{
    if (id != NONE)
        ints_add_once(&processor->arena, &processor->end_tokens, id);
}

static void find_roles(Processor *processor, const Settings *settings)
{
    processor->bos = find_role(processor, settings, "bos_token");
    processor->eos = find_role(processor, settings, "eos_token");
    processor->pad = find_role(processor, settings, "pad_token");
    const Json *ends = json_member(settings->of[FILE_GENERATION_CONFIG], "eos_token_id");
    if (!ends)
        ends = json_member(settings->of[FILE_MODEL_CONFIG], "eos_token_id");
    add_end_token(processor, processor->eos);
    add_end_token(processor, read_id(processor, ends));
    for (int k = 0; k < json_length(ends); k++)
        add_end_token(processor, read_id(processor, json_item(ends, k)));
}

/* `setting` is one template, or a list of {name, template}. */
static const char *copy_template(Arena *arena, const Json *setting, const char *name)
{
    const char *text = strcmp(name, "default") ? NULL : json_as_text(setting);
    for (int k = 0; k < json_length(setting); k++) {
        const char *own = json_as_text(json_member(json_item(setting, k), "name"));
        if (own && !strcmp(own, name))
            text = json_as_text(json_member(json_item(setting, k), "template"));
    }
    return text ? arena_string(arena, text) : NULL;
}

static void make_chat(Processor *processor, const Settings *settings)
{
    Arena *arena = &processor->arena;
    const Json *setting = json_member(settings->of[FILE_TOKENIZER_CONFIG], "chat_template");
    const char *name = name_file(arena, &processor->files, FILE_CHAT_TEMPLATE), *for_tools = NULL;
    processor->chat_template = processor->files.texts[FILE_CHAT_TEMPLATE];
    if (!processor->chat_template) {
        processor->chat_template = copy_template(arena, setting, "default");
        for_tools = copy_template(arena, setting, "tool_use");
        name = arena_printf(arena, "%s (chat_template)",
                            name_file(arena, &processor->files, FILE_TOKENIZER_CONFIG));
    }
    processor->chat = chat_make(arena, name, processor->chat_template, for_tools);
    add_end_token(processor, chat_find_end_of_turn(processor));
}

static bool fail_without_tokenizer(const char *source, Error *error)
{
    error_set(error, STATUS_FILE, "%s has no tokenizer.json", source);
    error_add_line(
        error, "if its tokenizer is in an older form, such as tokenizer.model, transformers converts it:");
    error_add_line(error, "  AutoTokenizer.from_pretrained('%s').save_pretrained('FOLDER')", source);
    error_add_line(error, "then put the model's config.json and weights in FOLDER, and name that");
    return false;
}

Processor *processor_make(const ProcessorFiles *files, Error *error)
{
    Processor *processor = allocate(1, sizeof *processor);
    processor->special_tokens = json_new_object();
    processor->files.source = arena_string(&processor->arena, files->source);
    for (int file = 0; file < PROCESSOR_FILE_COUNT; file++) {
        const char *text = files->texts[file];
        if (text)
            processor->files.texts[file] =
                arena_string(&processor->arena, text + byte_order_mark_size(text, strnlen(text, 3)));
    }
    Settings settings = {0};
    bool ok = (files->texts[FILE_TOKENIZER] || fail_without_tokenizer(files->source, error)) &&
              parse_settings(&processor->arena, &processor->files, &settings, error) &&
              make_tokenizer(processor, &settings, error);
    if (ok) {
        find_roles(processor, &settings);
        make_chat(processor, &settings);
    }
    free_settings(&settings);
    if (!ok)
        processor_free(processor);
    return ok ? processor : NULL;
}

/* Older BERTs have only vocab.txt. */
static bool convert_vocabulary(const Repository *repository, ProcessorFiles *files, Error *error)
{
    Settings settings = {0};
    const char *vocabulary = NULL;
    bool ok = parse_settings(repository->arena, files, &settings, error) &&
              (!has_bert_tokenizer(settings.of[FILE_TOKENIZER_CONFIG], settings.of[FILE_MODEL_CONFIG]) ||
               repository_read(repository, "vocab.txt", &vocabulary, error));
    if (ok && vocabulary)
        files->texts[FILE_TOKENIZER] =
            bert_vocabulary_convert(repository->arena, vocabulary, settings.of[FILE_TOKENIZER_CONFIG]);
    free_settings(&settings);
    return ok;
}

Processor *processor_open(const Repository *repository, Error *error)
{
    ProcessorFiles files = {repository->source};
    for (int file = 0; file < PROCESSOR_FILE_COUNT; file++)
        if (!repository_read(repository, processor_file_names[file], &files.texts[file], error))
            return NULL;
    if (!files.texts[FILE_TOKENIZER] && !convert_vocabulary(repository, &files, error))
        return NULL;
    Processor *processor = processor_make(&files, error);
    if (!files.texts[FILE_TOKENIZER])
        repository_explain_absence(repository, error);
    return processor;
}

void processor_free(Processor *processor)
{
    if (!processor)
        return;
    tokenizer_free(processor->tokenizer);
    json_free(processor->special_tokens);
    arena_free(&processor->arena);
    free(processor);
}
