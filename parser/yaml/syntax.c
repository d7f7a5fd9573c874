#include "parser/yaml/syntax.h"

#include <string.h>

#include "base/text.h"
#include "parser/yaml/source.h"

/* The first match wins. */
static const struct {
    const char *complaint;  /* part of libyaml's problem or context */
    const char *characters; /* one of which it stopped at; NULL: any */
    const char *advice;
} hints[] = {
    {"scanning an alias", NULL, "a leading '*' makes a YAML alias, so put quotes around a pattern"},
    {"scanning an anchor", NULL, "a leading '&' makes a YAML anchor, so put quotes around text"},
    {" a tag", NULL, "a leading '!' makes a YAML tag; quote the text, or write 'not' to negate"},
    {"expected ',' or", "[{", "between brackets, put quotes around a value that holds a bracket: \"$a[0]\""},
    {"expected ',' or", NULL, "a comma or the closing bracket is missing"},
    {"unexpected ':'", NULL, "between brackets, put quotes around a value that ends in ':'"},
    {"mapping values are not allowed", NULL, "check the indentation, and quote text that holds ': '"},
    {"could not find expected ':'", NULL, "write each entry as 'key: value', with a space after the colon"},
    {"escape", NULL, "a backslash is special between double quotes, so use single ones"},
    {"scanning a quoted scalar", NULL, "the closing quote is missing"},
    {"cannot start any token", "`", "remove the ``` lines of a Markdown code fence, or quote the text"},
    {"cannot start any token", NULL, "put quotes around text that starts with this character"},
    {"parsing a block", NULL, "check that this lines up with the entries beside it"},
};

Span span_of_marks(Span start, yaml_mark_t begin, yaml_mark_t end)
{
    return (Span){start.source, start.line + (int)begin.line,
                  (int)begin.column + (begin.line ? 1 : start.column),
                  end.line == begin.line ? (int)(end.column - begin.column) : 1};
}

static const char *advice_for(const char *complaint, char character)
{
    for (int k = 0; k < COUNT_OF(hints); k++)
        if (strstr(complaint, hints[k].complaint) &&
            (!hints[k].characters || (character && strchr(hints[k].characters, character))))
            return hints[k].advice;
    return NULL;
}

static bool fail_with_encoding_error(const yaml_parser_t *yaml, Span start, Error *error)
{
    size_t offset = (size_t)(source_text_at(start) - start.source->text) + yaml->problem_offset;
    Span span = source_span(start.source, offset, 0);
    if (strstr(yaml->problem, "control"))
        return fail_at(error, span, "a control character (code %d) is not allowed; a model is plain text",
                       yaml->problem_value);
    return fail_at(error, span, "this is not UTF-8 or UTF-16 text; save the file as UTF-8");
}

bool fail_with_syntax_error(const yaml_parser_t *yaml, Span start, Error *error)
{
    if (yaml->error == YAML_MEMORY_ERROR)
        return fail(error, STATUS_DEVICE, "out of memory while reading %s", start.source->name);
    if (yaml->error == YAML_READER_ERROR)
        return fail_with_encoding_error(yaml, start, error);

    Span span = span_of_marks(start, yaml->problem_mark, yaml->problem_mark);
    Span opening = yaml->context ? span_of_marks(start, yaml->context_mark, yaml->context_mark) : span;
    char character = *source_text_at(span);
    if (character == '\t')
        return fail_at(error, span, "YAML does not allow a tab here; indent with spaces");

    /* To YAML such a line is the start of a text, and what fails is the key on a later one. */
    const char *colon = strstr(start.source->text, ":\xC2\xA0");
    if (colon && colon < source_text_at(span) && strstr(yaml->problem, "mapping values"))
        return fail_at(error, source_span(start.source, (size_t)(colon + 1 - start.source->text), 2),
                       "invalid YAML: a key's colon needs a plain space after it");

    Label complaint = label_printf("%s %s", yaml->problem, yaml->context ? yaml->context : "");
    const char *advice = advice_for(complaint.text, character);
    /* What was left unfinished shows only lines later, or at the end of the text. */
    if (!character || strstr(complaint.text, "simple key"))
        span = opening;
    error_set_at(error, STATUS_USAGE, span, "invalid YAML: %s%s%s", yaml->problem, advice ? "; " : "",
                 advice ? advice : "");
    if (opening.line != span.line)
        error_add_line(error, "%s that starts on line %d", yaml->context, opening.line);
    return false;
}

bool check_no_tag_directive(const Source *source, Error *error)
{
    for (const char *at = source->text; (at = strstr(at, "%TAG")); at++)
        if (at == source->text || at[-1] == '\n' || at[-1] == '\r' || at[-1] & 0x80)
            return fail_at(error, source_span(source, (size_t)(at - source->text), strlen("%TAG")),
                           "models have no YAML tags; remove this directive");
    return true;
}
