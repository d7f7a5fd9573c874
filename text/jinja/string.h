/* Immutable UTF-8 strings in which every byte knows where it came from. That lets a special token in the data
 * be told from the template's own, whatever the template did with the data. */
#pragma once

#include "text/jinja/runtime.h"

/* What the others mean is the caller's choice. */
typedef uint16_t Origin;
enum { FROM_TEMPLATE };

/* Not followed by a zero byte. A slice shares its whole's memory. */
typedef struct {
    const char *bytes;
    const Origin *origins; /* NULL if all are FROM_TEMPLATE */
    size_t size;
} String;

/* For "%.*s" in a message. */
#define STRING_SHOWN(string) (int)min_i64((int64_t)(string).size, 400), (string).bytes

static inline Origin string_origin(String string, size_t at)
{
    return string.origins ? string.origins[at] : FROM_TEMPLATE;
}

static inline String string_slice(String string, size_t begin, size_t end)
{
    return (String){string.bytes + begin, string.origins ? string.origins + begin : NULL, end - begin};
}

/* Both borrow the bytes. */
String string_of(const char *text);
String string_from(Runtime *runtime, const char *bytes, size_t size, Origin origin);

bool string_is(String string, const char *text);
bool string_has_at(String string, size_t at, String part);
/* The first place from `at` on, or NONE. */
int64_t string_find(Runtime *runtime, String string, size_t at, String part);

/* Gives the character at `*at`, or NONE if it is broken, and moves past it. */
int32_t string_next(String string, size_t *at);
/* Where the character before `at` begins. */
size_t string_previous(String string, size_t at);
int64_t string_length(Runtime *runtime, String string);

/* As Python's str.isspace. */
bool is_python_space(int32_t character);

enum { LEFT_SIDE = 1, RIGHT_SIDE = 2, BOTH_SIDES = 3 };
/* NULL `characters` means white space. */
String string_strip(Runtime *runtime, String string, int sides, const String *characters);

/* Start as (Writer){runtime}. */
typedef struct {
    Runtime *runtime;
    char *bytes;
    Origin *origins;
    size_t size, capacity;
} Writer;

/* Room for this many more bytes. */
void writer_reserve(Writer *writer, size_t size);
void writer_add(Writer *writer, String string);
void writer_add_bytes(Writer *writer, const void *bytes, size_t size, Origin origin);
void writer_add_text(Writer *writer, const char *text);
void writer_add_character(Writer *writer, int32_t character, Origin origin);
String writer_string(const Writer *writer);
