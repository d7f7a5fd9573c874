/* The key `pretrained`. */
#include <string.h>

#include "base/file.h"
#include "hub/repository.h"
#include "parser/definition.h"

/* Reads into the whole Pretrained. A folder starts with a slash or a dot, so that it is never taken for a
 * name on the hub, even if it is missing. */
static bool field_source(Reader *reader, const Key *key, Term term, void *field)
{
    (void)key;
    Pretrained *pretrained = field;
    const char *text, *path;
    if (!read_text(reader, term, &text) || !read_path(reader, term, &path))
        return false;
    pretrained->span = term_span(term);
    pretrained->is_folder = source_is_path(text) || path_is_folder(path);
    if (!pretrained->is_folder && path_is_folder(text))
        return fail_on(reader, term,
                       "'%s' is a folder here, but a model's paths start from its own file; write the "
                       "folder's whole path, or run from elsewhere to use the hub's model",
                       text);
    pretrained->source = !pretrained->is_folder ? text
                         : strchr("./", *path)  ? path
                                                : path_join(reader->arena, ".", path);
    return true;
}

static bool check_revision(Reader *reader, Term term, void *target)
{
    return !((const Pretrained *)target)->is_folder ||
           fail_on(reader, term,
                   "only a model on the hub has revisions, but this is a folder; remove 'revision'");
}

static bool finish_pretrained(Reader *reader, Term term, void *target)
{
    return ((const Pretrained *)target)->source ||
           fail_on(reader, term, "'pretrained' needs 'from': a folder, or a model's name on the hub");
}

static const Key pretrained_keys[] = {
    {"from", .read = field_source},
    {FIELD(Pretrained, revision, field_text), .rule = check_revision},
    {FIELD(Pretrained, reinit, field_patterns)},
    {FIELD(Pretrained, changes, field_patterns)},
};
const Section pretrained_section = {"pretrained", KEYS(pretrained_keys), finish_pretrained};

bool field_pretrained(Reader *reader, const Key *key, Term term, void *field)
{
    return term.tree->kind == TREE_SCALAR ? field_source(reader, key, term, field)
                                          : section_read(reader, &pretrained_section, term, field);
}
