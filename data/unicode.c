#include "data/unicode.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/encoding.h"
#include "base/printable.h"

bool append_file_name(Text *text, const char *bytes, size_t size, Error *error)
{
    FileContent name = {.bytes = (const uint8_t *)bytes, .size = size}, converted;
    if (is_utf8(name)) {
        text_append(text, bytes, size);
        return true;
    }
    if (!encoding_to_utf8(name, ENCODING_WINDOWS_1252, "a file's name", &converted, error))
        return false;
    text_append(text, converted.bytes, converted.size);
    file_release(&converted);
    return true;
}

void append_as_utf8(Text *text, const char *bytes, size_t size)
{
    Error ignored;
    if (!append_file_name(text, bytes, size, &ignored))
        append_printable(text, bytes, size);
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

const char *separate_accents(Arena *arena, const char *name)
{
    uint8_t *mapped = utf8proc_NFD((const uint8_t *)name);
    const char *separated = arena_string(arena, mapped ? (const char *)mapped : name);
    free(mapped);
    return separated;
}
