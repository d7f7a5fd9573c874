#include "formats/weights_files.h"

#include <fnmatch.h>
#include <string.h>

#include "base/file.h"
#include "base/map.h"
#include "formats/adapter.h"

#define PICKLE_ADVICE                                                                                        \
    "only PyTorch pickles, which dfrun never runs: load them in Python and use "                             \
    "safetensors.torch.save_file"

/* `map` gives each tensor's shard. */
static bool list_shards(Arena *arena, const Json *map, const char *index, StringVec *names, Error *error)
{
    Map seen = {0};
    for (const char *key = json_next_key(map, NULL); key; key = json_next_key(map, key)) {
        const char *name = json_as_text(json_member(map, key));
        if (!name)
            return fail(error, STATUS_FILE, "%s names no file for '%.200s'; download or copy it again", index,
                        key);
        if (map_get(&seen, name) == NONE) {
            map_put(arena, &seen, name, names->count);
            vec_push(arena, names, name);
        }
    }
    return names->count ||
           fail(error, STATUS_FILE, "%s has no 'weight_map' of tensors; download or copy it again", index);
}

static bool find_shards(const Repository *repository, StringVec names, const char *index, StringVec *paths,
                        Error *error)
{
    vec_each (const char *, name, names) {
        const char *path;
        if (!repository_find(repository, *name, &path, error))
            return false;
        if (!path) {
            error_set(error, STATUS_FILE, "%s lists the shard %.200s, which is missing; download or copy it",
                      index, *name);
            repository_explain_absence(repository, error);
            return false;
        }
        vec_push(repository->arena, paths, path);
    }
    return true;
}

static Safetensors *open_shards(const Repository *repository, const char *index, Error *error)
{
    FileContent content;
    if (!file_read(index, SIZE_MAX, &content, error))
        return NULL;
    Json *json = json_parse_lenient((const char *)content.bytes, content.size, index, error);
    file_release(&content);
    StringVec names = {0}, paths = {0};
    bool ok = json && list_shards(repository->arena, json_member(json, "weight_map"), index, &names, error) &&
              find_shards(repository, names, index, &paths, error);
    json_free(json);
    return ok ? safetensors_open_shards(paths, error) : NULL;
}

static bool has_pickles(Arena *arena, const char *folder)
{
    StringVec names = list_folder(arena, folder);
    vec_each (const char *, name, names)
        if (!fnmatch("@(*model*.bin|*.pt|*.pth|*.ckpt)", *name, FNM_EXTMATCH))
            return true;
    return false;
}

Safetensors *published_weights_open(const Repository *repository, const char **path, Error *error)
{
    if (!repository_find(repository, MODEL_FILE_NAME, path, error))
        return NULL;
    if (*path)
        return safetensors_open(*path, error);
    if (!repository_find(repository, SHARD_INDEX_NAME, path, error))
        return NULL;
    if (*path)
        return open_shards(repository, *path, error);
    Arena *arena = repository->arena;
    if (path_exists(path_join(arena, repository->folder, WEIGHTS_FILE_NAME)) ||
        path_exists(path_join(arena, repository->folder, ADAPTER_FILE_NAME)))
        error_set(error, STATUS_FILE,
                  "%s holds a run or an adapter, not a whole model; give it to --init or --weights",
                  repository->source);
    else if (has_pickles(arena, repository->folder))
        error_set(error, STATUS_FILE, "%s has " PICKLE_ADVICE, repository->source);
    else
        error_set(error, STATUS_FILE,
                  "%s has neither " MODEL_FILE_NAME " nor " SHARD_INDEX_NAME
                  "; name a model that has its weights as safetensors, or load it in Python and write a "
                  "folder with save_pretrained",
                  repository->source);
    repository_explain_absence(repository, error);
    return NULL;
}

Safetensors *weights_file_open(Arena *arena, const char *given, const char **path, Error *error)
{
    static const char *const names[] = {WEIGHTS_FILE_NAME, ADAPTER_FILE_NAME, MODEL_FILE_NAME};
    if (!path_is_folder(given)) {
        *path = arena_string(arena, given);
        return safetensors_open(*path, error);
    }
    for (int k = 0; k < COUNT_OF(names); k++) {
        *path = path_join(arena, given, names[k]);
        if (path_exists(*path))
            return safetensors_open(*path, error);
    }
    *path = path_join(arena, given, SHARD_INDEX_NAME);
    if (path_exists(*path)) {
        const Repository *folder = repository_open(arena, given, NULL, NULL, error);
        return folder ? open_shards(folder, *path, error) : NULL;
    }
    if (has_pickles(arena, given))
        error_set(error, STATUS_FILE, "the folder %s has " PICKLE_ADVICE, given);
    else
        error_set(error, STATUS_FILE,
                  "the folder %s has no " WEIGHTS_FILE_NAME
                  "; give a run's folder, a Hugging Face model's or "
                  "adapter's, or a safetensors file",
                  given);
    return NULL;
}
