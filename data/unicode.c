#include "data/unicode.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { REPLACEMENT = 0xFFFD };

static bool is_utf8(const uint8_t *bytes, size_t size)
{
    for (size_t at = 0; at < size;) {
        int32_t character;
        utf8proc_ssize_t length = bytes[at] < 0x80 ? 1 : utf8proc_iterate(bytes + at, size - at, &character);
        if (length < 0)
            return false;
        at += length;
    }
    return true;
}

void append_as_utf8(Text *text, const char *bytes, size_t size)
{
    /* Where Windows-1252 differs from Latin-1. */
    static const uint16_t from_0x80[32] = {0x20AC, 0x81,   0x201A, 0x192,  0x201E, 0x2026, 0x2020, 0x2021,
                                           0x2C6,  0x2030, 0x160,  0x2039, 0x152,  0x8D,   0x17D,  0x8F,
                                           0x90,   0x2018, 0x2019, 0x201C, 0x201D, 0x2022, 0x2013, 0x2014,
                                           0x2DC,  0x2122, 0x161,  0x203A, 0x153,  0x9D,   0x17E,  0x178};
    if (is_utf8((const uint8_t *)bytes, size)) {
        text_append(text, bytes, size);
        return;
    }
    for (size_t k = 0; k < size; k++) {
        uint8_t byte = (uint8_t)bytes[k], encoded[4];
        int32_t character = byte >= 0x80 && byte < 0xA0 ? from_0x80[byte - 0x80] : byte;
        text_append(text, encoded, utf8proc_encode_char(character, encoded));
    }
}

/* Which byte of a pair is the high one, or NONE. Without a mark, Latin text gives it away by its zeros. */
static int find_high_byte(FileContent content)
{
    const uint8_t *bytes = content.bytes;
    for (int high = 0; high < 2 && content.size >= 4; high++) {
        bool is_marked = bytes[high] == 0xFE && bytes[!high] == 0xFF && (bytes[2] || bytes[3]);
        if (is_marked || (!bytes[high] && !bytes[2 + high] && bytes[!high] && bytes[2 + !high]))
            return high;
    }
    return NONE;
}

bool convert_utf16(const char *path, FileContent *content, Error *error)
{
    int high = find_high_byte(*content);
    if (high == NONE)
        return true;
    size_t units = content->size / 2, size = 0;
    uint8_t *converted = malloc(3 * units + 1);
    if (!converted)
        return fail(error, STATUS_DEVICE, "not enough memory to convert %s from UTF-16; save it as UTF-8",
                    path);
    const uint8_t *pair = content->bytes;
    for (size_t k = 0; k < units; k++, pair += 2) {
        int32_t character = pair[high] << 8 | pair[!high];
        int32_t next = k + 1 < units ? pair[2 + high] << 8 | pair[2 + !high] : 0;
        if (character >> 10 == 0xD800 >> 10 && next >> 10 == 0xDC00 >> 10) {
            character = 0x10000 + ((character & 0x3FF) << 10 | (next & 0x3FF));
            k++, pair += 2;
        }
        size += utf8proc_encode_char(utf8proc_codepoint_valid(character) ? character : REPLACEMENT,
                                     converted + size);
    }
    file_release(content);
    *content = (FileContent){.bytes = converted, .size = size};
    return true;
}

const char *fold_name(Arena *arena, const char *name)
{
    uint8_t *mapped = utf8proc_NFKC_Casefold((const uint8_t *)name);
    char *folded = arena_string(arena, mapped ? (const char *)mapped : name), *end = folded;
    free(mapped);
    bool follows_space = false;
    for (const char *at = folded; *at; at++) {
        bool is_space = strchr(" \t\r\n", *at);
        if (!is_space && follows_space && end > folded)
            *end++ = ' ';
        if (!is_space)
            *end++ = *at;
        follows_space = is_space;
    }
    *end = '\0';
    return folded;
}
