/* `arrays`: a .npy or IDX file, or a member of a .npz file, for each input. */
#include <stdlib.h>

#include "data/arrays/array_file.h"
#include "data/sample.h"
#include "data/source.h"

typedef struct {
    RowSource source;
    int count;
    ArrayFile files[]; /* for each input; zeroed if it is not needed */
} Arrays;

static Scalars read_arrays(const RowSource *source, int input, int64_t row, void *scratch)
{
    return array_file_row(&((const Arrays *)source)->files[input], row, scratch);
}

static bool arrays_give_bytes(const RowSource *source, int input)
{
    return ((const Arrays *)source)->files[input].elements.type == SCALAR_U8;
}

static void prefetch_arrays(const RowSource *source, int input, int64_t row)
{
    array_file_prefetch(&((const Arrays *)source)->files[input], row);
}

static bool check_reads(const RowSource *source, Error *error)
{
    const Arrays *arrays = (const Arrays *)source;
    for (int k = 0; k < arrays->count; k++)
        if (!file_check_unchanged(arrays->files[k].content, error))
            return false;
    return true;
}

static void close_arrays(RowSource *source)
{
    Arrays *arrays = (Arrays *)source;
    for (int k = 0; k < arrays->count; k++)
        array_file_close(&arrays->files[k]);
    free(arrays);
}

static Shape without_ones(Shape shape)
{
    Shape rest = {0};
    for (int k = 0; k < shape.rank; k++)
        if (shape.dims[k] != 1)
            rest.dims[rest.rank++] = shape.dims[k];
    return rest;
}

static const char *advise_on_shape(const InputSpec *input, Shape stored)
{
    Shape wanted = input->shape;
    if (wanted.rank == 3 && shape_equal(stored, SHAPE(wanted.dims[1], wanted.dims[2], wanted.dims[0])))
        return "channels come first: save array.transpose(0, 3, 1, 2)";
    if (input->classes && shape_elements(wanted) == 1 && shape_equal(stored, SHAPE(input->classes)))
        return "labels are class numbers, not one-hot rows: save array.argmax(1)";
    return "change the input's `shape`, or give another file";
}

/* Two shapes with the same elements in another order, such as [H, W, C] and [C, H, W], do not fit. */
static bool check_shape(const InputSpec *input, const char *path, const ArrayFile *file, Error *error)
{
    Shape stored = shape_of_sample(file->shape), have = without_ones(stored),
          want = without_ones(input->shape);
    if (shape_elements(have) == shape_elements(want) &&
        (have.rank <= 1 || want.rank <= 1 || shape_equal(have, want)))
        return true;
    return fail(error, STATUS_FILE, "%s has samples of shape %s, but input '%s' has shape %s; %s", path,
                format_shape(stored).text, input->name, format_shape(input->shape).text,
                advise_on_shape(input, stored));
}

static bool check_values(const InputSpec *input, const char *path, const ArrayFile *file, Error *error)
{
    if (!sample_needs_check(input, file->elements.type))
        return true;
    size_t size = sample_buffer_size(input);
    uint8_t *scratch = malloc(2 * size);
    if (!scratch)
        return fail(error, STATUS_DEVICE, "not enough memory for one sample of %s", path);
    int64_t row = 0, rows = file->shape.dims[0];
    while (row < rows && sample_check(input, array_file_row(file, row, scratch), scratch + size, error))
        row++;
    free(scratch);
    return row == rows || fail(error, STATUS_FILE, "%s, row %s (counting from 0): %s", path,
                               format_count(row).text, error->message);
}

static bool check_named(const SourceRequest *request, Error *error)
{
    const SourceSpec *source = &request->spec->sources[request->split];
    for (int k = 0; k < request->spec->inputs.count; k++) {
        const char *name = request->spec->inputs.items[k].name;
        if (request->needed[k] && !source->arrays[k].path)
            return fail_at(error, source->span,
                           "%s has no file for input '%s'; add `%s: FILE` to its `arrays`",
                           split_key(request->split), name, name);
    }
    return true;
}

static bool open_files(Arena *arena, const SourceRequest *request, Arrays *arrays, Error *error)
{
    const DataFile *named = request->spec->sources[request->split].arrays;
    const char *first_path = NULL;
    for (int k = 0; k < arrays->count; k++) {
        const InputSpec *input = &request->spec->inputs.items[k];
        ArrayFile *file = &arrays->files[k];
        if (!request->needed[k])
            continue;
        bool is_open = array_file_open_for(named[k].path, named[k].member, input->name, file, error);
        const char *path = arena_printf(arena, "%s%s", named[k].path, file->member.text);
        if (!is_open || !check_shape(input, path, file, error) || !check_values(input, path, file, error)) {
            error_set_at(error, error->status, named[k].span, "%s", error->message);
            return false;
        }
        int64_t rows = file->shape.dims[0];
        if (!first_path) {
            first_path = path;
            arrays->source.rows = rows;
        } else if (rows != arrays->source.rows) {
            error_set_at(error, STATUS_FILE, named[k].span,
                         "%s has %s row%s, but %s has %s; the files of a split need one row for each sample",
                         path, format_count(rows).text, plural(rows), first_path,
                         format_count(arrays->source.rows).text);
            return false;
        }
    }
    return true;
}

RowSource *open_arrays(const SourceRequest *request, Error *error)
{
    int count = request->spec->inputs.count;
    Arrays *arrays = allocate(1, sizeof *arrays + count * sizeof *arrays->files);
    arrays->source = (RowSource){.read = read_arrays,
                                 .prefetch = prefetch_arrays,
                                 .close = close_arrays,
                                 .check_reads = check_reads,
                                 .gives_bytes = arrays_give_bytes};
    arrays->count = count;
    Arena arena = {0};
    bool ok = check_named(request, error) && open_files(&arena, request, arrays, error);
    arena_free(&arena);
    if (ok)
        return &arrays->source;
    close_arrays(&arrays->source);
    return NULL;
}
