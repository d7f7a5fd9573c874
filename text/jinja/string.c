#include "text/jinja/string.h"

#include <string.h>
#include <utf8proc.h>

String string_of(const char *text)
{
    return (String){text, NULL, strlen(text)};
}

String string_from(Runtime *runtime, const char *bytes, size_t size, Origin origin)
{
    Origin *origins = origin ? runtime_allocate(runtime, size, sizeof(Origin)) : NULL;
    for (size_t k = 0; origins && k < size; k++)
        origins[k] = origin;
    return (String){bytes, origins, size};
}

bool string_is(String string, const char *text)
{
    return (!string.size || *string.bytes == *text) && string.size == strlen(text) &&
           !memcmp(string.bytes, text, string.size);
}

bool string_has_at(String string, size_t at, String part)
{
    return at <= string.size && part.size <= string.size - at &&
           !memcmp(string.bytes + at, part.bytes, part.size);
}

int64_t string_find(Runtime *runtime, String string, size_t at, String part)
{
    const char *found = memmem(string.bytes + at, string.size - at, part.bytes, part.size);
    runtime_scan(runtime, (found ? (size_t)(found - string.bytes) : string.size) - at + part.size);
    return found ? found - string.bytes : NONE;
}

int32_t string_next(String string, size_t *at)
{
    int32_t character;
    int64_t size =
        utf8proc_iterate((const uint8_t *)string.bytes + *at, (int64_t)(string.size - *at), &character);
    *at += max_i64(size, 1);
    return size > 0 ? character : NONE;
}

size_t string_previous(String string, size_t at)
{
    do
        at--;
    while (at && (string.bytes[at] & 0xC0) == 0x80);
    return at;
}

int64_t string_length(Runtime *runtime, String string)
{
    runtime_scan(runtime, string.size);
    int64_t length = 0;
    for (size_t k = 0; k < string.size; k++)
        length += (string.bytes[k] & 0xC0) != 0x80;
    return length;
}

bool is_python_space(int32_t c)
{
    return (c >= '\t' && c <= '\r') || (c >= 0x1C && c <= ' ') || c == 0x85 || c == 0xA0 || c == 0x1680 ||
           (c >= 0x2000 && c <= 0x200A) || c == 0x2028 || c == 0x2029 || c == 0x202F || c == 0x205F ||
           c == 0x3000;
}

/* Moves `*at` past the character. */
static bool is_stripped(Runtime *runtime, String string, size_t *at, const String *characters)
{
    size_t begin = *at;
    int32_t character = string_next(string, at);
    runtime_spend(runtime, 1);
    return characters ? string_find(runtime, *characters, 0, string_slice(string, begin, *at)) != NONE
                      : is_python_space(character);
}

String string_strip(Runtime *runtime, String string, int sides, const String *characters)
{
    size_t begin = 0, end = string.size;
    for (size_t at = 0; sides & LEFT_SIDE && at < end && is_stripped(runtime, string, &at, characters);)
        begin = at;
    while (sides & RIGHT_SIDE && end > begin) {
        size_t last = string_previous(string, end), at = last;
        if (!is_stripped(runtime, string, &at, characters))
            break;
        end = last;
    }
    return string_slice(string, begin, end);
}

void writer_reserve(Writer *writer, size_t size)
{
    if (writer->bytes && writer->size + size <= writer->capacity)
        return;
    writer->capacity = 2 * writer->size + size + 16;
    Origin *origins = runtime_allocate(writer->runtime, writer->capacity, sizeof(Origin) + 1);
    char *bytes = (char *)(origins + writer->capacity);
    if (writer->bytes) {
        memcpy(bytes, writer->bytes, writer->size);
        memcpy(origins, writer->origins, writer->size * sizeof(Origin));
    }
    writer->bytes = bytes;
    writer->origins = origins;
}

/* Appends the bytes, and returns where their origins go. */
static Origin *extend(Writer *writer, const void *bytes, size_t size)
{
    runtime_scan(writer->runtime, size);
    writer_reserve(writer, size);
    memcpy(writer->bytes + writer->size, bytes, size);
    writer->size += size;
    return writer->origins + writer->size - size;
}

void writer_add(Writer *writer, String string)
{
    Origin *origins = extend(writer, string.bytes, string.size);
    if (string.origins)
        memcpy(origins, string.origins, string.size * sizeof(Origin));
}

void writer_add_bytes(Writer *writer, const void *bytes, size_t size, Origin origin)
{
    Origin *origins = extend(writer, bytes, size);
    for (size_t k = 0; k < size; k++)
        origins[k] = origin;
}

void writer_add_text(Writer *writer, const char *text)
{
    writer_add(writer, string_of(text));
}

void writer_add_character(Writer *writer, int32_t character, Origin origin)
{
    uint8_t bytes[4];
    if (!utf8proc_codepoint_valid(character))
        runtime_fail(writer->runtime, "U+%04X is not a character", character);
    writer_add_bytes(writer, bytes, utf8proc_encode_char(character, bytes), origin);
}

String writer_string(const Writer *writer)
{
    return (String){writer->bytes ? writer->bytes : "", writer->origins, writer->size};
}
