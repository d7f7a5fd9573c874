/* `text` and `tokens`: windows over one long sequence, which is read in place. The second input's window
 * is one token later than the first's. */
#include <stdlib.h>
#include <string.h>

#include "io/array_file.h"
#include "io/gzip.h"
#include "io/sample.h"
#include "io/source.h"

typedef struct {
    RowSource source;
    ArrayFile file; /* only its content, unless it is a .npy file */
    Scalars tokens;
    int64_t count;
} Stream;

static Scalars read_window(const RowSource *source, int input, int64_t row, void *scratch)
{
    (void)scratch;
    Scalars tokens = ((const Stream *)source)->tokens;
    int64_t first = row % source->rows * source->window + row / source->rows + input;
    return (Scalars){tokens.type, tokens.bytes + first * scalar_size(tokens.type)};
}

static void close_stream(RowSource *source)
{
    array_file_close(&((Stream *)source)->file);
    free(source);
}

static bool check_inputs(const SourceRequest *request, const char *key, Error *error)
{
    const InputSpec *first = request->spec->inputs.items;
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

static bool open_tokens_file(Stream *stream, const char *path, SourceKind kind, Error *error)
{
    FileContent *content = &stream->file.content;
    if (!file_read_unpacked(path, content, error))
        return false;
    if (kind == SOURCE_TEXT || content->size < 6 || memcmp(content->bytes, "\x93NUMPY", 6) != 0) {
        stream->tokens = (Scalars){kind == SOURCE_TEXT ? SCALAR_U8 : SCALAR_U16, content->bytes};
        stream->count = (int64_t)(content->size / scalar_size(stream->tokens.type));
        return content->size % scalar_size(stream->tokens.type) == 0 ||
               fail(error, STATUS_FILE,
                    "%s has an odd number of bytes, so it is not uint16 tokens; if it is text, name it under "
                    "`text`",
                    path);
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

static bool check_tokens(const Stream *stream, const InputSpec *input, const char *path, Error *error)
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

static bool check_stream(const SourceRequest *request, Stream *stream, const char *path, Error *error)
{
    const InputSpec *inputs = request->spec->inputs.items, *checked = NULL;
    int64_t window = stream->source.window = inputs->shape.dims[0];
    stream->source.rows = max_i64(stream->count - 1, 0) / window;
    if (!stream->source.rows)
        return fail(error, STATUS_FILE,
                    "%s has %s token%s, but one window needs %s; shorten the shape of input '%s'", path,
                    format_count(stream->count).text, plural(stream->count), format_count(window + 1).text,
                    inputs->name);
    for (int k = 0; k < request->spec->inputs.count; k++) {
        bool is_implied = checked && !checked->has_ignored_label && checked->classes <= inputs[k].classes;
        if (request->needed[k] && !is_implied && !check_tokens(stream, checked = &inputs[k], path, error))
            return false;
    }
    return true;
}

RowSource *open_tokens(const SourceRequest *request, Error *error)
{
    const SourceSpec *named = &request->spec->sources[request->split];
    Stream *stream = allocate(1, sizeof *stream);
    stream->source = (RowSource){.read = read_window, .close = close_stream};
    if (check_inputs(request, named->kind == SOURCE_TEXT ? "text" : "tokens", error) &&
        open_tokens_file(stream, named->file.path, named->kind, error) &&
        check_stream(request, stream, named->file.path, error))
        return &stream->source;
    close_stream(&stream->source);
    return NULL;
}
