/* Reading the components of a tokenizer.json. The first failure is kept, and later reads give harmless
 * values, so that a caller need only ask once, at the end. */
#pragma once

#include "base/arena.h"
#include "base/json.h"
#include "text/tokenizer/unicode.h"

typedef struct {
    Arena *arena; /* the tokenizer's */
    const char *file;
    const char *part;       /* what is being read, such as "normalizer" */
    struct Regex **regexes; /* the tokenizer's list of them, for regexes_free */
    Error *error;
    bool has_failed;
    int doublings; /* of a text's size, at worst, in the components so far */
} Loader;

/* The message follows "FILE: PART: ". */
void loader_fail(Loader *loader, const char *format, ...) PRINTF_LIKE(2, 3);
/* For a component or an option that exists, but not here. */
void loader_refuse(Loader *loader, const char *what, const char *name);

/* Counts a step that may make a text so many times as long, and fails if all together go too far. */
void loader_count_growth(Loader *loader, size_t factor);

/* NULL for a member that is absent or null. */
const Json *given_member(const Json *object, const char *key);

/* Each gives `fallback` for a member that is not given. Without a fallback (NULL, or NONE), it must be. */
bool load_flag(Loader *loader, const Json *object, const char *key, bool fallback);
int32_t load_count(Loader *loader, const Json *object, const char *key, int32_t fallback);
/* Copies the text. */
Slice load_text(Loader *loader, const Json *object, const char *key, const char *fallback);
/* The index of the text among `names`, which ends with NULL. */
int load_choice(Loader *loader, const Json *object, const char *key, const char *const *names, int fallback);
/* These must be given. */
Slice load_character(Loader *loader, const Json *object, const char *key);
const Json *load_list(Loader *loader, const Json *object, const char *key);

/* A table of these ends with a zeroed one. */
typedef struct {
    const char *type;
    void (*load)(Loader *loader, const Json *json, void *target);
} Component;

/* Loads `json`, which may be NULL, by its type. A Sequence has its components in the member `list_key`. */
void load_component(Loader *loader, const Json *json, const Component *table, const char *list_key,
                    void *target);
