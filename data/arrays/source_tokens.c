/* `text` and `tokens`: windows over one long sequence, which is read in place. Inputs get what they
 * hold. In a model without `holds`, a text's tokens are its bytes, and the second input's window is one token
 * later than the first's. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "data/arrays/array_file.h"
#include "data/gzip.h"
#include "data/sample.h"
#include "data/source.h"
#include "data/text/text_file.h"
#include "data/text/window.h"
#include "text/processor.h"

typedef struct {
    RowSource source;
    const InputSpec *inputs;
    ArrayFile file;   /* only its content, unless it is a .npy file */
    TokenSpool spool; /* in its place, for a text that is tokenized */
    Scalars tokens;
    int64_t count;
} TokenStream;

static Scalars read_window(const RowSource *source, int input, int64_t row, void *scratch)
{
    const TokenStream *stream = (const TokenStream *)source;
    TextPart part = stream->inputs[input].holds;
    if (part > HOLDS_NEXT) {
        for (int64_t at = 0; at < source->window; at++)
            ((int32_t *)scratch)[at] = part_of_full_window(part, at);
        return (Scalars){SCALAR_I32, scratch};
    }
    int64_t first = row % source->rows * source->window + row / source->rows;
    first += part ? part == HOLDS_NEXT : input;
    return (Scalars){stream->tokens.type, stream->tokens.bytes + first * scalar_size(stream->tokens.type)};
}

static uint64_t digest_stream(const RowSource *source)
{
    const TokenStream *stream = (const TokenStream *)source;
    return hash_bytes(0, stream->tokens.bytes, stream->count * scalar_size(stream->tokens.type));
}

static bool check_reads(const RowSource *source, Error *error)
{
    return file_check_unchanged(((const TokenStream *)source)->file.content, error);
}

static void close_stream(RowSource *source)
{
    array_file_close(&((TokenStream *)source)->file);
    spool_free(&((TokenStream *)source)->spool);
    free(source);
}

static bool holds_text(const DataSpec *spec)
{
    vec_each (const InputSpec, input, spec->inputs)
        if (input->holds)
            return true;
    return false;
}

static bool check_inputs(const SourceRequest *request, const char *key, int64_t *window, Error *error)
{
    if (holds_text(request->spec))
        return check_text_inputs(request->spec, request->needed, key, window, error);
    const InputSpec *first = request->spec->inputs.items;
    *window = first->shape.dims[0];
    for (int k = 0; k < request->spec->inputs.count; k++) {
        const InputSpec *input = first + k;
        if (k >= 2 && request->needed[k])
            return fail_at(error, input->span,
                           "`%s` feeds the first two inputs, so '%s' gets nothing; remove it", key,
                           input->name);
        if ((!k || request->needed[k]) &&
            (!input->classes || input->shape.rank != 1 || !shape_equal(input->shape, first->shape)))
            return fail_at(
                error, input->span,
                "`%s` feeds two windows of tokens of one length; write %s: {shape: [LENGTH], classes: COUNT}",
                key, input->name);
    }
    return true;
}

enum { BYTE_VALUES = 256, FEWEST_EXAMINED_BYTES = 16, MOST_EXAMINED_BYTES = 1 << 16 };

/* Frequent tokens have low ids, so real ones are full of control bytes, which text lacks. */
static bool looks_like_text(FileContent content)
{
    bool is_ascii = true;
    for (size_t at = 0; at < content.size && at < MOST_EXAMINED_BYTES; at++) {
        if (content.bytes[at] < ' ' && !isspace(content.bytes[at]))
            return false;
        is_ascii &= content.bytes[at] < 0x80;
    }
    return content.size >= (is_ascii ? 1 : 4) * (size_t)FEWEST_EXAMINED_BYTES;
}

/* If 32-bit ids are read as uint16, every second token is the upper half of an id: 0, or a few for the
 * largest vocabularies. */
static bool looks_like_wider_ids(FileContent content)
{
    enum { UPPER_HALVES = 16 };
    int64_t highest_lower = 0, highest_upper = 0;
    for (size_t at = 0; at + 3 < content.size && at < MOST_EXAMINED_BYTES; at += 4) {
        const uint8_t *id = content.bytes + at;
        highest_lower = max_i64(highest_lower, id[0] | id[1] << 8);
        highest_upper = max_i64(highest_upper, id[2] | id[3] << 8);
    }
    if (content.size < 2 * (size_t)FEWEST_EXAMINED_BYTES || content.size % 4 || !highest_lower)
        return false;
    return !highest_upper || (highest_upper < UPPER_HALVES && highest_lower > UINT16_MAX / 2);
}

/* A raw file says nothing of its type, so what is plainly something else is refused. */
static bool check_raw_tokens(FileContent content, const char *path, Error *error)
{
    if (looks_like_text(content) || (content.size >= 2 && !memcmp(content.bytes, "\xFF\xFE", 2)))
        return fail(error, STATUS_FILE,
                    "%s is text, not uint16 tokens; name it under `text` for a model of bytes, or save your "
                    "tokenizer's ids as a .npy file",
                    path);
    if (content.size % 2)
        return fail(error, STATUS_FILE,
                    "%s has an odd number of bytes, so it is not uint16 tokens; if it is text, name it under "
                    "`text`",
                    path);
    return !looks_like_wider_ids(content) ||
           fail(error, STATUS_FILE,
                "%s seems to hold ids of 32 or 64 bits, but raw tokens have 16; a .npy file says which: "
                "numpy.save('ids.npy', numpy.fromfile(FILE, 'uint32'))",
                path);
}

static bool check_bytes_fit(const InputSpec *input, const char *path, Error *error)
{
    if (input->classes - input->has_unknown_class <= BYTE_VALUES)
        return true;
    return fail_at(error, input->span,
                   "`text` gives the bytes of %s, but input '%s' has %s classes, so its tokens are no bytes; "
                   "name your tokenizer's ids under `tokens`, or write `classes: 256`; with `pretrained`, "
                   "write `holds: tokens`",
                   path, input->name, format_count(input->classes).text);
}

static bool open_tokens_file(TokenStream *stream, const SourceSpec *named, const InputSpec *input,
                             Error *error)
{
    const char *path = named->file.path;
    FileContent *content = &stream->file.content;
    if (!file_read_unpacked(path, content, error))
        return false;
    bool is_array = content->size >= 6 && !memcmp(content->bytes, "\x93NUMPY", 6);
    if (named->kind == SOURCE_TEXT || !is_array) {
        stream->tokens = (Scalars){named->kind == SOURCE_TEXT ? SCALAR_U8 : SCALAR_U16, content->bytes};
        stream->count = (int64_t)(content->size / scalar_size(stream->tokens.type));
        if (named->has_format1_rows)
            return true;
        if (is_array)
            return fail(error, STATUS_FILE, "%s is a .npy array, not text; name it under `tokens`", path);
        return named->kind == SOURCE_TEXT ? check_bytes_fit(input, path, error)
                                          : check_raw_tokens(*content, path, error);
    }
    file_release(content);
    *content = (FileContent){0};
    if (!array_file_open(path, &stream->file, error))
        return false;
    stream->tokens = stream->file.elements;
    stream->count = stream->file.shape.dims[0];
    if (shape_elements(stream->file.shape) != stream->count)
        return fail(
            error, STATUS_FILE,
            "%s has shape %s, but tokens are one sequence; save array.ravel(), or name it under `arrays`",
            path, format_shape(stream->file.shape).text);
    return !stream->file.is_big_endian || scalar_size(stream->tokens.type) == 1 ||
           fail(error, STATUS_FILE, "%s is big-endian; save array.astype('<i4')", path);
}

static bool tokenize_file(const SourceRequest *request, TokenStream *stream, const char *path, Error *error)
{
    const DataSpec *spec = request->spec;
    stream->spool.path = path;
    if (!check_has_tokenizer(spec, &stream->inputs[input_holding(spec, HOLDS_TOKENS)], error) ||
        !text_file_tokenize(spec->processor->tokenizer, request->options->notes, &stream->spool, error))
        return false;
    stream->tokens = (Scalars){SCALAR_I32, (const uint8_t *)stream->spool.tokens};
    stream->count = stream->spool.count;
    return true;
}

static bool check_tokens(const TokenStream *stream, const InputSpec *input, const char *path, Error *error)
{
    if (!sample_needs_check(input, stream->tokens.type))
        return true;
    double values[SCALAR_CHUNK], classes = (double)input->classes;
    for (int64_t first = 0; first < stream->count; first += SCALAR_CHUNK) {
        int64_t count = min_i64(stream->count - first, SCALAR_CHUNK);
        scalars_to_doubles(stream->tokens, first, count, values);
        for (int64_t k = 0; k < count; k++)
            if (!(values[k] >= 0 && values[k] < classes && values[k] == (int32_t)values[k]) &&
                !sample_check_class(input, values[k], error))
                return fail(error, STATUS_FILE, "%s, token %s (counting from 0): %s", path,
                            format_count(first + k).text, error->message);
    }
    return true;
}

static bool check_stream(const SourceRequest *request, TokenStream *stream, const char *path, Error *error)
{
    const InputSpec *inputs = request->spec->inputs.items, *checked = NULL;
    int64_t window = stream->source.window;
    TextRange range = {{[HOLDS_SEGMENTS] = 1, [HOLDS_POSITIONS] = window - 1}};
    stream->source.rows = max_i64(stream->count - 1, 0) / window;
    if (!stream->source.rows)
        return fail(error, STATUS_FILE,
                    "%s has %s token%s, but one window needs %s; shorten the shape of input '%s'", path,
                    format_count(stream->count).text, plural(stream->count), format_count(window + 1).text,
                    inputs[max_i64(input_holding(request->spec, HOLDS_TOKENS), 0)].name);
    for (int k = 0; k < request->spec->inputs.count; k++) {
        if (request->needed[k] && inputs[k].holds > HOLDS_NEXT &&
            !check_text_range(&inputs[k], &range, path, error))
            return false;
        bool is_implied = checked && !checked->has_ignored_label && checked->classes <= inputs[k].classes;
        if (!request->needed[k] || is_implied || inputs[k].holds > HOLDS_NEXT)
            continue;
        checked = &inputs[k];
        if (!check_tokens(stream, checked, path, error))
            return false;
    }
    return true;
}

RowSource *open_tokens(const SourceRequest *request, Error *error)
{
    const SourceSpec *named = &request->spec->sources[request->split];
    TokenStream *stream = allocate(1, sizeof *stream);
    stream->source = (RowSource){.read = read_window,
                                 .close = close_stream,
                                 .digest_stream = digest_stream,
                                 .check_reads = check_reads};
    stream->inputs = request->spec->inputs.items;
    bool is_text = named->kind == SOURCE_TEXT;
    if (check_inputs(request, is_text ? "text" : "tokens", &stream->source.window, error) &&
        (is_text && holds_text(request->spec) ? tokenize_file(request, stream, named->file.path, error)
                                              : open_tokens_file(stream, named, stream->inputs, error)) &&
        check_stream(request, stream, named->file.path, error))
        return &stream->source;
    close_stream(&stream->source);
    return NULL;
}
