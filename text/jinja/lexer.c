#include "text/jinja/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Runtime *runtime;
    String text; /* followed by a zero byte */
    size_t at;
    VEC(Lexeme) lexemes;
} Lexer;

static void add(Lexer *lexer, LexemeKind kind, String text, Object value)
{
    runtime_push(lexer->runtime, &lexer->lexemes, (Lexeme){kind, lexer->runtime->at, text, value});
}

static bool skip(Lexer *lexer, const char *text)
{
    bool is_there = string_has_at(lexer->text, lexer->at, string_of(text));
    lexer->at += is_there ? strlen(text) : 0;
    return is_there;
}

static void skip_spaces(Lexer *lexer)
{
    String rest = string_slice(lexer->text, lexer->at, lexer->text.size);
    lexer->at = lexer->text.size - string_strip(lexer->runtime, rest, LEFT_SIDE, NULL).size;
}

/* The end of a tag, with the white space that it takes. */
static bool skip_closer(Lexer *lexer, const char *closer)
{
    size_t start = lexer->at;
    bool is_block = *closer != '}', strips = skip(lexer, "-"),
         keeps = !strips && is_block && skip(lexer, "+");
    if (!skip(lexer, closer)) {
        lexer->at = start;
        return false;
    }
    if (strips)
        skip_spaces(lexer);
    else if (is_block && !keeps)
        skip(lexer, "\n");
    return true;
}

/* The text up to the tag at `end`, less the white space that this takes. */
static void add_text(Lexer *lexer, size_t end)
{
    const char *bytes = lexer->text.bytes;
    String text = string_slice(lexer->text, lexer->at, end);
    if (bytes[end] && bytes[end + 2] == '-') {
        text = string_strip(lexer->runtime, text, RIGHT_SIDE, NULL);
    } else if (bytes[end] && bytes[end + 1] != '{' && bytes[end + 2] != '+') {
        size_t line = end;
        while (line > lexer->at && bytes[line - 1] != '\n')
            line--;
        if ((!line || bytes[line - 1] == '\n') &&
            !string_strip(lexer->runtime, string_slice(lexer->text, line, end), LEFT_SIDE, NULL).size)
            text = string_slice(lexer->text, lexer->at, line);
    }
    lexer->runtime->at = lexer->at;
    if (text.size)
        add(lexer, LEXEME_TEXT, text, STRING_OBJECT(text));
    lexer->runtime->at = lexer->at = end;
}

static int32_t read_digits(Lexer *lexer, int base, int least, int most)
{
    char digits[9] = "";
    int count = 0;
    for (; count < most && isxdigit((uint8_t)lexer->text.bytes[lexer->at]); count++) {
        if (base == 8 && lexer->text.bytes[lexer->at] > '7')
            break;
        digits[count] = lexer->text.bytes[lexer->at++];
    }
    if (count < least)
        runtime_fail(lexer->runtime, "an escape in this string needs %d hexadecimal digits", least);
    return (int32_t)strtoul(digits, NULL, base);
}

/* After the backslash. As in Python, one that starts no escape stays. */
static void read_escape(Lexer *lexer, Writer *writer)
{
    static const char names[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    char first = lexer->text.bytes[lexer->at];
    const char *named = first ? strchr(names, first) : NULL;
    int width = first == 'x' ? 2 : first == 'u' ? 4 : first == 'U' ? 8 : 0;
    lexer->at += named || width;
    if (named)
        writer_add_character(writer, meanings[named - names], FROM_TEMPLATE);
    else if (width)
        writer_add_character(writer, read_digits(lexer, 16, width, width), FROM_TEMPLATE);
    else if (first >= '0' && first <= '7')
        writer_add_character(writer, read_digits(lexer, 8, 1, 3), FROM_TEMPLATE);
    else if (first == 'N')
        runtime_fail(lexer->runtime, "\\N{...} is not supported; write the character itself");
    else if (!skip(lexer, "\n"))
        writer_add_text(writer, "\\");
}

static Object read_string(Lexer *lexer)
{
    const char quote[] = {lexer->text.bytes[lexer->at++], 0}, stops[] = {*quote, '\\', 0};
    Writer writer = {lexer->runtime};
    while (!skip(lexer, quote)) {
        size_t end = lexer->at + strcspn(lexer->text.bytes + lexer->at, stops);
        if (end == lexer->text.size)
            runtime_fail(lexer->runtime, "this string has no closing quote");
        writer_add(&writer, string_slice(lexer->text, lexer->at, end));
        lexer->at = end;
        if (skip(lexer, "\\"))
            read_escape(lexer, &writer);
    }
    return STRING_OBJECT(writer_string(&writer));
}

static Object read_number(Lexer *lexer)
{
    static const char digits[] = "0123456789_";
    const char *begin = lexer->text.bytes + lexer->at, *whole = begin + strspn(begin, digits), *end = whole;
    if (begin[-1] != '.') { /* x.0.1 is two subscripts */
        if (*end == '.' && isdigit((uint8_t)end[1]))
            end += 1 + strspn(end + 1, digits);
        size_t lead = *end != 'e' && *end != 'E' ? 0 : 1 + (end[1] == '+' || end[1] == '-');
        if (lead && isdigit((uint8_t)end[lead]))
            end += lead + strspn(end + lead, digits);
    }
    char *plain = runtime_allocate(lexer->runtime, end - begin + 1, 1), *next = plain;
    for (const char *at = begin; at < end; at++)
        if (*at != '_')
            *next++ = *at;
    lexer->at += end - begin;
    errno = 0;
    Object number = end == whole ? INT_OBJECT(strtoll(plain, NULL, 10)) : FLOAT_OBJECT(strtod(plain, NULL));
    if (errno)
        runtime_fail(lexer->runtime, "this number does not fit in 64 bits");
    return number;
}

static void read_lexeme(Lexer *lexer)
{
    const char *bytes = lexer->text.bytes;
    size_t begin = lexer->at;
    uint8_t first = bytes[begin];
    LexemeKind kind = LEXEME_CONSTANT;
    Object value = {0};
    if (first == '"' || first == '\'') {
        value = read_string(lexer);
    } else if (isdigit(first)) {
        value = read_number(lexer);
    } else if (isalpha(first) || first == '_') {
        kind = LEXEME_NAME;
        while (isalnum((uint8_t)bytes[lexer->at]) || bytes[lexer->at] == '_')
            lexer->at++;
    } else if (strchr("+-*/%~<>=!()[]{}.,:|", first)) {
        kind = LEXEME_MARK;
        lexer->at += 1 + (strchr("*/", first) ? bytes[begin + 1] == bytes[begin]
                                              : strchr("<>=!", first) && bytes[begin + 1] == '=');
    } else {
        runtime_fail(lexer->runtime, "this character has no meaning in a tag");
    }
    add(lexer, kind, string_slice(lexer->text, begin, lexer->at), value);
}

static void read_tag(Lexer *lexer, const char *opener, const char *closer)
{
    size_t start = lexer->runtime->at;
    add(lexer, LEXEME_MARK, string_of(opener), (Object){0});
    for (int braces = 0;;) {
        skip_spaces(lexer);
        char first = lexer->text.bytes[lexer->at];
        lexer->runtime->at = first ? lexer->at : start;
        if (!first)
            runtime_fail(lexer->runtime, "this tag has no closing %s", closer);
        if (braces <= 0 && skip_closer(lexer, closer))
            break;
        braces += (first == '{') - (first == '}');
        read_lexeme(lexer);
    }
    add(lexer, LEXEME_MARK, string_of(closer), (Object){0});
}

/* Skips a tag that is only this word. */
static bool skip_word_tag(Lexer *lexer, const char *word)
{
    size_t start = lexer->at;
    bool matches = skip(lexer, "{%");
    if (matches && !skip(lexer, "-"))
        skip(lexer, "+");
    skip_spaces(lexer);
    matches = matches && skip(lexer, word);
    skip_spaces(lexer);
    matches = matches && skip_closer(lexer, "%}");
    lexer->at = matches ? lexer->at : start;
    return matches;
}

static void read_raw(Lexer *lexer)
{
    const char *bytes = lexer->text.bytes;
    size_t begin = lexer->at;
    if (!strncmp(bytes + begin - 3, "%}\n", 3) && bytes[begin - 4] != '-')
        begin--; /* trim_blocks spares this tag */
    for (const char *tag = strstr(bytes + begin, "{%"); tag; tag = strstr(tag + 1, "{%")) {
        lexer->at = tag - bytes;
        if (skip_word_tag(lexer, "endraw")) {
            size_t after = lexer->at;
            lexer->at = begin;
            add_text(lexer, tag - bytes);
            lexer->at = after;
            return;
        }
    }
    runtime_fail(lexer->runtime, "this 'raw' has no 'endraw'");
}

static void skip_comment(Lexer *lexer)
{
    while (!skip_closer(lexer, "#}"))
        if (lexer->at++ == lexer->text.size)
            runtime_fail(lexer->runtime, "this comment has no closing #}");
}

const Lexeme *jinja_lex(Runtime *runtime)
{
    const char *bytes = runtime->source->text;
    Lexer lexer = {runtime, {bytes, NULL, runtime->source->size}};
    for (;;) {
        size_t tag = lexer.at;
        while (bytes[tag] && !(bytes[tag] == '{' && bytes[tag + 1] && strchr("{%#", bytes[tag + 1])))
            tag++;
        add_text(&lexer, tag);
        if (!bytes[tag])
            break;
        if (skip_word_tag(&lexer, "raw")) {
            read_raw(&lexer);
            continue;
        }
        lexer.at = tag + 2 + (bytes[tag + 2] == '-' || bytes[tag + 2] == '+');
        if (bytes[tag + 1] == '#')
            skip_comment(&lexer);
        else if (bytes[tag + 1] == '{')
            read_tag(&lexer, "{{", "}}");
        else
            read_tag(&lexer, "{%", "%}");
    }
    add(&lexer, LEXEME_END, string_of(""), (Object){0});
    return lexer.lexemes.items;
}
