/* Building strings, and writing numbers for people. */
#pragma once

#include "base/common.h"

/* A growing string on the heap. A zeroed Text is empty and ready; release it with text_free. */
typedef struct {
    char *bytes;
    size_t size, capacity;
} Text;

void text_append(Text *text, const void *bytes, size_t size);
void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2, 3);
const char *text_string(const Text *text) NEVER_NULL;
void text_free(Text *text);

/* A short string returned by value: `format_count(n).text` lasts to the end of its statement. */
typedef struct {
    char text[192];
} Label;

Label label_printf(const char *format, ...) PRINTF_LIKE(1, 2);
/* Appends to "a, b, c", until the label is full. */
void label_list_add(Label *label, const char *word);
Label format_count(int64_t count);     /* 25,557,032 */
Label format_bytes(double bytes);      /* 97.5 MiB */
Label format_duration(double seconds); /* 0.42 s, 3m 07s, 2h 05m */

/* "" for one, else "s". */
const char *plural(int64_t count);
