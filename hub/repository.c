#include "hub/repository.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"

bool source_is_path(const char *source)
{
    return strchr("./~", *source) != NULL;
}

Repository *repository_open(Arena *arena, const char *source, const char *revision, const Notes *notes,
                            Error *error)
{
    Repository *repository = arena_new(arena, Repository, 1);
    *repository = (Repository){arena, notes, source, .folder = source};
    if (path_is_folder(source))
        return repository;
    const char *slash = strchr(source, '/');
    repository->cache = arena_printf(arena, "%s/.cache/huggingface/hub/models--%.*s--%s", getenv("HOME"),
                                     slash ? (int)(slash - source) : 0, source, slash ? slash + 1 : source);
    FileContent ref;
    if (!revision) {
        if (!file_read(path_join(arena, repository->cache, "refs/main"), 100, &ref, error))
            return NULL;
        revision = arena_copy(arena, ref.bytes, ref.size);
        file_release(&ref);
    }
    repository->revision = revision;
    repository->folder = arena_printf(arena, "%s/snapshots/%s", repository->cache, revision);
    return repository;
}

bool repository_find(const Repository *repository, const char *name, const char **path, Error *error)
{
    (void)error;
    *path = path_join(repository->arena, repository->folder, name);
    *path = path_exists(*path) ? *path : NULL;
    return true;
}

bool repository_read(const Repository *repository, const char *name, const char **text, Error *error)
{
    const char *path;
    FileContent content;
    *text = NULL;
    if (!repository_find(repository, name, &path, error) ||
        (path && !file_read(path, 1 << 28, &content, error)))
        return false;
    if (path) {
        *text = arena_copy(repository->arena, content.bytes, content.size);
        file_release(&content);
    }
    return true;
}
