#include "data/arrays/array_file.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "data/classes.h"
#include "data/gzip.h"
#include "data/zip/archive.h"

#define NPY_MAGIC "\x93NUMPY"

static const struct {
    const char *code;
    ScalarType type;
} npy_types[] = {
    {"u1", SCALAR_U8},           {"u2", SCALAR_U16}, {"u4", SCALAR_U32}, {"u8", SCALAR_U64},
    {"i1", SCALAR_I8},           {"i2", SCALAR_I16}, {"i4", SCALAR_I32}, {"i8", SCALAR_I64},
    {"f2", SCALAR_F16},          {"f4", SCALAR_F32}, {"f8", SCALAR_F64}, {"b1", SCALAR_BOOL},
#if __SIZEOF_LONG_DOUBLE__ == 16
    {"f16", SCALAR_LONG_DOUBLE},
#endif
};

static const struct {
    uint8_t code;
    ScalarType type;
} idx_types[] = {
    {0x08, SCALAR_U8},  {0x09, SCALAR_I8},  {0x0B, SCALAR_I16},
    {0x0C, SCALAR_I32}, {0x0D, SCALAR_F32}, {0x0E, SCALAR_F64},
};

/* What people give by mistake, by its first bytes. */
static const struct {
    const char *start, *what, *advice;
} mistakes[] = {
    {"PK\x03\x04", "a zip archive, such as a .npz or PyTorch file",
     "save each array with numpy.save, or unzip a .npz to get its .npy files"},
    {"\x80", "a Python pickle", "load it in Python and save each array with numpy.save"},
    {"\x89HDF", "an HDF5 file", "load it in Python and save each array with numpy.save"},
    {"version https://git-lfs", "a Git LFS pointer", "fetch the real file with `git lfs pull`"},
    {"", "neither a .npy nor an IDX file", "save the array with numpy.save"},
};

static bool starts_with(const uint8_t *bytes, size_t size, const char *start)
{
    return size >= strlen(start) && !memcmp(bytes, start, strlen(start));
}

static bool header_is_cut(const char *path, Error *error)
{
    return fail(error, STATUS_FILE, "%s is cut short inside its header; download or save it again", path);
}

static bool too_many_dimensions(const char *path, Error *error)
{
    return fail(error, STATUS_FILE, "%s has more than the limit of %d dimensions; reshape the array", path,
                MAX_RANK);
}

static bool header_is_damaged(const char *path, const char *key, Error *error)
{
    return fail(error, STATUS_FILE,
                "%s has a .npy header without a valid '%s'; save it again with numpy.save", path, key);
}

static const char *skip_spaces(const char *at)
{
    return at + strspn(at, " \t\r\n");
}

static bool is_quote(char character)
{
    return character == '\'' || character == '"';
}

/* Where the value of `key` starts in the text of a Python dictionary; "" if it is not there. */
static const char *find_value(const char *header, const char *key)
{
    for (const char *at = header; (at = strstr(at, key)); at++) {
        const char *end = at + strlen(key);
        if (at > header && is_quote(at[-1]) && is_quote(*end) && *skip_spaces(end + 1) == ':')
            return skip_spaces(skip_spaces(end + 1) + 1);
    }
    return "";
}

static bool parse_npy_type(const char *at, const char *path, ArrayFile *array, Error *error)
{
    if (*at == '[')
        return fail(error, STATUS_FILE, "%s holds records with named fields; save a plain array of numbers",
                    path);
    if (!is_quote(*at++))
        return header_is_damaged(path, "descr", error);
    int length = 0;
    while (isgraph((unsigned char)at[length]) && !is_quote(at[length]))
        length++;
    Label dtype = label_printf("%.*s", length, at);
    const char *code = dtype.text + strspn(dtype.text, "<>|=");
    for (int k = 0; k < COUNT_OF(npy_types); k++) {
        if (!strcmp(code, npy_types[k].code)) {
            array->elements.type = npy_types[k].type;
            array->is_big_endian = *dtype.text == '>';
            return true;
        }
    }
    const char *held = "values";
    if (*code == 'c')
        held = "complex numbers";
    else if (*code == 'O')
        held = "pickled Python objects";
    else if (*code == 'U' || *code == 'S')
        held = "strings";
    return fail(error, STATUS_FILE,
                "%s holds %s of dtype '%s'; save it as real numbers, such as float32, int64 or uint8", path,
                held, dtype.text);
}

static bool parse_npy_shape(const char *at, const char *path, Shape *shape, Error *error)
{
    if (*at != '(')
        return header_is_damaged(path, "shape", error);
    for (at = skip_spaces(at + 1); *at != ')';) {
        if (!isdigit((unsigned char)*at))
            return header_is_damaged(path, "shape", error);
        if (shape->rank == MAX_RANK)
            return too_many_dimensions(path, error);
        char *end;
        shape->dims[shape->rank++] = strtoll(at, &end, 10);
        if (*end == 'L') /* as Python 2 wrote long integers */
            end++;
        at = skip_spaces(end);
        if (*at == ',')
            at = skip_spaces(at + 1);
    }
    return true;
}

static bool parse_npy_dictionary(const char *header, const char *path, ArrayFile *array, Error *error)
{
    const char *order = find_value(header, "fortran_order");
    array->is_column_major = !strncmp(order, "True", 4);
    if (!array->is_column_major && strncmp(order, "False", 5) != 0)
        return header_is_damaged(path, "fortran_order", error);
    return parse_npy_type(find_value(header, "descr"), path, array, error) &&
           parse_npy_shape(find_value(header, "shape"), path, &array->shape, error);
}

/* The magic, two bytes of version, the dictionary's length (2 bytes in version 1, then 4), the dictionary. */
static bool parse_npy(const char *path, FileContent content, ArrayFile *array, Error *error)
{
    enum { VERSION_AT = 6, LENGTH_AT = 8 };
    const uint8_t *bytes = content.bytes;
    size_t size = content.size;
    if (size < LENGTH_AT + sizeof(uint32_t))
        return header_is_cut(path, error);
    int version = bytes[VERSION_AT];
    if (version < 1 || version > 3)
        return fail(error, STATUS_FILE,
                    "%s is in version %d of the .npy format; save it in version 1, 2 or 3", path, version);
    uint32_t length = 0;
    size_t start = LENGTH_AT + (version == 1 ? sizeof(uint16_t) : sizeof(uint32_t));
    memcpy(&length, bytes + LENGTH_AT, start - LENGTH_AT);
    if (length > size - start)
        return header_is_cut(path, error);
    array->elements.bytes = bytes + start + length;

    /* An array of numbers needs a few hundred bytes; the rest can only be padding. */
    char header[4096] = {0};
    memcpy(header, bytes + start, min_i64(length, sizeof header - 1));
    return parse_npy_dictionary(header, path, array, error);
}

static bool find_idx_type(FileContent content, ScalarType *type)
{
    if (content.size < 4 || content.bytes[0] || content.bytes[1])
        return false;
    for (int k = 0; k < COUNT_OF(idx_types); k++) {
        if (content.bytes[2] == idx_types[k].code) {
            *type = idx_types[k].type;
            return true;
        }
    }
    return false;
}

/* Two zeros, the type, the rank, then four bytes for each dimension. All is big-endian. */
static bool parse_idx(const char *path, FileContent content, ArrayFile *array, Error *error)
{
    const uint8_t *at = content.bytes + 4;
    int rank = at[-1];
    if (rank > MAX_RANK)
        return too_many_dimensions(path, error);
    if (content.size < 4 + rank * sizeof(uint32_t))
        return header_is_cut(path, error);
    for (; array->shape.rank < rank; at += sizeof(uint32_t)) {
        uint32_t size;
        memcpy(&size, at, sizeof size);
        array->shape.dims[array->shape.rank++] = __builtin_bswap32(size);
    }
    array->elements.bytes = at;
    array->is_big_endian = true;
    return true;
}

static bool check_size(const char *path, FileContent content, const ArrayFile *array, bool is_npy,
                       Error *error)
{
    Shape shape = array->shape;
    if (!shape.rank || !shape.dims[0])
        return fail(error, STATUS_FILE, "%s has no rows: its shape is %s; save an array with a sample a row",
                    path, format_shape(shape).text);
    /* In floating point, where no claim can overflow and every size that a file can have is exact. */
    double claimed = (double)scalar_size(array->elements.type);
    for (int k = 0; k < shape.rank; k++)
        claimed *= (double)shape.dims[k];
    if (claimed == 0)
        return fail(error, STATUS_FILE,
                    "%s has empty rows: its shape is %s; save an array with a sample a row", path,
                    format_shape(shape).text);
    size_t present = content.bytes + content.size - array->elements.bytes;
    if (claimed > (double)present)
        return fail(error, STATUS_FILE,
                    "%s is cut short in row %s: its header claims shape %s, which takes %s, but %s follow; "
                    "download or save it again",
                    path, format_count((int64_t)((double)present / (claimed / (double)shape.dims[0]))).text,
                    format_shape(shape).text, format_bytes(claimed).text, format_bytes((double)present).text);

    /* NumPy ignores what follows an array, but rows saved by further calls would be lost in silence. */
    size_t extra = present - (size_t)claimed;
    if (is_npy && starts_with(array->elements.bytes + (size_t)claimed, extra, NPY_MAGIC))
        return fail(error, STATUS_FILE, "%s holds several arrays; concatenate them and call numpy.save once",
                    path);
    if (!is_npy && extra)
        return fail(error, STATUS_FILE, "%s has %s more than the shape %s in its header takes; save it again",
                    path, format_bytes((double)extra).text, format_shape(shape).text);
    return true;
}

static bool parse(const char *path, FileContent content, ArrayFile *array, Error *error)
{
    if (starts_with(content.bytes, content.size, NPY_MAGIC))
        return parse_npy(path, content, array, error) && check_size(path, content, array, true, error);
    if (find_idx_type(content, &array->elements.type))
        return parse_idx(path, content, array, error) && check_size(path, content, array, false, error);
    if (!content.size)
        return fail(error, STATUS_FILE, "%s is empty; download or save it again", path);
    int k = 0;
    while (!starts_with(content.bytes, content.size, mistakes[k].start))
        k++;
    return fail(error, STATUS_FILE, "%s is %s; %s", path, mistakes[k].what, mistakes[k].advice);
}

/* NONE on failure. */
static int find_member(const Archive *archive, const char *path, const char *member, const char *input,
                       Error *error)
{
    Arena arena = {0};
    const char *wanted = member ? member : input;
    int index = archive_find(archive, arena_printf(&arena, "%s.npy", wanted), false);
    StringVec names = archive_names(archive), arrays = {0};
    vec_each (const char *, name, names)
        if (!fnmatch("*.npy", *name, 0))
            vec_push(&arena, &arrays, arena_copy(&arena, *name, strlen(*name) - strlen(".npy")));
    if (index == NONE && !arrays.count)
        error_set(error, STATUS_FILE,
                  "%s is a zip archive without NumPy arrays, such as a PyTorch file or a workbook; save the "
                  "arrays with numpy.savez, or name a table under `csv`",
                  path);
    else if (index == NONE)
        error_set(error, STATUS_FILE,
                  "%s has no array '%s', only %s; name one for input '%s' after the file, as in %s:%s", path,
                  wanted, list_names(arrays).text, input, path_name(&arena, path), arrays.items[0]);
    arena_free(&arena);
    return index;
}

static bool parse_member(const char *path, const char *member, const char *input, ArrayFile *array,
                         Error *error)
{
    Archive *archive = archive_open(path, array->content, error);
    int index = archive ? find_member(archive, path, member, input, error) : NONE;
    FileContent loaded;
    bool is_in_place, ok = index != NONE && archive_load(archive, index, &loaded, &is_in_place, error);
    archive_close(archive);
    if (!ok)
        return false;
    if (!is_in_place) {
        file_release(&array->content);
        array->content = loaded;
    }
    array->member = label_printf(":%s", member ? member : input);
    Text name = {0};
    text_printf(&name, "%s%s", path, array->member.text);
    ok = parse(text_string(&name), loaded, array, error);
    text_free(&name);
    return ok;
}

bool array_file_open(const char *path, ArrayFile *array, Error *error)
{
    return array_file_open_for(path, NULL, NULL, array, error);
}

bool array_file_open_for(const char *path, const char *member, const char *input, ArrayFile *array,
                         Error *error)
{
    *array = (ArrayFile){0};
    if (!file_read_unpacked(path, &array->content, error))
        return false;
    bool ok;
    if (input && is_zip_archive(array->content))
        ok = parse_member(path, member, input, array, error);
    else if (member)
        ok = fail(error, STATUS_FILE,
                  "%s is no zip archive, so it has no array '%s'; save it with numpy.savez", path, member);
    else
        ok = parse(path, array->content, array, error);
    if (!ok) {
        array_file_close(array);
        return false;
    }
    array->row_size = shape_product(array->shape, 1, array->shape.rank) * scalar_size(array->elements.type);
    array->is_big_endian &= scalar_size(array->elements.type) > 1;
    array->is_column_major &= array->shape.rank > 1;
    return true;
}

void array_file_close(ArrayFile *array)
{
    file_release(&array->content);
    *array = (ArrayFile){0};
}

/* From column-major to row-major. Copies dimensions `dim` and later, where `dim` steps by `stride` bytes.
 * Returns the end of the copy. */
static uint8_t *gather(const Shape *shape, int dim, size_t stride, size_t size, const uint8_t *from,
                       uint8_t *to)
{
    if (dim == shape->rank)
        return mempcpy(to, from, size);
    for (int64_t k = 0; k < shape->dims[dim]; k++)
        to = gather(shape, dim + 1, stride * shape->dims[dim], size, from + k * stride, to);
    return to;
}

/* `from` may be `to`. */
static void swap_byte_order(const uint8_t *from, int64_t count, size_t size, uint8_t *to)
{
    for (int64_t k = 0; k < count; k++, from += size, to += size) {
        for (size_t low = 0, high = size - 1; low < high; low++, high--) {
            uint8_t first = from[low];
            to[low] = from[high];
            to[high] = first;
        }
    }
}

Scalars array_file_row(const ArrayFile *array, int64_t row, void *scratch)
{
    Scalars sample = array->elements;
    size_t size = scalar_size(sample.type);
    if (array->is_column_major) {
        gather(&array->shape, 1, array->shape.dims[0] * size, size, sample.bytes + row * size, scratch);
        sample.bytes = scratch;
    } else {
        sample.bytes += row * array->row_size;
    }
    if (array->is_big_endian) {
        swap_byte_order(sample.bytes, array->row_size / size, size, scratch);
        sample.bytes = scratch;
    }
    return sample;
}

/* Further into a long row, the hardware prefetcher takes over. */
void array_file_prefetch(const ArrayFile *array, int64_t row)
{
    enum { CACHE_LINE = 64, MOST_BYTES = 1024, FOR_READING = 0, INTO_SECOND_LEVEL = 2 };
    for (size_t at = 0; !array->is_column_major && at < array->row_size && at < MOST_BYTES; at += CACHE_LINE)
        __builtin_prefetch(array->elements.bytes + row * array->row_size + at, FOR_READING,
                           INTO_SECOND_LEVEL);
}
