#include "data/zip/archive.h"

#include <dlfcn.h>
#include <libdeflate.h>
#include <stdlib.h>
#include <string.h>
#include <zip.h>

#include "base/lazy_library.h"
#include "base/machine.h"
#include "base/text.h"

#define FUNCTIONS(X)                                                                                         \
    X(zip_source_buffer_create)                                                                              \
    X(zip_source_tell)                                                                                       \
    X(zip_source_free)                                                                                       \
    X(zip_open_from_source)                                                                                  \
    X(zip_discard)                                                                                           \
    X(zip_get_num_entries)                                                                                   \
    X(zip_get_name)                                                                                          \
    X(zip_stat_index)                                                                                        \
    X(zip_fopen_index)                                                                                       \
    X(zip_fread)                                                                                             \
    X(zip_fclose)                                                                                            \
    X(zip_strerror)                                                                                          \
    X(zip_file_strerror)
LAZY_LIBRARY(libzip, "libzip.so.5", FUNCTIONS);
/* Debian kept the older name until release 13. These functions are the same under both. */
static LazyLibrary older_library = {"libzip.so.4", (const char *const[]){FUNCTIONS(LIBRARY_SYMBOL) NULL},
                                    &libzip};

/* No deflate stream grows by more than this. */
enum { MOST_DEFLATE_RATIO = 1032, PIECE_BYTES = 1 << 16 };

struct Archive {
    const char *path;
    FileContent content;
    zip_source_t *source; /* the zip's */
    zip_t *zip;
    Arena arena;
    StringVec names;
};

bool is_zip_archive(FileContent content)
{
    return content.size >= 4 && (!memcmp(content.bytes, "PK\3\4", 4) || !memcmp(content.bytes, "PK\5\6", 4));
}

static bool open_zip(Archive *archive, Error *error)
{
    if (!lazy_library_load(&libzip_library) && !lazy_library_load(&older_library))
        return fail(error, STATUS_DEVICE,
                    "%s needs the library libzip, which cannot be loaded (%s); install it, as with `apt "
                    "install libzip4`",
                    archive->path, dlerror());
    archive->source = libzip.zip_source_buffer_create(archive->content.bytes, archive->content.size, 0, NULL);
    if (!archive->source)
        out_of_memory(0);
    archive->zip = libzip.zip_open_from_source(archive->source, ZIP_RDONLY, NULL);
    if (archive->zip)
        return true;
    libzip.zip_source_free(archive->source);
    return fail(error, STATUS_FILE,
                "%s is a zip archive, as workbooks and .npz files are, but is cut short or damaged; download "
                "or save it again",
                archive->path);
}

Archive *archive_open(const char *path, FileContent content, Error *error)
{
    Archive *archive = allocate(1, sizeof *archive);
    *archive = (Archive){path, content};
    if (!open_zip(archive, error)) {
        free(archive);
        return NULL;
    }
    for (int64_t k = 0, count = libzip.zip_get_num_entries(archive->zip, 0); k < count; k++) {
        const char *name = libzip.zip_get_name(archive->zip, k, 0);
        vec_push(&archive->arena, &archive->names, name ? name : "");
    }
    return archive;
}

void archive_close(Archive *archive)
{
    if (!archive)
        return;
    libzip.zip_discard(archive->zip);
    arena_free(&archive->arena);
    free(archive);
}

StringVec archive_names(const Archive *archive)
{
    return archive->names;
}

int archive_find(const Archive *archive, const char *name, bool ignores_case)
{
    for (int k = archive->names.count - 1; k >= 0; k--)
        if (!(ignores_case ? strcasecmp : strcmp)(archive->names.items[k], name))
            return k;
    return NONE;
}

static bool refuse_member(const Archive *archive, int member, const char *reason, Error *error)
{
    return fail(error, STATUS_FILE,
                "%s has a member '%.200s' that cannot be read (%s); download or save it again", archive->path,
                archive->names.items[member], reason);
}

bool archive_stream(Archive *archive, int member, TakePiece *take, void *context, Error *error)
{
    zip_file_t *file = libzip.zip_fopen_index(archive->zip, member, 0);
    if (!file)
        return refuse_member(archive, member, libzip.zip_strerror(archive->zip), error);
    char *piece = allocate(PIECE_BYTES, 1);
    int64_t size;
    do
        size = libzip.zip_fread(file, piece, PIECE_BYTES);
    while (size >= 0 && take(context, piece, (size_t)size) && size);
    bool ok = size >= 0 || refuse_member(archive, member, libzip.zip_file_strerror(file), error);
    free(piece);
    libzip.zip_fclose(file);
    return ok;
}

/* libzip has no call for where a member's bytes lie, but reading the first of them leaves the archive's
 * source just behind it. The checksum proves the place. */
static bool locate(Archive *archive, int member, size_t size, const uint8_t **bytes, Error *error)
{
    zip_file_t *file = libzip.zip_fopen_index(archive->zip, member, ZIP_FL_COMPRESSED);
    if (!file)
        return refuse_member(archive, member, libzip.zip_strerror(archive->zip), error);
    int64_t start = !size                                        ? 0
                    : libzip.zip_fread(file, &(char){0}, 1) == 1 ? libzip.zip_source_tell(archive->source) - 1
                                                                 : NONE;
    libzip.zip_fclose(file);
    if (start < 0 || (size_t)start > archive->content.size || size > archive->content.size - (size_t)start)
        return refuse_member(archive, member, "it is cut short", error);
    *bytes = archive->content.bytes + start;
    return true;
}

/* libdeflate is several times as fast as the zlib that libzip uses. */
static bool inflate_member(const Archive *archive, int member, const zip_stat_t *entry, const uint8_t *packed,
                           FileContent *loaded, Error *error)
{
    if (entry->size / MOST_DEFLATE_RATIO > entry->comp_size)
        return refuse_member(archive, member, "its size is wrong", error);
    struct libdeflate_decompressor *decompressor = libdeflate_alloc_decompressor();
    uint8_t *bytes = decompressor && entry->size < machine_free_memory() ? malloc(entry->size + 1) : NULL;
    *loaded = (FileContent){bytes, entry->size};
    bool ok = bytes && libdeflate_deflate_decompress(decompressor, packed, entry->comp_size, bytes,
                                                     entry->size, NULL) == LIBDEFLATE_SUCCESS;
    libdeflate_free_decompressor(decompressor);
    if (!bytes)
        return fail(error, STATUS_DEVICE,
                    "%s does not fit in memory when unpacked, since '%.200s' takes %s; save it without "
                    "compression, to be read in place",
                    archive->path, archive->names.items[member], format_bytes((double)entry->size).text);
    return ok || refuse_member(archive, member, "its compressed data is damaged", error);
}

bool archive_load(Archive *archive, int member, FileContent *loaded, bool *is_in_place, Error *error)
{
    *loaded = (FileContent){0};
    zip_stat_t entry;
    if (libzip.zip_stat_index(archive->zip, member, 0, &entry))
        return refuse_member(archive, member, libzip.zip_strerror(archive->zip), error);
    *is_in_place = entry.comp_method == ZIP_CM_STORE;
    if (entry.encryption_method != ZIP_EM_NONE || (!*is_in_place && entry.comp_method != ZIP_CM_DEFLATE))
        return fail(error, STATUS_FILE, "%s is %s; unpack it", archive->path,
                    entry.encryption_method != ZIP_EM_NONE ? "encrypted"
                                                           : "compressed, but not with deflate");
    const uint8_t *packed = NULL;
    if (!locate(archive, member, entry.comp_size, &packed, error))
        return false;
    if (*is_in_place)
        *loaded = (FileContent){packed, entry.comp_size};
    bool ok = (*is_in_place || inflate_member(archive, member, &entry, packed, loaded, error)) &&
              (libdeflate_crc32(0, loaded->bytes, loaded->size) == entry.crc ||
               refuse_member(archive, member, "CRC error", error));
    if (!ok && !*is_in_place)
        file_release(loaded);
    return ok;
}
