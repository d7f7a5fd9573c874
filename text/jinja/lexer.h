/* A template's text as lexemes. White space is settled here, as by Jinja's trim_blocks and lstrip_blocks. */
#pragma once

#include "text/jinja/object.h"

typedef enum {
    LEXEME_END,
    LEXEME_TEXT,
    LEXEME_NAME,
    LEXEME_CONSTANT,
    LEXEME_MARK, /* an operator or a bracket, and a tag's "{{", "}}", "{%" or "%}" */
} LexemeKind;

typedef struct {
    LexemeKind kind;
    size_t at;
    String text;
    Object value; /* of a constant */
} Lexeme;

/* Of the runtime's source, whose line ends must be newlines. The last is LEXEME_END. */
const Lexeme *jinja_lex(Runtime *runtime);
