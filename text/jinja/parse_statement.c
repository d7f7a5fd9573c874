#include "text/jinja/parser.h"

static const Tree *parse_statement(JinjaParser *parser);

static bool ends_body(const Lexeme *tag)
{
    return lexeme_is(tag, "{%") && tag[1].kind == LEXEME_NAME &&
           (lexeme_is(tag + 1, "elif") || lexeme_is(tag + 1, "else") ||
            string_has_at(tag[1].text, 0, string_of("end")));
}

static const Tree *parse_statements(JinjaParser *parser)
{
    Tree *body = tree_new(parser, TREE_BODY, parser->next, NULL);
    runtime_enter(parser->runtime);
    while (parser->next->kind != LEXEME_END && !ends_body(parser->next))
        tree_add(parser, body, parse_statement(parser));
    runtime_leave(parser->runtime);
    return body;
}

/* From the end of the tag `opener` up to the word of the tag that ends its body. */
static const Tree *parse_body(JinjaParser *parser, const Lexeme *opener, bool is_in_loop)
{
    jinja_expect(parser, "%}");
    bool was_in_loop = parser->is_in_loop;
    parser->is_in_loop = is_in_loop;
    const Tree *body = parse_statements(parser);
    parser->is_in_loop = was_in_loop;
    parser->runtime->at = opener->at;
    if (!jinja_accept(parser, "{%"))
        runtime_fail(parser->runtime, "this '%.*s' has no 'end%.*s'", STRING_SHOWN(opener->text),
                     STRING_SHOWN(opener->text));
    return body;
}

static const Tree *parse_if(JinjaParser *parser, const Lexeme *word)
{
    Tree *tree = tree_new(parser, TREE_IF, word, NULL);
    do {
        tree_add(parser, tree, jinja_parse_tuple(parser, jinja_parse_or));
        tree_add(parser, tree, parse_body(parser, word, parser->is_in_loop));
    } while (jinja_accept(parser, "elif"));
    if (jinja_accept(parser, "else"))
        tree_add(parser, tree, parse_body(parser, word, parser->is_in_loop));
    jinja_expect(parser, "endif");
    return tree;
}

/* A variable, a namespace's attribute, or targets in brackets. */
static const Tree *parse_target(JinjaParser *parser)
{
    if (jinja_accept(parser, "(")) {
        runtime_enter(parser->runtime);
        const Tree *targets = jinja_parse_tuple(parser, parse_target);
        runtime_leave(parser->runtime);
        jinja_expect(parser, ")");
        return targets;
    }
    const Tree *target = tree_new(parser, TREE_VARIABLE, parser->next, NULL);
    jinja_expect_name(parser);
    if (jinja_accept(parser, ".")) {
        target = tree_new(parser, TREE_ATTRIBUTE, parser->next, target);
        jinja_expect_name(parser);
    }
    return target;
}

static const Tree *parse_for(JinjaParser *parser, const Lexeme *word)
{
    Tree *tree = tree_new(parser, TREE_FOR, word, jinja_parse_tuple(parser, parse_target));
    jinja_expect(parser, "in");
    tree_add(parser, tree, jinja_parse_tuple(parser, jinja_parse_or));
    tree_add(parser, tree, jinja_accept(parser, "if") ? jinja_parse_expression(parser) : NULL);
    tree_add(parser, tree, parse_body(parser, word, true));
    tree_add(parser, tree,
             jinja_accept(parser, "else") ? parse_body(parser, word, parser->is_in_loop) : NULL);
    jinja_expect(parser, "endfor");
    return tree;
}

/* A body's output, through any filters in its tag. */
static const Tree *parse_capture(JinjaParser *parser, const Lexeme *word)
{
    Tree *capture = tree_new(parser, TREE_CAPTURE, word, NULL);
    const Tree *value = lexeme_is(word, "filter") ? jinja_parse_filter(parser, capture) : capture;
    while (jinja_accept(parser, "|"))
        value = jinja_parse_filter(parser, value);
    tree_add(parser, capture, parse_body(parser, word, false));
    jinja_expect(parser, label_printf("end%.*s", STRING_SHOWN(word->text)).text);
    return value;
}

static const Tree *parse_set(JinjaParser *parser, const Lexeme *word)
{
    Tree *tree = tree_new(parser, TREE_SET, word, jinja_parse_tuple(parser, parse_target));
    tree_add(parser, tree,
             jinja_accept(parser, "=") ? jinja_parse_tuple(parser, jinja_parse_expression)
                                       : parse_capture(parser, word));
    return tree;
}

static const Tree *parse_macro(JinjaParser *parser, const Lexeme *word)
{
    Tree *tree = tree_new(parser, TREE_MACRO, parser->next, NULL);
    jinja_expect_name(parser);
    tree_add(parser, tree, NULL);
    jinja_expect(parser, "(");
    while (!jinja_accept(parser, ")")) {
        if (tree->parts.count > 1)
            jinja_expect(parser, ",");
        Tree *parameter = tree_new(parser, TREE_KEYWORD, parser->next, NULL);
        jinja_expect_name(parser);
        tree_add(parser, parameter, jinja_accept(parser, "=") ? jinja_parse_expression(parser) : NULL);
        tree_add(parser, tree, parameter);
    }
    tree->parts.items[0] = parse_body(parser, word, false);
    jinja_expect(parser, "endmacro");
    return tree;
}

/* `generation` only marks text for transformers' own loss mask. */
static const Tree *parse_printed_capture(JinjaParser *parser, const Lexeme *word)
{
    return tree_new(parser, TREE_PRINT, word, parse_capture(parser, word));
}

static const Tree *parse_jump(JinjaParser *parser, const Lexeme *word)
{
    const Tree *tree = tree_new(parser, lexeme_is(word, "break") ? TREE_BREAK : TREE_CONTINUE, word, NULL);
    if (!parser->is_in_loop)
        runtime_fail(parser->runtime, "'%.*s' must be in a loop", STRING_SHOWN(word->text));
    return tree;
}

static const Tree *parse_tag(JinjaParser *parser)
{
    static const struct {
        const char *word;
        const Tree *(*parse)(JinjaParser *parser, const Lexeme *word);
    } tags[] = {
        {"if", parse_if},
        {"for", parse_for},
        {"set", parse_set},
        {"macro", parse_macro},
        {"filter", parse_printed_capture},
        {"generation", parse_printed_capture},
        {"break", parse_jump},
        {"continue", parse_jump},
    };
    const Lexeme *word = parser->next;
    String name = jinja_expect_name(parser);
    for (int k = 0; k < COUNT_OF(tags); k++)
        if (string_is(name, tags[k].word))
            return tags[k].parse(parser, word);
    parser->runtime->at = word->at;
    runtime_fail(parser->runtime, "the tag '%.*s' is not supported", STRING_SHOWN(name));
}

static const Tree *parse_statement(JinjaParser *parser)
{
    const Lexeme *first = parser->next++;
    if (first->kind == LEXEME_TEXT)
        return tree_new(parser, TREE_PRINT, first, tree_new(parser, TREE_CONSTANT, first, NULL));
    bool is_tag = lexeme_is(first, "{%");
    const Tree *tree =
        is_tag ? parse_tag(parser)
               : tree_new(parser, TREE_PRINT, first, jinja_parse_tuple(parser, jinja_parse_expression));
    jinja_expect(parser, is_tag ? "%}" : "}}");
    return tree;
}

const Tree *jinja_parse(Runtime *runtime)
{
    JinjaParser parser = {runtime, jinja_lex(runtime)};
    const Tree *body = parse_statements(&parser);
    if (jinja_accept(&parser, "{%")) {
        runtime->at = parser.next->at;
        runtime_fail(runtime, "nothing is open that '%.*s' belongs to", STRING_SHOWN(parser.next->text));
    }
    return body;
}
