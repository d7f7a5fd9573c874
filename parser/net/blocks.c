/* The `blocks` and `include` sections. A block's net is read only where the block is called. */
#include <sys/stat.h>

#include "parser/definition.h"
#include "parser/limits.h"
#include "parser/yaml/source.h"

static const Key block_keys[] = {{.name = "args"}, {.name = "inputs"}, {.name = "net"}};
const Section block_section = {"a block", KEYS(block_keys)};

static bool read_arguments(Reader *reader, Term arguments, BlockDefinition *block)
{
    if (!read_mapping(reader, &arguments) || !index_variables(reader, arguments, &block->argument_index))
        return false;
    block->arguments = arguments.tree;
    vec_each (const Entry, entry, arguments.tree->entries)
        if (section_has_key(&node_section, entry->key->text))
            return fail_at(reader->error, entry->key->span,
                           "every node has the key '%s', so an argument needs another name",
                           entry->key->text);
    return true;
}

static void add_input(Arena *arena, BlockDefinition *block, const char *name)
{
    map_put(arena, &block->input_index, name, block->inputs.count);
    vec_push(arena, &block->inputs, name);
}

static bool read_block_inputs(Reader *reader, Term inputs, BlockDefinition *block)
{
    if (!term_follow(reader, &inputs))
        return false;
    for (int k = 0; k < list_length(inputs); k++) {
        const char *name;
        if (!read_name(reader, list_item(inputs, k), &name))
            return false;
        if (map_get(&block->input_index, name) != NONE)
            return fail_on(reader, list_item(inputs, k), "the input '%s' is listed twice; rename one", name);
        add_input(reader->arena, block, name);
    }
    if (!block->inputs.count)
        add_input(reader->arena, block, "x");
    return true;
}

static bool read_block(Reader *reader, const Tree *name, Term term, Definition *definition)
{
    int earlier = map_get(&definition->block_index, name->text);
    if (earlier != NONE)
        return fail_at(reader->error, name->span, "the block '%s' is defined twice, first at %s; rename one",
                       name->text, format_span(definition->blocks.items[earlier].span).text);
    if (term.tree->kind == TREE_LIST)
        return fail_on(reader, term, "the nodes of block '%s' belong under its key 'net'", name->text);
    BlockDefinition block = {.name = name->text, .span = name->span};
    if (!check_name(reader, name->text, name->span) ||
        !reader_spend(reader, 4L * WORK_PER_NODE, name->span) || !read_mapping(reader, &term) ||
        !section_check_keys(reader, &block_section, term) ||
        !read_arguments(reader, term_member(term, "args"), &block) ||
        !read_block_inputs(reader, term_member(term, "inputs"), &block))
        return false;
    block.net = term_member(term, "net").tree;
    if (block.net->kind == TREE_NULL)
        return fail_at(reader->error, name->span, "the block '%s' needs a 'net', its list of nodes",
                       name->text);
    map_put(reader->arena, &definition->block_index, name->text, definition->blocks.count);
    vec_push(reader->arena, &definition->blocks, block);
    return true;
}

typedef struct {
    Reader *reader;
    Definition *definition;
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

static void set_state(Includer *includer, FileIdentity file, FileState state)
{
    if (file.numbers[1])
        map_put_bytes(includer->reader->arena, &includer->files, &file, sizeof file, state);
}

static bool read_file_blocks(Includer *includer, Term root, FileIdentity file);

/* A file that two others include is read once. */
static bool include_file(Includer *includer, Term term)
{
    Reader *reader = includer->reader;
    const char *path;
    if (!read_path(reader, term, &path))
        return false;
    FileIdentity file = identify(path);
    FileState state = map_get_bytes(&includer->files, &file, sizeof file);
    if (state == FILE_DONE)
        return true;
    if (state == FILE_OPEN)
        return fail_on(
            reader, term,
            "%s includes itself, in a cycle without limit; move the common blocks to a file of their own",
            path);
    if (includer->depth == MAX_NESTING)
        return fail_on(reader, term, "includes nest deeper than the limit of %d", MAX_NESTING);

    const Source *source = source_read(reader->arena, path, term_span(term), reader->error);
    if (!source || !reader_spend(reader, (int64_t)source->size, term.span))
        return false;
    vec_push(reader->arena, reader->files, path);
    const Tree *tree = tree_load(reader->arena, source, 0, reader->error);
    includer->depth++;
    bool ok = tree && check_file(reader, term_make(tree, term.scope, path)) &&
              read_file_blocks(includer, term_make(tree, term.scope, path), file);
    includer->depth--;
    if (!ok)
        error_add_line(reader->error, "included from %s", format_span(term.span).text);
    return ok;
}

static bool read_file_blocks(Includer *includer, Term root, FileIdentity file)
{
    Reader *reader = includer->reader;
    Term includes = term_member(root, "include"), blocks = term_member(root, "blocks");
    if (!term_follow(reader, &includes) || !read_mapping(reader, &blocks))
        return false;
    set_state(includer, file, FILE_OPEN);
    for (int k = 0; k < list_length(includes); k++)
        if (!include_file(includer, list_item(includes, k)))
            return false;
    set_state(includer, file, FILE_DONE);
    for (int k = 0; k < blocks.tree->entries.count; k++)
        if (!read_block(reader, blocks.tree->entries.items[k].key, term_entry(blocks, k),
                        includer->definition))
            return false;
    return true;
}

bool read_blocks(Reader *reader, Term root, Definition *definition)
{
    Includer includer = {.reader = reader, .definition = definition};
    return read_file_blocks(&includer, root, identify(root.span.source->name));
}
