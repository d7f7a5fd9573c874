/* The cache has the layout of Hugging Face's clients. In a model's folder, `refs/BRANCH` names a commit,
 * `snapshots/COMMIT/FILE` links to `blobs/CHECKSUM`, and `.no_exist/COMMIT/FILE` says that there is no such
 * file. */
#include "hub/repository.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "hub/download.h"

enum { LONGEST_NAME = 200, LARGEST_SMALL_FILE = 256 << 20 };

typedef struct Remote {
    HubSettings settings;
    const char *cache, *locks; /* this model's folders */
    bool has_answered;         /* so a file that is not in the cache may only be yet to come */
    bool is_cut_off;           /* the hub has failed once, and is not waited for again */
} Remote;

bool source_is_path(const char *source)
{
    int slashes = 0;
    bool starts_part = true;
    for (const char *at = source; *at; at++) {
        if (!isalnum((unsigned char)*at) && *at != '_' && (starts_part || !strchr("-./", *at)))
            return true;
        starts_part = *at == '/';
        slashes += starts_part;
    }
    return starts_part || slashes > 1 || strstr(source, "--") || strlen(source) > LONGEST_NAME;
}

bool is_commit(const char *revision)
{
    return revision && is_hash(revision);
}

static bool stays_inside(Arena *arena, const char *name)
{
    return *name && *name != '/' && !strstr(arena_printf(arena, "/%s/", name), "/../");
}

/* `kept` lists the marks that stay as they are. */
static void append_escaped(Text *url, const char *text, const char *kept)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        text_printf(url, isalnum(*at) || strchr(kept, *at) ? "%c" : "%%%02X", *at);
}

static const char *url_of(const Repository *repository, const char *revision, const char *name)
{
    Text url = {0};
    text_printf(&url, "%s/%s/resolve/", repository->remote->settings.endpoint, repository->source);
    append_escaped(&url, revision, "-._");
    text_printf(&url, "/");
    append_escaped(&url, name, "-._/");
    const char *kept = arena_string(repository->arena, text_string(&url));
    text_free(&url);
    return kept;
}

/* Succeeds if the hub has the model, whether or not it has the file. */
static bool ask_hub(const Repository *repository, const char *revision, const char *name, FileInfo *info,
                    Error *error)
{
    const HubSettings *settings = &repository->remote->settings;
    const char *source = repository->source, *hub = settings->endpoint;
    if (!http_head(settings, url_of(repository, revision, name), info, error))
        return error->status == STATUS_FILE &&
               fail(error, STATUS_FILE,
                    "cannot ask %s for %s: %s; check the network, https_proxy and SSL_CERT_FILE, or name a "
                    "folder that has the model",
                    hub, source, error->message);
    if (info->status == HTTP_UNAUTHORIZED || info->status == HTTP_FORBIDDEN)
        return fail(
            error, STATUS_FILE,
            "%s is no folder, and %s refuses it (HTTP %ld); check the name, and if the model is private or "
            "gated, accept its terms on its page and set HF_TOKEN%s",
            source, hub, info->status, settings->token ? " to a token that may read it" : "");
    bool is_answer = info->status == HTTP_OK || info->status == HTTP_NOT_FOUND;
    repository->remote->has_answered |= is_answer;
    return is_answer ||
           fail(error, STATUS_FILE, "%s answers HTTP %ld for %s; try again later", hub, info->status, source);
}

/* The cache can do without these notes to itself, so one that cannot be written is no failure. */
static void remember(const Repository *repository, const char *path, const char *text)
{
    Error ignored;
    if (make_folder(path_folder(repository->arena, path), &ignored))
        (void)file_write(path, text, strlen(text), &ignored);
}

static bool read_small_file(Arena *arena, const char *path, const char **text, Error *error)
{
    FileContent content;
    if (!file_read(path, LARGEST_SMALL_FILE, &content, error))
        return false;
    *text = arena_copy(arena, content.bytes, content.size);
    bool is_text = strlen(*text) == content.size;
    file_release(&content);
    return is_text || fail(error, STATUS_FILE,
                           "%s holds zero bytes, so it is damaged or not UTF-8; save it as UTF-8", path);
}

static void fall_back_on_cache(const Repository *repository, const Error *cause)
{
    repository->remote->is_cut_off = true;
    add_note(repository->notes, NOTE_WARNING, "using the cached files of %s, since: %s", repository->source,
             cause->message);
}

/* Any file's answer names the commit, and every model has this one. */
static bool ask_for_commit(Repository *repository, const char *revision, Error *error)
{
    FileInfo info;
    if (!ask_hub(repository, revision, "config.json", &info, error))
        return false;
    if (!is_hash(info.commit.text))
        return fail(
            error, STATUS_FILE,
            "%s is no folder, and %s has no such model at '%s'; check the name, which is like OWNER/MODEL",
            repository->source, repository->remote->settings.endpoint, revision);
    repository->revision = arena_string(repository->arena, info.commit.text);
    return true;
}

static bool find_commit(Repository *repository, const char *revision, Error *error)
{
    const Remote *remote = repository->remote;
    const char *ref = arena_printf(repository->arena, "%s/refs/%s", remote->cache, revision), *cached;
    if (!read_small_file(repository->arena, ref, &cached, error) || !is_hash(cached))
        cached = NULL;
    repository->revision = cached;
    if (remote->settings.is_offline)
        return cached ||
               fail(error, STATUS_FILE,
                    "%s is no folder, and is not in the cache %s; unset HF_HUB_OFFLINE to download it",
                    repository->source, remote->settings.cache);
    bool is_answered = ask_for_commit(repository, revision, error);
    if (is_answered && (!cached || strcmp(cached, repository->revision) != 0))
        remember(repository, ref, repository->revision);
    if (!is_answered && cached)
        fall_back_on_cache(repository, error);
    return is_answered || cached;
}

static bool open_remote(Repository *repository, const char *revision, Error *error)
{
    Arena *arena = repository->arena;
    const char *source = repository->source, *slash = strchr(source, '/');
    Remote *remote = repository->remote = arena_new(arena, Remote, 1);
    remote->settings = hub_settings(arena);
    if (!remote->settings.cache)
        return fail(error, STATUS_FILE, "there is no place to keep %s, since HOME is not set; set HF_HOME",
                    source);
    if (!stays_inside(arena, revision))
        return fail(error, STATUS_FILE, "'%s' is no revision of %s; name a branch, a tag or a commit",
                    revision, source);
    const char *name = slash
                           ? arena_printf(arena, "models--%.*s--%s", (int)(slash - source), source, slash + 1)
                           : arena_printf(arena, "models--%s", source);
    remote->cache = path_join(arena, remote->settings.cache, name);
    remote->locks = arena_printf(arena, "%s/.locks/%s", remote->settings.cache, name);
    repository->revision = arena_string(arena, revision);
    if (!is_hash(revision) && !find_commit(repository, revision, error))
        return false;
    repository->folder = arena_printf(arena, "%s/snapshots/%s", remote->cache, repository->revision);
    return true;
}

Repository *repository_open(Arena *arena, const char *source, const char *revision, const Notes *notes,
                            Error *error)
{
    Repository *repository = arena_new(arena, Repository, 1);
    source = arena_string(arena, source);
    *repository = (Repository){arena, notes, source, .folder = source};
    /* Only a model of the hub has revisions, so a folder that is called like it cannot take its place. */
    if (path_is_folder(source) && (!revision || source_is_path(source)))
        return repository;
    if (!source_is_path(source) && (revision || !path_exists(source)))
        return open_remote(repository, revision ? revision : "main", error) ? repository : NULL;
    error_set(error, STATUS_FILE,
              "%s %s; name the folder that has the model's config.json, or a model of the hub as OWNER/MODEL",
              source, path_exists(source) ? "is a file" : "is not there");
    return NULL;
}

/* The link is relative, so that the cache can be moved. */
static bool link_blob(Arena *arena, const char *checksum, const char *name, const char *path, Error *error)
{
    const char *target = arena_printf(arena, "../../blobs/%s", checksum);
    for (const char *slash = strchr(name, '/'); slash; slash = strchr(slash + 1, '/'))
        target = arena_printf(arena, "../%s", target);
    if (!make_folder(path_folder(arena, path), error))
        return false;
    /* Another process may have made it meanwhile; or its blob had been deleted. */
    return !symlink(target, path) || (errno == EEXIST && path_exists(path)) ||
           fail(error, STATUS_FILE,
                "cannot make the link %s: %s; set HF_HOME to a folder that can hold links", path,
                strerror(errno));
}

static bool download_file(const Repository *repository, const char *name, FileInfo info, const char *path,
                          Error *error)
{
    Arena *arena = repository->arena;
    const Remote *remote = repository->remote;
    if (!is_hash(info.checksum.text) || info.size < 0)
        return fail(
            error, STATUS_FILE,
            "%s gives no checksum and size for %s of %s, as a hub does; check HF_ENDPOINT and the proxy",
            remote->settings.endpoint, name, repository->source);
    const char *blobs = path_join(arena, remote->cache, "blobs");
    Download download = {&remote->settings,
                         repository->notes,
                         url_of(repository, repository->revision, name),
                         arena_printf(arena, "%s/%s", repository->source, name),
                         path_join(arena, blobs, info.checksum.text),
                         arena_printf(arena, "%s/%s.lock", remote->locks, info.checksum.text),
                         info};
    return make_folder(blobs, error) && make_folder(remote->locks, error) &&
           download_blob(&download, error) && link_blob(arena, info.checksum.text, name, path, error);
}

static bool fetch_file(const Repository *repository, const char *name, const char *path, Error *error)
{
    const Remote *remote = repository->remote;
    const char *absent =
        arena_printf(repository->arena, "%s/.no_exist/%s/%s", remote->cache, repository->revision, name);
    if (remote->settings.is_offline || remote->is_cut_off || path_exists(absent))
        return true;
    FileInfo info;
    if (!ask_hub(repository, repository->revision, name, &info, error)) {
        if (remote->has_answered || !path_is_folder(repository->folder))
            return false;
        fall_back_on_cache(repository, error);
        return true;
    }
    if (info.status == HTTP_OK)
        return download_file(repository, name, info, path, error);
    /* A mirror that merely lacks the file names no commit. */
    if (!strcmp(info.commit.text, repository->revision))
        remember(repository, absent, "");
    return true;
}

bool repository_find(const Repository *repository, const char *name, const char **path, Error *error)
{
    *path = NULL;
    if (!stays_inside(repository->arena, name))
        return fail(error, STATUS_FILE,
                    "%s names the file '%s', which is outside its folder; do not trust this model",
                    repository->source, name);
    const char *place = path_join(repository->arena, repository->folder, name);
    if (repository->remote && !path_exists(place) && !fetch_file(repository, name, place, error))
        return false;
    *path = path_exists(place) ? place : NULL;
    return true;
}

bool repository_read(const Repository *repository, const char *name, const char **text, Error *error)
{
    const char *path;
    *text = NULL;
    return repository_find(repository, name, &path, error) &&
           (!path || read_small_file(repository->arena, path, text, error));
}

void repository_explain_absence(const Repository *repository, Error *error)
{
    const Remote *remote = repository->remote;
    if (remote && remote->settings.is_offline)
        error_add_line(error, "only the cache was searched; unset HF_HUB_OFFLINE to ask the hub");
    else if (remote && remote->is_cut_off)
        error_add_line(error, "only the cache was searched, since the hub could not be asked");
    else if (remote && !path_is_folder(repository->folder))
        error_add_line(error, "the hub may no longer have the revision %s", repository->revision);
}
