#include "formats/npy_writer.h"

#include <criterion/criterion.h>

#include "base/file.h"
#include "tests/data/fixtures.h"
#include "tests/support/scratch.h"

static Error error;

Test(npy_writer, appends_rows_and_appears_only_when_whole)
{
    const char *path = scratch_path("out.npy");
    NpyWriter *writer = npy_writer_open(path, TYPE_F32, SHAPE(3, 2), &error);
    cr_assert(npy_writer_append(writer, (float[]){1, 2, 3, 4}, 2, &error));
    cr_assert(npy_writer_append(writer, (float[]){5, 6}, 1, &error));
    cr_assert_not(path_exists(path));
    cr_assert(npy_writer_commit(writer, &error));
    assert_floats(spec_of(SHAPE(2), 0, path), VALUES(float, 1, 2, 3, 4, 5, 6));
}

Test(npy_writer, writes_an_aligned_header_with_a_python_tuple)
{
    NpyWriter *writer = npy_writer_open(scratch_path("out.npy"), TYPE_I32, SHAPE(1), &error);
    cr_assert(npy_writer_append(writer, (int32_t[]){-7}, 1, &error) && npy_writer_commit(writer, &error));
    size_t size, expected_size;
    Label header = label_printf("%-117s\n", "{'descr': '<i4', 'fortran_order': False, 'shape': (1,), }");
    const char *expected =
        read_whole(npy_with_header("expected", 1, header.text, VALUES(int32_t, -7)), &expected_size);
    const char *written = read_whole(scratch_path("out.npy"), &size);
    cr_assert(size == 128 + 4 && size == expected_size);
    cr_assert_arr_eq(written, expected, size);
}

Test(npy_writer, keeps_the_old_file_when_rows_are_too_many_or_too_few)
{
    const char *path = scratch_text("out.npy", "old");
    NpyWriter *writer = npy_writer_open(path, TYPE_F32, SHAPE(2), &error);
    cr_assert_not(npy_writer_append(writer, (float[]){1, 2, 3}, 3, &error));
    cr_assert(npy_writer_append(writer, (float[]){1}, 1, &error));
    cr_assert_not(npy_writer_commit(writer, &error));
    assert_contains(error.message, "2 rows, but it was given 1");
    cr_assert_str_eq(read_whole(path, NULL), "old");
}

Test(npy_writer, reports_a_path_that_cannot_be_written)
{
    cr_assert(!npy_writer_open(scratch_path("absent/out.npy"), TYPE_F32, SHAPE(1), &error));
    cr_assert_eq(error.status, STATUS_FILE);
    assert_contains(error.message, "absent/out.npy");
}
