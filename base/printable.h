/* A streaming filter that makes any bytes safe to print: valid UTF-8, without terminal control codes. */
#pragma once

#include "base/text.h"

/* A zeroed one is at the start of a text. */
typedef struct {
    uint8_t pending[4]; /* the start of a UTF-8 character */
    int count;
} Printable;

/* Appends only whole characters. What is not UTF-8 becomes U+FFFD, as do control characters but for newlines
 * and tabs. Carriage returns are dropped. */
void printable_add(Printable *filter, uint8_t byte, Text *text);
/* Gives up on a character that is not whole. */
void printable_end(Printable *filter, Text *text);

/* Both, for a whole text. */
void append_printable(Text *text, const char *bytes, size_t size);
