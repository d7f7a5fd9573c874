#include "run/destination.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/temporary.h"
#include "data/pictures/folder.h"
#include "data/pictures/png_writer.h"
#include "formats/gguf/file.h"
#include "formats/huggingface/folder.h"
#include "formats/onnx/export.h"
#include "report/curves.h"
#include "run/run_files.h"

/* Patterns for fnmatch(3). */
static const struct {
    const char *flag, *result;
    const char *safe_names; /* a file that is called so may be replaced, whatever it holds */
    const char *start;      /* of an earlier result */
} kinds[] = {
    [DESTINATION_PREDICTIONS] = {"--to", "predictions", "!(*.safetensors|*.onnx|*.gguf|*.y?(a)ml)", "!(*)"},
    [DESTINATION_ONNX] = {"--to", "export", "*.onnx", ONNX_OPENING "*"},
    [DESTINATION_GGUF] = {"--to", "export", "*.gguf", GGUF_MAGIC "*"},
    [DESTINATION_CURVES] = {"--to", "curves of dfrun", "", CURVES_PATTERN},
    [DESTINATION_TRACE] = {"--trace", "trace", "", "{\"traceEvents\"*"},
};

/* realpath(3), also for a file that does not exist yet. */
static const char *resolve_links(Arena *arena, const char *path)
{
    char *file = realpath(path, NULL), *folder = realpath(path_folder(arena, path), NULL);
    const char *resolved = path;
    if (file)
        resolved = arena_string(arena, file);
    else if (folder)
        resolved = path_join(arena, folder, path_name(arena, path));
    free(file);
    free(folder);
    return resolved;
}

/* What writing to `path` would destroy, in the error's words; NULL if it is safe. */
static const char *describe_overwritten(Arena *arena, const Setup *setup, DestinationKind kind,
                                        const char *path)
{
    bool has_content = file_has_content(path);
    if (has_content && setup_reads_file(setup, path))
        return "a file that this command reads";
    if (is_run_file_name(path_name(arena, resolve_links(arena, path))))
        return has_content ? "a model or a file of a run" : "a file of a run, or pass for one";
    if (!has_content || file_start_matches(path, kinds[kind].start))
        return NULL;
    if (is_picture(path) && (kind != DESTINATION_PREDICTIONS || !png_is_written_here(path)))
        return "a picture";
    if (fnmatch(kinds[kind].safe_names, path, FNM_CASEFOLD | FNM_EXTMATCH) == 0)
        return NULL;
    return arena_printf(arena, "a file that holds no %s", kinds[kind].result);
}

bool check_destination(const Setup *setup, DestinationKind kind, const char *path, Error *error)
{
    Arena arena = {0};
    const char *overwritten = path ? describe_overwritten(&arena, setup, kind, path) : NULL;
    if (overwritten)
        error_set(error, STATUS_USAGE, "%s %s would replace %s; name a new file", kinds[kind].flag, path,
                  overwritten);
    arena_free(&arena);
    return !overwritten;
}

bool check_destination_folder(const Setup *setup, const char *path, Error *error)
{
    if (!path_exists(path))
        return true;
    if (!path_is_folder(path))
        return fail(error, STATUS_USAGE, "--to %s is a file, but this format is a folder; name a new one",
                    path);
    Arena arena = {0};
    const char *base = setup->model->pretrained.source;
    StringVec names = list_folder(&arena, path);
    bool is_read = base && paths_are_one_file(base, path), is_empty = true;
    vec_each (const char *, name, names) {
        is_read |= setup_reads_file(setup, path_join(&arena, path, *name));
        is_empty &= !fnmatch("*" TEMPORARY_SUFFIX, *name, 0);
    }
    arena_free(&arena);
    return is_empty || (!is_read && folder_holds_export(path)) ||
           fail(error, STATUS_USAGE, "--to %s is a folder that holds %s; name a new one", path,
                is_read ? "files that this command reads" : "files, and no earlier export");
}

bool destinations_collide(const char *a, const char *b)
{
    if (!a || !b)
        return false;
    Arena arena = {0};
    bool is_same_path = !strcmp(resolve_links(&arena, a), resolve_links(&arena, b));
    arena_free(&arena);
    /* What exists without content, such as /dev/null, may take both. */
    return is_same_path && (!path_exists(a) || file_has_content(a));
}
