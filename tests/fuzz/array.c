/* npy, IDX and npz files, gzipped or not, read as numbers and as labels of the shape that they claim. */
#include "data/arrays/array_file.h"
#include "data/learned.h"
#include "tests/data/zip_writer.h"
#include "tests/fuzz/samples.h"
#include "tests/fuzz/targets.h"

static bool read_as(Arena *arena, InputSpec input, const char *path, Error *error)
{
    DataSpec spec = {{&input, 1, 1}, {{SOURCE_ARRAYS, .arrays = &(DataFile){.path = path}}}};
    Dataset *dataset = dataset_open(&(DatasetOptions){&spec, .notes = &unheard_notes}, error);
    bool ok = dataset && statistics_learn(arena, &spec, dataset, error);
    if (ok)
        read_samples(dataset);
    dataset_close(dataset);
    return verdict(ok, error);
}

bool fuzz_array(Input input)
{
    Arena arena = {0};
    Error error = {0};
    ArrayFile file;
    const char *path = put_file(&arena, "array", input);
    bool ok = verdict(array_file_open_for(path, NULL, "x", &file, &error), &error);
    if (ok) {
        Shape shape = shape_of_sample(file.shape);
        InputSpec numbers = {"x",
                             .shape = shape,
                             .scale = 1,
                             .mean = {&(double){0}, 1, 1},
                             .std = {&(double){1}, 1, 1},
                             .standardize = true,
                             .augment = {shape.rank == 3, shape.rank == 3, shape.rank == 3}};
        read_as(&arena, (InputSpec){"x", .shape = shape, .classes = 200}, path, &error);
        ok = read_as(&arena, numbers, path, &error);
        array_file_close(&file);
    }
    arena_free(&arena);
    return ok;
}

InputVec make_npz_seeds(Arena *arena)
{
    static const char array[] =
        "\x93NUMPY\1\0\x3A\0{'descr': '|u1', 'fortran_order': False, 'shape': (4,), }\n\1\2\3";
    InputVec seeds = {0};
    for (int flags = 0; flags <= (ZIP_DEFLATED | ZIP_64); flags++) {
        ZipMember archive = write_zip(arena, &(ZipMember){"x.npy", array, sizeof array}, 1, flags);
        vec_push(arena, &seeds, (Input){archive.bytes, archive.size});
    }
    return seeds;
}
