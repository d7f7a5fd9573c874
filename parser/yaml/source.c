#include "parser/yaml/source.h"

#include <string.h>

#include "base/encoding.h"
#include "parser/limits.h"

static bool continues_character(char byte)
{
    return (byte & 0xC0) == 0x80;
}

static bool ends_line(const char *at)
{
    return *at == '\n' || (*at == '\r' && at[1] != '\n');
}

Span source_span(const Source *source, size_t offset, size_t size)
{
    Span span = {source, 1, 1, 0};
    for (const char *at = source->text; at < source->text + offset; at++) {
        if (ends_line(at)) {
            span.line++;
            span.column = 1;
        } else if (!continues_character(*at)) {
            span.column++;
        }
    }
    for (size_t k = 0; k < size; k++)
        span.length += !continues_character(source->text[offset + k]);
    return span;
}

const char *source_text_at(Span span)
{
    const char *at = span.source->text;
    for (int line = 1; line < span.line && *at; at++)
        line += ends_line(at);
    for (int column = 1; column < span.column && *at; at++)
        column += !continues_character(at[1]);
    return at;
}

Label format_span(Span span)
{
    const Source *source = span.source;
    return source->is_flag ? label_printf("%s %s", source->name, source->text)
                           : label_printf("%s:%d", source->name, span.line);
}

static void copy_text(Arena *arena, FileContent text, Source *source)
{
    source->text = arena_copy(arena, text.bytes, text.size);
    source->size = text.size;
    if (!strncmp(source->text, "\xEF\xBB\xBF", 3)) {
        source->text += 3;
        source->size -= 3;
    }
}

/* A lone surrogate has become U+FFFD, so it is one that the UTF-16 does not have. NULL if there is none. */
static const char *find_lone_surrogate(FileContent text, FileContent utf16)
{
    const uint8_t *unit = utf16.bytes;
    for (const uint8_t *at = text.bytes; at < text.bytes + text.size; at++) {
        if (continues_character((char)*at))
            continue;
        bool is_replacement = *at == 0xEF && at[1] == 0xBF && at[2] == 0xBD;
        if (is_replacement && unit[0] + unit[1] != 0xFF + 0xFD) /* in either byte order */
            return (const char *)at;
        unit += *at >= 0xF0 ? 4 : 2;
    }
    return NULL;
}

static bool decode_utf16(Arena *arena, FileContent content, Encoding encoding, Source *source, Error *error)
{
    FileContent text;
    if (!encoding_to_utf8(content, encoding, source->name, &text, error))
        return false;
    copy_text(arena, text, source);
    const char *lone = find_lone_surrogate(text, content);
    /* Counted from the end, since the source has no byte-order mark. */
    size_t tail = lone ? (size_t)((const char *)text.bytes + text.size - lone) : 0;
    file_release(&text);
    return !tail || fail_at(error, source_span(source, source->size - tail, 0),
                            "this is not UTF-8 or UTF-16 text; save the file as UTF-8");
}

const Source *source_decode(Arena *arena, const char *path, const void *bytes, size_t size, Error *error)
{
    if (size > MAX_FILE_BYTES) {
        error_set(error, STATUS_USAGE, "%s is larger than the limit of %s", path,
                  format_bytes(MAX_FILE_BYTES).text);
        return NULL;
    }
    Source *source = arena_new(arena, Source, 1);
    source->name = arena_string(arena, path);

    FileContent content = {.bytes = bytes, .size = size};
    Encoding encoding;
    if (!encoding_detect(content, path, &encoding, error))
        return NULL;
    if ((encoding == ENCODING_UTF16_LE || encoding == ENCODING_UTF16_BE) && size % 2 == 0)
        return decode_utf16(arena, content, encoding, source, error) ? source : NULL;
    /* The YAML reader reports where other text stops being UTF-8. */
    copy_text(arena, content, source);
    return source;
}

const Source *source_read(Arena *arena, const char *path, Span cause, Error *error)
{
    FileContent content;
    if (!file_read(path, MAX_FILE_BYTES, &content, error)) {
        error_set_at(error, STATUS_USAGE, cause, "%s", error->message);
        return NULL;
    }
    const Source *source = source_decode(arena, path, content.bytes, content.size, error);
    file_release(&content);
    return source;
}

const Source *source_of_flag(Arena *arena, const char *flag, const char *text)
{
    Source *source = arena_new(arena, Source, 1);
    *source = (Source){arena_string(arena, flag), arena_string(arena, text), strlen(text), .is_flag = true};
    return source;
}

const char *source_folder(Arena *arena, const Source *source)
{
    const char *slash = source->is_flag ? NULL : strrchr(source->name, '/');
    return slash ? arena_copy(arena, source->name, (size_t)(slash + 1 - source->name)) : "";
}
