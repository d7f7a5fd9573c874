/* What the templates share when they start from a pretrained model. */
#include <string.h>

#include "cli/init/init.h"

bool open_pretrained(Scaffold *scaffold, const char *source, FamilyKind kind, Error *error)
{
    static const struct {
        const char *what, *templates;
    } kinds[] = {
        [FAMILY_DECODER] = {"a language model", "`dfrun init chat` or `dfrun init text`"},
        [FAMILY_ENCODER] = {"an encoder of text", "`dfrun init table`"},
        [FAMILY_VISION] = {"a model of pictures", "`dfrun init images`"},
    };
    const Family *family = &scaffold->family;
    scaffold->pretrained = repository_open(&scaffold->arena, source, NULL, scaffold->notes, error);
    if (!scaffold->pretrained || !family_open(scaffold->pretrained, &scaffold->family, error))
        return false;
    if (family->kind != kind)
        return fail(error, STATUS_USAGE, "%s is %s (%s), but this template needs %s; for that model, use %s",
                    source, kinds[family->kind].what, family->model_type, kinds[kind].what,
                    kinds[family->kind].templates);
    scaffold->processor = kind == FAMILY_VISION ? NULL : processor_open(scaffold->pretrained, error);
    return kind == FAMILY_VISION || scaffold->processor;
}

int64_t microbatches_for(const Family *family, int64_t batch_size, int64_t context)
{
    double floats = 10 * family_number(family, "width") + 3 * family_number(family, "hidden");
    double row_bytes = (double)context * family_number(family, "layers") * floats * sizeof(float);
    return divide_up(batch_size, max_i64((int64_t)(1e9 / row_bytes), 1));
}

/* A folder starts with a dot or a slash, so that it never passes for a name on the hub. */
static const char *yaml_source(Scaffold *scaffold)
{
    const Repository *repository = scaffold->pretrained;
    if (repository->revision) {
        bool is_plain = !strpbrk(repository->source, " ,:#$[]{}\"'") && strchr(repository->source, '/');
        return is_plain ? repository->source : yaml_text(scaffold, repository->source);
    }
    const char *path = yaml_path(scaffold, repository->source);
    int quotes = *path == '"';
    return strchr("./", path[quotes])
               ? path
               : arena_printf(&scaffold->arena, "%.*s./%s", quotes, path, path + quotes);
}

void write_pretrained(Scaffold *scaffold, const char *reinit, const char *own_vars)
{
    Text *text = &scaffold->text;
    if (reinit)
        text_printf(text, "pretrained:\n  from: %s\n  reinit: [%s] # new, and not taken from there\n",
                    yaml_source(scaffold), reinit);
    else
        text_printf(text, "pretrained: %s\n", yaml_source(scaffold));
    text_printf(text, "include: %s # blocks that come with dfrun\n\nvars:\n%s", scaffold->family.include,
                own_vars);
    family_write_vars(&scaffold->family, text);
    text_printf(text, "\n");
}
