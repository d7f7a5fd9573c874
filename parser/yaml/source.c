#include "parser/yaml/source.h"

#include <string.h>

#include "base/file.h"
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
        span.line += ends_line(at);
        span.column = ends_line(at) ? 1 : span.column + !continues_character(*at);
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

static char *put_utf8(char *out, uint32_t code)
{
    static const uint8_t leads[] = {0x00, 0xC0, 0xE0, 0xF0};
    int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (char)(leads[following] | code >> (6 * following));
    while (following--)
        *out++ = (char)(0x80 | (code >> (6 * following) & 0x3F));
    return out;
}

static uint32_t utf16_unit(const uint8_t *bytes, size_t index, bool is_big_endian)
{
    return (uint32_t)bytes[2 * index + !is_big_endian] << 8 | bytes[2 * index + is_big_endian];
}

/* Half of a surrogate pair becomes invalid UTF-8, which the YAML reader reports where it stands. */
static void decode_utf16(Arena *arena, const uint8_t *bytes, size_t units, bool is_big_endian, Source *source)
{
    char *out = arena_new(arena, char, 3 * units + 1);
    source->text = out;
    for (size_t k = 0; k < units; k++) {
        uint32_t code = utf16_unit(bytes, k, is_big_endian);
        uint32_t next = k + 1 < units ? utf16_unit(bytes, k + 1, is_big_endian) : 0;
        if ((code & 0xFC00) == 0xD800 && (next & 0xFC00) == 0xDC00) {
            code = 0x10000 + ((code & 0x3FF) << 10 | (next & 0x3FF));
            k++;
        }
        out = put_utf8(out, code);
    }
    source->size = (size_t)(out - source->text);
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

    /* Without a mark, UTF-16 shows by the zero byte of its first character, which is ASCII. */
    const uint8_t *first = bytes;
    bool has_units = size && size % 2 == 0;
    bool is_big_endian = has_units && (!first[0] || (first[0] == 0xFE && first[1] == 0xFF));
    bool is_little_endian = has_units && (!first[1] || (first[0] == 0xFF && first[1] == 0xFE));
    if (is_big_endian || is_little_endian) {
        decode_utf16(arena, bytes, size / 2, is_big_endian, source);
    } else {
        source->text = arena_copy(arena, bytes, size);
        source->size = size;
    }
    if (!strncmp(source->text, "\xEF\xBB\xBF", 3)) {
        source->text += 3;
        source->size -= 3;
    }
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
