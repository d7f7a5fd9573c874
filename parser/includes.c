/* The `include` section: a depth-first walk over the files that a model takes blocks from. */
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "parser/definition.h"
#include "parser/limits.h"
#include "parser/shipped.h"
#include "parser/yaml/source.h"

typedef struct {
    Reader *reader;
    Definition *definition;
    OverrideVec overrides;
    bool *is_applied; /* for each override */
    ShippedFileVec shipped;
    Map files; /* from a file's identity to its FileState */
    int depth;
} Includer;

typedef enum { FILE_UNSEEN = NONE, FILE_OPEN, FILE_DONE } FileState;

/* By device and inode, since one file has many paths. Text that is in no file has (0, 0). */
typedef struct {
    uint64_t numbers[2];
} FileIdentity;

static FileIdentity identify(const char *path)
{
    struct stat status;
    return stat(path, &status) ? (FileIdentity){{0}} : (FileIdentity){{status.st_dev, status.st_ino}};
}

/* A shipped file is one file, whether it is included by its name or by the path of a copy. */
static FileIdentity identify_source(const Includer *includer, const Source *source)
{
    for (int k = 0; k < includer->shipped.count; k++)
        if (!strcmp(source->text, includer->shipped.items[k].text))
            return (FileIdentity){{UINT64_MAX, (uint64_t)k + 1}};
    return identify(source->name);
}

static FileState state_of(const Includer *includer, FileIdentity file)
{
    return map_get_bytes(&includer->files, &file, sizeof file);
}

static void set_state(Includer *includer, FileIdentity file, FileState state)
{
    if (file.numbers[1])
        map_put_bytes(includer->reader->arena, &includer->files, &file, sizeof file, state);
}

static Suggestion nearest_shipped(const Includer *includer, const char *name)
{
    Suggestion suggestion = {.wrong = name};
    vec_each (const ShippedFile, file, includer->shipped)
        suggest(&suggestion, file->name);
    return suggestion;
}

static const Source *open_shipped(Includer *includer, Term term, const char *name, const char *path)
{
    Reader *reader = includer->reader;
    const char *names = "";
    vec_each (const ShippedFile, file, includer->shipped) {
        if (!strcmp(file->name, name))
            return source_decode(reader->arena,
                                 arena_printf(reader->arena, "<dfrun>/configs/blocks/%s.yaml", name),
                                 file->text, strlen(file->text), reader->error);
        names = arena_printf(reader->arena, "%s%s%s", names, *names ? ", " : "", file->name);
    }
    Suggestion suggestion = nearest_shipped(includer, name);
    term_error(reader, term, "dfrun comes with no blocks called '%.200s', and there is no file %s%s", name,
               path, did_you_mean(&suggestion).text);
    error_add_line(reader->error, "it comes with %s", names);
    return NULL;
}

static const Source *open_file(Includer *includer, Term term, const char *path)
{
    Reader *reader = includer->reader;
    const Source *source = source_read(reader->arena, path, term_span(term), reader->error);
    if (source) {
        vec_push(reader->arena, reader->files, path);
        return source;
    }
    char *stem = path_name(reader->arena, path);
    stem[word_length(stem)] = '\0';
    Suggestion suggestion = nearest_shipped(includer, stem);
    if (*suggestion.best.text && !path_exists(path))
        error_add_line(reader->error, "for the blocks that come with dfrun, write just '%s'",
                       suggestion.best.text);
    return NULL;
}

/* A word is the name of a shipped file, unless it is also the path of a file. */
static const Source *open_included(Includer *includer, Term term, const char *path)
{
    const char *name;
    if (!read_text(includer->reader, term, &name))
        return NULL;
    bool is_name = !name[word_length(name)] && (!path_exists(path) || path_is_folder(path));
    return is_name ? open_shipped(includer, term, name, path) : open_file(includer, term, path);
}

static bool read_file_blocks(Includer *includer, Term root, FileIdentity file);

/* A file that two others include is read once. */
static bool include_file(Includer *includer, Term term)
{
    Reader *reader = includer->reader;
    const char *path;
    if (!read_path(reader, term, &path))
        return false;
    if (state_of(includer, identify(path)) == FILE_DONE)
        return true;
    const Source *source = open_included(includer, term, path);
    if (!source || !reader_spend(reader, (int64_t)source->size, term.span))
        return false;
    FileIdentity file = identify_source(includer, source);
    if (state_of(includer, file) == FILE_DONE)
        return true;
    if (state_of(includer, file) == FILE_OPEN)
        return fail_on(
            reader, term,
            "%s includes itself, in a cycle without limit; move the common blocks to a file of their own",
            source->name);
    if (includer->depth == MAX_NESTING)
        return fail_on(reader, term, "includes nest deeper than the limit of %d", MAX_NESTING);

    const Tree *tree = tree_load(reader->arena, source, 0, reader->error);
    includer->depth++;
    bool ok = tree && check_file(reader, term_make(tree, term.scope, source->name)) &&
              read_file_blocks(includer, term_make(tree, term.scope, source->name), file);
    includer->depth--;
    if (!ok)
        error_add_line(reader->error, "included from %s", format_span(term.span).text);
    return ok;
}

/* A change to a block goes to the file that defines it. The main file comes last, and takes the rest. */
static bool change_blocks(Includer *includer, Term *root)
{
    Reader *reader = includer->reader;
    for (int k = 0; root->tree && k < includer->overrides.count; k++) {
        Override override = includer->overrides.items[k];
        const char *block = override_block(reader->arena, override);
        if (!block || includer->is_applied[k] ||
            (includer->depth && tree_find(term_member(*root, "blocks").tree, block) == NONE))
            continue;
        includer->is_applied[k] = true;
        root->tree = apply_override(reader->arena, includer->definition, root->tree, override, reader->error);
    }
    return root->tree;
}

static bool read_file_blocks(Includer *includer, Term root, FileIdentity file)
{
    Reader *reader = includer->reader;
    Term includes = term_member(root, "include");
    if (!term_follow(reader, &includes))
        return false;
    set_state(includer, file, FILE_OPEN);
    for (int k = 0; k < list_length(includes); k++)
        if (!include_file(includer, list_item(includes, k)))
            return false;
    set_state(includer, file, FILE_DONE);
    return change_blocks(includer, &root) &&
           read_blocks(reader, term_member(root, "blocks"), includer->definition);
}

bool read_all_blocks(Reader *reader, Term root, OverrideVec overrides, Definition *definition)
{
    Includer includer = {.reader = reader,
                         .definition = definition,
                         .overrides = overrides,
                         .is_applied = arena_new(reader->arena, bool, overrides.count),
                         .shipped = shipped_files(reader->arena)};
    return read_file_blocks(&includer, root, identify(root.span.source->name));
}
