#include "data/pictures/picture_files.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/machine.h"
#include "base/pool.h"
#include "data/pictures/digests.h"
#include "data/pictures/resample.h"
#include "data/sample.h"

enum { MOST_NAMED = 10, HASHED_FILES = 64 };

typedef struct {
    pthread_mutex_t lock;
    bool has_happened;
    Error error;
} Failure;

struct PictureFiles {
    Arena arena;
    PictureFileVec files;
    const InputSpec *input;
    const char *root;
    bool is_format1;
    PictureDecoder *decode;
    const void *context;
    Failure *failure;
    atomic_bool *has_failed; /* by row */
    const uint64_t *digests; /* NULL until asked for */
    bool has_only_bytes;     /* every picture has been checked, and none is deep */
};

static bool decode_picture(const void *context, FileContent file, int64_t row, const RandomKey *crop,
                           void *sample, ScalarType *type, Error *error)
{
    (void)row;
    const PictureFiles *pictures = context;
    if (sample)
        return picture_to_sample(file, pictures->input, pictures->is_format1, crop, sample, type, error);
    PictureHeader header = {0};
    bool ok = picture_read_header(file, &header, error);
    *type = header.is_deep ? SCALAR_F32 : SCALAR_U8;
    return ok;
}

void picture_files_set_decoder(PictureFiles *pictures, PictureDecoder *decode, const void *context)
{
    pictures->decode = decode;
    pictures->context = context;
}

const PictureFile *picture_files_at(const PictureFiles *pictures, int64_t row)
{
    return &pictures->files.items[row];
}

PictureFiles *picture_files_open(PictureFileVec files, const DatasetOptions *options, int input)
{
    PictureFiles *pictures = allocate(1, sizeof *pictures);
    Arena *arena = &pictures->arena;
    pictures->files = files;
    pictures->input = &options->spec->inputs.items[input];
    pictures->root = options->root ? arena_string(arena, options->root) : NULL;
    pictures->is_format1 = options->spec->sources[SPLIT_TRAIN].has_format1_rows;
    picture_files_set_decoder(pictures, decode_picture, pictures);
    pictures->failure = arena_new(arena, Failure, 1);
    pictures->has_failed = arena_new(arena, atomic_bool, files.count);
    pthread_mutex_init(&pictures->failure->lock, NULL);
    return pictures;
}

void picture_files_close(PictureFiles *pictures)
{
    if (!pictures)
        return;
    pthread_mutex_destroy(&pictures->failure->lock);
    arena_free(&pictures->arena);
    free(pictures);
}

bool check_picture_shape(const InputSpec *input, Error *error)
{
    Shape shape = input->shape;
    return (shape.rank == 3 && (shape.dims[0] == 1 || shape.dims[0] == 3)) ||
           fail_at(error, input->span,
                   "pictures have the shape [1 or 3, height, width], but input '%s' has %s; change it",
                   input->name, format_shape(shape).text);
}

static void clear_sample(const PictureFiles *pictures, void *sample, ScalarType *type)
{
    *type = SCALAR_U8;
    if (sample)
        memset(sample, 0, shape_elements(pictures->input->shape));
}

/* Without a sample, it reads only the header, and `type` is the widest that the picture may give. */
static bool load_picture(const PictureFiles *pictures, int64_t row, const RandomKey *crop, void *sample,
                         ScalarType *type, Error *error)
{
    const char *path = pictures->files.items[row].path;
    if (!path) {
        clear_sample(pictures, sample, type);
        return true;
    }
    FileContent file;
    if (!check_inside_root(path, pictures->root, error) || !file_read(path, MOST_PICTURE_BYTES, &file, error))
        return false;
    bool has_changed = pictures->digests && pictures->digests[row] != hash_bytes(0, file.bytes, file.size);
    bool ok = !has_changed && pictures->decode(pictures->context, file, row, crop, sample, type, error);
    if (has_changed || (ok && pictures->has_only_bytes && *type != SCALAR_U8))
        ok = fail(
            error, STATUS_FILE,
            "it has changed since it was first read; restore it, or give the run a copy that nothing else "
            "writes to");
    file_release(&file);
    return ok || fail(error, error->status, "%s: %s", path, error->message);
}

Scalars picture_files_read(const PictureFiles *pictures, int64_t row, const RandomKey *crop, void *scratch)
{
    Error error;
    ScalarType type;
    if (!load_picture(pictures, row, crop, scratch, &type, &error)) {
        clear_sample(pictures, scratch, &type);
        pictures->has_failed[row] = true;
        pthread_mutex_lock(&pictures->failure->lock);
        if (!pictures->failure->has_happened)
            pictures->failure->error = error;
        pictures->failure->has_happened = true;
        pthread_mutex_unlock(&pictures->failure->lock);
    }
    return (Scalars){type, scratch};
}

bool picture_files_give_bytes(const PictureFiles *pictures)
{
    return pictures->has_only_bytes;
}

bool picture_files_check_reads(const PictureFiles *pictures, Error *error)
{
    Failure *failure = pictures->failure;
    pthread_mutex_lock(&failure->lock);
    bool ok = !failure->has_happened;
    if (!ok)
        *error = failure->error;
    pthread_mutex_unlock(&failure->lock);
    return ok;
}

bool picture_files_has_failed(const PictureFiles *pictures, int64_t row)
{
    return pictures->has_failed[row];
}

uint64_t picture_files_digest(PictureFiles *pictures, int64_t row)
{
    if (!pictures->digests)
        pictures->digests = digest_pictures(&pictures->arena, pictures->files, pictures->root);
    return pictures->digests[row];
}

uint64_t picture_files_format1_hash(const PictureFiles *pictures, int64_t row, uint64_t hash)
{
    const PictureFile *file = &pictures->files.items[row];
    if (!file->path)
        return hash;
    hash = hash_bytes(hash + file->size, file->name, file->name == file->path ? 0 : strlen(file->name));
    FileContent content;
    Error ignored; /* reading the row reports it later */
    if (row % divide_up(pictures->files.count, HASHED_FILES) ||
        !check_inside_root(file->path, pictures->root, &ignored) ||
        !file_read(file->path, MOST_PICTURE_BYTES, &content, &ignored))
        return hash;
    hash = hash_bytes(hash, content.bytes, content.size);
    file_release(&content);
    return hash;
}

typedef struct {
    const PictureFiles *pictures;
    size_t sample_size; /* 0 for headers alone */
    atomic_int next_row;
    atomic_bool has_other_than_bytes;
    bool *is_bad;
} PictureCheck;

static void check_rows(void *context)
{
    PictureCheck *check = context;
    uint8_t *sample = check->sample_size ? allocate(1, check->sample_size) : NULL;
    Error error;
    for (int row; (row = atomic_fetch_add(&check->next_row, 1)) < check->pictures->files.count;) {
        ScalarType type;
        check->is_bad[row] = !load_picture(check->pictures, row, NULL, sample, &type, &error);
        if (check->is_bad[row] || type != SCALAR_U8)
            check->has_other_than_bytes = true;
    }
    free(sample);
}

static bool report_bad_files(PictureFiles *pictures, const PictureCheck *check, Error *error)
{
    uint8_t *sample = check->sample_size ? arena_allocate(&pictures->arena, 1, check->sample_size) : NULL;
    int64_t count = 0;
    for (int64_t row = 0; row < pictures->files.count; row++) {
        Error reason;
        if (!check->is_bad[row] ||
            (count < MOST_NAMED && load_picture(pictures, row, NULL, sample, &(ScalarType){0}, &reason)))
            continue;
        if (!count)
            *error = reason;
        else if (count < MOST_NAMED)
            error_add_line(error, "also %s", reason.message);
        count++;
    }
    if (count > MOST_NAMED)
        error_add_line(error, "and %s more", format_count(count - MOST_NAMED).text);
    return !count;
}

bool picture_files_check(PictureFiles *pictures, PictureCheckLevel level, Error *error)
{
    if (level == CHECK_NO_PICTURES)
        return true;
    Arena *arena = &pictures->arena;
    PictureCheck check = {pictures, level == CHECK_WHOLE_PICTURES ? sample_buffer_size(pictures->input) : 0,
                          .is_bad = arena_new(arena, bool, pictures->files.count)};
    int threads = machine_cores(arena).usable;
    Pool *pool = pool_start("pictures", threads, error);
    if (!pool)
        return false;
    Job *jobs = arena_new(arena, Job, threads);
    for (int k = 0; k < threads; k++) {
        jobs[k] = (Job){check_rows, .context = &check};
        pool_submit(pool, &jobs[k]);
    }
    pool_stop(pool);
    pictures->has_only_bytes = !check.has_other_than_bytes;
    return report_bad_files(pictures, &check, error);
}
