#include "tests/data/fixtures.h"

#include <criterion/criterion.h>
#include <libdeflate.h>
#include <math.h>
#include <string.h>

#include "tests/support/scratch.h"

enum { MOST_INPUTS = 4 };

NumberVec numbers_of(const double *numbers, size_t size)
{
    int count = (int)(size / sizeof *numbers);
    return (NumberVec){arena_copy(test_arena(), numbers, size), count, count};
}

static const char *save_text(const char *name, Text text)
{
    const char *path = scratch_bytes(name, text.bytes, text.size);
    text_free(&text);
    return path;
}

const char *npy_with_header(const char *name, int version, const char *header, const void *data, size_t size)
{
    Text text = {0};
    uint32_t length = strlen(header);
    text_printf(&text, "\x93NUMPY%c%c", version, 0);
    text_append(&text, &length, version == 1 ? 2 : 4);
    text_append(&text, header, length);
    text_append(&text, data, size);
    return save_text(name, text);
}

const char *npy_file(const char *name, const char *dtype, const char *shape, const void *data, size_t size)
{
    Label header = label_printf("{'descr': '%s', 'fortran_order': False, 'shape': %s, }\n", dtype, shape);
    return npy_with_header(name, 1, header.text, data, size);
}

const char *counting_file(const char *name, int rows)
{
    int32_t *numbers = arena_new(test_arena(), int32_t, rows);
    for (int k = 0; k < rows; k++)
        numbers[k] = k;
    return npy_file(name, "<i4", label_printf("(%d,)", rows).text, numbers, rows * sizeof *numbers);
}

const char *gzip_file(const char *name, const char *path, int members)
{
    size_t size;
    const char *plain = read_whole(path, &size);
    struct libdeflate_compressor *compressor = libdeflate_alloc_compressor(6);
    size_t bound = libdeflate_gzip_compress_bound(compressor, size);
    char *packed = arena_allocate(test_arena(), 1, bound);
    Text text = {0};
    for (int k = 0; k < members; k++) {
        size_t begin = size * k / members, end = size * (k + 1) / members;
        text_append(&text, packed,
                    libdeflate_gzip_compress(compressor, plain + begin, end - begin, packed, bound));
    }
    libdeflate_free_compressor(compressor);
    return save_text(name, text);
}

DataSpec *new_spec(void)
{
    DataSpec *spec = arena_new(test_arena(), DataSpec, 1);
    spec->inputs.items = arena_new(test_arena(), InputSpec, MOST_INPUTS);
    spec->sources[SPLIT_TRAIN] =
        (SourceSpec){SOURCE_ARRAYS, .arrays = arena_new(test_arena(), DataFile, MOST_INPUTS)};
    return spec;
}

InputSpec *add_input(DataSpec *spec, const char *name, Shape shape, int64_t classes, const char *path)
{
    int index = spec->inputs.count++;
    cr_assert_lt(index, MOST_INPUTS);
    spec->sources[SPLIT_TRAIN].arrays[index].path = path;
    spec->inputs.items[index] = (InputSpec){
        .name = name, .shape = shape, .classes = classes, .scale = 1, .mean = NUMBERS(0), .std = NUMBERS(1)};
    return &spec->inputs.items[index];
}

DataSpec *spec_of(Shape shape, int64_t classes, const char *path)
{
    DataSpec *spec = new_spec();
    add_input(spec, "x", shape, classes, path);
    return spec;
}

Dataset *open_split(const DataSpec *spec, Split split)
{
    Error error;
    Dataset *dataset = dataset_open(&(DatasetOptions){.spec = spec, .split = split}, &error);
    cr_assert_not_null(dataset, "%s", error.message);
    return dataset;
}

const char *open_error(const DataSpec *spec, Status status)
{
    Error error;
    cr_assert_null(dataset_open(&(DatasetOptions){.spec = spec, .split = SPLIT_TRAIN}, &error));
    cr_assert_eq(error.status, status, "%s", error.message);
    return arena_string(test_arena(), error.message);
}

void *read_sample(const Dataset *dataset, int input, int64_t row, const RandomKey *draw)
{
    /* On the heap, where a sanitizer sees its ends. */
    void *scratch = allocate(1, dataset_scratch_size(dataset));
    float *sample =
        arena_new(test_arena(), float, shape_elements(dataset_spec(dataset)->inputs.items[input].shape));
    dataset_read(dataset, input, row, draw, scratch, sample);
    free(scratch);
    return sample;
}

void assert_floats(const DataSpec *spec, const float *expected, size_t size)
{
    Dataset *dataset = open_split(spec, SPLIT_TRAIN);
    const char *path = spec->sources[SPLIT_TRAIN].arrays[0].path;
    int64_t elements = shape_elements(spec->inputs.items[0].shape);
    cr_assert_eq(dataset_rows(dataset) * elements * sizeof(float), size, "%s", path);
    for (int64_t row = 0; row < dataset_rows(dataset); row++) {
        const float *sample = read_sample(dataset, 0, row, NULL);
        for (int64_t k = 0; k < elements; k++, expected++)
            cr_assert_leq(fabsf(sample[k] - *expected), 1e-6F * fabsf(*expected),
                          "%s, row %d: %.9g, not %.9g", path, (int)row, sample[k], *expected);
    }
    dataset_close(dataset);
}

static const char *gathered = "";

static void gather_note(void *context, NoteLevel level, const char *text)
{
    (void)context, (void)level;
    gathered = arena_printf(test_arena(), "%s%s\n", gathered, text);
}

const Notes test_notes = {.emit = gather_note};

const char *note_text(void)
{
    return gathered;
}
