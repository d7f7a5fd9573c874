#include "text/tokenizer/post_processor.h"

#include "text/tokenizer/vocabulary.h"

enum { LONGEST_TEMPLATE = 1024 };

static void add(Loader *loader, WrapTemplate *template, int sequence, int32_t id, int32_t type)
{
    if (template->count == LONGEST_TEMPLATE)
        loader_fail(loader, "a template has more than %d tokens, which is the limit", LONGEST_TEMPLATE);
    else
        vec_push(loader->arena, template, (TemplateItem){sequence, id, type});
}

static int32_t load_id(Loader *loader, const Json *json, const char *token)
{
    int64_t id = 0;
    if (json_as_int(json, &id) && id >= 0 && id < MOST_TOKENS)
        return (int32_t)id;
    loader_fail(loader, "the token '%s' has no valid id; download or save the file again", token);
    return 0;
}

static void claim(Loader *loader, const PostProcessor *processor)
{
    if (processor->single.count)
        loader_refuse(loader, "second template in a", "Sequence");
}

static void load_items(Loader *loader, const Json *json, const char *key, int sequences,
                       WrapTemplate *template)
{
    const char *const names[] = {"A", sequences > 1 ? "B" : NULL, NULL};
    const Json *list = load_list(loader, json, key);
    for (int k = 0; k < json_length(list) && !loader->has_failed; k++) {
        const Json *sequence = json_member(json_item(list, k), "Sequence");
        const Json *item = sequence ? sequence : json_member(json_item(list, k), "SpecialToken");
        int32_t type = load_count(loader, item, "type_id", 0);
        if (sequence) {
            add(loader, template, load_choice(loader, item, "id", names, NONE), NONE, type);
            continue;
        }
        const char *token = load_text(loader, item, "id", NULL).bytes;
        const Json *ids = load_list(loader, json_member(json_member(json, "special_tokens"), token), "ids");
        for (int n = 0; n < json_length(ids); n++)
            add(loader, template, NONE, load_id(loader, json_item(ids, n), token), type);
    }
}

static void load_template(Loader *loader, const Json *json, void *target)
{
    PostProcessor *processor = target;
    claim(loader, processor);
    load_items(loader, json, "single", 1, &processor->single);
    load_items(loader, json, "pair", 2, &processor->pair);
}

/* cls A sep, and for a pair B sep after that. RoBERTa doubles the sep between them, and has one type. */
static void load_encoder(Loader *loader, const Json *json, PostProcessor *processor, bool is_roberta)
{
    claim(loader, processor);
    int32_t cls = load_id(loader, json_item(json_member(json, "cls"), 1), "cls");
    int32_t sep = load_id(loader, json_item(json_member(json, "sep"), 1), "sep");
    WrapTemplate *templates[] = {&processor->single, &processor->pair};
    for (int k = 0; k < COUNT_OF(templates); k++) {
        add(loader, templates[k], NONE, cls, 0);
        add(loader, templates[k], 0, NONE, 0);
        add(loader, templates[k], NONE, sep, 0);
    }
    if (is_roberta)
        add(loader, &processor->pair, NONE, sep, 0);
    add(loader, &processor->pair, 1, NONE, !is_roberta);
    add(loader, &processor->pair, NONE, sep, !is_roberta);
}

static void load_bert(Loader *loader, const Json *json, void *target)
{
    load_encoder(loader, json, target, false);
}

static void load_roberta(Loader *loader, const Json *json, void *target)
{
    load_encoder(loader, json, target, true);
}

static const Component post_processors[] = {
    {"TemplateProcessing", load_template},
    {"BertProcessing", load_bert},
    {"RobertaProcessing", load_roberta},
    {"ByteLevel", NULL}, /* changes only offsets */
    {0},
};

PostProcessor load_post_processor(Loader *loader, const Json *json)
{
    PostProcessor processor = {0};
    load_component(loader, json, post_processors, "processors", &processor);
    if (!processor.single.count) {
        add(loader, &processor.single, 0, NONE, 0);
        add(loader, &processor.pair, 0, NONE, 0);
        add(loader, &processor.pair, 1, NONE, 1);
    }
    return processor;
}

void post_process(const PostProcessor *processor, const Tokens *first, const Tokens *second, Tokens *tokens,
                  Tokens *types)
{
    const Tokens *sequences[] = {first, second ? second : first};
    WrapTemplate template = second ? processor->pair : processor->single;
    vec_each (const TemplateItem, item, template) {
        int64_t count = item->sequence == NONE ? 1 : sequences[item->sequence]->count;
        tokens_append(tokens, item->sequence == NONE ? &item->id : sequences[item->sequence]->ids, count);
        for (int64_t k = 0; types && k < count; k++)
            tokens_append(types, &item->type, 1);
    }
}
