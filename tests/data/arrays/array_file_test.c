#include <criterion/criterion.h>
#include <string.h>

#include "data/arrays/array_file.h"
#include "tests/data/fixtures.h"
#include "tests/data/zip_writer.h"
#include "tests/support/scratch.h"

static void assert_refused(const char *path, const char *words)
{
    const char *message = open_error(spec_of(SHAPE(2), 0, path), STATUS_FILE);
    assert_contains(message, path);
    assert_contains(message, words);
}

static void assert_type(const char *code, const void *values, size_t size, const float *expected,
                        size_t bytes)
{
    uint8_t swapped[64];
    size_t each = size / 2;
    for (size_t k = 0; k < size; k++)
        memcpy(&swapped[k], (const uint8_t *)values + k / each * each + each - 1 - k % each, 1);
    Label little = label_printf("%c%s", each == 1 ? '|' : '<', code), big = label_printf(">%s", code);
    assert_floats(spec_of(SHAPE(2), 0, npy_file(little.text, little.text, "(1, 2)", values, size)), expected,
                  bytes);
    assert_floats(spec_of(SHAPE(2), 0, npy_file(big.text, big.text, "(1, 2)", swapped, size)), expected,
                  bytes);
}

Test(array_file, reads_every_dtype_in_both_byte_orders)
{
    assert_type("b1", VALUES(uint8_t, 0, 7), VALUES(float, 0, 1));
    assert_type("u1", VALUES(uint8_t, 1, 255), VALUES(float, 1, 255));
    assert_type("u2", VALUES(uint16_t, 1, 65535), VALUES(float, 1, 65535));
    assert_type("u4", VALUES(uint32_t, 1, 1U << 31), VALUES(float, 1, 0x1p31F));
    assert_type("u8", VALUES(uint64_t, 1, 1ULL << 63), VALUES(float, 1, 0x1p63F));
    assert_type("i1", VALUES(int8_t, -128, 127), VALUES(float, -128, 127));
    assert_type("i2", VALUES(int16_t, -300, 2), VALUES(float, -300, 2));
    assert_type("i4", VALUES(int32_t, -70000, 2), VALUES(float, -70000, 2));
    assert_type("i8", VALUES(int64_t, -(1LL << 40), 2), VALUES(float, -0x1p40F, 2));
    assert_type("f2", VALUES(uint16_t, 0xC100, 0x7BFF), VALUES(float, -2.5F, 65504));
    assert_type("f2", VALUES(uint16_t, 0x8001, 0x0400), VALUES(float, -0x1p-24F, 0x1p-14F));
    assert_type("f4", VALUES(float, 0.1F, -3e38F), VALUES(float, 0.1F, -3e38F));
    assert_type("f8", VALUES(double, 0.1, -7), VALUES(float, 0.1F, -7));
#if __SIZEOF_LONG_DOUBLE__ == 16
    assert_type("f16", VALUES(long double, 0.1L, -7), VALUES(float, 0.1F, -7));
#endif
}

Test(array_file, reads_every_version_and_spelling_of_the_header)
{
    static const char *const headers[] = {
        "{'descr': '<i2', 'fortran_order': False, 'shape': (2L, 1L), }   \n",
        "{\"shape\":(2,1),\"fortran_order\":False,\"descr\":\"<i2\"}",
        "{ 'descr' : '=i2' , 'fortran_order' : True , 'shape' : ( 2 , ) }\n",
    };
    for (int k = 0; k < COUNT_OF(headers); k++) {
        const char *path = npy_with_header("a", k + 1, headers[k], VALUES(int16_t, 4, 5));
        assert_floats(spec_of(SCALAR_SHAPE, 0, path), VALUES(float, 4, 5));
    }
}

Test(array_file, reads_fortran_order_as_rows)
{
    uint8_t stored[3][2][2][2] = {0}; /* the dimensions reversed, then a big-endian 16-bit number */
    float expected[2][2][3];
    for (int k = 0; k < 12; k++) {
        stored[k % 3][k / 3 % 2][k / 6][1] = k;
        expected[k / 6][k / 3 % 2][k % 3] = (float)k;
    }
    const char *header = "{'descr': '>u2', 'fortran_order': True, 'shape': (2, 2, 3)}";
    assert_floats(spec_of(SHAPE(2, 3), 0, npy_with_header("a", 1, header, stored, sizeof stored)),
                  (const float *)expected, sizeof expected);
}

static const char *idx_file(uint8_t type, const void *data, size_t size)
{
    uint8_t bytes[64] = {0, 0, type, 2, 0, 0, 0, 1, 0, 0, 0, 2};
    memcpy(bytes + 12, data, size);
    return scratch_bytes("misleading.npy", bytes, 12 + size);
}

Test(array_file, reads_every_idx_type)
{
    assert_floats(spec_of(SHAPE(2), 0, idx_file(8, VALUES(uint8_t, 1, 255))), VALUES(float, 1, 255));
    assert_floats(spec_of(SHAPE(2), 0, idx_file(9, VALUES(uint8_t, 1, 255))), VALUES(float, 1, -1));
    assert_floats(spec_of(SHAPE(2), 0, idx_file(11, VALUES(uint8_t, 1, 0, 255, 254))),
                  VALUES(float, 256, -2));
    assert_floats(spec_of(SHAPE(2), 0, idx_file(12, VALUES(uint8_t, 0, 0, 1, 0, 0, 0, 0, 3))),
                  VALUES(float, 256, 3));
    assert_floats(spec_of(SHAPE(2), 0, idx_file(13, VALUES(uint32_t, 0x803F, 0xC0))), VALUES(float, 1, -2));
    assert_floats(spec_of(SHAPE(2), 0, idx_file(14, VALUES(uint64_t, 0xF03F, 0xC0))), VALUES(float, 1, -2));
}

/* The data packs far better than the first guess at its size assumes, so the buffer has to grow. */
Test(array_file, unpacks_gzip_of_one_or_many_members)
{
    enum { COUNT = 300000 };
    static float values[COUNT];
    values[0] = 1, values[COUNT / 2] = 2, values[COUNT - 1] = 3;
    const char *plain = npy_file("plain", "<f4", "(3, 100000)", values, sizeof values);
    for (int members = 1; members <= 7; members += 6)
        assert_floats(spec_of(SHAPE(COUNT / 3), 0, gzip_file("packed", plain, members)), values,
                      sizeof values);
}

Test(array_file, allows_zeros_after_gzip_but_no_damage)
{
    size_t size;
    const char *packed = read_whole(gzip_file("a.gz", idx_file(8, VALUES(uint8_t, 1, 2)), 1), &size);
    uint8_t bytes[128] = {0};
    memcpy(bytes, packed, size);
    assert_floats(spec_of(SHAPE(2), 0, scratch_bytes("padded", bytes, sizeof bytes)), VALUES(float, 1, 2));
    bytes[size + 1] = 'x';
    assert_refused(scratch_bytes("trailing", bytes, sizeof bytes), "damaged");
    bytes[size - 6] ^= 1;
    assert_refused(scratch_bytes("checksum", bytes, size), "damaged");
}

Test(array_file, refuses_a_file_that_is_cut_anywhere)
{
    const char *npy = npy_file("whole", "<f4", "(2, 2)", VALUES(float, 1, 2, 3, 4));
    const char *paths[] = {npy, gzip_file("whole.gz", npy, 2), idx_file(8, VALUES(uint8_t, 1, 2))};
    for (int k = 0; k < COUNT_OF(paths); k++) {
        size_t size;
        const char *bytes = read_whole(paths[k], &size);
        for (size_t kept = 0; kept < size; kept++)
            assert_refused(scratch_bytes("cut", bytes, kept), kept >= 6 ? "cut short" : kept ? "" : "empty");
    }
    assert_refused(npy_file("a", "<f4", "(3, 2)", VALUES(float, 1, 2, 3, 4, 5)), "cut short in row 2");
}

Test(array_file, refuses_claims_that_overflow)
{
    assert_refused(npy_file("a", "<f4", "(4611686018427387904, 2)", "", 0), "cut short");
    assert_refused(npy_file("a", "<f4", "(99999999999999999999999, 4294967296, 4294967296)", "", 0),
                   "cut short");
    assert_refused(scratch_bytes("b", VALUES(uint8_t, 0, 0, 8, 2, 255, 255, 255, 255, 255, 255, 255, 255, 1)),
                   "[4294967295, 4294967295]");
}

Test(array_file, refuses_data_past_the_array)
{
    assert_refused(idx_file(8, VALUES(uint8_t, 1, 2, 3)), "1 B more");
    assert_refused(npy_file("a", "|u1", "(1, 2)", "ab\x93NUMPY", 8), "several arrays");
}

Test(array_file, refuses_what_is_no_array_of_numbers)
{
    assert_refused(npy_file("a", "<c16", "(1, 2)", "", 0), "complex numbers of dtype '<c16'");
    assert_refused(npy_file("a", "<U3", "(1, 2)", "", 0), "strings");
    assert_refused(npy_file("a", "|O", "(1, 2)", "", 0), "Python objects");
    assert_refused(npy_file("a", "<M8[s]", "(1, 2)", "", 0), "'<M8[s]'");
    assert_refused(npy_with_header("a", 1, "{'descr': [('a', '<f4')], 'fortran_order': False}", "", 0),
                   "records");
    assert_refused(npy_file("a", "<f4", "(0, 2)", "", 0), "no rows");
    assert_refused(npy_file("a", "<f4", "(2, 4294967296, 4294967296, 0)", "", 0), "empty rows");
    assert_refused(npy_file("a", "<f4", "()", VALUES(float, 1)), "no rows");
}

Test(array_file, refuses_damaged_headers)
{
    assert_refused(npy_with_header("a", 4, "{}", "", 0), "version 4");
    assert_refused(npy_with_header("a", 1, "{'descr': '<f4', 'shape': (1, 2)}", "", 0), "'fortran_order'");
    assert_refused(npy_with_header("a", 1, "{'fortran_order': False, 'descr':", "", 0), "'descr'");
    assert_refused(npy_file("a", "<f4", "(-1, 2)", "", 0), "'shape'");
    assert_refused(npy_file("a", "<f4", "(1, 2", "", 0), "'shape'");
    assert_refused(npy_file("a", "<f4", "(1, 1, 1, 1, 1, 1, 1, 1, 2)", "", 0), "limit");
    assert_refused(scratch_bytes("b", VALUES(uint8_t, 0, 0, 8, 9)), "limit");
}

Test(array_file, names_files_given_by_mistake)
{
    assert_refused(scratch_text("a", "PK\x03\x04 and more"), "cut short or damaged");
    assert_refused(scratch_text("a", "\x80\x04\x95"), "pickle");
    assert_refused(scratch_text("a", "\x89HDF\r\n"), "HDF5");
    assert_refused(scratch_text("a", "version https://git-lfs.example/spec"), "git lfs pull");
    assert_refused(scratch_text("a", "1,2\n3,4\n"), "neither");
    assert_refused(scratch_path("absent"), "No such file");
    assert_refused(scratch_path(""), "directory");
}

TestSuite(npz, .timeout = 60);

static ZipMember member_of(const char *name, const char *path)
{
    ZipMember member = {name};
    member.bytes = read_whole(path, &member.size);
    return member;
}

static ZipMember small_npz(int flags)
{
    ZipMember members[] = {member_of("other.npy", npy_file("a", "<f8", "(2,)", VALUES(double, 7, 8))),
                           member_of("x.npy", npy_file("b", "<f4", "(3,)", VALUES(float, 1, 2, 3))),
                           member_of("objects.npy", npy_file("c", "|O", "(1,)", "\x80\x04", 2))};
    return write_zip(test_arena(), members, COUNT_OF(members), flags);
}

static DataSpec *npz_spec(ZipMember archive, const char *member)
{
    DataSpec *spec = spec_of(SCALAR_SHAPE, 0, scratch_bytes("d.npz", archive.bytes, archive.size));
    spec->sources[SPLIT_TRAIN].arrays[0].member = member;
    return spec;
}

Test(npz, gives_the_named_array_and_maps_one_that_is_stored)
{
    for (int flags = 0; flags <= (ZIP_DEFLATED | ZIP_64); flags++) {
        assert_floats(npz_spec(small_npz(flags), NULL), VALUES(float, 1, 2, 3));
        assert_floats(npz_spec(small_npz(flags), "other"), VALUES(float, 7, 8));
        ArrayFile file;
        cr_assert(array_file_open_for(scratch_path("d.npz"), NULL, "x", &file, &(Error){0}));
        cr_assert_eq(file.content.mapping != NULL, !(flags & ZIP_DEFLATED));
        array_file_close(&file);
    }
}

Test(npz, refuses_what_is_absent_pickled_or_damaged)
{
    ZipMember archive = small_npz(ZIP_STORED);
    assert_contains(open_error(npz_spec(archive, "y"), STATUS_FILE), "no array 'y', only other, x, objects");
    assert_contains(open_error(npz_spec(archive, "objects"), STATUS_FILE), "d.npz:objects holds pickled");
    *(char *)memmem(archive.bytes, archive.size, VALUES(float, 1, 2, 3)) ^= 1;
    assert_contains(open_error(npz_spec(archive, NULL), STATUS_FILE),
                    "'x.npy' that cannot be read (CRC error)");
    archive.size -= 30;
    assert_contains(open_error(npz_spec(archive, NULL), STATUS_FILE), "cut short or damaged");
    archive = small_npz(ZIP_DEFLATED);
    ((char *)memmem(archive.bytes, archive.size, "x.npy", 5))[20] ^= 1;
    assert_contains(open_error(npz_spec(archive, NULL), STATUS_FILE), "cannot be read");
    assert_contains(open_error(npz_spec(member_of("", counting_file("e", 2)), "x"), STATUS_FILE),
                    "no zip archive");
}
