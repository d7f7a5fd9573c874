#include "formats/safetensors.h"

#include <criterion/criterion.h>
#include <string.h>

#include "base/file.h"
#include "tests/data/fixtures.h"
#include "tests/support/scratch.h"

static Error error;

/* Single quotes in `header` stand for double ones. */
static const char *file_with(const char *header, const void *data, size_t size)
{
    uint64_t length = strlen(header);
    char *bytes = arena_allocate(test_arena(), 1, sizeof length + length + size);
    char *at = mempcpy(bytes, &length, sizeof length);
    for (; *header; header++)
        *at++ = *header == '\'' ? '"' : *header;
    memcpy(at, data, size);
    return scratch_bytes("tensors", bytes, sizeof length + length + size);
}

static void assert_refused(const char *path, const char *words)
{
    cr_assert(!safetensors_open(path, &error) && error.status == STATUS_FILE, "%s", words);
    assert_contains(error.message, path);
    assert_contains(error.message, words);
}

Test(safetensors, writes_the_exact_format)
{
    const char *path = scratch_path("written");
    cr_assert(safetensors_write(path, &(NamedTensor){"w", SHAPE(1, 2), (float[]){1, 2}}, 1, NULL, &error));
    size_t size, expected_size;
    const char *expected = read_whole(file_with("{'__metadata__': {'format': 'pt'}, 'w': {'dtype': 'F32', "
                                                "'shape': [1, 2], 'data_offsets': [0, 8]}}      ",
                                                VALUES(float, 1, 2)),
                                      &expected_size);
    const char *written = read_whole(path, &size);
    cr_assert_eq(size, expected_size);
    cr_assert_arr_eq(written, expected, size);
    cr_assert_eq(size % 8, 0);
}

Test(safetensors, reads_back_tensors_and_metadata)
{
    NamedTensor tensors[] = {{"b.\"odd\"", SHAPE(3), (float[]){1, -2, 3}},
                             {"empty", SHAPE(0, 2), NULL},
                             {"a", SCALAR_SHAPE, (float[]){4}}};
    Json *metadata = json_new_object();
    json_put(metadata, "text", json_new_text("plain"));
    json_push(json_put(metadata, "list", json_new_array()), json_new_number(0.1));
    cr_assert(safetensors_write(scratch_path("w"), tensors, 3, metadata, &error));
    json_free(metadata);

    Safetensors *file = safetensors_open(scratch_path("w"), &error);
    cr_assert(file && safetensors_count(file) == 3);
    for (int k = 0; k < 3; k++) {
        float values[3];
        const StoredTensor *stored = safetensors_find(file, tensors[k].name);
        cr_assert(stored == safetensors_tensor(file, k) && shape_equal(stored->shape, tensors[k].shape));
        stored_read_piece(stored, (Piece){.count = shape_elements(stored->shape)}, false, values);
        if (tensors[k].values)
            cr_assert_arr_eq(values, tensors[k].values, shape_elements(stored->shape) * sizeof *values);
    }
    cr_assert_str_eq(safetensors_metadata(file, "text"), "plain");
    cr_assert_str_eq(safetensors_metadata(file, "list"), "[0.10000000000000001]");
    cr_assert(!safetensors_metadata(file, "absent") && !safetensors_find(file, "__metadata__"));
    safetensors_close(file);
}

/* The second value is to be -2.5, and the third not finite as F32. */
static void assert_converts(const char *dtype, const void *data, size_t size)
{
    Label header =
        label_printf("{'t': {'dtype': '%s', 'shape': [3], 'data_offsets': [0, %zu]}}", dtype, size);
    Safetensors *file = safetensors_open(file_with(header.text, data, size), &error);
    cr_assert_not_null(file, "%s", error.message);
    const StoredTensor *tensor = safetensors_find(file, "t");
    float values[3];
    cr_assert(stored_is_float(tensor));
    stored_read_piece(tensor, (Piece){.count = shape_elements(tensor->shape)}, false, values);
    cr_assert(values[0] == 0 && values[1] == -2.5F && stored_scan(tensor, NULL) == 2, "%s", dtype);
    safetensors_close(file);
}

Test(safetensors, converts_every_float_type)
{
    assert_converts("F32", VALUES(uint32_t, 0, 0xC0200000, 0x7FC00000));
    assert_converts("F64", VALUES(double, 0, -2.5, 1e300));
    assert_converts("F16", VALUES(uint16_t, 0, 0xC100, 0xFC00));
    assert_converts("BF16", VALUES(uint16_t, 0, 0xC020, 0x7F80));
}

Test(safetensors, passes_over_other_types)
{
    Safetensors *file =
        safetensors_open(file_with("{'n': {'dtype': 'I64', 'shape': [], 'data_offsets': [1, 9]},"
                                   " 'q': {'dtype': 'F4', 'shape': [2], 'data_offsets': [0, 1]}}",
                                   "123456789", 9),
                         &error);
    cr_assert_not_null(file, "%s", error.message);
    cr_assert(!stored_is_float(safetensors_find(file, "n")) && !stored_is_float(safetensors_find(file, "q")));
    safetensors_close(file);
}

Test(safetensors, checks_every_field_of_the_header)
{
    static const char *const cases[][2] = {
        {"3", "no valid dtype"},
        {"{'dtype': 'F32', 'data_offsets': [0, 4]}", "no valid shape"},
        {"{'dtype': 'F32', 'shape': [-1, -1], 'data_offsets': [0, 4]}", "no valid shape"},
        {"{'dtype': 'F32', 'shape': [4294967296, 4294967296], 'data_offsets': [0, 0]}", "no valid shape"},
        {"{'dtype': 'F32', 'shape': [1, 1, 1, 1, 1, 1, 1, 1, 1], 'data_offsets': [0, 4]}", "no valid shape"},
        {"{'dtype': 'F32', 'shape': [1], 'data_offsets': [-4, 0]}", "no valid data_offsets"},
        {"{'dtype': 'F32', 'shape': [1], 'data_offsets': [4, 0]}", "no valid data_offsets"},
        {"{'dtype': 'F32', 'shape': [1], 'data_offsets': [0]}", "no valid data_offsets"},
        {"{'dtype': 'F32', 'shape': [1], 'data_offsets': [5, 9]}", "cut short in tensor 't'"},
        {"{'dtype': 'F32', 'shape': [2], 'data_offsets': [0, 4]}", "F32 [2], but has 4 bytes"},
        {"{'dtype': 'U8', 'shape': [2], 'data_offsets': [1, 3]}, "
         "'u': {'dtype': 'U8', 'shape': [2], 'data_offsets': [0, 2]}",
         "'u' and 't' overlap"},
        {"{}, 't': {}", "not valid JSON"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        assert_refused(file_with(label_printf("{'t': %s}", cases[k][0]).text, "12345678", 8), cases[k][1]);
}

Test(safetensors, refuses_a_file_that_is_cut_anywhere)
{
    size_t size;
    const char *bytes = read_whole(
        file_with("{'t': {'dtype': 'F32', 'shape': [1], 'data_offsets': [0, 4]}}", "1234", 4), &size);
    for (size_t kept = 0; kept < size; kept++)
        assert_refused(scratch_bytes("cut", bytes, kept), kept > 8 ? "cut short" : "not a safetensors file");
}

Test(safetensors, names_files_given_by_mistake)
{
    assert_refused(scratch_text("a", "PK\x03\x04 a zipped checkpoint"), "PyTorch");
    assert_refused(scratch_text("a", "version https://git-lfs.example/spec"), "git lfs pull");
    assert_refused(scratch_text("a", "12345678{}"), "limit");
    assert_refused(scratch_path("absent"), "No such file");
}

Test(safetensors, reports_what_cannot_be_written)
{
    NamedTensor tensor = {"w", SHAPE(1), (float[]){1}};
    cr_assert(!safetensors_write(scratch_path("absent/w"), &tensor, 1, NULL, &error) &&
              error.status == STATUS_FILE);
    tensor.name = "__metadata__";
    cr_assert(!safetensors_write(scratch_path("w"), &tensor, 1, NULL, &error) &&
              !path_exists(scratch_path("w")));
}
