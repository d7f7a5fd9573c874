#include "formats/npy_writer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

enum { HEADER_ALIGNMENT = 64 };

static const char *const dtypes[] = {[TYPE_F32] = "<f4", [TYPE_I32] = "<i4", [TYPE_F64] = "<f8"};

struct NpyWriter {
    AtomicFile *file;
    size_t row_size;
    int64_t rows, written;
    char path[];
};

/* The magic and version, the length of the rest, then a Python dictionary, padded with spaces. */
static Text make_header(ElementType type, Shape shape)
{
    static const char start[8] = "\x93NUMPY\x01\x00";
    uint16_t length = 0;
    Text text = {0};
    text_append(&text, start, sizeof start);
    text_append(&text, &length, sizeof length);
    text_printf(&text, "{'descr': '%s', 'fortran_order': False, 'shape': (", dtypes[type]);
    for (int k = 0; k < shape.rank; k++)
        text_printf(&text, "%s%" PRId64, k ? ", " : "", shape.dims[k]);
    text_printf(&text, "%s), }", shape.rank == 1 ? "," : "");
    int64_t end = (int64_t)text.size + 1;
    text_printf(&text, "%*s\n", (int)(round_up(end, HEADER_ALIGNMENT) - end), "");
    length = (uint16_t)(text.size - sizeof start - sizeof length);
    memcpy(text.bytes + sizeof start, &length, sizeof length);
    return text;
}

NpyWriter *npy_writer_open(const char *path, ElementType type, Shape shape, Error *error)
{
    NpyWriter *writer = allocate(1, sizeof *writer + strlen(path) + 1);
    memcpy(writer->path, path, strlen(path) + 1);
    writer->rows = shape.rank ? shape.dims[0] : 1;
    writer->row_size = shape_product(shape, 1, shape.rank) * type_size(type);
    writer->file = atomic_open(path, error);
    Text header = make_header(type, shape);
    bool ok = writer->file && atomic_write(writer->file, header.bytes, header.size, error);
    text_free(&header);
    if (ok)
        return writer;
    npy_writer_abandon(writer);
    return NULL;
}

static bool wrong_row_count(const NpyWriter *writer, int64_t given, Error *error)
{
    return fail(error, STATUS_FILE, "cannot write %s: its header says %s row%s, but it was given %s",
                writer->path, format_count(writer->rows).text, plural(writer->rows),
                format_count(given).text);
}

bool npy_writer_append(NpyWriter *writer, const void *rows, int64_t row_count, Error *error)
{
    if (row_count > writer->rows - writer->written)
        return wrong_row_count(writer, writer->written + row_count, error);
    if (!atomic_write(writer->file, rows, row_count * writer->row_size, error))
        return false;
    writer->written += row_count;
    return true;
}

bool npy_writer_commit(NpyWriter *writer, Error *error)
{
    bool ok = writer->written == writer->rows || wrong_row_count(writer, writer->written, error);
    if (ok) {
        ok = atomic_commit(writer->file, error);
        writer->file = NULL;
    }
    npy_writer_abandon(writer);
    return ok;
}

void npy_writer_abandon(NpyWriter *writer)
{
    if (writer)
        atomic_abandon(writer->file);
    free(writer);
}
