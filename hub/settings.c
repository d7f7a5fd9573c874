#include "hub/settings.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"

enum { DEFAULT_PATIENCE = 30, LONGEST_PATIENCE = 86400, LARGEST_TOKEN_FILE = 1 << 16 };

/* An empty one counts as unset. */
static const char *variable(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

/* A .env file or a Dockerfile leaves `~` as it is, and Hugging Face's clients expand it. */
static const char *path_variable(Arena *arena, const char *name, const char *parent, const char *child)
{
    const char *path = variable(name, NULL), *home = variable("HOME", NULL);
    if (path && home && !strncmp(path, "~/", 2))
        return path_join(arena, home, path + 2);
    return path || !parent ? path : path_join(arena, parent, child);
}

static bool is_on(const char *value)
{
    static const char *const words[] = {"1", "on", "yes", "true"};
    for (int k = 0; k < COUNT_OF(words); k++)
        if (!strcasecmp(value, words[k]))
            return true;
    return false;
}

/* Its first word, so that no line break reaches a request's header. */
static const char *find_token(Arena *arena, const char *home)
{
    const char *token = variable("HF_TOKEN", NULL),
               *path = path_variable(arena, "HF_TOKEN_PATH", home, "token");
    FileContent saved;
    Error ignored;
    if (!token && path && file_has_content(path) && file_read(path, LARGEST_TOKEN_FILE, &saved, &ignored)) {
        token = arena_copy(arena, saved.bytes, saved.size);
        file_release(&saved);
    }
    token = token ? token + strspn(token, " \t\r\n") : "";
    return *token ? arena_copy(arena, token, strcspn(token, " \t\r\n")) : NULL;
}

HubSettings hub_settings(Arena *arena)
{
    const char *caches = path_variable(arena, "XDG_CACHE_HOME", variable("HOME", NULL), ".cache");
    const char *home = path_variable(arena, "HF_HOME", caches, "huggingface");
    char *endpoint = arena_string(arena, variable("HF_ENDPOINT", "https://huggingface.co"));
    for (size_t size = strlen(endpoint); size && endpoint[size - 1] == '/'; size--)
        endpoint[size - 1] = 0;
    long patience = strtol(variable("HF_HUB_DOWNLOAD_TIMEOUT", "0"), NULL, 10);
    return (HubSettings){
        .endpoint = endpoint,
        .cache = path_variable(arena, "HF_HUB_CACHE", home, "hub"),
        .token = find_token(arena, home),
        .authority_file =
            variable("SSL_CERT_FILE", variable("CURL_CA_BUNDLE", variable("REQUESTS_CA_BUNDLE", NULL))),
        .authority_folder = variable("SSL_CERT_DIR", NULL),
        .patience = patience > 0 ? min_i64(patience, LONGEST_PATIENCE) : DEFAULT_PATIENCE,
        .is_offline = is_on(variable("HF_HUB_OFFLINE", variable("TRANSFORMERS_OFFLINE", "")))};
}
