#include "text/jinja/parser.h"

bool lexeme_is(const Lexeme *lexeme, const char *word)
{
    return (lexeme->kind == LEXEME_NAME || lexeme->kind == LEXEME_MARK) && string_is(lexeme->text, word);
}

static bool is_any(const Lexeme *lexeme, const char *const *words)
{
    while (*words && !lexeme_is(lexeme, *words))
        words++;
    return *words;
}

#define IS_ANY(lexeme, ...) is_any(lexeme, (const char *const[]){__VA_ARGS__, NULL})

bool jinja_accept(JinjaParser *parser, const char *word)
{
    bool is_there = lexeme_is(parser->next, word);
    parser->next += is_there;
    return is_there;
}

static _Noreturn void fail_to_find(JinjaParser *parser, const char *wanted)
{
    parser->runtime->at = parser->next->at;
    runtime_fail(parser->runtime, "expected %s, not '%.*s'", wanted, STRING_SHOWN(parser->next->text));
}

void jinja_expect(JinjaParser *parser, const char *word)
{
    if (!jinja_accept(parser, word))
        fail_to_find(parser, label_printf("'%s'", word).text);
}

String jinja_expect_name(JinjaParser *parser)
{
    if (parser->next->kind != LEXEME_NAME)
        fail_to_find(parser, "a name");
    return parser->next++->text;
}

Tree *tree_new(JinjaParser *parser, TreeKind kind, const Lexeme *lexeme, const Tree *first)
{
    parser->runtime->at = lexeme->at;
    Tree *tree = runtime_new(parser->runtime, Tree);
    *tree = (Tree){kind, lexeme->at, lexeme->text, lexeme->value};
    if (first)
        tree_add(parser, tree, first);
    return tree;
}

void tree_add(JinjaParser *parser, Tree *tree, const Tree *part)
{
    runtime_push(parser->runtime, &tree->parts, part);
}

/* Takes the comma after an item, or the closing bracket. */
static bool has_item(JinjaParser *parser, bool is_first, const char *closer)
{
    if (!is_first && !lexeme_is(parser->next, closer) && !jinja_accept(parser, ","))
        fail_to_find(parser, label_printf("',' or '%s'", closer).text);
    return !jinja_accept(parser, closer);
}

static const Tree *parse_collection(JinjaParser *parser, TreeKind kind, const char *closer)
{
    Tree *tree = tree_new(parser, kind, parser->next++, NULL);
    while (has_item(parser, !tree->parts.count, closer)) {
        tree_add(parser, tree, jinja_parse_expression(parser));
        if (kind == TREE_DICT) {
            jinja_expect(parser, ":");
            tree_add(parser, tree, jinja_parse_expression(parser));
        }
    }
    return tree;
}

/* Strings that follow one another are one. */
static const Tree *parse_constant(JinjaParser *parser)
{
    Tree *tree = tree_new(parser, TREE_CONSTANT, parser->next++, NULL);
    Writer writer = {parser->runtime};
    while (tree->constant.kind == OBJECT_STRING && parser->next->value.kind == OBJECT_STRING) {
        if (!writer.bytes)
            writer_add(&writer, tree->constant.string);
        writer_add(&writer, parser->next++->value.string);
        tree->constant.string = writer_string(&writer);
    }
    return tree;
}

static const Tree *parse_primary(JinjaParser *parser)
{
    const Lexeme *first = parser->next;
    if (first->kind == LEXEME_CONSTANT)
        return parse_constant(parser);
    if (IS_ANY(first, "true", "True", "false", "False", "none", "None")) {
        Tree *tree = tree_new(parser, TREE_CONSTANT, parser->next++, NULL);
        tree->constant =
            IS_ANY(first, "none", "None") ? NONE_OBJECT : BOOL_OBJECT(IS_ANY(first, "true", "True"));
        return tree;
    }
    if (first->kind == LEXEME_NAME)
        return tree_new(parser, TREE_VARIABLE, parser->next++, NULL);
    if (lexeme_is(first, "["))
        return parse_collection(parser, TREE_LIST, "]");
    if (lexeme_is(first, "{"))
        return parse_collection(parser, TREE_DICT, "}");
    if (!jinja_accept(parser, "("))
        fail_to_find(parser, "a value");
    const Tree *tree = lexeme_is(parser->next, ")") ? tree_new(parser, TREE_TUPLE, first, NULL)
                                                    : jinja_parse_tuple(parser, jinja_parse_expression);
    jinja_expect(parser, ")");
    return tree;
}

/* If a bracket follows. */
static void parse_arguments(JinjaParser *parser, Tree *call)
{
    if (!jinja_accept(parser, "("))
        return;
    for (bool is_first = true; has_item(parser, is_first, ")"); is_first = false) {
        const Lexeme *first = parser->next;
        bool is_named = first->kind == LEXEME_NAME && lexeme_is(first + 1, "=");
        parser->next += is_named ? 2 : IS_ANY(first, "*", "**");
        bool is_plain = parser->next == first;
        const Tree *value = jinja_parse_expression(parser);
        tree_add(parser, call, is_plain ? value : tree_new(parser, TREE_KEYWORD, first, value));
    }
}

static const Tree *parse_subscript(JinjaParser *parser, const Tree *object)
{
    Tree *tree = tree_new(parser, TREE_SUBSCRIPT, parser->next++, object);
    tree_add(parser, tree, lexeme_is(parser->next, ":") ? NULL : jinja_parse_expression(parser));
    while (tree->parts.count < 4 && jinja_accept(parser, ":")) {
        tree->kind = TREE_SLICE;
        tree_add(parser, tree, IS_ANY(parser->next, ":", "]") ? NULL : jinja_parse_expression(parser));
    }
    jinja_expect(parser, "]");
    return tree;
}

static const Tree *parse_postfix(JinjaParser *parser, const Tree *tree)
{
    for (;;) {
        if (lexeme_is(parser->next, "[")) {
            tree = parse_subscript(parser, tree);
        } else if (lexeme_is(parser->next, "(")) {
            Tree *call = tree_new(parser, TREE_CALL, parser->next - 1, tree);
            parse_arguments(parser, call);
            tree = call;
        } else if (!jinja_accept(parser, ".")) {
            return tree;
        } else if (parser->next->value.kind == OBJECT_INT) {
            Tree *subscript = tree_new(parser, TREE_SUBSCRIPT, parser->next, tree);
            tree_add(parser, subscript, parse_constant(parser));
            tree = subscript;
        } else {
            tree = tree_new(parser, TREE_ATTRIBUTE, parser->next, tree);
            jinja_expect_name(parser);
        }
    }
}

Tree *jinja_parse_filter(JinjaParser *parser, const Tree *subject)
{
    Tree *filter = tree_new(parser, TREE_FILTER, parser->next, subject);
    jinja_expect_name(parser);
    parse_arguments(parser, filter);
    return filter;
}

/* After `is`. One argument needs no brackets. */
static const Tree *parse_test(JinjaParser *parser, const Tree *subject)
{
    bool is_negated = jinja_accept(parser, "not");
    const Lexeme *name = parser->next;
    Tree *test = tree_new(parser, TREE_TEST, name, subject);
    jinja_expect_name(parser);
    const Lexeme *next = parser->next;
    if (next->kind == LEXEME_CONSTANT || IS_ANY(next, "[", "{") ||
        (next->kind == LEXEME_NAME && !IS_ANY(next, "else", "or", "and")))
        tree_add(parser, test, parse_postfix(parser, parse_primary(parser)));
    else
        parse_arguments(parser, test);
    return is_negated ? tree_new(parser, TREE_NOT, name, test) : test;
}

static const Tree *parse_signed(JinjaParser *parser)
{
    const Lexeme *first = parser->next;
    runtime_enter(parser->runtime);
    bool has_sign = jinja_accept(parser, "-") || jinja_accept(parser, "+");
    const Tree *tree = has_sign ? tree_new(parser, TREE_SIGN, first, parse_signed(parser))
                                : parse_postfix(parser, parse_primary(parser));
    runtime_leave(parser->runtime);
    return tree;
}

static const Tree *parse_filtered(JinjaParser *parser)
{
    const Tree *tree = parse_signed(parser);
    for (;;) {
        if (jinja_accept(parser, "|"))
            tree = jinja_parse_filter(parser, tree);
        else if (jinja_accept(parser, "is"))
            tree = parse_test(parser, tree);
        else
            return tree;
    }
}

/* All associate to the left, even `**`. */
static const Tree *parse_arithmetic(JinjaParser *parser, int level)
{
    static const char *const levels[][5] = {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
    if (level == COUNT_OF(levels))
        return parse_filtered(parser);
    const Tree *left = parse_arithmetic(parser, level + 1);
    while (is_any(parser->next, levels[level])) {
        Tree *tree = tree_new(parser, TREE_ARITHMETIC, parser->next++, left);
        tree_add(parser, tree, parse_arithmetic(parser, level + 1));
        left = tree;
    }
    return left;
}

static const Tree *parse_comparison(JinjaParser *parser)
{
    const Tree *first = parse_arithmetic(parser, 0);
    Tree *chain = NULL;
    for (;;) {
        bool is_not_in = lexeme_is(parser->next, "not") && lexeme_is(parser->next + 1, "in");
        if (!is_not_in && !IS_ANY(parser->next, "==", "!=", "<", "<=", ">", ">=", "in"))
            return chain ? chain : first;
        chain = chain ? chain : tree_new(parser, TREE_COMPARISON, parser->next, first);
        Tree *link = tree_new(parser, TREE_KEYWORD, parser->next, NULL);
        link->name = is_not_in ? string_of("not in") : link->name;
        parser->next += 1 + is_not_in;
        tree_add(parser, link, parse_arithmetic(parser, 0));
        tree_add(parser, chain, link);
    }
}

static const Tree *parse_not(JinjaParser *parser)
{
    const Lexeme *first = parser->next;
    runtime_enter(parser->runtime);
    const Tree *tree = jinja_accept(parser, "not") ? tree_new(parser, TREE_NOT, first, parse_not(parser))
                                                   : parse_comparison(parser);
    runtime_leave(parser->runtime);
    return tree;
}

static const Tree *parse_logic(JinjaParser *parser, TreeKind kind)
{
    const Tree *left = kind == TREE_OR ? parse_logic(parser, TREE_AND) : parse_not(parser);
    while (lexeme_is(parser->next, kind == TREE_OR ? "or" : "and")) {
        Tree *tree = tree_new(parser, kind, parser->next++, left);
        tree_add(parser, tree, kind == TREE_OR ? parse_logic(parser, TREE_AND) : parse_not(parser));
        left = tree;
    }
    return left;
}

const Tree *jinja_parse_or(JinjaParser *parser)
{
    return parse_logic(parser, TREE_OR);
}

const Tree *jinja_parse_expression(JinjaParser *parser)
{
    runtime_enter(parser->runtime);
    const Tree *value = jinja_parse_or(parser);
    while (lexeme_is(parser->next, "if")) {
        Tree *choice = tree_new(parser, TREE_CHOICE, parser->next++, value);
        tree_add(parser, choice, jinja_parse_or(parser));
        tree_add(parser, choice, jinja_accept(parser, "else") ? jinja_parse_expression(parser) : NULL);
        value = choice;
    }
    runtime_leave(parser->runtime);
    return value;
}

const Tree *jinja_parse_tuple(JinjaParser *parser, const Tree *(*parse_item)(JinjaParser *parser))
{
    const Lexeme *start = parser->next;
    const Tree *first = parse_item(parser);
    if (!lexeme_is(parser->next, ","))
        return first;
    Tree *tuple = tree_new(parser, TREE_TUPLE, start, first);
    while (jinja_accept(parser, ",") && !IS_ANY(parser->next, ")", "}}", "%}", "in"))
        tree_add(parser, tuple, parse_item(parser));
    return tuple;
}
