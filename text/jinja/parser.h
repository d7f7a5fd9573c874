/* Recursive descent over the lexemes, with Jinja's grammar and precedence. */
#pragma once

#include "text/jinja/lexer.h"
#include "text/jinja/tree.h"

typedef struct {
    Runtime *runtime;
    const Lexeme *next;
    bool is_in_loop;
} JinjaParser;

/* `word` is a name or a mark. */
bool lexeme_is(const Lexeme *lexeme, const char *word);
bool jinja_accept(JinjaParser *parser, const char *word);
void jinja_expect(JinjaParser *parser, const char *word);
String jinja_expect_name(JinjaParser *parser);

/* `first` may be NULL, for no parts yet. */
Tree *tree_new(JinjaParser *parser, TreeKind kind, const Lexeme *lexeme, const Tree *first);
void tree_add(JinjaParser *parser, Tree *tree, const Tree *part);

const Tree *jinja_parse_expression(JinjaParser *parser);
/* Without `A if B`, where that `if` would be a loop's. */
const Tree *jinja_parse_or(JinjaParser *parser);
/* One item, or a tuple of several without brackets. */
const Tree *jinja_parse_tuple(JinjaParser *parser, const Tree *(*parse_item)(JinjaParser *parser));
/* From its name on. */
Tree *jinja_parse_filter(JinjaParser *parser, const Tree *subject);

/* The runtime's whole source. */
const Tree *jinja_parse(Runtime *runtime);
