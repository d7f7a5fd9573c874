#include "text/jinja/template.h"

#include "text/jinja/parser.h"
#include "text/jinja/render.h"

struct JinjaTemplate {
    Source source;
    const Tree *body;
};

/* As in Jinja, each line end becomes a newline, and the last one is dropped. */
static Source normalize(Arena *arena, const char *name, const char *text)
{
    char *copy = arena_string(arena, text);
    size_t size = 0;
    for (; *text; text++)
        if (*text != '\r' || text[1] != '\n')
            copy[size++] = *text == '\r' ? '\n' : *text;
    size -= size && copy[size - 1] == '\n';
    copy[size] = '\0';
    return (Source){name, copy, size};
}

static void parse(Runtime *runtime, void *context)
{
    JinjaTemplate *template = context;
    String text = string_of(template->source.text);
    for (size_t next = 0; next < text.size; runtime->at = next)
        if (string_next(text, &next) == NONE)
            runtime_fail(runtime, "this is not UTF-8; save the template in that encoding");
    runtime->at = 0;
    if (template->source.size > TEMPLATE_MOST_BYTES)
        runtime_fail(runtime, "a template may have at most %s", format_bytes(TEMPLATE_MOST_BYTES).text);
    template->body = jinja_parse(runtime);
}

const JinjaTemplate *template_parse(Arena *arena, const char *name, const char *text, Error *error)
{
    JinjaTemplate *template = arena_new(arena, JinjaTemplate, 1);
    template->source = normalize(arena, name, text);
    Runtime runtime = {arena, JINJA_ALLOWANCE, error, &template->source};
    return runtime_run(&runtime, parse, template) ? template : NULL;
}

String template_render(Runtime *runtime, const JinjaTemplate *template, const Dict *variables)
{
    runtime->source = &template->source;
    String output = jinja_render(runtime, template->body, variables);
    runtime->source = NULL;
    return output;
}
