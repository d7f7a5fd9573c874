#include "text/tokenizer/loader.h"

#include <string.h>

enum { LONGEST_SEQUENCE = 64, MOST_DOUBLINGS = 12 };

void loader_fail(Loader *loader, const char *format, ...)
{
    if (loader->has_failed)
        return;
    va_list arguments;
    va_start(arguments, format);
    const char *message = arena_vprintf(loader->arena, format, arguments);
    va_end(arguments);
    error_set(loader->error, STATUS_FILE, "%s: %s: %s", loader->file, loader->part, message);
    loader->has_failed = true;
}

void loader_refuse(Loader *loader, const char *what, const char *name)
{
    loader_fail(loader, "the %s '%s' is not supported; use a model whose tokenizer does without it", what,
                name);
}

void loader_count_growth(Loader *loader, size_t factor)
{
    for (size_t reached = 1; reached < factor; reached *= 2)
        loader->doublings++;
    if (loader->doublings > MOST_DOUBLINGS)
        loader_fail(loader, "its replacements could make a text over %d times as long, which is the limit",
                    1 << MOST_DOUBLINGS);
}

static void reject(Loader *loader, const char *key, const char *expected)
{
    loader_fail(loader, "'%s' must be %s; save the file again with the `tokenizers` library", key, expected);
}

const Json *given_member(const Json *object, const char *key)
{
    const Json *member = json_member(object, key);
    return json_holds_null(member) ? NULL : member;
}

bool load_flag(Loader *loader, const Json *object, const char *key, bool fallback)
{
    const Json *member = given_member(object, key);
    bool flag = fallback;
    if (member && !json_as_bool(member, &flag))
        reject(loader, key, "true or false");
    return flag;
}

int32_t load_count(Loader *loader, const Json *object, const char *key, int32_t fallback)
{
    const Json *member = given_member(object, key);
    int64_t count = fallback;
    if ((!member || json_as_int(member, &count)) && count >= 0)
        return (int32_t)min_i64(count, INT32_MAX);
    reject(loader, key, "a whole number from 0 on");
    return 0;
}

Slice load_text(Loader *loader, const Json *object, const char *key, const char *fallback)
{
    const Json *member = given_member(object, key);
    const char *text = member ? json_as_text(member) : fallback;
    if (!text)
        reject(loader, key, "a text");
    return string_slice(arena_string(loader->arena, text ? text : ""));
}

int load_choice(Loader *loader, const Json *object, const char *key, const char *const *names, int fallback)
{
    const char *name = load_text(loader, object, key, fallback == NONE ? NULL : names[fallback]).bytes;
    for (int k = 0; names[k]; k++)
        if (!strcmp(name, names[k]))
            return k;
    loader_refuse(loader, key, name);
    return 0;
}

Slice load_character(Loader *loader, const Json *object, const char *key)
{
    Slice text = load_text(loader, object, key, NULL);
    size_t at = 0;
    utf8_next(text.bytes, &at);
    if (at != text.size)
        reject(loader, key, "one character");
    return text;
}

const Json *load_list(Loader *loader, const Json *object, const char *key)
{
    const Json *list = json_member(object, key);
    if (json_length(list) == NONE)
        reject(loader, key, "a list");
    return list;
}

static void load_nested(Loader *loader, const Json *json, const Component *table, const char *list_key,
                        void *target, int *count)
{
    const char *type = load_text(loader, json, "type", NULL).bytes;
    if (++*count > LONGEST_SEQUENCE)
        loader_fail(loader, "it has more than %d components, which is the limit", LONGEST_SEQUENCE);
    if (loader->has_failed)
        return;
    if (!strcmp(type, "Sequence")) {
        const Json *list = load_list(loader, json, list_key);
        for (int k = 0; k < json_length(list); k++)
            load_nested(loader, json_item(list, k), table, list_key, target, count);
        return;
    }
    while (table->type && strcmp(table->type, type) != 0)
        table++;
    if (!table->type)
        loader_refuse(loader, "type", type);
    else if (table->load)
        table->load(loader, json, target);
}

void load_component(Loader *loader, const Json *json, const Component *table, const char *list_key,
                    void *target)
{
    if (json)
        load_nested(loader, json, table, list_key, target, &(int){0});
}
